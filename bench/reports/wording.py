"""Words that the terminal and the pages share."""

from collections.abc import Mapping, Sequence
from math import isfinite

NAMES_SHOWN = 8  # a flood of random ids names many


def duration_text(seconds: float) -> str:
    if not isfinite(seconds):
        return "unknown"
    if seconds < 120:
        return f"{seconds:.2f} s" if seconds < 10 else f"{seconds:.1f} s"
    minutes, rest_s = divmod(round(seconds), 60)
    return f"{minutes} min {rest_s} s" if minutes < 60 else f"{minutes // 60:,} h {minutes % 60} min"


def share_text(part_s: float, whole_s: float) -> str:
    return f"{duration_text(part_s)} of {duration_text(whole_s)}"


def watched_text(watched_s: Mapping[str, float], whole_s: float) -> str:
    """One figure for all the detectors, unless they differ by more than the wait for a first frame."""
    least_s = min(watched_s.values(), default=0.0)
    if all(seconds < least_s + 1 for seconds in watched_s.values()):
        return share_text(least_s, whole_s)
    return ", ".join(f"{share_text(seconds, whole_s)} ({name})" for name, seconds in watched_s.items())


def names_text(at_start: Sequence[str], at_end: Sequence[str] = ()) -> str:
    """An event's reason speaks only of the signals or ids at its start, so those named later stand apart."""

    def some(names: Sequence[str]) -> str:
        return ", ".join(names[:NAMES_SHOWN]) + f" and {len(names) - NAMES_SHOWN:,} more" * (len(names) > NAMES_SHOWN)

    later = some([name for name in at_end if name not in at_start])
    return f"{some(at_start)}; later also {later}" if at_start and later else some(at_start) or later


def count_text(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}" if number else f"no {noun}s"
