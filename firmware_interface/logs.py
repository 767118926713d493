"""Reading and writing log files."""

import gzip
import re
from collections.abc import Callable, Collection, Iterable, Iterator
from pathlib import Path

from .errors import CanwardenError
from .files import replacing
from .frames import Frame, frame_key, key_text

_LINE = re.compile(r"\((\d+\.\d+)\) (\S+) ([0-9A-Fa-f]{3}|[01][0-9A-Fa-f]{7})#(?:#\w)?((?:[0-9A-Fa-f]{2})*)(?:\s|_|$)")


def read_log(
    path: Path,
    keys: Collection[int] | None = None,
    *,
    channel: str | None = None,
    notice: Callable[[str], object] | None = None,
) -> Iterator[Frame]:
    """The data frames of a log, in the file's order. With `keys`, only those frames."""
    try:
        with (gzip.open if path.suffix == ".gz" else open)(path, "rt", errors="replace") as file:
            for match in filter(None, map(_LINE.match, file)):
                key = frame_key(int(match[3], 16), len(match[3]) == 8)
                if (keys is None or key in keys) and channel in (None, match[2]):
                    yield float(match[1]), key, bytes.fromhex(match[4])
    except OSError as error:
        raise CanwardenError(f"{path}: cannot read it ({error.strerror}); check the path") from error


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
