"""Vector BLF logs by python-can, and ASAM MF4 logs by asammdf, with the checks for damage that they lack."""

import gc
import heapq
import logging
import sys
from collections.abc import Iterable, Iterator
from contextlib import redirect_stdout
from importlib.util import find_spec
from operator import itemgetter
from typing import Any

from ..frames import EXTENDED_FLAG, frame_key
from .blocks import MAX_EXTENDED_ID, MAX_STANDARD_ID, Block, Keys, Notice, Unreadable

_RECORDS_PER_BLOCK = 2000
_MF4_RECORDS_PER_READ = 20_000
_MF4_FRAME = "CAN_DataFrame"

# (time_s, key, payload, channel). One with no key only says how far the log's time has come.
Record = tuple[float, int | None, bytes, str]


def _block(records: list[Record], reached_s: float | None) -> Block:
    block = Block.of([record for record in records if record[1] is not None], reached_s)
    return block._replace(traffic=lambda: map(itemgetter(0, 3), records))


def _blocks(records: Iterable[Record], warn: Notice) -> Iterator[Block]:
    frames, reached_s = [], None
    try:
        for count, record in enumerate(records, 1):
            reached_s = record[0]
            frames.append(record)
            if count % _RECORDS_PER_BLOCK == 0:
                yield _block(frames, reached_s)
                frames = []
    except Exception as error:  # the parsers raise whatever the damage happens to trip
        cause = ascii(str(error))[1:-1][:200] or type(error).__name__
        if reached_s is None:
            raise Unreadable(f"it is damaged before its first frame ({cause}); copy or export it again") from error
        warn(f"it is damaged or cut short after time {reached_s:.6f} ({cause}); the rest is left out")
    yield _block(frames, reached_s)


def _blf_records(file: Any, keys: Keys) -> Iterator[Record]:
    import can

    class Reader(can.BLFReader):
        _repeats = _last_pos = 0

        # python-can notes here where each object starts. One that claims a size of zero would hold it there for ever.
        @property
        def _pos(self) -> int:
            return self._last_pos

        @_pos.setter
        def _pos(self, pos: int) -> None:
            self._repeats = self._repeats + 1 if pos == self._last_pos else 0
            self._last_pos = pos
            if self._repeats > 100:
                raise ValueError("an object has no size")

        def stop(self) -> None:
            """Called at the end of the file."""
            if self.file.seekable() and self.file.tell() < self.file_size:
                raise EOFError(f"{self.file.tell():,} of {self.file_size:,} bytes")
            if self._tail.strip(b"\0"):
                raise EOFError("its last object is not whole")

    message: Any
    for message in Reader(file):
        key = frame_key(message.arbitration_id, message.is_extended_id)
        if (keys is None or key in keys) and not (message.is_error_frame or message.is_remote_frame):
            yield message.timestamp, key, bytes(message.data), str(message.channel + 1)  # as Vector's tools count
        else:
            yield message.timestamp, None, b"", str(message.channel + 1)


def read_blf(file: Any, keys: Keys, warn: Notice) -> Iterator[Block]:
    return _blocks(_blf_records(file, keys), warn)


def _mf4_group(mdf: Any, group: int, keys: Keys) -> Iterator[Record]:
    """Foreign ids are dropped a column at a time; python-can's reader would build a message for each."""
    import numpy as np

    start_s = mdf.header.start_time.timestamp()
    for offset in range(0, mdf.groups[group].channel_group.cycles_nr, _MF4_RECORDS_PER_READ):
        signal = mdf.get(_MF4_FRAME, group, record_offset=offset, record_count=_MF4_RECORDS_PER_READ)
        fields = {name.rpartition(".")[2]: signal.samples[name] for name in signal.samples.dtype.names}
        times_s, ids = signal.timestamps + start_s, fields["ID"].astype(np.int64)
        if not np.isfinite(times_s).all():
            raise ValueError("a time is not a number")
        extended = (fields.get("IDE", 0) != 0) | (ids > MAX_STANDARD_ID)
        found = ids & MAX_EXTENDED_ID | extended * np.int64(EXTENDED_FLAG)
        kept = slice(None) if keys is None else np.isin(found, list(keys))
        sizes, channels = fields["DataLength"][kept].tolist(), fields.get("BusChannel", ids * 0)[kept].tolist()
        payloads = (row[:size].tobytes() for row, size in zip(fields["DataBytes"][kept], sizes))
        frames = zip(times_s[kept].tolist(), found[kept].tolist(), payloads, map(str, channels))
        # A few frames of any id in each tenth of a second are enough to show when the bus was busy.
        edges = np.flatnonzero(np.diff(np.floor(times_s * 10), prepend=-np.inf, append=np.inf))
        marks = np.union1d(edges[:-1], edges[1:] - 1)
        stamps = zip(times_s[marks].tolist(), fields.get("BusChannel", ids * 0)[marks].tolist())
        yield from heapq.merge(frames, [(at_s, None, b"", str(bus)) for at_s, bus in stamps], key=itemgetter(0))


def _open_mf4(source: Any) -> Any:
    """Given a damaged file, asammdf prints tracebacks, and leaves an object whose destructor prints another."""
    from asammdf import MDF

    hook, sys.unraisablehook = sys.unraisablehook, lambda _: None
    logging.getLogger("asammdf").disabled = True
    try:
        try:
            with redirect_stdout(None):
                return MDF(source)
        except Exception as error:
            cause = str(error)
        gc.collect()
        raise ValueError(cause)
    finally:
        sys.unraisablehook = hook


def _mf4_records(source: Any, keys: Keys) -> Iterator[Record]:
    with _open_mf4(source) as mdf:
        groups = sorted({group for group, _ in mdf.whereis(_MF4_FRAME)})
        if not groups:
            raise ValueError(f"it has no {_MF4_FRAME} records, so it is not a log of the raw bus")
        yield from heapq.merge(*(_mf4_group(mdf, group, keys) for group in groups), key=itemgetter(0))


def read_mf4(source: Any, keys: Keys, warn: Notice) -> Iterator[Block]:
    """`source` is a path, or the content as a BytesIO."""
    if sys.modules.get("asammdf") is None:
        sys.modules.pop("asammdf", None)  # the command line hides it from python-can
    if not find_spec("asammdf"):
        raise Unreadable("reading MF4 needs asammdf; install canwarden with its [mf4] extra")
    return _blocks(_mf4_records(source, keys), warn)
