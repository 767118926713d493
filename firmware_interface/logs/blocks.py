"""What every log reader gives: the frames of one stretch of the file, as columns."""

from collections.abc import Callable, Collection, Iterable, Sequence
from itertools import compress
from typing import Any, NamedTuple

from ..frames import frame_key

Keys = Collection[int] | None  # None wants every frame
Notice = Callable[[str], object]

MAX_STANDARD_ID, MAX_EXTENDED_ID = 0x7FF, 0x1FFF_FFFF


class Block(NamedTuple):
    times_s: Sequence[float] = ()
    keys: Sequence[int] = ()
    payloads: Sequence[bytes] = ()
    channels: Sequence[str] = ()  # empty names where the format has none
    reached_s: float | None = None  # the time of the last frame, wanted or not
    bad_lines: Sequence[int] = ()  # counted from 0 within the stretch
    # The time and channel of every frame, wanted or not. It may parse the stretch again, so it waits to be called.
    traffic: Callable[[], Iterable[tuple[float, str]]] | None = None

    @classmethod
    def of(cls, frames: Iterable[Sequence[Any]], reached_s: float | None, bad_lines: Sequence[int] = ()) -> "Block":
        """From rows of (time_s, key, payload, channel)."""
        times_s, keys, payloads, channels = list(zip(*frames)) or [()] * 4
        return cls(times_s, keys, payloads, channels, reached_s, bad_lines)

    def where(self, kept: Sequence[bool]) -> "Block":
        columns: tuple[Sequence[Any], ...] = self[:4]
        times_s, keys, payloads, channels = (list(compress(column, kept)) for column in columns)
        return Block(times_s, keys, payloads, channels, self.reached_s, self.bad_lines, self.traffic)

    def stamps(self) -> Iterable[tuple[float, str]]:
        return zip(self.times_s, self.channels)


Parser = Callable[[str], Block]  # takes whole lines, in the file's order


class Unreadable(Exception):
    """The format is known but the file cannot be used. The message is the cause and the remedy."""


def data_key(can_id: int, extended: bool = False) -> int | None:
    """A frame's key, or None for an id past 29 bits, which is how loggers mark error frames."""
    return frame_key(can_id, extended or can_id > MAX_STANDARD_ID) if 0 <= can_id <= MAX_EXTENDED_ID else None


def if_wanted(key: int | None, keys: Keys) -> int | None:
    return key if keys is None or key in keys else None
