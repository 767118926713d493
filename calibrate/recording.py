"""The user's logs as one recording on one clock, in bounded memory."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
from tqdm import tqdm

from ..bench.series import Series, held, read_raw_series
from ..edge.detector import ignore
from ..firmware_interface.frames import Frame
from ..firmware_interface.logs.reader import read_log
from ..firmware_interface.signals import SignalSpec
from .updates import GAP_S, Raws

MAX_BYTES = 24_000_000  # about a million frames
MAX_S = 1200.0
STRETCH_S = 30.0  # of logs that are past either limit, whole stretches are kept, evenly spread
SEAM_S = 10.0  # left between logs, so that no window reaches from one into the next
_BATCH_FRAMES = 20_000

Tap = Callable[[Iterable[Frame]], Iterable[Frame]]  # sees every frame of a log, and passes it on


class Columns(NamedTuple):
    """Frames as arrays, in an eighth of the memory that tuples take."""

    times_s: np.ndarray
    keys: np.ndarray
    lengths: np.ndarray
    content: np.ndarray  # the payloads, end to end

    @classmethod
    def of(cls, frames: Sequence[Frame]) -> "Columns":
        times_s, keys, payloads = zip(*frames) if frames else ((), (), ())
        lengths = np.fromiter(map(len, payloads), np.uint16, len(payloads))
        return cls(np.array(times_s), np.array(keys, np.uint32), lengths, np.frombuffer(b"".join(payloads), np.uint8))

    def where(self, rows: np.ndarray) -> "Columns":
        return Columns(self.times_s[rows], self.keys[rows], self.lengths[rows], self.content[rows.repeat(self.lengths)])


def bit_field(payloads: np.ndarray, byte_order: str, shift: int, bits: int, signed: bool) -> np.ndarray:
    """One field of up to 48 bits from each row of bytes. `shift` is as in `SignalSpec.shift`."""
    lowest_first = payloads if byte_order == "little" else payloads[:, ::-1]
    raws = np.zeros(len(payloads), np.int64)
    for place in range(shift // 8, (shift + bits + 7) // 8):
        raws |= lowest_first[:, place].astype(np.int64) << 8 * (place - shift // 8)
    raws = raws >> shift % 8 & (1 << bits) - 1
    return (raws ^ 1 << bits - 1) - (1 << bits - 1) if signed else raws


@dataclass(frozen=True)
class Recording:
    logs: Sequence[Path]
    channel: str | None
    columns: Columns
    shifts_s: Series  # from each time on, what was added to the log's own clock
    keys_by_log: dict[Path, set[int]]
    frames_by_key: Counter[int]
    thinned: bool

    def log_times_s(self, times_s: np.ndarray) -> np.ndarray:
        return times_s - held(self.shifts_s, times_s)

    @cached_property
    def _starts(self) -> np.ndarray:
        return self.columns.lengths.cumsum(dtype=np.uint32) - self.columns.lengths

    def frames(self, rows: np.ndarray) -> list[Frame]:
        times_s, keys, lengths, content = self.columns
        found = zip(*(column[rows].tolist() for column in (times_s, keys, self._starts, lengths)))
        return [(time_s, key, content[start : start + length].tobytes()) for time_s, key, start, length in found]

    def message(self, key: int, length: int) -> Series:
        """The times of the frames that are long enough, and their first `length` bytes as [frame, byte]."""
        rows = np.flatnonzero(self.columns.keys == key)
        rows = rows[self.columns.lengths[rows] >= length]
        return self.columns.times_s[rows], self.columns.content[self._starts[rows, None] + np.arange(length)]

    def series(self, spec: SignalSpec) -> Series:
        """A signal's raw values."""
        if spec.multiplexer or spec.relative or spec.is_float or spec.bits > 48:
            return read_raw_series(self.frames(self.columns.keys == spec.key), [spec])[spec.name]
        times_s, payloads = self.message(spec.key, spec.message_bytes)
        raws = bit_field(payloads, spec.byte_order, spec.shift(spec.message_bytes), spec.bits, spec.signed)
        return times_s, raws.astype(float)

    def raws(self, specs: Iterable[SignalSpec]) -> Raws:
        return _Decoding(self, {spec.name: spec for spec in specs})

    def in_full(self, keys: Collection[int]) -> Iterator["Recording"]:
        """All the frames of these keys, part by part. If some were left out, the logs are read again."""
        if not self.thinned or not all(path.is_file() for path in self.logs):  # a pipe gives its frames only once
            yield self
            return
        for path in self.logs:
            for batch in batches(read_log(path, keys, channel=self.channel, notice=ignore), path.name):
                yield replace(self, columns=batch._replace(times_s=_Clock().joined_s(batch.times_s, new_log=True)))


