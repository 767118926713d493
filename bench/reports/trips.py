"""The page for what a board wrote: its trips, how long it watched, its alarms and its faults."""

import os
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, timezone
from math import inf
from pathlib import Path

from ...edge.detector import ignore
from ...edge.events import Event
from ...edge.trips import SECONDS, Trip, TripEpisode, read_trips, trip_folders
from ...firmware_interface.errors import CanwardenError
from .drive import DriveReport
from .page import Figures, Hyperlink, Section, Table, Tag, Text, duration_text, write_page
from .rows import read_rows

NOTES = {"diagnosis.txt": "Last diagnosis", "install.txt": "Install"}  # what a board writes beside its trips
EPISODES_LISTED = 5000  # of alarms, and of faults
EVENT_DISORDER_S = 5.0  # two detectors' events are not always written in order of time


@dataclass(frozen=True)
class Results:
    folder: Path
    trips: list[Trip]
    notes: dict[str, Path]  # by title

    @property
    def alarms(self) -> list[tuple[Trip, TripEpisode]]:
        return [(trip, episode) for trip in self.trips for episode in trip.alarms]

    @property
    def faults(self) -> list[tuple[Trip, TripEpisode]]:
        return [(trip, episode) for trip in self.trips for episode in trip.episodes if episode.kind != "attack"]

    @property
    def drawn(self) -> bool:
        """One trip that still has its rows also gets the plot of its drive."""
        return len(self.trips) == 1 and bool(self.trips[0].rows)

    def total(self, name: str) -> float:
        return sum(trip.total(name) for trip in self.trips)

    def lines(self) -> Iterator[str]:
        """The summary for a terminal."""
        cut_off = sum(episode.cut_off for _, episode in self.alarms)
        yield (
            f"{self.folder}: trips {len(self.trips):,}, watched {duration_text(self.total('watched_s'))} of "
            f"{duration_text(self.total('seconds'))}, alarms {len(self.alarms):,}"
            f"{f' ({cut_off:,} cut off)' * bool(cut_off)}, faults {len(self.faults):,}."
        )
        yield from self.warnings()

    def warnings(self) -> Iterator[str]:
        if not self.total("watched_s") and not self.alarms:
            yield "Nothing shows that the bus was watched, so the lack of alarms says nothing."
        if damaged := sum(trip.damaged_lines for trip in self.trips):
            yield f"Damaged lines passed over, as a power cut leaves them: {damaged:,}."


def _holds_results(folder: Path) -> bool:
    return bool(trip_folders(folder)) or any(os.path.isfile(folder / name) for name in NOTES)


def read_results(folder: Path) -> Results:
    """`folder` holds trips, is one, or lies just above them, as a boot partition and a board's state folder do."""
    trips = read_trips(folder.resolve() if folder.name in ("", "..") and folder.is_dir() else folder)
    if not trips and not _holds_results(folder):
        below = [path for path in sorted(folder.iterdir()) if os.access(path, os.X_OK) and _holds_results(path)]
        below = [path for path in below if path.name == "trips"] or below  # `summary` is only a copy of it
        if len(below) == 1:
            return read_results(below[0])
        if below:
            raise CanwardenError(f"{folder}: it holds several folders of trips; give one, such as {below[0]}")
        raise CanwardenError(
            f"{folder}: it has no trips; give the folder that `canwarden run --out` wrote, or a card's boot partition"
        )
    places = (folder.parent / "summary", folder)
    notes = {title: at / name for name, title in NOTES.items() for at in places if (at / name).is_file()}
    return Results(folder, trips, notes)


def _clock_text(trip: Trip) -> str:
    try:
        line = trip.health[0]
        return f"{datetime.fromtimestamp(line['time'] - line['seconds'], timezone.utc):%Y-%m-%d %H:%M}"
    except (LookupError, TypeError, ValueError, OverflowError, OSError):
        return "unknown"


def _trip_row(trip: Trip) -> Sequence[object]:
    def figure(name: str, text: Callable[[float], str]) -> str:
        return text(trip.total(name)) if trip.health else "unknown"

    unwatched_s = {what: trip.total(name) for name, what in SECONDS.items() if name != "watched_s"}
    return (
        trip.number,
        _clock_text(trip),
        figure("seconds", duration_text),
        figure("watched_s", duration_text),
        ", ".join(f"{what} {duration_text(seconds)}" for what, seconds in unwatched_s.items() if seconds >= 1),
        figure("distance_km", "{:,.1f}".format),
        Tag(f"{len(trip.alarms):,}", "attack") if trip.alarms else 0,
        len(trip.episodes) - len(trip.alarms),
        figure("dropped", "{:,.0f}".format),
        figure("late", "{:,.0f}".format),
        "stopped" if trip.stopped_cleanly else "power cut",
        str(trip.bundle or "")[:8],
    )


