"""The folder of trips that `run --out` leaves behind, and reading it back."""

import json
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..firmware_interface.errors import CanwardenError
from .events import Event, is_end_of

EVENTS, HEALTH = "events.jsonl", "health.jsonl"
MINUTE = "minute.json"  # the health line of the minute under way, which a power cut leaves behind
ROWS, BUS, CLIP = "rows", "bus", "clip"  # numbered files: rows-000001.csv, bus-000001.log, clip-000001.log
# How each second of a trip was spent. Blind: there was traffic, but no usable frame of the watched signals.
SECONDS = {"watched_s": "watched", "blind_s": "no wheel frames", "asleep_s": "asleep", "down_s": "link down"}
NUMBER = (int, float)
EVENT_FIELDS = {"time": NUMBER, "uptime_s": NUMBER, "event": str, "kind": str, "detector": str} | {
    "signals": list,
    "reason": str,
}
HEALTH_FIELDS = {"uptime_s": NUMBER, "seconds": NUMBER}


@dataclass(frozen=True, kw_only=True)
class TripEpisode:
    start: Event  # its time is on the frames' clock, which may be wrong or jump on a board
    end: Event | None
    uptime_s: float
    duration_s: float  # for one that was cut off: up to the trip's last sign of life
    clip: Path | None  # None if there was none, or the disk cap has dropped it

    @property
    def cut_off(self) -> bool:
        """It never ended, because the power went or the process was killed."""
        return self.end is None

    @property
    def kind(self) -> str:
        return self.start.kind

    @property
    def signals(self) -> tuple[str, ...]:
        return (self.end or self.start).signals


@dataclass(frozen=True, kw_only=True)
class Trip:
    number: int
    path: Path
    bundle: str | None  # its hash; None for a trip of `record`
    vehicle: str | None
    events: list[dict[str, Any]]  # the lines of events.jsonl
    episodes: list[TripEpisode]
    health: list[dict[str, Any]]  # each line counts only its own `seconds`
    rows: list[Path]  # oldest first; each has the CSV header
    clips: list[Path]
    damaged_lines: int

    @property
    def alarms(self) -> list[TripEpisode]:
        return [episode for episode in self.episodes if episode.kind == "attack"]

    @property
    def stopped_cleanly(self) -> bool:
        return bool(self.health and self.health[-1].get("final"))

    @property
    def last_seen_s(self) -> float | None:
        """The time of the last line, by the board's clock."""
        lines = sorted([*self.health[-1:], *self.events[-1:]], key=lambda line: line["uptime_s"])
        return lines[-1]["time"] if lines and isinstance(lines[-1].get("time"), NUMBER) else None

    def total(self, name: str) -> float:
        """The sum of a health figure, such as seconds, watched_s, distance_km, frames, dropped or late."""
        return sum([value for line in self.health if isinstance(value := line.get(name), NUMBER)])


def trip_name(number: int) -> str:
    return f"trip-{number:06d}"


def scope_name(digest: str) -> str:
    """The file beside the trips that says what this bundle covers."""
    return f"bundle-{digest[:16]}.json"


def trip_folders(root: Path) -> dict[int, Path]:
    """By number, oldest first."""
    found = ((re.fullmatch(r"trip-([0-9]+)", path.name), path) for path in root.glob("trip-*"))
    return dict(sorted((int(match[1]), path) for match, path in found if match))


def event_of(line: dict[str, Any]) -> Event:
    """Older trips have no check and no ids."""
    ids = line["ids"] if isinstance(line.get("ids"), list) else ()
    start = (line["time"], line["event"], line["kind"], line["detector"], tuple(map(str, line["signals"])))
    return Event(*start, line["reason"], str(line.get("check", "")), tuple(map(str, ids)))


def _parsed(text: bytes) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return None


def _records(path: str, fields: dict[str, Any]) -> tuple[list[dict[str, Any]], int]:
    """The sound lines of a file, and the number of damaged ones."""
    with open(path, "rb") as file:
        lines = file.read().splitlines()
    # As one array, sound lines parse twice as fast, which a fleet's millions need.
    records = _parsed(b"[%b]" % b",".join(lines)) or map(_parsed, lines)
    sound = [record for record in records if type(record) is dict]
    for name, kind in fields.items():
        sound = [record for record in sound if isinstance(record.get(name), kind)]
    return sound, max(len(lines) - len(sound), 0)


def _episodes(lines: list[dict[str, Any]], last_uptime_s: float, clips: list[Path]) -> list[TripEpisode]:
    events, clip_by_name = list(map(event_of, lines)), {path.name: path for path in clips}
    ends: dict[int, int | None] = {}  # by the place of the start
    under_way: list[int] = []
    for place, event in enumerate(events):
        if event.event == "start":
            ends[place] = None
            under_way.append(place)
        elif (start := next((start for start in under_way if is_end_of(event, events[start])), None)) is not None:
            ends[start] = place
            under_way.remove(start)
    return [
        TripEpisode(
            start=events[start],
            end=None if end is None else events[end],
            uptime_s=lines[start]["uptime_s"],
            duration_s=(last_uptime_s if end is None else lines[end]["uptime_s"]) - lines[start]["uptime_s"],
            clip=clip_by_name.get(str(lines[start].get("clip"))),
        )
        for start, end in ends.items()
    ]


def read_trip(number: int, path: Path) -> Trip:
    try:
        with os.scandir(path) as entries:
            names = sorted(entry.name for entry in entries if entry.is_file())
    except (FileNotFoundError, NotADirectoryError):  # a running board has just dropped it
        names = []
    (events, torn_events), (health, torn_health), (minutes, _) = (
        _records(f"{path}/{name}", fields) if name in names else ([], 0)
        for name, fields in ((EVENTS, EVENT_FIELDS), (HEALTH, HEALTH_FIELDS), (MINUTE, HEALTH_FIELDS))
    )
    health += [minute for minute in minutes[-1:] if not health or minute["uptime_s"] > health[-1]["uptime_s"]]
    rows, clips = (
        [path / name for name in names if name.startswith(start) and name.endswith(suffix)]
        for start, suffix in ((f"{ROWS}-", ".csv"), (f"{CLIP}-", ".log"))
    )
    first = (health or events or [{}])[0]
    bundle, vehicle = (first[name] if isinstance(first.get(name), str) else None for name in ("bundle", "vehicle"))
    last_uptime_s = max((line["uptime_s"] for line in (*health[-1:], *events)), default=0.0)
    return Trip(
        number=number,
        path=path,
        bundle=bundle,
        vehicle=vehicle,
        events=events,
        episodes=_episodes(events, last_uptime_s, clips),
        health=health,
        rows=rows,
        clips=clips,
        damaged_lines=torn_events + torn_health,
    )


def read_trips(root: Path | str) -> list[Trip]:
    """Every trip in a folder given to --out or --summary-dir, oldest first; or the one trip that `root` is."""
    if not (root := Path(root)).is_dir():
        raise CanwardenError(f"{root}: not a folder; give the one that `canwarden run --out` wrote")
    itself = {number: path for number, path in trip_folders(root.parent).items() if path == root}
    return [read_trip(number, path) for number, path in (itself or trip_folders(root)).items()]
