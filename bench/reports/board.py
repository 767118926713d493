"""Finding what a board wrote, and summing it up."""

import os
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from ...edge.scope import Scope
from ...edge.trips import Trip, TripEpisode, scope_name, trip_folders
from .wording import share_text

NOTES = {"diagnosis.txt": "Last diagnosis", "install.txt": "Install"}  # what a board writes beside its trips
# Where the trips lie in a board's state folder and on its boot partition. `summary` is only a copy of `trips`.
PLACES = ("trips", "canwarden-results", "summary")
TOTALS = ("seconds", "watched_s", "asleep_s", "distance_km")
# Every trip misses a moment as the bus wakes.
MISSED_SHARE_ALLOWED = 0.01


def holds_trips(folder: Path) -> bool:
    if not os.access(folder, os.R_OK | os.X_OK):
        return False
    return any(folder.glob("trip-[0-9]*")) or any(os.path.isfile(folder / name) for name in NOTES)


def trips_folder(folder: Path) -> Path | None:
    """`folder` itself, or the one in it that has a board's trips."""
    return next(filter(holds_trips, (folder, *(folder / name for name in PLACES))), None)


def is_trip(folder: Path) -> bool:
    return folder in trip_folders(folder.parent).values()


def read_notes(folder: Path) -> dict[str, Path]:
    """By title."""
    places = (folder.parent / "summary", folder)
    return {title: at / name for name, title in NOTES.items() for at in places if (at / name).is_file()}


def read_scopes(folder: Path) -> dict[str, Scope]:
    scopes = (Scope.from_text(path.read_bytes()) for path in sorted(folder.glob(scope_name("*"))) if path.is_file())
    return {scope.digest: scope for scope in scopes if scope}


class ListedEpisode(NamedTuple):
    trip: int
    episode: TripEpisode


@dataclass
class Totals:
    """Of any number of trips."""

    trips: int = 0
    health: Any = field(default_factory=Counter)  # the figures in TOTALS, which are floats
    episodes: Counter[str] = field(default_factory=Counter)  # by kind
    cut_off: int = 0  # alarms
    unknown_trips: int = 0  # that left no health line
    damaged_lines: int = 0

    def add_trip(self, trip: Trip) -> None:
        self.trips += 1
        self.unknown_trips += not trip.health
        self.damaged_lines += trip.damaged_lines
        for name in TOTALS:
            self.health[name] += trip.total(name)
        for episode in trip.episodes:
            self.episodes[episode.kind] += 1
            self.cut_off += episode.cut_off and episode.kind == "attack"

    @classmethod
    def of(cls, parts: Iterable["Totals"]) -> "Totals":
        whole = cls()
        for part in parts:
            for name, value in vars(part).items():
                setattr(whole, name, getattr(whole, name) + value)
        return whole

    @property
    def alarms(self) -> int:
        return self.episodes["attack"]

    @property
    def faults(self) -> int:
        return self.episodes["fault"]

    @property
    def interruptions(self) -> int:
        return self.episodes.total() - self.alarms - self.faults

    @property
    def missed_share(self) -> float:
        """Of the time that the bus was not asleep."""
        awake_s = self.health["seconds"] - self.health["asleep_s"]
        return 1 - self.health["watched_s"] / awake_s if awake_s > 0 else 1.0

    @property
    def all_watched(self) -> bool:
        return self.missed_share <= MISSED_SHARE_ALLOWED

    @property
    def watched_text(self) -> str:
        return share_text(self.health["watched_s"], self.health["seconds"])

    def line(self) -> str:
        return (
            f"trips {self.trips:,}, watched {self.watched_text}, alarms {self.alarms:,}"
            f"{f' ({self.cut_off:,} cut off)' * bool(self.cut_off)}, faults {self.faults:,}, "
            f"interruptions {self.interruptions:,}."
        )

    def warnings(self) -> list[str]:
        warnings = []
        if not self.health["watched_s"] and not self.alarms:
            warnings.append("Nothing shows that the bus was watched, so the lack of alarms says nothing.")
        elif self.unknown_trips:
            warnings.append(f"Trips that left no health line, so that their length is unknown: {self.unknown_trips:,}.")
        if self.damaged_lines:
            warnings.append(f"Damaged lines passed over, as a power cut leaves them: {self.damaged_lines:,}.")
        return warnings
