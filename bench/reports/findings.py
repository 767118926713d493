"""What the detectors found in one drive, and when they were not watching. The terminal and the page both tell it."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from operator import itemgetter
from typing import NamedTuple

from ...edge.detector import Row
from ...edge.events import Event, is_end_of
from .timeline import Timeline

EPISODES_LISTED = 1000  # of each kind, so that a flaky link cannot crowd out an alarm
OUTAGE_S = 1.0  # no log begins with every message at once, and a logger may lose a few frames


@dataclass
class Span:
    """An episode on the time axis."""

    start: Event
    start_s: float
    end: Event | None = None
    end_s: float = 0.0


class Gap(NamedTuple):
    """A span of the time axis that some detector did not watch."""

    start_s: float
    end_s: float
    detectors: tuple[str, ...] = ()  # those that missed their messages while others came; none in a hole of the log

    @property
    def length_s(self) -> float:
        return self.end_s - self.start_s

    @property
    def cause(self) -> str:
        if not self.detectors:
            return "no frame of any id"
        return f"the {' and '.join(self.detectors)} detector{'s' * (len(self.detectors) > 1)} lacked a message"


def suspects(event: Event) -> Sequence[str]:
    """Its signals, or else its likeliest id: a flood names many."""
    return event.signals or [f"id {name}" for name in event.ids[:1]]


class Findings:
    """Takes rows and events in the engine's order, each once the timeline has reached it and before its next step."""

    def __init__(self, detectors: Iterable[str], gives_rows: str | None) -> None:
        self.timeline = Timeline()
        self.states: Counter[str] = Counter()  # of the rows
        self.episodes: Counter[str] = Counter()  # by kind
        self.blamed: Counter[str] = Counter()  # alarms, by signal, or else by id
        self.spans: list[Span] = []
        self.gaps: list[Gap] = []  # this and the next two are set by `finish`
        self.watched_s = dict.fromkeys(detectors, 0.0)
        self.outages = 0  # gaps of over OUTAGE_S in a detector's messages, while the bus went on
        self.gives_rows = gives_rows
        self._open: list[Span] = []
        self._waiting = dict(self.watched_s)  # since when each has been without its frames
        self._missed: list[tuple[float, float, str]] = []
        self._fresh_s = 0.0  # of the last row with speeds

    def heard(self, detector: str, time_s: float) -> None:
        """The first frame that this detector guards came at this time."""
        if detector != self.gives_rows:  # its rows tell better
            self._resume(detector, self.timeline.locate(time_s))

    def _resume(self, detector: str, axis_s: float) -> None:
        if detector in self._waiting:
            self._missed.append((self._waiting.pop(detector), axis_s, detector))

    def add_rows(self, rows: Sequence[Row]) -> None:
        if not rows or not self.gives_rows:
            return
        stale_before, locate = self.states["stale"], self.timeline.locate
        self.states.update(map(itemgetter(1), rows))
        self._expect_row(locate(rows[0][0]))
        for row in rows if self.states["stale"] > stale_before else (rows[0], rows[-1]):
            if row[1] == "stale":
                self._waiting.setdefault(self.gives_rows, self._fresh_s)
            else:
                self._fresh_s = locate(row[0])
                self._resume(self.gives_rows, self._fresh_s)

    def _expect_row(self, axis_s: float) -> None:
        """No stale row tells of an outage that began as the clock stepped back."""
        if self.gives_rows and axis_s - self._fresh_s > OUTAGE_S:
            self._waiting.setdefault(self.gives_rows, self._fresh_s)

    def add_event(self, event: Event) -> None:
        axis_s = self.timeline.locate(event.time)
        if event.event == "start":
            self.episodes[event.kind] += 1
            self._open.append(Span(event, axis_s))
            if self.episodes[event.kind] <= EPISODES_LISTED:
                self.spans.append(self._open[-1])
        elif span := next((span for span in self._open if is_end_of(event, span.start)), None):
            span.end = event
            self._close(span, axis_s)

    def _close(self, span: Span, axis_s: float) -> None:
        self._open.remove(span)
        span.end_s, last = max(span.start_s, axis_s), span.end or span.start
        if last.kind == "attack":
            self.blamed.update(suspects(last))
        elif last.kind == "stale" and last.detector != self.gives_rows:
            self._missed.append((span.start_s, span.end_s, last.detector))

    def finish(self) -> None:
        timeline = self.timeline
        for span in self._open[:]:
            self._close(span, timeline.end_s)
        self._expect_row(timeline.end_s)
        for detector in list(self._waiting):
            self._resume(detector, timeline.end_s)
        self.spans.sort(key=lambda span: span.start_s)
        gaps = [Gap(*hole) for hole in timeline.holes]
        for start_s, end_s, detector in self._missed:
            outage = timeline.traffic_s(start_s, end_s) > OUTAGE_S
            self.outages += outage
            in_a_hole = not outage and end_s - start_s > OUTAGE_S
            gaps.append(Gap(start_s, end_s, () if in_a_hole else (detector,)))
        for name in self.watched_s:
            missed = _merged(gap for gap in gaps if gap.detectors in ((), (name,)))
            self.watched_s[name] = max(timeline.end_s - sum(gap.length_s for gap in missed), 0.0)
        self.gaps = [gap for gap in _merged(gaps) if gap.start_s or gap.length_s > OUTAGE_S]


def _merged(gaps: Iterable[Gap]) -> list[Gap]:
    merged: list[Gap] = []
    for gap in sorted(gap for gap in gaps if gap.length_s > 0):
        if merged and gap.start_s <= (last := merged[-1]).end_s:
            merged[-1] = Gap(last.start_s, max(last.end_s, gap.end_s), tuple(sorted({*last.detectors, *gap.detectors})))
        else:
            merged.append(gap)
    return merged
