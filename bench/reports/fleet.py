"""The page for a folder of vehicles, with the worst first."""

import os
import shlex
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from ...edge.bundle import MANIFEST
from ...edge.scope import Scope
from ...edge.trips import read_trip, trip_folders
from ...firmware_interface.errors import CanwardenError
from ..cores import on_all_cores
from .board import ListedEpisode, Totals, holds_trips, is_trip, read_scopes, trips_folder
from .drive import count_tag
from .page import Section, Table, Tag, write_page
from .scope_table import DIGEST_SHOWN, scope_table
from .trip_tables import INTERRUPTIONS, NOTES, TABLE_OF_KIND, clock_text, episode_table, opening
from .trips import BoardReport

EPISODES_LISTED = 500  # in each table, shared among the vehicles
VEHICLES_PRINTED = 10
STATES = {"alarms": "attack", "not watched": "warn", "partly watched": "warn", "faults": "fault", "no alarms": "ok"}
MEANINGS = {
    "State": "the worst that applies, in the order alarms, not watched, partly watched, faults. Partly watched: over "
    "1% of the time that the bus was awake was missed.",
    "Watched": "of the time that the monitor ran, which includes the time that the bus slept.",
    "Faults": "honest trouble, such as a failed sensor or an odd tyre.",
    INTERRUPTIONS: "a message was missing, the adapter failed, or frames were lost.",
    "Bundle": "the start of the hash of the last trip's bundle, as `canwarden info` shows it.",
    "Last sign of life": "the last line of the last trip, in UTC by the board's clock, which may be wrong on a board "
    "with no network.",
}


@dataclass
class Vehicle:
    folder: Path
    name: str
    latest: dict[str, deque[ListedEpisode]]  # by table
    totals: Totals = field(default_factory=Totals)
    bundle: str | None = None
    last_seen_s: float | None = None
    scopes: dict[str, Scope] = field(default_factory=dict)

    @property
    def state(self) -> str:
        totals = self.totals
        applies = (totals.alarms, not totals.health["watched_s"], not totals.all_watched, totals.faults, True)
        return next(state for state, so in zip(STATES, applies) if so)

    def rank(self) -> tuple[float, ...]:
        totals = self.totals
        missed = 0 if totals.all_watched else totals.missed_share
        return list(STATES).index(self.state), -totals.alarms, -missed, -totals.faults, self.last_seen_s or 0

    def row(self) -> Sequence[object]:
        totals = self.totals
        return (
            self.name if self.name == self.folder.name else f"{self.name} (in {self.folder.name})",
            Tag(self.state, STATES[self.state]),
            totals.watched_text,
            count_tag(totals.alarms, "attack"),
            count_tag(totals.faults, "fault"),
            f"{totals.interruptions:,}",
            f"{totals.trips:,}",
            (self.bundle or "none")[:DIGEST_SHOWN],
            clock_text(self.last_seen_s),
        )


def _read_vehicle(listed: int, folder: Path) -> Vehicle:
    """One trip at a time, so that memory does not grow with their number."""
    vehicle = Vehicle(folder, folder.name, {title: deque(maxlen=listed) for title in NOTES})
    if not (root := trips_folder(folder)):
        return vehicle
    vehicle.scopes = read_scopes(root)
    for number, path in trip_folders(root).items():
        vehicle.totals.add_trip(trip := read_trip(number, path))
        vehicle.name, vehicle.bundle = trip.vehicle or vehicle.name, trip.bundle or vehicle.bundle
        vehicle.last_seen_s = trip.last_seen_s or vehicle.last_seen_s
        for episode in trip.episodes:
            vehicle.latest[TABLE_OF_KIND.get(episode.kind, INTERRUPTIONS)].append(ListedEpisode(number, episode))
    return vehicle


