"""What every log reader gives: the frames of one stretch of the file, as columns."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..frames import frame_key

Keys = Collection[int] | None  # None wants every frame
Notice = Callable[[str], object]

MAX_STANDARD_ID, MAX_EXTENDED_ID = 0x7FF, 0x1FFF_FFFF
NO_KEY = -1  # an error frame or a remote frame, which only shows that the bus was busy
_RECORDS_PER_BLOCK = 4000

Record = tuple[float, int, bytes, str]  # (time_s, key, payload, channel)


class Block(NamedTuple):
    """Every frame, wanted or not: the others still show how the clock runs and when the bus was busy."""

    times_s: np.ndarray
    keys: np.ndarray
    payloads: np.ndarray  # of bytes; a reader may leave out those of frames that are not wanted
    channels: np.ndarray  # of str; empty names where the format has none
    bad_lines: Sequence[int] = ()  # counted from 0 within the stretch

    @classmethod
    def blank(cls, size: int) -> "Block":
        return cls(np.full(size, np.nan), np.full(size, NO_KEY), np.empty(size, object), np.empty(size, object))

    @classmethod
    def of(cls, records: Sequence[Record]) -> "Block":
        block = cls.blank(len(records))
        block.put(slice(None), records)
        return block

    @classmethod
    def joined(cls, parts: Sequence["Block"]) -> "Block":
        times_s, keys, payloads, channels = map(np.concatenate, zip(*(part[:4] for part in parts)))
        return cls(times_s, keys, payloads, channels)

    def put(self, rows: Any, records: Sequence[Record]) -> None:
        for column, values in zip(self[:4], zip(*records)):
            column[rows] = np.fromiter(values, column.dtype, len(values))

    def where(self, rows: np.ndarray) -> "Block":
        return Block(self.times_s[rows], self.keys[rows], self.payloads[rows], self.channels[rows], self.bad_lines)


class Unreadable(Exception):
    """The format is known but the file cannot be used. The message is the cause and the remedy."""


def data_key(can_id: int, extended: bool = False) -> int:
    """A frame's key. An id past 29 bits is how loggers mark error frames."""
    return frame_key(can_id, extended or can_id > MAX_STANDARD_ID) if 0 <= can_id <= MAX_EXTENDED_ID else NO_KEY


def merged(sources: list[Iterator[Block]]) -> Iterator[Block]:
    """The sources' frames in order of time. Each round takes what lies before the end of the block that ends first."""
    heads = {source: head for source in sources if (head := next(source, None))}
    while len(heads) > 1:
        until_s, parts = min(head.times_s.max() for head in heads.values()), []
        for source, head in list(heads.items()):
            parts.append(head.where(head.times_s <= until_s))
            rest = head.where(head.times_s > until_s) if head.times_s.max() > until_s else next(source, None)
            if rest:
                heads[source] = rest
            else:
                del heads[source]
        block = Block.joined(parts)
        yield block.where(np.argsort(block.times_s, kind="stable"))
    for source, head in heads.items():
        yield head
        yield from source


def _batches(records: Iterable[Record]) -> Iterator[Block]:
    batch = []
    try:
        for record in records:
            batch.append(record)
            if len(batch) == _RECORDS_PER_BLOCK:
                yield Block.of(batch)
                batch = []
    except Exception:
        yield Block.of(batch)
        raise
    yield Block.of(batch)


def until_damage(blocks: Iterable[Block], warn: Notice) -> Iterator[Block]:
    """The blocks of a binary file, whose parser raises whatever the damage happens to trip."""
    reached_s = None
    try:
        for block in blocks:
            if len(block.times_s):
                reached_s = block.times_s[-1]
                yield block
    except Unreadable:
        raise
    except Exception as error:
        cause = ascii(str(error))[1:-1][:200] or type(error).__name__
        if reached_s is None:
            raise Unreadable(f"it is damaged before its first frame ({cause}); copy or export it again") from error
        warn(f"it is damaged or cut short after time {reached_s:.6f} ({cause}); the rest is left out")


def read_records(records: Iterable[Record], warn: Notice) -> Iterator[Block]:
    return until_damage(_batches(records), warn)
