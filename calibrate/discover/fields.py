"""Bit fields of unknown messages. A search looks through short windows, and a window that it likes grows to a field."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import Literal

import numpy as np

from ...bench.series import Series
from ...firmware_interface.signals import SignalSpec
from ..recording import Recording, bit_field
from ..updates import GAP_S

ByteOrder = Literal["little", "big"]
BYTE_ORDERS: tuple[ByteOrder, ...] = ("big", "little")
MIN_BITS, MAX_BITS = 6, 16
MIN_RATE_HZ = 8.0
MIN_FRAMES = 100
MAX_MESSAGES = 400
_SURE_BITS = 4  # at the top of a window; the rest may be a neighbour's


@dataclass(frozen=True, eq=False)
class Message:
    key: int
    times_s: np.ndarray
    payloads: np.ndarray  # [frame, byte]

    @property
    def length(self) -> int:
        return self.payloads.shape[1]

    @cached_property
    def unbroken(self) -> np.ndarray:
        """For each frame, the number of its stretch between gaps. Across a gap a value may change by any amount."""
        return np.cumsum(np.diff(self.times_s, prepend=0) > GAP_S)

    def rows_at(self, at_s: np.ndarray) -> np.ndarray:
        """The latest frame at each time, short of the last, so that each has a next."""
        return (np.searchsorted(self.times_s, at_s, "right") - 1).clip(0, len(self.times_s) - 2)

    def windows(self, rows: np.ndarray, byte_order: ByteOrder, bits: int) -> np.ndarray:
        """The field of this width at every place, as [place, row]. A place is that of `Field.top`."""
        payloads = self.payloads[rows] if byte_order == "big" else self.payloads[rows, ::-1]
        padded = np.pad(payloads.T.astype(np.int32), ((0, 2), (0, 0)))
        words = padded[:-2] << 16 | padded[1:-1] << 8 | padded[2:]
        tops = np.arange(8 * self.length - bits + 1, dtype=np.int32)
        return words[tops // 8] >> (24 - bits - tops % 8)[:, None] & (1 << bits) - 1


def quick_messages(recording: Recording) -> list[Message]:
    """The messages that come often enough to carry a wheel speed or a motion sensor."""
    found = []
    for key, _ in recording.frames_by_key.most_common(MAX_MESSAGES):
        lengths = recording.columns.lengths[recording.columns.keys == key]
        if len(lengths) >= MIN_FRAMES and (length := int(np.median(lengths))):
            times_s, payloads = recording.message(key, length)
            if len(times_s) >= MIN_FRAMES and np.median(times_s[8:] - times_s[:-8]) < 8 / MIN_RATE_HZ:
                found.append(Message(key, times_s, payloads))
    return sorted(found, key=lambda message: message.key)


@dataclass(frozen=True)
class Field:
    message: Message
    byte_order: ByteOrder
    top: int  # bits above this field, in the payload read as one number
    bits: int
    signed: bool = False

    @property
    def shift(self) -> int:
        return 8 * self.message.length - self.top - self.bits

    @property
    def start_bit(self) -> int:
        """As a DBC counts it."""
        return self.shift if self.byte_order == "little" else self.top ^ 7

    @property
    def raw_range(self) -> tuple[int, int]:
        return (-(1 << self.bits - 1), (1 << self.bits - 1) - 1) if self.signed else (0, (1 << self.bits) - 1)

    def raws(self) -> np.ndarray:
        return bit_field(self.message.payloads, self.byte_order, self.shift, self.bits, self.signed)

    def has_reading(self) -> np.ndarray:
        """All ones, and one less, are how a sensor says that it has none."""
        return replace(self, signed=False).raws() < (1 << self.bits) - 2 * (self.bits >= MIN_BITS)

    def series(self) -> Series:
        return self.message.times_s, np.where(self.has_reading(), self.raws(), np.nan)

    @cached_property
    def roughness(self) -> float:
        """The usual step from frame to frame, over the spread. Bits that are not the field's own add to it."""
        raws = self.raws()[self.has_reading() | self.signed]
        return float(np.diff(raws).std() / (raws.std() + 1e-9))

    def grown(self, up: int = 0, down: int = 0) -> "Field":
        return replace(self, top=self.top - up, bits=self.bits + up + down)

    def overlaps(self, other: "Field") -> bool:
        return self.message is other.message and bool(self._mask() & other._mask())

    def _mask(self) -> int:
        ones = ((1 << self.bits) - 1) << self.shift
        return int.from_bytes(ones.to_bytes(self.message.length, self.byte_order), "big")


