"""Small jobs that a board's units and installer run as root: python -m canwarden.boards.chores pins|copy|trial ..."""

import mmap
import os
import shutil
import stat
import sys
from collections.abc import Sequence
from pathlib import Path

from .installer import write_if_changed

MAX_COPY_BYTES = 8 * 2**20


def write_registers(memory_path: Path, writes: Sequence[str]) -> None:
    """Each is ADDRESS=VALUE. This is `busybox devmem`, which JetPack does not install."""
    memory = os.open(memory_path, os.O_RDWR | os.O_SYNC)
    for write in writes:
        address, value = (int(number, 0) for number in write.split("="))
        page, offset = divmod(address, mmap.PAGESIZE)
        with (
            mmap.mmap(memory, mmap.PAGESIZE, offset=page * mmap.PAGESIZE) as mapped,
            memoryview(mapped).cast("I") as words,
        ):
            words[offset // 4] = value  # a register takes one 32-bit store, not four bytes
    os.close(memory)


def copy_results(summary: Path, results: Path) -> None:
    """Mirror the summary on the boot partition. Only what has changed is written: a power cut can damage FAT."""
    for trip in results.glob("trip-*"):
        if summary.is_dir() and not (summary / trip.name).exists():
            shutil.rmtree(trip)
    room_bytes = MAX_COPY_BYTES
    # The service owns the summary, so root follows no link in it.
    for folder, _, names, folder_fd in os.fwalk(summary):
        for name in names:
            source = os.stat(name, dir_fd=folder_fd, follow_symlinks=False)
            copy = results / Path(folder).relative_to(summary) / name
            room_bytes -= source.st_size
            if name.startswith(".") or not stat.S_ISREG(source.st_mode) or room_bytes < 0:
                continue
            with open(os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder_fd), "rb") as file:
                changed = write_if_changed(copy, file.read(source.st_size))
            if changed:
                os.sync()  # the rename too, before the ignition goes off


def try_engine(bundle_path: Path) -> None:
    """Feed a standing car to the detectors, which `verify` only opens: a model may not fit the code around it."""
    from ..edge.bundle import open_bundle
    from ..edge.detector import Sinks
    from ..edge.engine import Engine

    engine = Engine(open_bundle(bundle_path), Sinks())
    engine.feed_all((step / 100, key, bytes(64)) for step in range(200) for key in engine.urgent_keys)
    engine.finish()


if __name__ == "__main__":
    if sys.argv[1] == "pins":
        write_registers(Path(sys.argv[2]), sys.argv[3:])
    elif sys.argv[1] == "trial":
        try_engine(Path(sys.argv[2]))
    else:
        copy_results(Path(sys.argv[2]), Path(sys.argv[3]))
