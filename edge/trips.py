"""The folder of trips that `run --out` leaves behind, and reading it back."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..firmware_interface.errors import CanwardenError

EVENTS, HEALTH = "events.jsonl", "health.jsonl"
MINUTE = "minute.json"  # the health line of the minute under way, which a power cut leaves behind
ROWS, BUS, CLIP = "rows", "bus", "clip"  # numbered files: rows-000001.csv, bus-000001.log, clip-000001.log
# How each second of a trip was spent. Blind: there was traffic, but no usable frame of the watched signals.
SECONDS = {"watched_s": "watched", "blind_s": "no wheel frames", "asleep_s": "asleep", "down_s": "link down"}
EVENT_FIELDS = {"time": (int, float), "uptime_s": (int, float), "event": str, "kind": str, "detector": str} | {
    "signals": list,
    "reason": str,
}
HEALTH_FIELDS = {"uptime_s": (int, float), "seconds": (int, float)}


@dataclass(frozen=True, kw_only=True)
class TripEpisode:
    kind: str
    detector: str
    signals: tuple[str, ...]
    reason: str
    time: float  # of the start, on the frames' clock, which may be wrong or jump on a board
    uptime_s: float
    duration_s: float  # for one that was cut off: up to the trip's last sign of life
    cut_off: bool  # it never ended, because the power went or the process was killed
    clip: Path | None  # None if there was none, or the disk cap has dropped it


@dataclass(frozen=True, kw_only=True)
class Trip:
    number: int
    path: Path
    bundle: str | None  # its hash; None for a trip of `record`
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

    def total(self, name: str) -> float:
        """The sum of a health figure, such as seconds, watched_s, distance_km, frames, dropped or late."""
        return sum(line[name] for line in self.health if isinstance(line.get(name), int | float))


def trip_name(number: int) -> str:
    return f"trip-{number:06d}"


def trip_folders(root: Path) -> dict[int, Path]:
    """By number, oldest first."""
    found = ((re.fullmatch(r"trip-([0-9]+)", path.name), path) for path in root.glob("trip-*"))
    return dict(sorted((int(match[1]), path) for match, path in found if match))


def _records(path: Path, fields: dict[str, Any]) -> Iterator[dict[str, Any] | None]:
    """Each line of a file, or None for one that is damaged."""
    for line in path.read_bytes().splitlines() if path.is_file() else ():
        try:
            record = json.loads(line)
            yield record if all(isinstance(record[name], kind) for name, kind in fields.items()) else None
        except (ValueError, KeyError, TypeError, RecursionError):
            yield None


def _episodes(events: list[dict[str, Any]], last_uptime_s: float, clips: list[Path]) -> list[TripEpisode]:
    pairs: list[list[dict[str, Any]]] = []
    under_way: list[list[dict[str, Any]]] = []
    for event in events:
        if event["event"] == "start":
            pairs.append([event])
            under_way.append(pairs[-1])
            continue
        for pair in under_way:
            start = pair[0]
            same_source = (start["kind"], start["detector"]) == (event["kind"], event["detector"])
            if same_source and all(name in event["signals"] for name in start["signals"]):
                under_way.remove(pair)
                pair.append(event)
                break
    clip_by_name = {path.name: path for path in clips}
    return [
        TripEpisode(
            **{name: start[name] for name in ("kind", "detector", "reason", "time", "uptime_s")},
            signals=tuple(map(str, (end[0] if end else start)["signals"])),
            duration_s=(end[0]["uptime_s"] if end else last_uptime_s) - start["uptime_s"],
            cut_off=not end,
            clip=clip_by_name.get(str(start.get("clip"))),
        )
        for start, *end in pairs
    ]


def read_trip(number: int, path: Path) -> Trip:
    event_lines, health_lines = (
        list(_records(path / EVENTS, EVENT_FIELDS)),
        list(_records(path / HEALTH, HEALTH_FIELDS)),
    )
    events, health = list(filter(None, event_lines)), list(filter(None, health_lines))
    for minute in filter(None, _records(path / MINUTE, HEALTH_FIELDS)):
        if not health or minute["uptime_s"] > health[-1]["uptime_s"]:
            health.append(minute)
    clips = sorted(path.glob(f"{CLIP}-*.log"))
    return Trip(
        number=number,
        path=path,
        bundle=next((line.get("bundle") for line in (*health, *events)), None),
        events=events,
        episodes=_episodes(events, max((line["uptime_s"] for line in (*health, *events)), default=0.0), clips),
        health=health,
        rows=sorted(path.glob(f"{ROWS}-*.csv")),
        clips=clips,
        damaged_lines=event_lines.count(None) + health_lines.count(None),
    )


def read_trips(root: Path) -> list[Trip]:
    """Every trip in a folder given to --out or --summary-dir, oldest first; or the one trip that `root` is."""
    if not root.is_dir():
        raise CanwardenError(f"{root}: not a folder; give the one that `canwarden run --out` wrote")
    itself = {number: path for number, path in trip_folders(root.parent).items() if path == root}
    return [read_trip(number, path) for number, path in (itself or trip_folders(root)).items()]
