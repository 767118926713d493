"""Reading and writing log files. The content decides the format, not the name."""

import csv
import gzip
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from importlib import import_module
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ..errors import CanwardenError
from ..files import replacing
from ..frames import Frame, key_text
from .blocks import NO_KEY, Block, Keys, Notice, Unreadable, read_records
from .channels import OneChannel
from .clock import LogClock
from .text import TEXT_FORMATS, UnknownFormat, read_text, recognise, stretches_of

if TYPE_CHECKING:
    from ..dbc import Dbc

STDIN = Path("-")
FORMAT_NAMES = (*TEXT_FORMATS, "Vector BLF", "ASAM MF4", "pcap", "pcapng", "decoded speeds as CSV or MF4")
MAX_UNPACKED_MF4_BYTES = 500_000_000

_CHUNK_BYTES = 1 << 17  # twice this reads a little faster, and takes 3 MB more
_PACKERS = {b"\x1f\x8b": "gzip", b"BZh": "bz2", b"\xfd7zXZ": "lzma"}
_PCAP_MAGICS = tuple(map(bytes.fromhex, ("a1b2c3d4", "d4c3b2a1", "a1b23c4d", "4d3cb2a1", "0a0d0d0a")))

Progress = Callable[[int, float | None], object]


class NotALog(CanwardenError):
    """The file is in none of the formats."""


class Stretch(NamedTuple):
    """A part of a log. The first three are the columns of its wanted frames."""

    times_s: list[float]
    keys: list[int]
    payloads: list[bytes]
    traffic: Block  # all its frames
    channel: str | None  # that is read; None until a wanted frame has shown it
    bytes_read: int  # 0 for a pipe

    def frames(self) -> Iterator[Frame]:
        return zip(self.times_s, self.keys, self.payloads)

    @property
    def reached_s(self) -> float | None:
        """The time of the last frame, wanted or not."""
        return float(self.traffic.times_s[-1]) if len(self.traffic.times_s) else None

    def _on_channel(self, column: np.ndarray) -> np.ndarray:
        channels = self.traffic.channels
        if not self.channel or len(self.keys) == len(channels):
            return column
        return column[(channels == self.channel) | (channels == "")]

    def traffic_s(self) -> np.ndarray:
        """The times of the channel's frames, wanted or not, in the file's order."""
        return self._on_channel(self.traffic.times_s)

    def wanted_places(self) -> np.ndarray:
        """Where the wanted frames stand among those."""
        return np.flatnonzero(np.isin(self._on_channel(self.traffic.keys), self.keys))


