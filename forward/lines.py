"""Reading the lines that a folder of trips gains, while the monitor goes on writing it."""

import hashlib
import json
import math
import os
import time
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from ..edge.trips import EVENT_FIELDS, EVENTS, HEALTH, HEALTH_FIELDS, MINUTE, trip_folders

BATCH_LINES = 200
MAX_LINE_BYTES = 2**18
SWEEP_S = 5.0  # older trips seldom change, and there may be thousands

Record = dict[str, Any]


class FileKey(NamedTuple):
    trip: int
    name: str
    head: str  # a hash of the first line: after a wipe, or on another card, a trip's number is used again


class Place(NamedTuple):
    """How much of a file has been read."""

    size_bytes: int = 0
    lines: int = 0


class Line(NamedTuple):
    trip: int
    name: str  # of the file
    number: int  # from 1
    text: bytes
    record: Record


def _finite(text: str) -> float | None:
    """Other JSON parsers refuse NaN and Infinity."""
    return number if math.isfinite(number := float(text)) else None


_DECODER = json.JSONDecoder(parse_float=_finite, parse_constant=_finite)


def parse_line(text: bytes, name: str) -> Record | None:
    """None for a line of that file that is damaged."""
    fields: dict[str, Any] = EVENT_FIELDS if name == EVENTS else HEALTH_FIELDS
    try:
        record = _DECODER.decode(text.decode().removeprefix("\ufeff"))
        return record if all(isinstance(record[field], kind) for field, kind in fields.items()) else None
    except (ValueError, LookupError, TypeError, RecursionError):
        return None


def last_record(path: Path) -> Record | None:
    try:
        with path.open("rb") as file:
            file.seek(max(0, file.seek(0, os.SEEK_END) - MAX_LINE_BYTES))
            return next(filter(None, (parse_line(text, path.name) for text in file.readlines()[::-1])), None)
    except (FileNotFoundError, NotADirectoryError):
        return None


def is_later(minute: Record, health: Record | None) -> bool:
    """Whether the minute under way holds time that the last health line has not counted."""
    return not health or minute["uptime_s"] > health["uptime_s"]


class Follower:
    """Gives each line once, oldest first. Events go ahead of health, so that no alarm waits behind weeks of it."""

    def __init__(self, root: Path, places: dict[FileKey, Place], notice: Callable[[str], object]) -> None:
        self.root, self.places, self._notice = root, places, notice
        self.moved: dict[FileKey, Place] = {}  # the places that have changed; the caller clears it
        self.trips: dict[int, Path] = {}
        self.damaged_lines = 0
        self.unreadable: set[Path] = set()
        self._stamps: dict[tuple[int, str], tuple[int, int]] = {}  # of each file, when it was last found to change
        self._waiting: set[tuple[int, str]] = set()
        self._root_stamp: tuple[int, int] | None = None
        self._sweep_s = 0.0

    def look(self, everywhere: bool = False) -> None:
        """Find the files that have changed."""
        root_stamp = self._stamp(self.root)
        if everywhere or root_stamp != self._root_stamp or time.monotonic() >= self._sweep_s:
            self._root_stamp, self._sweep_s = root_stamp, time.monotonic() + SWEEP_S
            self.trips = trip_folders(self.root)
            numbers = list(self.trips)
        else:
            numbers = list(islice(reversed(self.trips), 1))
        for number in numbers:
            # Once a later trip has begun, the minute that a power cut left behind is the last health line of its own.
            for name in (EVENTS, HEALTH) if number == numbers[-1] else (EVENTS, HEALTH, MINUTE):
                stamp = self._stamp(f"{self.trips[number]}/{name}")
                if stamp and stamp != self._stamps.get((number, name)):
                    self._stamps[number, name] = stamp
                    self._waiting.add((number, name))

    def _stamp(self, path: Path | str) -> tuple[int, int] | None:
        try:
            status = os.stat(path)
        except (FileNotFoundError, NotADirectoryError):
            return None
        except OSError as error:
            self._cannot_read(Path(path), error)
            return None
        return status.st_size, status.st_mtime_ns

    def _cannot_read(self, path: Path, error: OSError) -> None:
        if path not in self.unreadable:
            self.unreadable.add(path)
            self._notice(f"{path}: cannot read it ({error.strerror}); it is tried again later")

    def take(self, most: int = BATCH_LINES) -> list[Line]:
        """The next lines of the files that `look` found, all events or all health. Empty if there are no more."""
        batch: list[Line] = []
        most = min(most, BATCH_LINES)
        for events in (True, False):
            for trip, name in sorted(file for file in self._waiting if (file[1] == EVENTS) == events):
                if trip in self.trips:
                    batch += islice(self._read(trip, name), most - len(batch))
                if len(batch) == most:
                    break
                self._waiting.remove((trip, name))
            if batch:
                break
        return batch

    def rewind(self, places: dict[FileKey, Place]) -> None:
        """Take the files in `moved` back to these places."""
        for key in self.moved:
            self.places[key] = places.get(key, Place())
            self._waiting.add((key.trip, key.name))
        self.moved.clear()

    def _read(self, trip: int, name: str) -> Iterator[Line]:
        path = self.trips[trip] / name
        try:
            with path.open("rb") as file:
                key = FileKey(trip, name, hashlib.sha256(file.readline(MAX_LINE_BYTES).strip()).hexdigest()[:16])
                size_bytes, number = self.places.get(key, Place())
                file.seek(size_bytes)
                while raw := file.readline(MAX_LINE_BYTES):
                    record = parse_line(text := raw.strip(), name)
                    if not record and not raw.endswith(b"\n") and len(raw) < MAX_LINE_BYTES:
                        break  # it is still being written, or the power went as it was
                    size_bytes, number = size_bytes + len(raw), number + bool(text)
                    self.places[key] = self.moved[key] = Place(size_bytes, number)
                    if record and (name != MINUTE or is_later(record, last_record(path.with_name(HEALTH)))):
                        yield Line(trip, name, number, text, record)
                    elif text and not record:
                        self.damaged_lines += 1
                        if self.damaged_lines == 1:
                            self._notice(f"{path}:{number}: the line is damaged; it and any like it are left out")
            self.unreadable.discard(path)
        except OSError as error:
            self._stamps.pop((trip, name), None)
            if not isinstance(error, FileNotFoundError):
                self._cannot_read(path, error)