def best_windows(
    messages: Sequence[Message], at_s: np.ndarray, targets: np.ndarray, bits: int, least: float
) -> list[list[Field]]:
    """For each row of `targets`, the windows whose correlation with it is over `least` in size, the closest first."""
    centred = targets - targets.mean(1, keepdims=True)
    weights = (centred / (centred.std(1, keepdims=True) * len(at_s) + 1e-12)).T
    found: list[list[tuple[float, Field]]] = [[] for _ in targets]
    for message, byte_order in product(messages, BYTE_ORDERS):
        unsigned = message.windows(message.rows_at(at_s), byte_order, bits)
        tops = np.flatnonzero(np.ptp(unsigned, axis=1) >= 16)
        for signed in (False, True):
            raws = (unsigned[tops] ^ signed << bits - 1).astype(float)
            alike = abs(raws @ weights) / raws.std(1, keepdims=True)
            for row, target in np.argwhere(alike > least).tolist():
                found[target].append((alike[row, target], Field(message, byte_order, int(tops[row]), bits, signed)))
    return [[window for _, window in sorted(own, key=lambda entry: -entry[0])] for own in found]


def fit_together(fields: Sequence[Field]) -> bool:
    inside = all(field.top >= 0 and field.shift >= 0 for field in fields)
    return inside and not any(one.overlaps(other) for at, one in enumerate(fields) for other in fields[:at])


def _unwrapped(windows: Sequence[Field]) -> list[Field]:
    """Their top bits, grown upwards until the values no longer wrap, with a sign if they need one."""
    # Rows of all zeros or all ones may be a start-up pattern, so they only settle a tie.
    sure = [window.has_reading() & (window.raws() != 0) for window in windows]

    def leaps(field: Field, rows: np.ndarray | slice) -> int:
        far = abs(np.diff(field.raws()[rows])) > 1 << _SURE_BITS - 1
        return int((far & (np.diff(field.message.unbroken[rows]) == 0)).sum())

    def wraps(fields: list[Field]) -> tuple[int, int]:
        return sum(map(leaps, fields, sure)), sum(leaps(field, slice(None)) for field in fields)

    readings = (
        [replace(window, bits=_SURE_BITS, signed=signed).grown(up) for window in windows]
        for up in range(MAX_BITS - _SURE_BITS + 1)
        for signed in (False, True)
    )
    return min(filter(fit_together, readings), key=wraps)


def _across_gaps(fields: list[Field]) -> list[Field]:
    """Grown by the bits that change only in gaps, as from a town's log to a motorway's, and in all fields alike."""
    found = fields
    for up in range(1, MAX_BITS - fields[0].bits + 1):
        if not fit_together(wider := [field.grown(up) for field in fields]):
            break
        levels = []
        for field, own in zip(wider, fields):
            rows = own.has_reading()
            added = (field.raws() - own.raws())[rows]
            if np.diff(added)[np.diff(field.message.unbroken[rows]) == 0].any():
                return found
            levels.append(tuple(np.unique(added) - added.min()))
        if len(set(levels)) == 1 and np.ptp(_bit(wider[0], 0)):
            found = wider
    return found


def _bit(field: Field, place: int) -> np.ndarray:
    return Field(field.message, field.byte_order, field.top + place, 1).raws()


def _top_varies(field: Field) -> bool:
    top = _bit(field, 0)[field.has_reading()]
    return bool(top.any() and not top.all())


def _next_bit_belongs(field: Field) -> bool:
    """A number's lower bits change at least as often as its higher ones. A neighbour's top bit seldom does."""
    lowest, below = (np.diff(_bit(field, place)) != 0 for place in (field.bits - 1, field.bits))
    return bool(below.sum() >= 0.2 * lowest.sum())


