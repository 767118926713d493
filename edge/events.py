"""Events: one record when an episode starts and one when it ends."""

import json
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple

Kind = Literal["attack", "stale", "link", "overrun"]


class Event(NamedTuple):
    time: float
    event: Literal["start", "end"]
    kind: Kind
    detector: str
    signals: tuple[str, ...]  # MESSAGE.SIGNAL
    reason: str

    def to_line(self, **extra: Any) -> str:
        """The event as one line of JSON Lines."""
        return json.dumps(self._asdict() | {"time": round(self.time, 6)} | extra) + "\n"


class Episode:
    """Turns a condition that holds over many frames into one start event and one end event."""

    def __init__(self, kind: Kind, detector: str, emit: Callable[[Event], object]) -> None:
        self.kind, self.detector, self.emit = kind, detector, emit
        self.active = False
        self.signals: tuple[str, ...] = ()

    def start(self, time_s: float, signals: Sequence[str], reason: str) -> None:
        """Begin the episode. If it is already under way, its end event will also name these signals."""
        if self.active:
            self.signals = tuple(dict.fromkeys((*self.signals, *signals)))
        else:
            self.active, self.signals = True, tuple(signals)
            self.emit(Event(time_s, "start", self.kind, self.detector, self.signals, reason))

    def end(self, time_s: float, reason: str) -> None:
        if self.active:
            self.active = False
            self.emit(Event(time_s, "end", self.kind, self.detector, self.signals, reason))
