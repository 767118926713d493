"""Health lines, which tell "no alarms" from "was not watching", and the episodes of the monitor's own faults."""

import json
from collections import Counter
from collections.abc import Callable
from typing import Any

from ..events import Episode, Event, Kind
from ..trips import SECONDS

PERIOD_S = 60.0
ASLEEP_AFTER_S = 1.0
QUIET_S = 10.0  # a fault that keeps coming back is one episode
ALWAYS_COUNTED = ("frames", "updates", "dropped", "late")


class Health:
    """`counts` run from the start of the trip. A line holds what they gained since the last one."""

    def __init__(self, counts: Counter[str], now_s: float) -> None:
        self.counts = counts
        self.amounts = dict.fromkeys(("seconds", *SECONDS, "distance_km"), 0.0)
        self.worst_latency_s = 0.0
        self.spending = "asleep_s"
        self._before: dict[str, float] = {}
        self._frames, self._frame_s, self._tick_s = 0, -ASLEEP_AFTER_S, now_s

    def tick(self, now_s: float, link_down: bool, watching: bool) -> None:
        if self.counts["frames"] != self._frames:
            self._frames, self._frame_s = self.counts["frames"], now_s
        awake = now_s - self._frame_s < ASLEEP_AFTER_S
        self.spending = "down_s" if link_down else "asleep_s" if not awake else "watched_s" if watching else "blind_s"
        for name in ("seconds", self.spending):
            self.amounts[name] += now_s - self._tick_s
        self._tick_s = now_s

    @property
    def due(self) -> bool:
        return self.amounts["seconds"] - self._before.get("seconds", 0) >= PERIOD_S

    def _totals(self) -> dict[str, float]:
        return self.amounts | dict.fromkeys(ALWAYS_COUNTED, 0) | dict(self.counts)

    def line(self, **extra: Any) -> str:
        gains = {name: round(value - self._before.get(name, 0), 4) for name, value in self._totals().items()}
        gains = {name: gain for name, gain in gains.items() if gain or name in (*self.amounts, *ALWAYS_COUNTED)}
        states = {"bus": SECONDS[max(SECONDS, key=gains.__getitem__)], "now": SECONDS[self.spending]}
        return json.dumps(extra | states | gains | {"worst_latency_us": round(self.worst_latency_s * 1e6)}) + "\n"

    def next_line(self) -> None:
        self._before, self.worst_latency_s = self._totals(), 0.0


class Tally:
    """An episode that lasts while a count keeps rising."""

    def __init__(self, kind: Kind, source: str, emit: Callable[[Event], object], what: str) -> None:
        self._episode, self._what = Episode(kind, source, emit), what
        self._count = self._before = 0
        self._rose_s = 0.0

    def update(self, time_s: float, count: int, cause: str = "") -> None:
        if count > self._count:
            if not self._episode.active:
                self._before = self._count
                self._episode.start(time_s, (), cause or f"{self._what}: {count - self._before}, expected none")
            self._count, self._rose_s = count, time_s
        elif time_s - self._rose_s > QUIET_S:
            self.end(time_s)

    def end(self, time_s: float) -> None:
        self._episode.end(time_s, f"{self._what}: {self._count - self._before} in all")


def follow(episode: Episode, time_s: float, fault: str | None) -> None:
    """Keep an episode open for as long as there is a fault."""
    if fault:
        episode.start(time_s, (), fault)
    else:
        episode.end(time_s, "the link works again")