def _next_bit_is_noise(field: Field) -> bool:
    """A bit of the same number would not keep changing while the car stands."""
    raws, times_s = field.raws(), field.message.times_s
    starts = np.flatnonzero(np.diff(raws, prepend=-1 << MAX_BITS))
    ends = np.append(starts[1:], len(times_s)) - 1
    long = (times_s[ends] - times_s[starts] > 1.5) & (raws[starts] == raws.min())
    changes = np.cumsum(np.diff(_bit(field, field.bits), prepend=0) != 0)
    return bool(long.any() and ((changes[ends] - changes[starts]) > 0.2 * (ends - starts))[long].all())


def grow(windows: Sequence[Field]) -> list[Field]:
    """The bits that vary, of the fields that hold these windows. All grow alike."""
    fields = _unwrapped(windows)
    fields = _across_gaps(fields) if len(fields) > 1 else fields
    while fields[0].bits < MAX_BITS:
        longer = [field.grown(down=1) for field in fields]
        if not (fit_together(longer) and all(map(_next_bit_belongs, fields))):
            break
        if len(fields) > 1 and fields[0].bits >= 7 and all(map(_next_bit_is_noise, fields)):
            break
        fields = longer
    while fields[0].bits > 1 and not any(map(_top_varies, fields)):
        fields = [field.grown(up=-1) for field in fields]
    return fields


def grow_each(windows: Sequence[Field], taken: Sequence[Field], most: int) -> list[Field]:
    """A field for each window that lies in no earlier one."""
    fields: list[Field] = []
    for window in windows:
        top = replace(window, bits=_SURE_BITS)
        rivals = [*taken, *(field for field in fields if field.byte_order == window.byte_order)]
        if len(fields) < most and not any(map(top.overlaps, rivals)):
            [field] = grow([window])
            fields += [] if field.bits < MIN_BITS or any(map(field.overlaps, taken)) else [field]
    # A field's top byte fits nearly as well in the wrong byte order.
    return [field for field in fields if field is min(filter(field.overlaps, fields), key=lambda one: one.roughness)]


def widenings(fields: Sequence[Field]) -> Iterator[tuple[list[Field], list[int]]]:
    """These fields, then each wider reading whose values differ only by a constant, with those constants."""
    rows, raws = [field.has_reading() for field in fields], [field.raws() for field in fields]
    for up in range(MAX_BITS - fields[0].bits + 1):
        for signed in (False, True):
            wider = [replace(field.grown(up), signed=signed) for field in fields]
            if fit_together(wider):
                added = [(field.raws() - own)[kept] for field, own, kept in zip(wider, raws, rows)]
                if not any(map(np.ptp, added)):
                    yield wider, [int(constant[0]) for constant in added]


@dataclass(frozen=True)
class Scaled:
    """value = scale * (raw - zero)"""

    field: Field
    scale: float
    zero: float

    def shortfall(self, low: float, high: float) -> float:
        """By how much the field cannot hold these values."""
        least, most = sorted(self.scale * (raw - self.zero) for raw in self.field.raw_range)
        return max(least - low, high - most, 0)

    def spec(self, name: str, unit: str) -> SignalSpec:
        field, scale = self.field, float(f"{self.scale:.6g}")
        return SignalSpec(
            name=name,
            key=field.message.key,
            message_bytes=field.message.length,
            start_bit=field.start_bit,
            bits=field.bits,
            byte_order=field.byte_order,
            signed=field.signed,
            scale=scale,
            offset=round(-scale * self.zero, 10) + 0.0,
            unit=unit,
            invalid_raws=() if field.signed or field.bits < 8 else (field.raw_range[1] - 1, field.raw_range[1]),
        )


def covering(fields: Sequence[Field], scale: float, zero: float, low: float, high: float) -> list[Scaled]:
    """The narrowest reading that holds the values from `low` to `high`, or else the most of them.

    A log does not show the top bits of a field. Too few would wrap on a faster drive, and too many take in a neighbour.
    """

    def rank(found: list[Scaled]) -> tuple[float, int]:
        field = found[0].field
        seen = _top_varies(field)  # as the copies of a sign bit are
        return found[0].shortfall(low, high), -field.bits if seen else field.bits

    readings = (
        [Scaled(field, scale, zero + constant) for field, constant in zip(*reading)] for reading in widenings(fields)
    )
    return min(readings, key=rank)
