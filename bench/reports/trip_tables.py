"""The parts that a board's page and a fleet's page share."""

import os
from collections.abc import Iterator, Sequence
from datetime import datetime, timezone
from pathlib import Path

from .board import ListedEpisode, Totals
from .drive import MEANINGS, check_text, count_tag, result_banner
from .page import Hyperlink, KeyFigures, Section, Table, Tag, Text
from .wording import duration_text, names_text

# The kinds of episode in each table. Any other is an interruption.
TABLE_OF_KIND = {"attack": "Alarms", "fault": "Faults"}
INTERRUPTIONS = "Interruptions"
NOTES = {
    "Alarms": "Cut off: still on at the trip's last sign of life. To see an alarm again, scan its clip with the "
    "board's bundle. The copy on the boot partition has no clips, and the cap on disk use drops the oldest.",
    "Faults": "Honest trouble, such as a failed sensor or an odd tyre. These are not attacks.",
    INTERRUPTIONS: "The monitor could not watch properly: a message was missing (stale), the adapter failed (link), "
    "or frames were lost (overrun).",
}


def clock_text(time_s: float | None) -> str:
    try:
        return "unknown" if time_s is None else f"{datetime.fromtimestamp(time_s, timezone.utc):%Y-%m-%d %H:%M}"
    except (ValueError, OverflowError, OSError):
        return "unknown"


def opening(totals: Totals, all_watched: bool, **more: object) -> Iterator[Section]:
    health = totals.health
    yield result_banner(totals.alarms, totals.faults, {"all": health["watched_s"]}, health["seconds"], all_watched)
    yield KeyFigures(
        more
        | {
            "Alarms": count_tag(totals.alarms, "attack"),
            "Faults": count_tag(totals.faults, "fault"),
            INTERRUPTIONS: f"{totals.interruptions:,}",
            "Trips": f"{totals.trips:,}",
            "Bus asleep": duration_text(health["asleep_s"]),
            "Distance watched": f"{health['distance_km']:,.1f} km",
        }
    )
    if warnings := totals.warnings():
        yield Text("Take care", "\n".join(warnings))


def _clip(clip: Path | None, page: Path) -> object:
    if clip is None:
        return "not here"
    clip, page = clip.resolve(), page.resolve()
    if clip.anchor != page.anchor:  # no relative path leads to another drive
        return clip.name
    return Hyperlink(clip.name, Path(os.path.relpath(clip, page.parent)).as_posix())


def episode_table(
    title: str, findings: Sequence[ListedEpisode], page: Path, more: str = "", vehicles: Sequence[str] = ()
) -> Table:
    """Alarms link to their clips. `vehicles` gives each finding's, and `more` says what is left out."""
    alarms = title == TABLE_OF_KIND["attack"]
    rows: list[tuple[object, ...]] = [
        (
            trip,
            duration_text(episode.uptime_s),
            [duration_text(episode.duration_s), *[Tag("cut off", "warn")] * episode.cut_off],
            _clip(episode.clip, page) if alarms else Tag(episode.kind, episode.kind),
            names_text(episode.start.signals, episode.signals),
            names_text(episode.start.ids, (episode.end or episode.start).ids),
            check_text(episode.start.detector, episode.start.check, episode.kind),
            episode.start.reason,
            f"{episode.start.time:.3f}",
        )
        for trip, episode in findings
    ]
    header = ["Trip", "Since boot", "Lasted", "Clip" if alarms else "Kind", "Signals", "Ids", "Check", "Reason"]
    if vehicles:
        header, rows = ["Vehicle", *header], [(name, *row) for name, row in zip(vehicles, rows)]
    meanings = {"Check": MEANINGS["Check"]} if rows and alarms else {}
    return Table(title, [*header, "Frame time"], rows, f"{NOTES[title]} {more}" if rows else "", meanings, stacked=True)
