"""A folder's running totals, and the state of the monitor that is writing it."""

import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from ..edge.live.health import PERIOD_S
from ..edge.trips import EVENTS, HEALTH, MINUTE, SECONDS
from .lines import Follower, Line, Record, is_later, last_record

STATES = ("ok", "attack", "fault", "stale", "off")
WATCHED = SECONDS["watched_s"]
GRACE_S = 15.0  # beyond the time at which the monitor's next line is due


def _numbers(record: Record) -> dict[str, float]:
    return {name: value for name, value in record.items() if isinstance(value, int | float) and 0 < value < 2**63}


class Figures:
    """Totals are over all trips, so an alarm still counts if the power went before anyone asked."""

    def __init__(self, root: Path, notice: Callable[[str], object]) -> None:
        self.follower = Follower(root, {}, notice)
        self.episodes: Counter[tuple[str, str, str]] = Counter()  # starts, by kind, detector and check
        self.totals: Counter[str] = Counter()  # of the health figures, with the minute under way
        self.recent: list[Record] = []  # the newest trip's last health line, and the minute under way
        self.last_seen_s: float | None = None
        self._finished: Counter[str] = Counter()
        self._open: Counter[tuple[int, str, str]] = Counter()  # by trip, kind and detector
        self._health: dict[int, Record] = {}  # each trip's last line
        self._trip = 0

    def _add(self, line: Line) -> None:
        record = line.record
        if line.name == EVENTS:
            starts, key = record["event"] == "start", (line.trip, record["kind"], record["detector"])
            self._open[key] = max(0, self._open[key] + (1 if starts else -1))
            self.episodes[record["kind"], record["detector"], str(record.get("check") or record["kind"])] += starts
        else:
            self._finished.update(_numbers(record))
            self._health[line.trip] = record

    def update(self) -> None:
        follower = self.follower
        follower.look(everywhere=True)
        self._trip = max(follower.trips, default=0)
        folder = follower.trips.get(self._trip)
        # Read first: if the minute ends meanwhile, its health line is found below, and no total steps back.
        minute = last_record(folder / MINUTE) if folder else None
        follower.look()
        while lines := follower.take():
            for line in lines:
                self._add(line)
        health = self._health.get(self._trip)
        minute = minute if minute and is_later(minute, health) else None
        self.recent = [record for record in (health, minute) if record]
        self.totals = self._finished + Counter(_numbers(minute or {}))
        if folder and self.recent:
            with suppress(FileNotFoundError):  # the monitor has just stopped
                self.last_seen_s = (folder / (MINUTE if minute else HEALTH)).stat().st_mtime

    @property
    def bus(self) -> str | None:
        """What the monitor is doing, as a word of `SECONDS`. None if it is not running."""
        if not self.recent or self.recent[-1].get("final") or self.last_seen_s is None:
            return None
        bus = str(self.recent[-1].get("now", self.recent[-1].get("bus")))
        # While frames come, it writes every second.
        due_s = 0.0 if bus == WATCHED else PERIOD_S
        return bus if abs(time.time() - self.last_seen_s) < due_s + GRACE_S else None

    @property
    def detectors(self) -> list[str]:
        lines = [*self.recent[::-1], *reversed(self._health.values())]
        named = next((line["detectors"] for line in lines if isinstance(line.get("detectors"), list)), None)
        alarmed = {detector for kind, detector, _ in self.episodes if kind in STATES}  # older trips name none
        return sorted(alarmed if named is None else set(map(str, named)))

    def state(self, detector: str) -> str:
        """One of `STATES`. Without frames, or without a monitor, it is never ok."""
        if not (bus := self.bus):
            return "off"
        if self._open[self._trip, "attack", detector]:
            return "attack"
        if self._open[self._trip, "stale", detector] or bus != WATCHED:
            return "stale"
        return "fault" if self._open[self._trip, "fault", detector] else "ok"
