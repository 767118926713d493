"""Writing files so that a failed command leaves nothing half written and no input replaced."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from .errors import CanwardenError


def refuse_overwriting_inputs(outputs: Iterable[Path | None], inputs: Iterable[Path | None]) -> None:
    """Raise if an output is an input, lies in an input folder, or is named twice."""
    taken = [path.resolve() for path in inputs if path]
    for output in outputs:
        if output is None or output.is_char_device() or output.is_fifo():
            continue
        if any(output.resolve().is_relative_to(path) for path in taken):
            raise CanwardenError(f"{output}: this command also reads or writes that path; choose another output")
        taken.append(output.resolve())


@contextmanager
def replacing(path: Path, mode: str = "w") -> Iterator[IO[Any]]:
    """Open a file that takes the place of `path` only if the block finishes. Devices and pipes are written directly."""
    direct = path.exists() and not path.is_file()
    target = path if direct else path.resolve()
    partial = target if direct else target.with_name(f".{target.name}.{os.getpid()}.partial")
    text = "b" not in mode
    try:
        file = partial.open(mode, encoding="utf-8" if text else None, newline="" if text else None)
    except OSError as error:
        raise CanwardenError(f"{path}: cannot write it ({error.strerror}); choose another path") from error
    try:
        with file:
            yield file
        if not direct:
            partial.replace(target)
    finally:
        if not direct:
            partial.unlink(missing_ok=True)
