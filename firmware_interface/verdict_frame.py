"""The one frame that the monitor sends. data/canwarden.dbc describes it for other tools."""

import struct
from binascii import crc_hqx
from bisect import bisect_left
from math import inf
from pathlib import Path
from typing import NamedTuple

from .crc import SAE_J1850, crc8
from .errors import CanwardenError
from .frames import Frame, frame_key

DBC_PATH = Path(__file__).parent / "data" / "canwarden.dbc"
DEFAULT_KEY = 0x6CA
STATES = ("stale", "warmup", "ok", "suspect", "attack")  # zero is stale, so that an empty frame is never good
NO_SPEED_RAW, KPH_PER_RAW, LOWEST_KPH = 0xFFFF, 0.01, -100
DOUBTS_KPH = (1, 2, 3, 5, 10, 20, 40, inf)  # by code: the range is at most this wide
VALID_IN_ALARM_KPH = 10  # a receiver that reads only SPEED_VALID is never led further astray
BODY = struct.Struct("<HBBHB")


class VerdictFrame(NamedTuple):
    state: str = "stale"
    speed_kph: float | None = None
    wheel_class: int = 15
    untrusted: int = 0b1111  # bit 0 is the front left wheel
    signal_alarm: bool = False
    source_tag: int = 0  # `source_tag` of the frame that completed the update
    doubt_kph: float = inf  # the width of the range, which the frame rounds up


def _check_byte(body: bytes) -> int:
    return crc8(SAE_J1850, body, 0xFF) ^ 0xFF


def source_tag(frame: Frame) -> int:
    _, key, payload = frame
    return crc_hqx(payload, key & 0xFFFF)


def pack_verdict(verdict: VerdictFrame, counter: int) -> bytes:
    state, speed_kph, wheel_class, untrusted, signal_alarm, tag, doubt_kph = verdict
    steps = -1 if speed_kph is None or state == "stale" else (speed_kph - LOWEST_KPH) / KPH_PER_RAW
    valid = 0 <= steps <= NO_SPEED_RAW - 1 and (state != "attack" or doubt_kph <= VALID_IN_ALARM_KPH)
    status = wheel_class | STATES.index(state) << 4 | valid << 7
    flags = untrusted | signal_alarm << 4 | bisect_left(DOUBTS_KPH, doubt_kph) << 5
    body = BODY.pack(round(steps) if valid else NO_SPEED_RAW, status, flags, tag, counter & 0xFF)
    return body + bytes([_check_byte(body)])


def unpack_verdict(payload: bytes) -> tuple[VerdictFrame, int] | None:
    """The verdict and its counter, or None if this is not a sound verdict frame."""
    if len(payload) != 8 or _check_byte(payload[:7]) != payload[7] or payload[2] >> 4 & 7 >= len(STATES):
        return None
    raw, status, flags, tag, counter = BODY.unpack_from(payload)
    speed_kph = raw * KPH_PER_RAW + LOWEST_KPH if status >> 7 else None
    state, alarm, doubt_kph = STATES[status >> 4 & 7], bool(flags >> 4 & 1), DOUBTS_KPH[flags >> 5]
    return VerdictFrame(state, speed_kph, status & 15, flags & 15, alarm, tag, doubt_kph), counter


def parse_key(text: str) -> int:
    """An id in hex. One that needs more than 11 bits, or has eight digits, is a 29-bit id."""
    digits = text.lower().removeprefix("0x")
    if not (digits and set(digits) <= set("0123456789abcdef") and int(digits, 16) < 1 << 29):
        raise CanwardenError(f"{text!r} is not a CAN id; give it in hex, such as {DEFAULT_KEY:X} or 18FF6CA0")
    return frame_key(int(digits, 16), len(digits) == 8 or int(digits, 16) > 0x7FF)
