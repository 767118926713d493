"""The page for what one board wrote: its trips, how long it watched, its alarms and its faults."""

import shlex
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

from ...edge.detector import Row
from ...edge.scope import Scope
from ...edge.trips import NUMBER, Trip, event_of, read_trips
from .board import ListedEpisode, Totals, is_trip, read_notes, read_scopes
from .drive import DriveReport, count_tag
from .page import Section, Table, Text, write_page
from .rows import read_rows, redraw
from .scope_table import DIGEST_SHOWN, scope_table
from .trip_tables import INTERRUPTIONS, NOTES, TABLE_OF_KIND, clock_text, episode_table, opening
from .wording import duration_text

EPISODES_LISTED = 2000  # in each table
UNWATCHED = {"blind_s": "messages missing", "asleep_s": "bus asleep", "down_s": "link down"}


def _began_s(trip: Trip) -> float | None:
    first = trip.health[0] if trip.health else {}
    return first["time"] - first["seconds"] if isinstance(first.get("time"), NUMBER) else None


def _trip_row(trip: Trip) -> Sequence[object]:
    def figure(name: str, text: Callable[[float], str]) -> str:
        return text(trip.total(name)) if trip.health else "unknown"

    unwatched_s = {what: trip.total(name) for name, what in UNWATCHED.items()}
    return (
        trip.number,
        clock_text(_began_s(trip)),
        figure("seconds", duration_text),
        figure("watched_s", duration_text),
        ", ".join(f"{what} {duration_text(seconds)}" for what, seconds in unwatched_s.items() if seconds >= 1),
        figure("distance_km", "{:,.1f}".format),
        count_tag(len(trip.alarms), "attack"),
        count_tag(sum(episode.kind == "fault" for episode in trip.episodes), "fault"),
        figure("dropped", "{:,.0f}".format),
        figure("late", "{:,.0f}".format),
        "stopped" if trip.stopped_cleanly else "power cut",
        (trip.bundle or "")[:DIGEST_SHOWN],
    )


class BoardReport:
    """`folder` holds trips, or is one."""

    unit = "file"

    def __init__(self, folder: Path) -> None:
        self.folder, self.trips, self.notes, self.totals = folder, read_trips(folder), read_notes(folder), Totals()
        for trip in self.trips:
            self.totals.add_trip(trip)
        self.inputs = [*self.notes.values(), *(trip.path for trip in self.trips)]
        self.digests = [trip.bundle for trip in reversed(self.trips) if trip.bundle]
        self.steps = len(self.trips[0].rows) if len(self.trips) == 1 else 0  # only a single trip is plotted

    def lines(self) -> Iterator[str]:
        yield f"{self.folder}: {self.totals.line()}"
        yield from self.totals.warnings()
        if not self.steps and (plottable := [trip for trip in self.trips if trip.alarms and trip.rows]):
            again = shlex.join(["canwarden", "report", str(plottable[-1].path), "--out", "trip.html"])
            yield f"To plot the last trip with an alarm: {again}"

    def write(self, page: Path, scopes: Mapping[str, Scope], on_step: Callable[[], object]) -> None:
        sections = self._sections(page, scopes)
        if self.steps:
            sections = self._drive(on_step).sections(sections)
        vehicle = next((trip.vehicle for trip in reversed(self.trips) if trip.vehicle), None)
        title = f"{vehicle}: {self.folder}" if vehicle else str(self.folder)
        write_page(page, title, [*opening(self.totals, self.totals.all_watched), *sections])

    def _drive(self, on_step: Callable[[], object]) -> DriveReport:
        (trip,) = self.trips

        def rows() -> Iterator[Row]:
            for path in trip.rows:
                yield from read_rows(path)
                on_step()

        return redraw(rows(), map(event_of, trip.events), _began_s(trip), trip.last_seen_s)

    def _episodes(self, title: str, page: Path) -> Table:
        found = [
            ListedEpisode(trip.number, episode)
            for trip in self.trips
            for episode in trip.episodes
            if TABLE_OF_KIND.get(episode.kind, INTERRUPTIONS) == title
        ]
        more = f"These are the last {EPISODES_LISTED:,} of {len(found):,}; each trip's events.jsonl has them all."
        return episode_table(title, found[-EPISODES_LISTED:], page, more * (len(found) > EPISODES_LISTED))

    def _sections(self, page: Path, given: Mapping[str, Scope]) -> Iterator[Section]:
        alarms, *others = NOTES
        yield self._episodes(alarms, page)
        header = ("Trip", "Board's clock, UTC", "Length", "Watched", "Not watched", "km", "Alarms", "Faults")
        yield Table(
            "Trips",
            (*header, "Frames dropped", "Late updates", "Ended by", "Bundle"),
            map(_trip_row, self.trips),
            "A board with no clock repeats its dates, so go by the numbers. A trip that was killed, or is still under "
            "way, also shows as a power cut.",
        )
        if not self.steps:  # the drive's own table has them
            yield from (self._episodes(title, page) for title in others)
        if self.digests:
            root = self.folder.parent if is_trip(self.folder) else self.folder
            yield scope_table(self.digests, read_scopes(root) | dict(given))
        for title, path in self.notes.items():
            yield Text(title, path.read_text("utf-8", "replace"))
