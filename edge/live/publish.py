"""Sending each verdict as a CAN frame, so that neither silence nor old input can look like a good speed."""

from collections import deque
from dataclasses import dataclass
from math import inf

from ...firmware_interface.errors import CanwardenError
from ...firmware_interface.frames import Frame, key_text
from ...firmware_interface.links.clock import uptime_s
from ...firmware_interface.links.keeper import KeptLink
from ...firmware_interface.links.link import LinkSettings
from ...firmware_interface.verdict_frame import DEFAULT_KEY, VerdictFrame, pack_verdict, source_tag
from ..bundle import Bundle
from ..detector import Row
from ..registry import gives_speed
from ..wheels.config import CLASS_OF_MASK

MAX_AGE_S = 0.1  # a verdict on an older frame is not sent
HEARTBEAT_S = 0.1


def check_can_publish(bundle: Bundle, key: int = DEFAULT_KEY) -> None:
    if not any(map(gives_speed, bundle.detectors)):
        raise CanwardenError(f"{bundle.path}: it has no wheels detector, so no speed to send; do not publish with it")
    if key in bundle.car_keys:
        raise CanwardenError(f"the car's DBC already uses id {key_text(key)}; give a free one with run --publish-id")


@dataclass(frozen=True, kw_only=True)
class PublishOptions:
    link: LinkSettings
    key: int = DEFAULT_KEY
    on_watched_bus: bool = False

    def check(self, bundle: Bundle, watched: LinkSettings) -> None:
        check_can_publish(bundle, self.key)
        if self.link.same_channel(watched) and not self.on_watched_bus:
            raise CanwardenError(
                f"{self.link.channel} is the watched bus, which may be a car's; publish on another channel, "
                "or pass --allow-watched-bus"
            )


def verdict_of(row: Row, source: Frame, signal_alarm: bool) -> VerdictFrame:
    """`source` is the frame that completed the row."""
    _, state, untrusted, speed_kph, *_, low_kph, high_kph = row
    doubt_kph = inf if low_kph is None or high_kph is None else high_kph - low_kph
    wheel_class = CLASS_OF_MASK[untrusted]
    return VerdictFrame(state, speed_kph, wheel_class, untrusted, signal_alarm, source_tag(source), doubt_kph)


class Publisher:
    def __init__(self, options: PublishOptions, link: KeptLink) -> None:
        self.options, self.link = options, link
        self.sent = self.unsent = 0
        self.signal_alarm = False
        self._counter = 0
        self._stale = True
        self._sent_s = 0.0
        self._recent: deque[bytes] = deque(maxlen=64)
        self._halted = False

    @property
    def fault(self) -> str | None:
        if self._halted:
            return f"{self.link.name} is wired to the watched bus, so publishing has stopped; see --allow-watched-bus"
        return self.link.fault

    def _send(self, verdict: VerdictFrame) -> None:
        payload = pack_verdict(verdict, self._counter)
        self._counter, self._sent_s, self._stale = self._counter + 1, uptime_s(), verdict.state == "stale"
        if not self._halted and self.link.send(self.options.key, payload):
            self.sent += 1
            self._recent.append(payload)
        elif not self.fault:
            self.unsent += 1

    def on_row(self, row: Row, source: Frame, age_s: float) -> None:
        if row[1] != "stale" and age_s <= MAX_AGE_S:
            self._send(verdict_of(row, source, self.signal_alarm))
        elif not self._stale:
            self.send_stale()

    def send_stale(self) -> None:
        self._send(VerdictFrame(signal_alarm=self.signal_alarm))

    def beat(self, now_s: float) -> None:
        if self._stale and now_s - self._sent_s >= HEARTBEAT_S:
            self.send_stale()

    def heard_on_watched_bus(self, payload: bytes) -> bool:
        """Whether a frame with our id is our own. Two channels may be one bus."""
        ours = payload in self._recent
        if ours and not self.options.on_watched_bus:
            self._halted = True
        return ours
