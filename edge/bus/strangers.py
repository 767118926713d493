"""Frames whose id has no rule: floods, random ids, diagnostics, and the harmless rare message."""

from collections import deque
from collections.abc import Callable
from math import inf

from ...firmware_interface.frames import key_text, pgn_key
from ..frame_checks import RATE_SLACK, frames_ahead
from .alarm import Alarm
from .claims import Claims
from .config import BusConfig
from .protocols import (
    REQUEST,
    TRANSPORT_DATA,
    changing_request,
    is_j1939_service,
    is_makers_diagnostic,
    is_standard_diagnostic,
    iso_tp,
    may_be_diagnostic,
    pdu_format,
)

MOST_REMEMBERED = 2048
MOST_NOTICES = 8
# Frames a second, and by how many frames an id may run ahead of that.
RARE = (5.0, 10)  # a button sends a few frames
IDLING = (50.0, 10)  # a unit that the clean logs lack, which woke with the bus and has not changed its payload since
WAKING = (250.0, 100)  # a unit that starts may chatter
SERVICE = (250.0, 40)  # a dongle waits for each answer
TRANSFER = (250.0, 600)  # the longest classic ISO-TP message is 585 frames
FLOOD_HZ = 500
# New ids a second, and at once. A short log lacks a few slow messages, and those may come together.
NEW_IDS_HZ, NEW_IDS = 2.0, 12
SUSPECT_S = 2.0  # an id that came during an alarm is new again after this long
_TRANSFER_FLAG = 1 << 32


class Stranger:
    __slots__ = ("ahead", "idle_payload", "last_s", "suspect")

    def __init__(self, idle_payload: bytes | None) -> None:
        self.ahead, self.idle_payload, self.last_s, self.suspect = 0.0, idle_payload, -inf, True


class Strangers:
    def __init__(self, config: BusConfig, claims: Claims, alarm: Alarm, notice: Callable[[str], object]) -> None:
        self._config, self._claims, self._alarm, self._notice = config, claims, alarm, notice
        self._told: set[int] = set()
        self.restart()

    def restart(self) -> None:
        self._met: dict[int, Stranger] = {}
        self._newest: deque[int] = deque(maxlen=NEW_IDS)
        self._new_ahead, self._new_s = 0.0, -inf
        self._untold: dict[int, float] = {}
        self._requested: deque[bytes] = deque(maxlen=32)  # J1939 PGNs
        self._claims.restart()

    def hear(self, time_s: float, key: int, payload: bytes, waking: bool) -> None:
        limit = self._service(time_s, key, payload, waking) if key >= 0x600 else None
        if key in self._config.allow_ids or key in self._config.allow_testers:
            return
        entry = key | _TRANSFER_FLAG if limit is TRANSFER else key
        if (stranger := self._met.get(entry)) is None:
            if len(self._met) >= MOST_REMEMBERED:  # the half that has been quiet for longest goes
                self._met = dict(sorted(self._met.items(), key=lambda item: item[1].last_s)[MOST_REMEMBERED // 2 :])
            stranger = self._met[entry] = Stranger(payload if waking else None)
        if payload != stranger.idle_payload:
            stranger.idle_payload = None
        gap_s = time_s - stranger.last_s
        if stranger.suspect and gap_s > SUSPECT_S and not limit and not self._was_requested(key):
            self._count_new(time_s, key, waking)
        most_hz, burst_frames = limit or (WAKING if waking else RARE if stranger.idle_payload is None else IDLING)
        stranger.ahead = frames_ahead(max(stranger.ahead, 0), gap_s, RATE_SLACK / most_hz)
        if stranger.ahead > burst_frames and gap_s * most_hz < 1:
            stranger.ahead = burst_frames
            check = "flood" if gap_s * FLOOD_HZ < 1 or limit else "stranger"
            reason = f"{key_text(key)} has no rule and comes {1000 * max(gap_s, 0):.3g} ms apart"
            self._alarm.sound(time_s, check, (key,), f"{reason}; expected at most {most_hz:.0f} frames a second")
        stranger.last_s, stranger.suspect = time_s, self._alarm.active

    def _service(self, time_s: float, key: int, payload: bytes, waking: bool) -> tuple[float, int] | None:
        """Check a frame of a protocol that any bus may carry, and give the limit on its rate."""
        if is_j1939_service(key):
            if reason := self._claims.hear(time_s, key, payload, waking):
                self._alarm.sound(time_s, "address_claim", (key,), reason)
            if pdu_format(key) == REQUEST:
                self._requested.append(payload[:3])
            return TRANSFER if pdu_format(key) == TRANSPORT_DATA else SERVICE
        if not may_be_diagnostic(key) or (message := iso_tp(key, payload)) is None:
            return None
        length, start = message
        if (asked := changing_request(key, length, start)) and not self._allowed(key, start):
            reason = f"{key_text(key)} asks for {asked} ({start[:4].hex(' ').upper()}), which changes a control unit"
            self._alarm.sound(time_s, "diagnostic", (key,), reason)
        if not (is_standard_diagnostic(key) or is_makers_diagnostic(key)):
            return None
        return SERVICE if length else TRANSFER

    def _was_requested(self, key: int) -> bool:
        """A truck's dongle asks for many PGNs that nobody sends unasked."""
        return pgn_key(key) is not None and (key >> 8 & 0x3FFFF).to_bytes(3, "little") in self._requested

    def _allowed(self, key: int, start: bytes) -> bool:
        requests = self._config.allow_requests
        return key in self._config.allow_testers or any((key, start[:end]) in requests for end in range(1, 9))

    def _count_new(self, time_s: float, key: int, waking: bool) -> None:
        if len(self._told) + len(self._untold) <= MOST_NOTICES and key not in self._told:
            self._untold.setdefault(key, time_s)
        if waking:
            return
        self._newest.append(key)
        self._new_ahead = frames_ahead(max(self._new_ahead, 0), time_s - self._new_s, RATE_SLACK / NEW_IDS_HZ)
        self._new_s = time_s
        if self._new_ahead > NEW_IDS - 0.5:
            self._new_ahead = NEW_IDS
            if self._alarm.active:
                self._alarm.sound(time_s, "stranger", (key,), "")
            else:
                reason = f"{NEW_IDS} or more ids that the clean logs lack have come in quick succession"
                self._alarm.sound(time_s, "stranger", self._newest, reason)

    def review(self, time_s: float) -> None:
        """Tell of each new id that has not turned out to be part of an attack."""
        if self._alarm.active:
            self._untold.clear()
        for key in [key for key, met_s in self._untold.items() if time_s - met_s > SUSPECT_S]:
            del self._untold[key]
            self._told.add(key)
            if len(self._told) <= MOST_NOTICES:
                self._notice(f"id {key_text(key)} is not in the clean logs; it is rare or idle, so it raises no alarm")
            else:
                self._notice(
                    "more rare ids are not in the clean logs; add this log with `canwarden init` if it is clean"
                )