def _clip(clip: Path | None, page: Path) -> object:
    if clip is None:
        return "not here"
    clip, page = clip.resolve(), page.resolve()
    if clip.anchor != page.anchor:  # no relative path leads to another drive
        return clip.name
    return Hyperlink(clip.name, Path(os.path.relpath(clip, page.parent)).as_posix())


def _episode_table(title: str, episodes: list[tuple[Trip, TripEpisode]], page: Path | None, note: str) -> Table:
    """With `page`, each row links to its clip; without, it gives its kind."""
    rows = [
        (
            trip.number,
            duration_text(episode.uptime_s),
            [duration_text(episode.duration_s), *[Tag("cut off", "link")] * episode.cut_off],
            _clip(episode.clip, page) if page else Tag(episode.kind, episode.kind),
            ", ".join(episode.signals) or episode.detector,
            episode.reason,
            f"{episode.time:.3f}",
        )
        for trip, episode in episodes[-EPISODES_LISTED:]
    ]
    if len(episodes) > EPISODES_LISTED:
        note += f" These are the last {EPISODES_LISTED:,} of {len(episodes):,}; each trip's events.jsonl has them all."
    header = ("Trip", "Since boot", "Lasted", "Clip" if page else "Kind", "Signals", "Reason", "Frame time")
    return Table(title, header, rows, note if rows else "")


def _sections(results: Results, page: Path) -> Iterator[Section]:
    if warnings := "\n".join(results.warnings()):
        yield Text("Take care", warnings)
    yield _episode_table(
        "Alarms",
        results.alarms,
        page,
        "Cut off: still on at the trip's last sign of life. To see an alarm again, scan its clip with the board's "
        "bundle. The copy on the boot partition has no clips, and the cap on disk use drops the oldest.",
    )
    header = ("Trip", "Board's clock, UTC", "Length", "Watched", "Not watched", "km", "Alarms", "Faults")
    yield Table(
        "Trips",
        (*header, "Frames dropped", "Late updates", "Ended by", "Bundle"),
        map(_trip_row, results.trips),
        "A board with no clock repeats its dates, so go by the numbers. A trip that was killed, or is still under "
        "way, also shows as a power cut.",
    )
    if not results.drawn:  # the drive's own table has them
        yield _episode_table("Faults", results.faults, None, "")
    for title, path in results.notes.items():
        yield Text(title, path.read_text("utf-8", "replace"))


def _drive(trip: Trip, on_file: Callable[[], object]) -> DriveReport:
    """Rows and events lie in separate files, so each event goes where the rows' clock passes its time."""
    report, last_s = DriveReport(), -inf
    events = deque(
        Event(*(line[name] for name in Event._fields if name not in Event._field_defaults))._replace(
            signals=tuple(map(str, line["signals"]))
        )
        for line in trip.events
    )
    for path in trip.rows:
        for row in read_rows(path):
            # An event from long before the last row belongs after a step back of the clock.
            while (
                events and events[0].time <= row[0] and (events[0].time > last_s - EVENT_DISORDER_S or row[0] < last_s)
            ):
                report.add_event(events.popleft())
            report.add_row(row)
            last_s = row[0]
        on_file()
    for event in events:
        report.add_event(event)
    return report


def write_results(results: Results, page: Path, on_file: Callable[[], object] = ignore) -> None:
    title = str(results.folder)
    if results.drawn:
        _drive(results.trips[0], on_file).write(page, title, _sections(results, page))
        return
    alarms = len(results.alarms)
    figures = {
        "Alarms": Tag(f"{alarms:,}", "attack") if alarms else 0,
        "Faults": f"{len(results.faults):,}",
        "Trips": f"{len(results.trips):,}",
        "Time watched": duration_text(results.total("watched_s")),
        "Time running": duration_text(results.total("seconds")),
        "Distance watched": f"{results.total('distance_km'):,.1f} km",
    }
    write_page(page, title, [Figures(figures), *_sections(results, page)])
