"""What each server has confirmed, in a small SQLite file that outlasts kills and power cuts."""

import hashlib
import os
import sqlite3
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from ..firmware_interface.errors import CanwardenError
from .lines import FileKey, Place
from .settings import Server

# The exclusive lock keeps a second forwarder out. A power cut may undo the last commits, which only causes repeats.
SET_UP = """
PRAGMA locking_mode = EXCLUSIVE;
PRAGMA journal_mode = WAL;
PRAGMA synchronous = NORMAL;
PRAGMA wal_autocheckpoint = 20;
CREATE TABLE IF NOT EXISTS delivered (
    trip TEXT, file TEXT, head TEXT, bytes INTEGER, lines INTEGER, PRIMARY KEY (trip, file, head)
) WITHOUT ROWID;
"""


def default_state_folder() -> Path:
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state") / "canwarden"


class Ledger:
    """For one folder of trips and one server."""

    def __init__(self, folder: Path, root: Path, server: Server, notice: Callable[[str], object]) -> None:
        digest = hashlib.sha256(os.fsencode(f"{root.resolve()} {server}")).hexdigest()[:16]
        self.path, self._notice = folder / f"{server.scheme}-{digest}.sqlite", notice
        self._unsaved: dict[FileKey, Place] = {}
        try:
            folder.mkdir(parents=True, exist_ok=True)
            self.places = self._open_or_start_again()
        except (OSError, sqlite3.Error) as error:
            if "locked" in str(error):
                raise CanwardenError(f"{root}: another `forward` is sending it to {server}; stop that one") from error
            raise CanwardenError(
                f"{folder}: cannot keep the record of deliveries there ({getattr(error, 'strerror', error)}); "
                "choose another folder with --state"
            ) from error

    def _open_or_start_again(self) -> dict[FileKey, Place]:
        try:
            return self._open()
        except sqlite3.OperationalError:
            raise
        except sqlite3.DatabaseError:  # in a car, nobody is there to remove it
            self._notice(f"{self.path} is damaged, so everything is sent again")
            self.close()
            self.path.unlink()
            return self._open()

    def _open(self) -> dict[FileKey, Place]:
        self._database = sqlite3.connect(self.path, timeout=1, check_same_thread=False)
        self._database.executescript(SET_UP)
        rows = self._database.execute("SELECT * FROM delivered")
        return {FileKey(int(trip), name, head): Place(*place) for trip, name, head, *place in rows}

    def record(self, places: dict[FileKey, Place]) -> None:
        """A full disk must not hold alarms up, so what cannot be saved waits for the next call."""
        was_failing = bool(self._unsaved)
        self.places |= places
        self._unsaved |= places
        rows = [(str(key.trip), key.name, key.head, *place) for key, place in self._unsaved.items()]
        try:
            with self._database:
                self._database.executemany("REPLACE INTO delivered VALUES (?, ?, ?, ?, ?)", rows)
            self._unsaved.clear()
        except sqlite3.Error as error:
            if not was_failing:
                self._notice(f"{self.path}: cannot write it ({error}); after a restart, some lines will be sent again")

    def close(self) -> None:
        with suppress(sqlite3.Error):
            self._database.close()