def read_log(
    path: Path | str,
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
                progress(stretch.bytes_read, stretch.reached_s)

    return chain.from_iterable(runs())


def read_stretches(
    path: Path | str, keys: Keys = None, *, channel: str | None = None, notice: Notice | None = None
) -> Iterator[Stretch]:
    """`read_log`, a part of the log at a time."""
    path, keys = Path(path), None if keys is None else frozenset(keys)
    tell = notice or (lambda text: print(text, file=sys.stderr))

    def warn(text: str) -> None:
        tell(f"{path}: warning: {text}")

    one_channel, clock, listed = OneChannel(channel, warn), LogClock(warn), np.array(list(keys or ()), np.int64)
    with _opened(path) as (file, stack):
        for block in map(clock.mend, _content(path, file, warn, stack).blocks(keys)):
            is_wanted = block.keys != NO_KEY if keys is None else np.isin(block.keys, listed)
            wanted = one_channel.keep(block if is_wanted.all() else block.where(is_wanted))
            columns = wanted.times_s.tolist(), wanted.keys.tolist(), wanted.payloads.tolist()
            yield Stretch(*columns, block, one_channel.name, file.tell() if file.seekable() else 0)
        clock.judge()
        one_channel.finish()


def table_dbc(path: Path) -> "Dbc | None":
    """If the file holds decoded signals, what a DBC would say of the frames that `read_log` makes of it."""
    if not path.is_file():  # a pipe cannot be read twice
        return None
    with _opened(path) as (file, stack):
        return _content(path, file, lambda _: None, stack).dbc


@contextmanager
def _opened(path: Path) -> Iterator[tuple[Any, ExitStack]]:
    """The file, and a stack for what is opened on top of it. What goes wrong inside is told with the file's name."""
    try:
        with ExitStack() as stack:
            yield stack.enter_context(open(0 if path == STDIN else path, "rb", closefd=path != STDIN)), stack
    except UnknownFormat:
        raise NotALog(
            f"{path}: not a CAN log in a format that we know; give one of these, with text as UTF-8: "
            + ", ".join(FORMAT_NAMES)
        ) from None
    except Unreadable as error:
        raise CanwardenError(f"{path}: {error}") from error
    except csv.Error as error:
        raise CanwardenError(f"{path}: not valid CSV ({error}); export it again") from error
    except BrokenPipeError:
        raise  # from a callback, and no fault of the log
    except OSError as error:
        raise CanwardenError(f"{path}: cannot read it ({error.strerror or error}); check the path") from error


def _unpacked(file: Any, stack: ExitStack) -> tuple[Any, bytes]:
    """The content as a stream, and its first bytes."""
    magic = file.peek(8)
    for start, module in _PACKERS.items():
        if magic.startswith(start):
            plain = stack.enter_context(import_module(module).open(file))
            try:
                return plain, plain.peek(8)
            except Exception as error:  # each packer has its own kinds
                raise Unreadable(f"it cannot be unpacked ({error}); copy it again") from error
    return file, magic


def _mf4_source(file: Any, plain: Any, warn: Notice, stack: ExitStack) -> Any:
    """asammdf jumps about in a file, so one that is packed or piped is copied to disk first."""
    if plain is file and file.name and file.seekable():
        return file.name
    import tempfile

    copy = Path(stack.enter_context(tempfile.TemporaryDirectory()), "log.mf4")
    with copy.open("wb") as out:
        for chunk in _chunks(plain, warn):
            if out.tell() + out.write(chunk) > MAX_UNPACKED_MF4_BYTES:
                limit_mb = MAX_UNPACKED_MF4_BYTES // 10**6
                raise Unreadable(f"a packed or piped MF4 file may hold {limit_mb} MB at most; give it as a plain file")
    return copy


class _Content(NamedTuple):
    blocks: Callable[[Keys], Iterator[Block]]
    dbc: "Dbc | None" = None  # of a table of decoded signals


def _content(path: Path, file: Any, warn: Notice, stack: ExitStack) -> _Content:
    # The libraries for binary formats and for DBC files are slow to import.
    plain, magic = _unpacked(file, stack)
    if magic.startswith(b"LOGG"):
        from .blf import blf_records

        return _Content(lambda _: read_records(blf_records(plain), warn))
    if magic.startswith(_PCAP_MAGICS):
        from .pcap import pcap_records

        return _Content(lambda _: read_records(pcap_records(plain), warn))
    if magic.startswith((b"MDF     ", b"UnFinMF ")):
        from .mf4 import frame_groups, open_mf4, read_mf4_frames

        mdf = stack.enter_context(open_mf4(_mf4_source(file, plain, warn, stack)))
        if frame_groups(mdf):
            return _Content(partial(read_mf4_frames, mdf, warn=warn))
        from .signal_files import mf4_table

        table = mf4_table(path, mdf, warn)
    else:
        recogniser, head, stretches = recognise(stretches_of(_chunks(plain, warn, whole=file.seekable())))
        if recogniser:
            return _Content(partial(read_text, recogniser, head, stretches, warn))
        from .signal_files import csv_table

        table = csv_table(path, head, stretches, warn)
    return _Content(table.blocks, table.dbc)


def _chunks(file: Any, warn: Notice, whole: bool = False) -> Iterator[bytes]:
    """A pipe gives what it has now. With `whole`, small pieces are gathered, since large ones are quicker to parse."""
    gathered = b""
    try:
        while piece := file.read1(_CHUNK_BYTES - len(gathered)):
            gathered += piece
            if not whole or len(gathered) == _CHUNK_BYTES:
                yield gathered
                gathered = b""
    except Exception as error:  # each packer has its own kinds
        warn(f"it is damaged or cut short ({error}); the rest is left out")
    if gathered:
        yield gathered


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