class FleetReport:
    unit = "vehicle"

    def __init__(self, folder: Path, vehicle_folders: Sequence[Path]) -> None:
        self.folder, self.inputs, self.steps = folder, vehicle_folders, len(vehicle_folders)
        self.vehicles: list[Vehicle] = []
        self.totals = Totals()

    @property
    def digests(self) -> list[str]:
        return [vehicle.bundle for vehicle in self.vehicles if vehicle.bundle]

    def lines(self) -> Iterator[str]:
        yield f"{self.folder}: vehicles {len(self.vehicles):,}, {self.totals.line()}"
        troubled = [vehicle for vehicle in self.vehicles if STATES[vehicle.state] != "ok"]
        for vehicle in troubled[:VEHICLES_PRINTED]:
            yield f"  {vehicle.name} ({vehicle.state}): {vehicle.totals.line()}"
        if len(troubled) > VEHICLES_PRINTED:
            yield f"  and {len(troubled) - VEHICLES_PRINTED:,} more to look into"
        yield from self.totals.warnings()
        if troubled and troubled[0].totals.trips:
            again = shlex.join(["canwarden", "report", str(troubled[0].folder), "--out", "vehicle.html"])
            yield f"For the trips of the first: {again}"

    def write(self, page: Path, scopes: Mapping[str, Scope], on_step: Callable[[], object]) -> None:
        for vehicle in on_all_cores(partial(_read_vehicle, max(EPISODES_LISTED // self.steps, 1)), self.inputs):
            self.vehicles.append(vehicle)
            on_step()
        self.vehicles.sort(key=Vehicle.rank)
        self.totals = Totals.of(vehicle.totals for vehicle in self.vehicles)
        write_page(page, str(self.folder), self._sections(page, scopes))

    def _sections(self, page: Path, given: Mapping[str, Scope]) -> Iterator[Section]:
        vehicles, totals = self.vehicles, self.totals
        all_watched = all(vehicle.totals.all_watched for vehicle in vehicles)
        yield from opening(totals, all_watched, Vehicles=f"{len(vehicles):,}")
        header = ("Vehicle", "State", "Watched", "Alarms", "Faults", INTERRUPTIONS, "Trips", "Bundle")
        rows = map(Vehicle.row, vehicles)
        yield Table("Vehicles", (*header, "Last sign of life"), rows, "The worst come first.", MEANINGS, stacked=True)
        for title, count in zip(NOTES, (totals.alarms, totals.faults, totals.interruptions)):
            listed = [(vehicle.name, finding) for vehicle in vehicles for finding in reversed(vehicle.latest[title])]
            more = f"These are each vehicle's latest, of {count:,} in all. `report` on its folder lists more."
            names, findings = [name for name, _ in listed], [finding for _, finding in listed]
            yield episode_table(title, findings, page, more * (count > len(listed)), names)
        scopes = {digest: scope for vehicle in vehicles for digest, scope in vehicle.scopes.items()}
        yield scope_table(self.digests, scopes | dict(given))


def _is_empty(folder: Path) -> bool:
    return os.access(folder, os.R_OK) and not any(folder.iterdir())


def open_report(folder: Path) -> BoardReport | FleetReport:
    """For a trip, a board's trips or a folder just above them, or a folder with one of those for each vehicle."""
    if not folder.is_dir():
        raise CanwardenError(f"{folder}: not a folder; give the one that `canwarden run --out` wrote")
    folder = folder.resolve() if folder.name in ("", "..") else folder
    if board := folder if is_trip(folder) else trips_folder(folder):
        return BoardReport(board)
    below = [path for path in sorted(folder.iterdir()) if path.is_dir() and not path.name.startswith(".")]
    boards = list(filter(trips_folder, below))
    if not boards:
        raise CanwardenError(
            f"{folder}: it has no trips; give the folder that `canwarden run --out` wrote, a card's boot partition, "
            "or a folder with one of those for each vehicle"
        )
    if len(boards) == 1 and holds_trips(boards[0]) and all(path in boards or not _is_empty(path) for path in below):
        return BoardReport(boards[0])
    # A vehicle that has sent nothing is listed too, since its silence is a finding.
    return FleetReport(folder, [path for path in below if not os.path.exists(path / MANIFEST)])
