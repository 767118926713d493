"""Reading and writing log files. The content decides the format, not the name."""

import gzip
import io
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from importlib import import_module
from itertools import chain
from pathlib import Path
from typing import Any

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
    tell = notice or (lambda text: print(text, file=sys.stderr))
    wanted = None if keys is None else frozenset(keys)
    return chain.from_iterable(
        _runs(Path(path), wanted, channel, lambda text: tell(f"{path}: warning: {text}"), progress)
    )


def _runs(
    path: Path, keys: Keys, channel: str | None, warn: Notice, progress: Progress | None
) -> Iterator[Iterable[Frame]]:
    one_channel = OneChannel(channel, warn)
    try:
        with ExitStack() as stack:
            file = stack.enter_context(open(0 if path == STDIN else path, "rb", closefd=path != STDIN))
            for block in map(one_channel.keep, _blocks(file, keys, warn, stack)):
                yield zip(block.times_s, block.keys, block.payloads)
                if progress:
                    progress(file.tell() if file.seekable() else 0, block.reached_s)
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
