"""Writing files so that nothing of the user's is replaced, and a failed command leaves nothing half written."""

import io
import os
import shutil
import time
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from .errors import CanwardenError

STANDARD_STREAM = Path("-")

# A verb signs a result in the digits of its modification time below a tenth of a second. A candump log has no room for
# a mark, and this needs no second file, follows a move, and is undone by any edit. Another file matches by chance
# at most once in a million. FAT rounds the digits away, which only makes a second run ask for --force.
_SIGNED_NS = 100_000_000
_TICK_NS = 100  # the finest that NTFS keeps


def _signature_ns(verb: str, size: int) -> int:
    return zlib.crc32(f"{verb} {size}".encode()) * _TICK_NS % _SIGNED_NS


def _sign(path: Path, verb: str) -> None:
    now_ns = time.time_ns()
    with suppress(OSError):  # unsigned, the file is only the safer
        os.utime(path, ns=(now_ns, now_ns - (now_ns - _signature_ns(verb, path.stat().st_size)) % _SIGNED_NS))


def descriptor_of(path: Path) -> int | None:
    """The open file that a path such as /dev/stdout or /dev/fd/3 stands for. The shell may be appending to it."""
    if not path.exists():
        return None
    while not (path.name.isdigit() and path.parent.resolve() == Path("/dev/fd").resolve()):
        if not path.is_symlink():
            return None
        path = path.parent / path.readlink()
    return int(path.name)


def _state(path: Path) -> tuple[int, int] | None:
    """The size and modification time of a file that writing to `path` would replace."""
    if path == STANDARD_STREAM or not path.is_file() or descriptor_of(path) is not None:
        return None
    status = path.stat()
    return status.st_size, status.st_mtime_ns


def refuse_overwriting_inputs(outputs: Iterable[Path | None], inputs: Iterable[Path | None]) -> None:
    """Raise if an output is an input, lies in an input folder, or is named twice."""
    taken = {Path(os.path.realpath(path)) for path in inputs if path}
    for output in outputs:
        if output is None or output.is_char_device() or output.is_fifo():
            continue
        real = Path(os.path.realpath(output))
        if not taken.isdisjoint((real, *real.parents)):
            raise CanwardenError(f"{output}: this command also reads or writes that path; choose another output")
        taken.add(real)


@contextmanager
def claimed(
    verb: str, outputs: Iterable[Path | None], inputs: Iterable[Path | None] = (), *, force: bool = False
) -> Iterator[None]:
    """Raise unless `verb` may write these files, and sign those that the block writes, so that it may do so again.

    It may replace an empty file, and one that is still as it wrote it. `force` allows any other, but never an input.
    """
    paths = list(filter(None, outputs))
    refuse_overwriting_inputs(paths, inputs)
    before = {path: _state(path) for path in paths}
    for path, state in before.items():
        size, modified_ns = state or (0, 0)
        if size and not force and modified_ns % _SIGNED_NS != _signature_ns(verb, size):
            raise CanwardenError(
                f"{path}: it exists, and is not an untouched result of `{verb}`; "
                "choose another name, or pass --force to replace it"
            )
    try:
        yield
    finally:
        for path, state in before.items():
            if _state(path) not in (state, None):
                _sign(path, verb)


@contextmanager
def blaming(path: Path | str) -> Iterator[None]:
    """An error in writing names `path`, so that code further up, which may be reading a log, does not blame that."""
    try:
        yield
    except BrokenPipeError:
        raise  # the reader has had enough, as `head` does
    except OSError as error:
        raise CanwardenError(
            f"{path}: cannot write it ({error.strerror}); check the path and the free space"
        ) from error


class _Output(io.FileIO):
    shown: Path

    def write(self, content: Any) -> int:
        with blaming(self.shown):
            return super().write(content)


def _open(shown: Path, where: Path | int, mode: str) -> IO[Any]:
    with blaming(shown):
        raw = _Output(where if isinstance(where, int) else str(where), "w", closefd=not isinstance(where, int))
    raw.shown = shown
    file = io.BufferedWriter(raw)
    return file if "b" in mode else io.TextIOWrapper(file, encoding="utf-8", newline="")


@contextmanager
def replacing(path: Path, mode: str = "w") -> Iterator[IO[Any]]:
    """Open a file that takes the place of `path` only if the block finishes. Devices and pipes are written directly."""
    descriptor = descriptor_of(path)
    if descriptor is not None or (path.exists() and not path.is_file()):
        with _open(path, path if descriptor is None else descriptor, mode) as file:
            yield file
        return
    target = Path(os.path.realpath(path))
    partial = target.with_name(f".{target.name[:50]}.{os.urandom(4).hex()}.partial")
    try:
        with _open(path, partial, mode) as file:
            with suppress(OSError):  # there is no earlier file, or FAT has no modes
                shutil.copymode(target, partial)
            yield file
        with blaming(path):
            partial.replace(target)
    finally:
        with suppress(OSError):
            partial.unlink()
