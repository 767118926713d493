"""The bus detector: a quick look at every frame, a closer one at any that is odd, and a review ten times a second."""

from collections.abc import Iterable, Mapping
from itertools import cycle
from math import inf
from typing import Any

from ...firmware_interface.frames import Frame
from ..bundle import Bundle
from ..detector import Detector, Entry, Handler, Sinks
from . import describe
from .alarm import Alarm
from .claims import Claims
from .config import BusConfig, MessageRule
from .message import MessageWatch, Violation
from .silence import Silence
from .speeds import Speeds
from .strangers import Strangers

REVIEW_S = 0.1
STEP_BACK_S = 0.5  # frames may be logged a little out of order
SPOT_CHECK_REVIEWS = 3  # each checksum is looked at once in so many reviews
# Random payloads spread over many ids add too few frames to any one of them.
GARBLED_IDS, GARBLED_WITHIN_S = 6, 1.0


class BusDetector(Detector):
    sees_every_frame = True
    purpose = "floods, unknown ids, added, altered and missing frames, and diagnostic requests that change a unit"

    def __init__(self, bundle: Bundle, sinks: Sinks, interpreter: str | None) -> None:
        self.config = config = BusConfig.from_json(bundle.section("bus"))
        self.keys, self.handlers = frozenset(config.messages), {}
        self._has_wheels = "wheels" in bundle.detectors
        self._messages = {
            key: MessageWatch(key, MessageRule() if key in config.allow_ids else rule, config.label(key))
            for key, rule in config.messages.items()
        }
        messages = self._messages.values()
        self._alarm = alarm = Alarm(sinks.event)
        self._strangers = Strangers(config, Claims(config.address_names, messages), alarm, sinks.notice)
        self._silence = Silence(messages, alarm)
        speeds = [speed for speed in config.speeds if speed.spec.key not in config.allow_ids]
        self._speeds = Speeds(speeds, self._messages, alarm)
        summed = [message for message in messages if message.rule.checksum]
        self._spot_checks = cycle([summed[start::SPOT_CHECK_REVIEWS] for start in range(SPOT_CHECK_REVIEWS)])
        self._garbled_s: dict[int, float] = {}
        self._speed_kph: float | None = None  # the latest that was known
        self._review_s = self._now_s = -inf

    @classmethod
    def needs_speed(cls, section: Mapping[str, Any]) -> bool:
        return True

    def describe(self) -> Iterable[Entry]:
        return describe.bus_entries(self.config)

    def covers(self) -> Iterable[str]:
        return describe.covered(self.config, self._has_wheels)

    def misses(self) -> Iterable[str]:
        return describe.missed(self.config, self._has_wheels)

    def watch(self, frames: Iterable[Frame], handlers: Mapping[int, Handler]) -> None:
        find, review_s, time_s = self._messages.get, self._review_s, self._now_s
        for time_s, key, payload in frames:
            if time_s >= review_s:
                review_s = self._review(time_s)
            message = find(key)
            if (
                message is not None
                and message.least_gap_s <= time_s - message.last_s <= message.most_gap_s
                and len(payload) == message.length
                and (
                    not message.counts
                    or message.counts[payload[(at := message.counter_byte)]] == message.next_counts[message.payload[at]]
                )
            ):
                message.last_s = time_s
                message.payload = payload
            else:
                if time_s < review_s - STEP_BACK_S:
                    review_s = self._restart(time_s)
                if message is None:
                    self._strangers.hear(time_s, key, payload, time_s < self._silence.waking_until_s)
                elif (finding := message.examine(time_s, payload)) or message.garbled:
                    self._suspect(time_s, message, finding)
            if key in handlers:
                handlers[key](time_s, payload)
        self._now_s = time_s

    def _suspect(self, time_s: float, message: MessageWatch, finding: Violation | None) -> None:
        if finding:
            check, reason = finding
            # Counters may stand, and checksums be blank, while control units start and stop.
            changing_state = self._silence.shutting_down or time_s < self._silence.waking_until_s
            if not (changing_state and check in ("counter", "checksum")):
                self._alarm.sound(time_s, check, (message.key,), reason, period_s=message.rule.period_s or 0)
        if message.garbled:
            recent = {key: at_s for key, at_s in self._garbled_s.items() if time_s - at_s < GARBLED_WITHIN_S}
            self._garbled_s = recent | {message.key: time_s}
            if len(self._garbled_s) >= GARBLED_IDS:
                reason = f"{len(self._garbled_s)} known ids have had added frames that are nothing like their own"
                self._alarm.sound(time_s, "rate", self._garbled_s, reason)

    def _review(self, time_s: float) -> float:
        """Do what needs no frame of its own, and give the time of the next review."""
        if self._review_s == -inf:
            return self._restart(time_s)
        if time_s - self._review_s > REVIEW_S:
            self._silence.resume(time_s, time_s - self._review_s)
        self._alarm.review(time_s)
        row = self.latest_row
        if row and row[3] is not None:
            self._speed_kph = row[3]
        self._silence.review(time_s, self._speed_kph)
        self._speeds.review(time_s, row)
        self._strangers.review(time_s)
        for message in next(self._spot_checks):
            message.spot_check()
        self._review_s = time_s + REVIEW_S
        return self._review_s

    def _restart(self, time_s: float) -> float:
        """The first frame has come, or the clock has stepped back."""
        if self._review_s > -inf:
            self._alarm.end(self._review_s, "the clock stepped back")
            self._alarm.step_clock(time_s - self._review_s)
        for message in self._messages.values():
            message.restart()
        self._strangers.restart()
        self._silence.restart(time_s)
        self._garbled_s, self._speed_kph, self._review_s = {}, None, time_s + REVIEW_S
        return self._review_s

    def poll(self, time_s: float) -> None:
        self._alarm.review(time_s)

    def finish(self) -> None:
        self._strangers.review(inf)
        # The loop may have been interrupted, and then the latest review is the latest time that is known.
        self._alarm.end(max(self._now_s, self._review_s - REVIEW_S), "the input ended")
