"""A table's time column: its name, its unit, and times written as a clock or a date."""

import re
from collections.abc import Sequence
from datetime import datetime, timezone

from .blocks import Unreadable

_UNITS = {
    1: "s|secs?|seconds?",
    1e3: "ms|msecs?|millis|milliseconds?",
    1e6: "us|usecs?|micros|microseconds?",
    1e9: "ns|nsecs?|nanos|nanoseconds?",
}
_UNIT_NAMES = {1e3: "ms", 1e6: "us", 1e9: "ns"}
_NAME = re.compile(
    r"(?:abs|absolute|log|can|system|host|hw|elapsed|rx|unix|epoch|utc|date)?"
    r"(?:timestamps?|time|t|zeit|zeitstempel|(?=seconds|millis|micros|nanos))(?:offset|epoch|utc|abs)?(?:in)?"
    f"({'|'.join(_UNITS.values())})?"
)
# An exponent or a thousands separator means that a spreadsheet has rounded the time, or made it ambiguous.
NUMBER = r"-?\d{1,19}(?:[.,]\d{0,20})?|-?\d(?:[.,]\d{0,20})?e-\d\d"
CLOCK = r"(?:[\d/.-]{8,10}[T ]|\d+ days )?\d{1,4}:\d\d:\d\d(?:[.,:]\d{1,9})?(?:Z| ?[+-]\d\d:?\d\d)?"
_CLOCK_PARTS = re.compile(r"(?:(\d{4})\D(\d\d)\D(\d\d)|\S+ days|\S+)??[T ]?(\d+):(\d\d):(\d\d)(?:[.,:](\d+))?(.*)")


def plain_name(header: str) -> str:
    """A column's name in lower case, with only its letters and digits. A µ may have been lost in decoding."""
    return re.sub(r"[\W_]", "", re.sub("[µμ\ufffd]", "u", header.lower()))


def is_time_name(header: str) -> bool:
    return bool(_NAME.fullmatch(plain_name(header)))


def clock_seconds(text: str) -> float:
    """Only a date that starts with its year is read, since 01/02 is ambiguous. Without one, it is the time of day."""
    if not (match := _CLOCK_PARTS.fullmatch(text)):
        raise ValueError
    year, month, day, hours, minutes, seconds, fraction, zone = match.groups()
    whole_s = int(hours) * 3600 + int(minutes) * 60 + int(seconds)
    if year:
        whole_s += int(datetime(int(year), int(month), int(day), tzinfo=timezone.utc).timestamp())
    if offset := re.fullmatch(r" ?([+-])(\d\d):?(\d\d)", zone):
        whole_s -= int(offset[1] + "60") * (60 * int(offset[2]) + int(offset[3]))
    return whole_s + float(f"0.{fraction or 0}")


def time_unit(header: str, times: Sequence[float]) -> tuple[float, str | None]:
    """The ticks in a second, and a notice if that is a guess. `times` are those of the most frequent message."""
    named = _NAME.fullmatch(plain_name(header))
    for ticks_per_s, spellings in _UNITS.items():
        if named and re.fullmatch(spellings, named[1] or ""):
            return ticks_per_s, None
    for ticks_per_s in _UNIT_NAMES:
        if len(times) and 1e9 < times[0] / ticks_per_s < 4e9:  # since 1970
            return ticks_per_s, None
    steps = sorted(later - time for time, later in zip(times, times[1:]))
    if len(steps) < 5 or (step := steps[len(steps) // 2]) < 2:
        return 1, None
    # A bus's most frequent message comes every 5 to 50 ms, which only one of the units can give.
    for ticks_per_s, unit in _UNIT_NAMES.items():
        if 0.004 <= step / ticks_per_s <= 0.055:
            return ticks_per_s, f"its times step by {step:g} and are taken as {unit}; name the column time_{unit} if so"
    raise Unreadable(f"its times step by {step:g} and have no unit; name that column time_s, time_ms or time_us")
