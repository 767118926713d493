"""Vector BLF logs by python-can, with the checks for damage that it lacks."""

from collections.abc import Iterator
from typing import Any

import can

from .blocks import NO_KEY, Record, data_key


class _Reader(can.BLFReader):
    """python-can loops for ever on an object of no size, and ends a cut file in silence.

    Only its private `_pos` and `_tail` show either. Both have a default here, so a release that renames them loses
    these checks, which the tests would show, and still reads every sound file.
    """

    _repeats = _last_pos = 0
    _tail = b""

    @property
    def _pos(self) -> int:
        """Where the current object starts."""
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


def blf_records(file: Any) -> Iterator[Record]:
    message: Any
    for message in _Reader(file):
        is_data = not (message.is_error_frame or message.is_remote_frame)
        key = data_key(message.arbitration_id, message.is_extended_id) if is_data else NO_KEY
        yield message.timestamp, key, bytes(message.data), str(message.channel + 1)  # as Vector's tools count
