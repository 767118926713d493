"""Vector BLF and ASAM MF4 logs, read by python-can, with the checks for damage that it lacks."""

from collections.abc import Iterable, Iterator
from importlib.util import find_spec
from typing import Any

import can

from .frames import frame_key
from .log_blocks import Block, Keys, Notice, Unreadable

_MESSAGES_PER_BLOCK = 2000


def _blocks(messages: Iterable[can.Message], keys: Keys, first_channel: int, warn: Notice) -> Iterator[Block]:
    frames, count, reached_s = [], 0, None
    try:
        for count, message in enumerate(messages, 1):
            key, reached_s = frame_key(message.arbitration_id, message.is_extended_id), message.timestamp
            if (keys is None or key in keys) and not (message.is_error_frame or message.is_remote_frame):
                channel = str(message.channel + first_channel) if isinstance(message.channel, int) else ""
                frames.append((reached_s, key, bytes(message.data), channel))
            if count % _MESSAGES_PER_BLOCK == 0:
                yield Block(*zip(*frames))._replace(reached_s=reached_s)
                frames = []
    except Exception as error:  # the parsers raise whatever the damage happens to trip
        cause = " ".join(str(error).split()) or type(error).__name__
        if not count:
            raise Unreadable(f"it is damaged before its first frame ({cause}); copy or export it again") from error
        warn(f"it is damaged or cut short after {count:,} frames ({cause}); the rest is left out")
    yield Block(*zip(*frames))._replace(reached_s=reached_s)


class _BlfReader(can.BLFReader):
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


def read_blf(file: Any, keys: Keys, warn: Notice) -> Iterator[Block]:
    def messages() -> Iterator[can.Message]:
        yield from _BlfReader(file)

    return _blocks(messages(), keys, 1, warn)  # Vector's tools count channels from 1


def read_mf4(source: Any, keys: Keys, warn: Notice) -> Iterator[Block]:
    """`source` is a path, or else an open file, which is read into memory whole."""
    if not find_spec("asammdf"):
        raise Unreadable("reading MF4 needs asammdf; install canwarden with its [mf4] extra")

    def messages() -> Iterator[can.Message]:
        with can.MF4Reader(source) as reader:
            yield from reader

    return _blocks(messages(), keys, 0, warn)
