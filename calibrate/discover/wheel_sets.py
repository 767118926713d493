"""Sets of four fields that rise and fall together, as a car's wheel speeds do."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations, islice

import numpy as np

from ..updates import Updates, joined
from .fields import BYTE_ORDERS, Field, Message, fit_together, grow

WINDOW_BITS = 10  # the narrowest wheel speed, so a window of this width fits inside any
SAMPLES = 500
MIN_LEVELS = 25
MAX_PAIRS = 600
MAX_SETS = 80
CLEAR_RATIO = 1.5
MAX_TWIST = 0.25  # of the speed's own spread; real cars stay under 0.1
_CONTRASTS = np.array([[1, 1, -1, -1], [1, -1, 1, -1], [1, -1, -1, 1]]).T


@dataclass(frozen=True)
class _Window:
    field: Field
    raws: np.ndarray  # at the times of the sample
    spread: float


@dataclass(frozen=True)
class WheelSet:
    fields: list[Field]  # in the order in which they are sent
    updates: Updates  # of raw values

    @cached_property
    def twist(self) -> float:
        """A rigid car has one sum of two wheels that equals the sum of the others. By how much this set misses."""
        raws = self.updates.smoothed(self.updates.kph, 1.0)
        return float(((raws / raws.std(0)) @ _CONTRASTS).std(0).min())

    def shared(self, other: "WheelSet") -> int:
        return sum(any(map(field.overlaps, other.fields)) for field in self.fields)

    @property
    def roughness(self) -> float:
        return sum(field.roughness for field in self.fields)


def _lively_windows(message: Message, at_s: np.ndarray) -> Iterator[_Window]:
    """Windows that take many values, and move little from one frame to the next."""
    rows = message.rows_at(at_s)
    for byte_order in BYTE_ORDERS:
        now, then = (message.windows(at, byte_order, WINDOW_BITS) for at in (rows, rows + 1))
        ordered = np.sort(now, axis=1)
        spreads = ordered[:, -SAMPLES // 50] - ordered[:, SAMPLES // 50]
        levels = (np.diff(ordered) > 0).sum(1)
        smooth = (abs(then - now) > 0.04 * spreads[:, None]).sum(1) < 0.2 * (now != ordered[:, [SAMPLES // 50]]).sum(1)
        for top in np.flatnonzero(smooth & (levels >= MIN_LEVELS)).tolist():
            yield _Window(Field(message, byte_order, top, WINDOW_BITS), now[top], float(spreads[top]))


def _agree(one: _Window, other: _Window) -> bool:
    """Within what staggered tyres allow, for most of the time: turns and wheelspin part the wheels further."""
    if not 0.8 < one.spread / other.spread < 1.25:
        return False
    moving = (one.raws != np.median(one.raws)) | (other.raws != np.median(other.raws))
    gaps = (one.raws - other.raws * (one.raws.sum() / other.raws.sum()))[moving]
    return 0.83 < one.raws.sum() / other.raws.sum() < 1.2 and np.quantile(abs(gaps), 0.6) < 0.06 * one.spread


def _pairs(message: Message, at_s: np.ndarray) -> Iterator[tuple[_Window, _Window]]:
    for one, other in combinations(_lively_windows(message, at_s), 2):
        apart = one.field.byte_order == other.field.byte_order and other.field.top - one.field.top >= WINDOW_BITS
        if apart and _agree(one, other):
            yield one, other


def _fours(messages: Sequence[Message], at_s: np.ndarray) -> Iterator[list[Field]]:
    """Two pairs, in one message or in two of one rate. The windows that show the most come first."""
    pairs = [pair for message in messages for pair in islice(_pairs(message, at_s), MAX_PAIRS)]
    pairs = sorted(pairs, key=lambda pair: -pair[0].spread)[:MAX_PAIRS]
    seen = set()  # four fields make two pairs in three ways
    for at, one in enumerate(pairs):
        for other in pairs[:at]:
            fields = [window.field for window in (*one, *other)]
            as_often = 0.8 < len(fields[0].message.times_s) / len(fields[2].message.times_s) < 1.25
            if as_often and frozenset(fields) not in seen and fit_together(fields) and _agree(one[0], other[0]):
                seen.add(frozenset(fields))
                yield fields


def _sent_order(field: Field) -> tuple[int, int]:
    return field.message.key, field.top if field.byte_order == "big" else field.shift


def _could_be_wheels(wheels: WheelSet) -> bool:
    raws = wheels.updates.kph
    if wheels.fields[0].bits < 7 or len(raws) < 100 or not np.ptp(raws, axis=0).all():
        return False
    if max(np.ptp(np.log(raws.std(0))), np.ptp(raws.mean(0)) / np.ptp(raws)) > 0.25:  # they were grown out of step
        return False
    moving = raws[(np.diff(raws, axis=0, prepend=raws[:1]) != 0).any(1)]
    copies = any(np.mean(moving[:, one] == moving[:, other]) > 0.95 for one, other in combinations(range(4), 2))
    # A count of pulses only rises, until it wraps.
    steps = np.diff(raws[::5, 0])
    falls = min((steps < 0).sum(), (steps > 0).sum()) > 0.03 * (steps != 0).sum()
    return falls and not copies and wheels.twist < MAX_TWIST


def wheel_sets(messages: Sequence[Message]) -> list[WheelSet]:
    """Those that keep most nearly to a rigid car come first."""
    if not messages:
        return []
    times_s = max((message.times_s for message in messages), key=len)
    at_s = times_s[np.linspace(0, len(times_s) - 1, SAMPLES).astype(int)]
    found: list[WheelSet] = []
    tried = 0

    def known(window: Field, wheels: WheelSet) -> bool:
        return any(window.overlaps(field) and window.byte_order == field.byte_order for field in wheels.fields)

    for windows in _fours(messages, at_s):
        if not any(all(known(window, wheels) for window in windows) for wheels in found):
            fields = sorted(grow(windows), key=_sent_order)
            wheels = WheelSet(fields, joined([field.series() for field in fields]))
            found += [wheels] if _could_be_wheels(wheels) else []
            if (tried := tried + 1) == MAX_SETS:
                break
    # Of two ways to read the same bytes, the wrong one takes in bits that are not the wheels'.
    found = [one for one in found if not any(one.shared(two) == 4 and two.roughness < one.roughness for two in found)]
    # The car's own speed can stand in for a wheel. Unless turns show which is the stranger, both sets go.
    found = [
        one for one in found if not any(one.shared(two) == 3 and two.twist < CLEAR_RATIO * one.twist for two in found)
    ]
    return sorted(found, key=lambda one: one.twist)
