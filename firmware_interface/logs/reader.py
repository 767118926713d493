"""Reading and writing log files. The content decides the format, not the name."""

import gzip
import io
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from importlib import import_module
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

from ..errors import CanwardenError
from ..files import replacing
from ..frames import Frame, key_text
from .binary import read_blf, read_mf4
from .blocks import Block, Keys, Notice, Unreadable
from .channels import OneChannel
from .text import TEXT_FORMATS, UnknownFormat, read_text

STDIN = Path("-")
FORMAT_NAMES = (*TEXT_FORMATS, "Vector BLF", "ASAM MF4")

_CHUNK_BYTES = 1 << 15
_PACKERS = {b"\x1f\x8b": "gzip", b"BZh": "bz2", b"\xfd7zXZ": "lzma"}

Progress = Callable[[int, float | None], object]


class NotALog(CanwardenError):
    """The file is in none of the formats."""


class Stretch(NamedTuple):
    block: Block
    channel: str | None  # that is read; None until a wanted frame has shown it
    bytes_read: int  # 0 for a pipe

    def frames(self) -> Iterator[Frame]:
        return zip(self.block.times_s, self.block.keys, self.block.payloads)

    def traffic_s(self) -> list[float]:
        """The times of the channel's frames, wanted or not, in the file's order."""
        stamps = (self.block.traffic or self.block.stamps)()
        return [time_s for time_s, channel in stamps if not channel or self.channel in (None, channel)]


def read_log(
    path: Path,
    keys: Keys = None,
    *,
    channel: str | None = None,
    notice: Notice | None = None,
    progress: Progress | None = None,
) -> Iterator[Frame]:
    """The data frames of one channel of a log, in the file's order. The path `-` is standard input.

    With `keys`, only those frames, which is quicker. Damage goes to `notice`, or else to standard error. After each
    stretch of the log, `progress` gets the bytes read so far (0 for a pipe) and the time of its last frame of any id.
    """

    def runs() -> Iterator[Iterable[Frame]]:
        for stretch in read_stretches(path, keys, channel=channel, notice=notice):
            yield stretch.frames()
            if progress:
                progress(stretch.bytes_read, stretch.block.reached_s)

    return chain.from_iterable(runs())


def read_stretches(
    path: Path, keys: Keys = None, *, channel: str | None = None, notice: Notice | None = None
) -> Iterator[Stretch]:
    """`read_log`, a part of the log at a time."""
    path, keys = Path(path), None if keys is None else frozenset(keys)
    tell = notice or (lambda text: print(text, file=sys.stderr))

    def warn(text: str) -> None:
        tell(f"{path}: warning: {text}")

    one_channel = OneChannel(channel, warn)
    try:
        with ExitStack() as stack:
            file = stack.enter_context(open(0 if path == STDIN else path, "rb", closefd=path != STDIN))
            for block in map(one_channel.keep, _blocks(file, keys, warn, stack)):
                yield Stretch(block, one_channel.name, file.tell() if file.seekable() else 0)
        one_channel.finish()
    except UnknownFormat:
        raise NotALog(
            f"{path}: not a CAN log in a format that we know; give one of these, with text as UTF-8: "
            + ", ".join(FORMAT_NAMES)
        ) from None
    except Unreadable as error:
        raise CanwardenError(f"{path}: {error}") from error
    except BrokenPipeError:
        raise  # from a callback, and no fault of the log
    except OSError as error:
        raise CanwardenError(f"{path}: cannot read it ({error.strerror or error}); check the path") from error


def _blocks(file: Any, keys: Keys, warn: Notice, stack: ExitStack) -> Iterator[Block]:
    magic, plain = file.peek(8), file
    for start, module in _PACKERS.items():
        if magic.startswith(start):
            plain = stack.enter_context(import_module(module).open(file))
            try:
                magic = plain.peek(8)
            except Exception as error:  # each packer has its own kinds
                raise Unreadable(f"it cannot be unpacked ({error}); copy it again") from error
            break
    if magic.startswith(b"LOGG"):
        return read_blf(plain, keys, warn)
    if magic.startswith((b"MDF     ", b"UnFinMF ")):
        on_disk = plain is file and file.name and file.seekable()
        return read_mf4(file.name if on_disk else io.BytesIO(b"".join(_chunks(plain, warn))), keys, warn)
    return read_text(_chunks(plain, warn), keys, warn)


def _chunks(file: Any, warn: Notice) -> Iterator[bytes]:
    try:
        while chunk := file.read1(_CHUNK_BYTES):  # read1 gives what a pipe has now, and does not wait for more
            yield chunk
    except Exception as error:  # each packer has its own kinds
        warn(f"it is damaged or cut short ({error}); the rest is left out")


def candump_line(frame: Frame, channel: str = "can0") -> str:
    """A frame as one line of a candump log, newline included."""
    time_s, key, payload = frame
    return f"({time_s:.6f}) {channel} {key_text(key)}{'#' if len(payload) <= 8 else '##0'}{payload.hex().upper()}\n"


def write_log(path: Path, frames: Iterable[Frame]) -> None:
    """Write a whole candump log, or nothing. It is compressed if the name ends in .gz."""
    with replacing(path, "wb") as file:
        lines = (candump_line(frame).encode() for frame in frames)
        if path.suffix.lower() == ".gz":
            # With no name and no date in the header, the same frames give the same bytes.
            with gzip.GzipFile("", "wb", 6, file, mtime=0) as packed:
                packed.writelines(lines)
        else:
            file.writelines(lines)
