"""Events: one record when an episode starts and one when it ends."""

import json
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Literal, NamedTuple

from ..firmware_interface.frames import key_text

Kind = Literal["attack", "fault", "stale", "link", "overrun"]
SEVERITIES = {"attack": "critical", "link": "error", "fault": "warning", "stale": "warning", "overrun": "warning"}


class Event(NamedTuple):
    time: float
    event: Literal["start", "end"]
    kind: Kind
    detector: str
    signals: tuple[str, ...]  # MESSAGE.SIGNAL
    reason: str
    check: str = ""  # the one that started the episode
    ids: tuple[str, ...] = ()  # of the frames, as candump writes them; the likeliest first

    @property
    def severity(self) -> str:
        """One of syslog's words."""
        return SEVERITIES[self.kind] if self.event == "start" else "info"

    def to_line(self, **extra: Any) -> str:
        """The event as one line of JSON Lines."""
        return json.dumps(self._asdict() | {"time": round(self.time, 6), "severity": self.severity} | extra) + "\n"


def is_end_of(end: Event, start: Event) -> bool:
    """A detector may have several episodes of one kind under way. An end names all that its start did."""
    return (
        (start.kind, start.detector, start.check) == (end.kind, end.detector, end.check)
        and set(start.signals) <= set(end.signals)
        and set(start.ids) <= set(end.ids)
    )


class Episode:
    """Turns a condition that holds over many frames into one start event and one end event."""

    def __init__(self, kind: Kind, detector: str, emit: Callable[[Event], object]) -> None:
        self.kind, self.detector, self.emit = kind, detector, emit
        self.active = False
        self.signals: tuple[str, ...] = ()
        self.ids: tuple[str, ...] = ()
        self.check = ""

    def start(
        self, time_s: float, signals: Sequence[str], reason: str, *, check: str = "", keys: Iterable[int] = ()
    ) -> None:
        """Begin the episode. If it is already under way, its end event will also name these signals and frames."""
        if not self.active:
            self.signals, self.ids, self.check = (), (), check or self.kind
        self.signals = tuple(dict.fromkeys((*self.signals, *signals)))
        self.ids = tuple(dict.fromkeys((*self.ids, *map(key_text, keys))))
        if not self.active:
            self.active = True
            self.emit(Event(time_s, "start", self.kind, self.detector, self.signals, reason, self.check, self.ids))

    def end(self, time_s: float, reason: str) -> None:
        if self.active:
            self.active = False
            self.emit(Event(time_s, "end", self.kind, self.detector, self.signals, reason, self.check, self.ids))
