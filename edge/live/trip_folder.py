"""Writing a trip: numbered files that only grow, under a cap on the disk that all trips use together."""

import errno
import shutil
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from ...firmware_interface.errors import CanwardenError
from ..rows import CSV_HEADER
from ..trips import BUS, CLIP, EVENTS, HEALTH, MINUTE, ROWS, trip_folders, trip_name
from .writer import LineFile, sync_folder

SEGMENTS = {ROWS: (".csv", CSV_HEADER), BUS: (".log", "")}
MAX_SEGMENT_BYTES = 16_000_000
FULL = (errno.ENOSPC, errno.EDQUOT)
SUMMARY_BYTES = 4_000_000
SUMMARY_FIRST_S, SUMMARY_PERIOD_S, SUMMARY_ALARM_PERIOD_S = 65.0, 300.0, 20.0


def claim_trip(root: Path, *others: Path | None) -> int:
    """Make the next trip's folder. Its number is also new to `others`, which may outlive `root`."""
    number = max((number for folder in (root, *others) if folder for number in trip_folders(folder)), default=0)
    while True:
        number += 1
        try:
            root.mkdir(parents=True, exist_ok=True)
            with suppress(FileExistsError):  # another process was quicker
                (root / trip_name(number)).mkdir()
                sync_folder(root)
                return number
        except OSError as error:
            if error.errno in FULL:
                return number  # the folder is made once there is room
            raise CanwardenError(
                f"{root}: cannot make a trip there ({error.strerror}); choose another folder"
            ) from error


def leave_note(path: Path, text: str) -> None:
    """Write a small file unless it is there. After a power cut or a full disk, the next start tries again."""
    with suppress(OSError):
        if not path.is_file() or path.read_bytes() != text.encode():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(text.encode())


def _folder_bytes(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.glob("*") if path.is_file())


class TripFolder:
    """To make room it drops the oldest rows, then the oldest clips, and never events or health."""

    def __init__(self, root: Path, number: int, max_bytes: float, notice: Callable[[str], object]) -> None:
        self.root, self.path, self.max_bytes = root, root / trip_name(number), max_bytes
        self.name, self._notice = str(self.path), notice
        self._segment_bytes = min(MAX_SEGMENT_BYTES, max_bytes / 16)
        self._files: dict[str, LineFile] = {}
        self._segments = 0
        self._used_bytes: int | None = None  # counted in the writer's thread, as weeks of trips take a while
        self._rows: deque[Path] = deque()
        self._clips: deque[Path] = deque()
        self._minute = ""
        self._capped = False

    def _survey(self) -> int:
        folders = trip_folders(self.root).values()
        for folder in folders:
            self._rows += sorted(
                path for name, (suffix, _) in SEGMENTS.items() for path in folder.glob(f"{name}-*{suffix}")
            )
            self._clips += sorted(folder.glob(f"{CLIP}-*.log"))
        return sum(map(_folder_bytes, folders))

    def _drop_oldest(self, stream: str) -> bool:
        """Free space for `stream`, from what matters no more than it does."""
        paths = self._rows or (None if stream in SEGMENTS else self._clips)
        if not paths or paths[0] == self.path / stream:
            return False
        path = paths.popleft()
        for name in [name for name, file in self._files.items() if file.path == path]:
            self._files.pop(name).close()
        with suppress(FileNotFoundError):
            size = path.stat().st_size
            path.unlink()
            self._used_bytes = (self._used_bytes or 0) - size
        return True

    def _file(self, stream: str) -> LineFile:
        file = self._files.get(stream)
        if file and (stream not in SEGMENTS or file.size < self._segment_bytes):
            return file
        self.path.mkdir(parents=True, exist_ok=True)
        for finished in [name for name in self._files if name == stream or name.startswith(CLIP)]:
            if finished == stream or stream.startswith(CLIP):
                self._files.pop(finished).close()
        if stream in SEGMENTS:
            suffix, header = SEGMENTS[stream]
            self._segments += 1
            file = LineFile(self.path / f"{stream}-{self._segments:06d}{suffix}", header)
            self._rows.append(file.path)
        else:
            file = LineFile(self.path / stream)
            self._clips += [file.path] if stream.startswith(CLIP) else []
        self._files[stream] = file
        return file

    def append(self, stream: str, text: str) -> None:
        if stream == MINUTE:
            self._minute = text
            return
        if self._used_bytes is None:
            self._used_bytes = self._survey()
        while self._used_bytes + len(text) + len(CSV_HEADER) > self.max_bytes:
            if not self._capped:
                self._capped = True
                self._notice(f"{self.root} has reached --max-disk-mb: the oldest rows go first, then the oldest clips")
            if not self._drop_oldest(stream):
                if stream not in (EVENTS, HEALTH):
                    return
                break
        try:
            file = self._file(stream)
            before = file.size
            file.append(stream, text)
            self._used_bytes += file.size - before
        except OSError as error:
            if error.errno in FULL:
                self._drop_oldest(stream)
            raise

    def sync(self) -> None:
        for file in self._files.values():
            file.sync()
        if self._minute:
            partial = LineFile(self.path / f".{MINUTE}")
            partial.path.unlink(missing_ok=True)
            try:
                text, self._minute = self._minute, ""
                partial.append(MINUTE, text)
            finally:
                partial.close()
            partial.path.replace(self.path / MINUTE)
            sync_folder(self.path)

    def close(self) -> None:
        for file in self._files.values():
            file.close()
        (self.path / MINUTE).unlink(missing_ok=True)


class SummaryFolder:
    """A copy of events and health for a FAT boot partition, which any computer reads but a power cut can damage.

    So it is written rarely, no file stays open, and the oldest trips make room.
    """

    def __init__(self, root: Path, number: int) -> None:
        self.root, self.path, self.name = root, root / trip_name(number), str(root)
        self._waiting = {EVENTS: "", HEALTH: ""}
        self._due_s, self._alarm_allowed_s = time.monotonic() + SUMMARY_FIRST_S, 0.0

    def append(self, stream: str, text: str) -> None:
        if stream in self._waiting and len(self._waiting[stream]) < SUMMARY_BYTES // 8:
            self._waiting[stream] += text
        if '"kind": "attack"' in text:
            self._due_s = min(self._due_s, self._alarm_allowed_s)

    def sync(self) -> None:
        now_s = time.monotonic()
        if now_s >= self._due_s:
            self._due_s, self._alarm_allowed_s = now_s + SUMMARY_PERIOD_S, now_s + SUMMARY_ALARM_PERIOD_S
            self.close()

    def close(self) -> None:
        sizes = {folder: _folder_bytes(folder) for folder in trip_folders(self.root).values()}
        for folder in list(sizes):
            if sum(sizes.values()) > SUMMARY_BYTES and folder != self.path:
                shutil.rmtree(folder)
                del sizes[folder]
        self.path.mkdir(parents=True, exist_ok=True)
        for stream, text in self._waiting.items():
            if text and sizes.get(self.path, 0) <= SUMMARY_BYTES:
                file = LineFile(self.path / stream)
                try:
                    file.append(stream, text)
                finally:
                    file.close()
            self._waiting[stream] = ""
