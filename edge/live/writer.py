"""Writing from a live loop. Each destination has a thread, so a slow card or a blocked pipe holds up no verdict."""

import gzip
import os
import queue
import stat
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Collection
from contextlib import suppress
from pathlib import Path
from typing import Protocol

from ...firmware_interface.errors import CanwardenError

SYNC_S = 1.0  # with the loop's tick, what a power cut can cost
MAX_BACKLOG_BYTES = 24 << 20  # above the largest clip's lead-in
MAX_RETRIED = 5000
CLOSE_S = 20.0


class Destination(Protocol):
    name: str

    def append(self, stream: str, text: str) -> None:
        """Add whole lines, or raise OSError and add nothing."""

    def sync(self) -> None: ...

    def close(self) -> None: ...


class LineFile:
    """A file, pipe or device that only ever grows by whole lines. `-` is standard output."""

    def __init__(self, path: Path, header: str = "") -> None:
        self.name, self.path, self.size = str(path), path, 0
        self._header, self._descriptor, self._regular, self._dirty = header, -1, False, False
        self._packed = path.suffix.lower() == ".gz"

    def open(self) -> None:
        flags = os.O_WRONLY | os.O_APPEND | os.O_CREAT | getattr(os, "O_BINARY", 0)
        self._descriptor = os.dup(sys.stdout.fileno()) if self.name == "-" else os.open(self.path, flags, 0o666)
        status = os.fstat(self._descriptor)
        self._regular = stat.S_ISREG(status.st_mode) and self.name != "-"
        if self._regular and status.st_size:
            self.size = status.st_size
            with self.path.open("rb") as before:  # a power cut may have torn its last line
                before.seek(-1, os.SEEK_END)
                self._header = "" if self._packed or before.read(1) == b"\n" else "\n"
        elif self._regular:
            sync_folder(self.path.parent)

    def append(self, stream: str, text: str) -> None:
        if self._descriptor < 0:
            self.open()
        plain = (self._header + text).encode()
        data = memoryview(gzip.compress(plain, 3) if self._packed else plain)  # gzip members may follow one another
        done = 0
        try:
            while done < len(data):
                done += os.write(self._descriptor, data[done:])
        except OSError:
            if self._regular and done:
                os.ftruncate(self._descriptor, os.fstat(self._descriptor).st_size - done)
            raise
        self._header, self._dirty, self.size = "", self._regular, self.size + done

    def sync(self) -> None:
        if self._dirty:
            self._dirty = False
            os.fsync(self._descriptor)

    def close(self) -> None:
        if self._descriptor >= 0:
            with suppress(OSError):
                self.sync()
            os.close(self._descriptor)
            self._descriptor = -1


def sync_folder(path: Path) -> None:
    """Make a new name in the folder outlast a power cut, where the system allows."""
    with suppress(OSError):
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def open_line_file(path: Path, header: str = "") -> LineFile:
    """A file that the user named. A bad path is refused now; a named pipe is opened by the writer's thread."""
    file = LineFile(path, header)
    try:
        if not path.is_fifo():
            file.open()
    except OSError as error:
        raise CanwardenError(f"{path}: cannot write it ({error.strerror}); choose another path") from error
    return file


class Calls:
    """A destination that hands each text to a function, such as the one that prints."""

    def __init__(self, name: str, function: Callable[[str], object]) -> None:
        self.name, self._function = name, function

    def append(self, stream: str, text: str) -> None:
        self._function(text)

    def sync(self) -> None:
        pass

    def close(self) -> None:
        pass


class Writer:
    """Counts its `failures` and keeps their latest `cause`. Lines of the `kept` streams are tried until they fit."""

    def __init__(self, destination: Destination, kept: Collection[str] = ()) -> None:
        self.destination, self.failures, self.cause = destination, 0, ""
        self._kept = kept
        self._queue: queue.SimpleQueue[tuple[str, str | Callable[[], str], int] | None] = queue.SimpleQueue()
        self._retried: deque[tuple[str, str]] = deque(maxlen=MAX_RETRIED)
        self._put_bytes = self._taken_bytes = 0
        self._thread = threading.Thread(target=self._work, daemon=True)
        self._thread.start()

    def put(self, stream: str, text: str | Callable[[], str]) -> None:
        """Queue whole lines, or a function that makes them in the writer's thread."""
        size = len(text) if isinstance(text, str) else 0
        if self._put_bytes - self._taken_bytes > MAX_BACKLOG_BYTES and stream not in self._kept:
            self._fail("it does not keep up")
            return
        self._put_bytes += size
        self._queue.put((stream, text, size))

    def _fail(self, cause: str) -> None:
        self.cause = f"cannot write {self.destination.name}: {cause}"
        self.failures += 1

    def _try(self, action: Callable[..., object], *arguments: str) -> bool:
        try:
            action(*arguments)
        except OSError as error:
            self._fail(error.strerror or str(error))
            return False
        return True

    def _retry(self) -> None:
        while self._retried and self._try(self.destination.append, *self._retried[0]):
            self._retried.popleft()

    def _work(self) -> None:
        sync_due_s = time.monotonic() + SYNC_S
        while True:
            with suppress(queue.Empty):
                item = self._queue.get(timeout=max(0.0, sync_due_s - time.monotonic()))
                if item is None:
                    break
                stream, text, size = item
                text = text if isinstance(text, str) else text()
                if stream in self._kept:
                    self._retried.append((stream, text))
                    self._retry()
                else:
                    self._try(self.destination.append, stream, text)
                self._taken_bytes += size
            if time.monotonic() >= sync_due_s:
                sync_due_s = time.monotonic() + SYNC_S
                self._retry()
                self._try(self.destination.sync)
        self._retry()
        self._try(self.destination.close)

    def close(self) -> None:
        """Write what is queued. A pipe that nobody reads is given up on."""
        self._queue.put(None)
        waits_on_reader = isinstance(self.destination, LineFile) and not self.destination.path.is_file()
        self._thread.join(2 * SYNC_S if waits_on_reader else CLOSE_S)