class _Decoding(Raws):
    """Decodes a signal each time that it is asked for. A DBC may offer hundreds, and most are looked at once."""

    def __init__(self, recording: Recording, specs: dict[str, SignalSpec]) -> None:
        self._recording, self._specs = recording, specs

    def __getitem__(self, name: str) -> Series:
        return self._recording.series(self._specs[name])

    def __iter__(self) -> Iterator[str]:
        return iter(self._specs)

    def __len__(self) -> int:
        return len(self._specs)


class _Clock:
    """Joins the logs end to end, on a clock that never runs backwards."""

    def __init__(self) -> None:
        self.last_s = self.shift_s = self.now_s = 0.0
        self.starts_s, self.shifts_s = [np.empty(0)], [np.empty(0)]

    def joined_s(self, times_s: np.ndarray, new_log: bool) -> np.ndarray:
        steps_s = np.diff(times_s, prepend=self.last_s)
        seams = (steps_s <= -GAP_S) | (steps_s >= SEAM_S)
        seams[0] |= new_log
        shifts_s = self.shift_s + np.where(seams, SEAM_S - steps_s, 0).cumsum()
        joined_s = np.maximum.accumulate((times_s + shifts_s).clip(self.now_s))
        self.starts_s.append(joined_s[seams])
        self.shifts_s.append(shifts_s[seams])
        self.last_s, self.shift_s, self.now_s = times_s[-1], shifts_s[-1], joined_s[-1]
        return joined_s


def batches(frames: Iterable[Frame], label: str) -> Iterator[Columns]:
    stream = iter(frames)
    with tqdm(desc=label, unit=" frames", leave=False, delay=1, disable=None) as bar:
        while batch := list(islice(stream, _BATCH_FRAMES)):
            bar.update(len(batch))
            yield Columns.of(batch)


def read_recording(
    logs: Sequence[Path],
    keys: Collection[int] | None,
    channel: str | None,
    notice: Callable[[str], object],
    tap: Tap | None = None,
    max_s: float = np.inf,
) -> Recording:
    """The frames with these keys, or with any."""
    clock, stride = _Clock(), 1
    wanted = None if keys is None else np.fromiter(keys, np.uint32)
    kept = [Columns.of([])]
    keys_by_log: dict[Path, set[int]] = {path: set() for path in logs}
    frames_by_key: Counter[int] = Counter()

    def thinned(batch: Columns) -> Columns:
        return batch.where(batch.times_s // STRETCH_S % stride == 0) if stride > 1 else batch

    for path in logs:
        frames = read_log(path, None if tap else keys, channel=channel, notice=notice)
        for number, batch in enumerate(batches(tap(frames) if tap else frames, path.name)):
            batch = batch._replace(times_s=clock.joined_s(batch.times_s, new_log=number == 0))
            if wanted is not None:
                batch = batch.where(np.isin(batch.keys, wanted))
            seen, counts = (column.tolist() for column in np.unique(batch.keys, return_counts=True))
            keys_by_log[path].update(seen)
            frames_by_key.update(dict(zip(seen, counts)))
            kept.append(thinned(batch))
            full = sum(column.nbytes for part in kept for column in part) > MAX_BYTES
            if (full or clock.now_s > stride * max_s) and clock.now_s > stride * STRETCH_S:
                stride *= 2
                kept = [part for part in map(thinned, kept) if len(part.keys)] or [Columns.of([])]
            elif full:  # all in one stretch, so the clock stands still
                kept.pop()
    if stride > 1:
        notice(f"The logs are long, so the wheels are fitted to {STRETCH_S:g} s in every {stride * STRETCH_S:g}.")
    shifts_s = np.concatenate(clock.starts_s), np.concatenate(clock.shifts_s)
    columns = Columns(*map(np.concatenate, zip(*kept)))
    return Recording(logs, channel, columns, shifts_s, keys_by_log, frames_by_key, stride > 1)
