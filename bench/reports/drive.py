"""The page for one drive: wheels and recovered speed over time, the events, and the data's quality."""

from base64 import b64encode
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ...edge.detector import Row
from ...edge.events import Event
from .page import Figures, Jump, Section, Table, Tag, duration_text, plot_html, write_page
from .thinning import AXIS, SPEED, UNTRUSTED, Thinned, overview
from .timing import Quality, Timeline

BLOCK_ROWS = 4096
OVERVIEW_ROWS = 12_000  # what the browser draws at once
EPISODES_LISTED = 1000  # of each kind, so that a flaky link cannot crowd out an alarm


@dataclass
class _Span:
    start: Event
    start_s: float  # on the axis
    end: Event | None = None
    end_s: float = 0.0

    def signals_text(self) -> str:
        """The reason speaks only of the signals at the start, so those named later stand apart."""
        later = [name for name in (self.end or self.start).signals if name not in self.start.signals]
        return ", ".join(self.start.signals) + (f"; later also {', '.join(later)}" if later else "")


@dataclass(frozen=True)
class _Plot:
    title: str
    figure: dict[str, Any]
    note: str

    def html(self) -> str:
        return plot_html(self.title, "drive", self.figure, self.note)


def _packed(values: np.ndarray, dtype: str) -> str:
    with np.errstate(over="ignore"):
        return b64encode(values.astype(dtype).tobytes()).decode()


class DriveReport:
    """Takes rows and events in the order in which the engine gives them. Memory does not grow with the drive."""

    def __init__(self) -> None:
        self._rows: list[Row] = []
        self._timeline = Timeline()
        self._quality = Quality()
        self._thinned = Thinned()
        self._states: Counter[str] = Counter()
        self._episodes: Counter[str] = Counter()
        self._spans: list[_Span] = []
        self._open: dict[tuple[str, str], _Span] = {}

    def add_row(self, row: Row) -> None:
        rows = self._rows
        rows.append(row)
        if len(rows) >= BLOCK_ROWS:
            self._take_rows()

    def _take_rows(self) -> None:
        if not self._rows:
            return
        times_s, states, *values, _, _ = zip(*self._rows)
        self._rows.clear()
        counts = {state: states.count(state) for state in set(states)}
        self._states.update(counts)
        block = np.array([times_s, *values], dtype=float)
        block[np.isinf(block)] = np.nan
        block[AXIS], stepped = self._timeline.place(block[AXIS])
        stale = np.array(states) == "stale" if "stale" in counts else np.zeros(len(states), bool)
        self._quality.add(block[AXIS], stale, stepped)
        self._thinned.add(block)

    def add_event(self, event: Event) -> None:
        key = (event.kind, event.detector)
        if event.event == "start":
            self._episodes[event.kind] += 1
            if self._episodes[event.kind] <= EPISODES_LISTED:
                self._open[key] = _Span(event, self._mark(event.time))
                self._spans.append(self._open[key])
        elif span := self._open.pop(key, None):
            span.end, span.end_s = event, max(span.start_s, self._mark(event.time))

    def _mark(self, time_s: float) -> float:
        self._take_rows()
        if self._states:
            axis_s = self._timeline.locate(time_s)
        else:  # with no rows, the events set the axis
            axis_s = float(self._timeline.place(np.array([time_s]))[0][0])
        self._thinned.mark(axis_s)
        return axis_s

    def write(self, path: Path, title: str, extra_sections: Iterable[Section] = ()) -> None:
        self._take_rows()
        end_s = max([self._timeline.end_s, *(max(span.start_s, span.end_s) for span in self._spans)])
        for span in self._open.values():
            span.end_s = end_s
        sections: list[Section] = [self._figures()]
        if self._states or self._spans:
            sections.append(self._plot(end_s))
        sections += [self._events(), *extra_sections]
        if self._states:
            sections.append(self._data_quality())
        write_page(path, title, sections)

    def _figures(self) -> Figures:
        alarms, quality = self._episodes["attack"], self._quality
        values: dict[str, object] = {"Alarms": Tag(str(alarms), "attack") if alarms else 0}
        values["Faults"] = self._episodes.total() - alarms
        if self._states:
            values["Time watched"] = duration_text(quality.watched_s)
            values["Updates in alarm"] = f"{self._states['attack'] / max(quality.updates, 1):.1%}"
            values["Update rate"] = f"{quality.rate_hz:.1f} Hz" if quality.rate_hz else "unknown"
        return Figures(values)

    def _plot(self, end_s: float) -> _Plot:
        block = self._thinned.block()
        figure = {
            "end_s": end_s,
            "spans": [(span.start.kind, span.start_s, span.end_s) for span in self._spans],
            "steps_s": [axis_s for axis_s, _ in self._timeline.steps],
            "axis_s": _packed(block[AXIS], "<f8"),
            "untrusted": _packed(block[UNTRUSTED], "u1"),
            "speeds_kph": [_packed(line, "<f4") for line in block[SPEED:]],
            "overview": _packed(overview(block, OVERVIEW_ROWS)[0], "<u4"),
            "most_rows": OVERVIEW_ROWS,
        }
        note = "Drag to zoom, double-click to see it all, or click an event below. "
        note += f"Time 0 is {self._timeline.first_s:.6f} on the frames' clock."
        if self._thinned.bucket_s:
            note += (
                f" Every update within {self._thinned.margin_s:.2g} s of a listed event's start or end is here; "
                f"elsewhere, the extremes of each {self._thinned.bucket_s:.3g} s."
            )
        return _Plot("Wheels and recovered speed" if self._states else "Timeline", figure, note)

    def _events(self) -> Table:
        rows = [
            (
                Jump(f"{span.start_s:.2f} s", span.start_s, span.end_s),
                duration_text(span.end_s - span.start_s) if span.end else "to the end",
                Tag(span.start.kind, span.start.kind),
                span.start.detector,
                span.signals_text(),
                span.start.reason,
                f"{span.start.time:.6f}",
            )
            for span in self._spans
        ]
        note = " ".join(
            f"The first {EPISODES_LISTED:,} of {count:,} {kind} events are shown; --events FILE writes them all."
            for kind, count in self._episodes.items()
            if count > EPISODES_LISTED
        )
        return Table("Events", ("Start", "Lasted", "Kind", "Detector", "Signals", "Reason", "Frame time"), rows, note)

    def _data_quality(self) -> Table:
        quality, timeline = self._quality, self._timeline
        gaps = f"{quality.gaps:,}"
        if quality.gaps_s:
            gaps += f", {duration_text(quality.gaps_s)} in all, the longest {duration_text(quality.longest_gap_s)}"
        if (lost := quality.lost) is None:
            losses = "unknown: the timestamps are too few or too uneven"
        else:
            losses = f"about {lost:,} ({lost / (lost + quality.updates):.2%}), judged by the timing" if lost else "0"
        steps = [Jump(f"{size_s:+,.1f} s", axis_s, axis_s) for axis_s, size_s in timeline.steps]
        rows = [
            ("Updates of the four wheels", f"{quality.updates:,}"),
            ("Rate", f"{quality.rate_hz:.2f} Hz" if quality.rate_hz else "unknown"),
            ("Gaps", gaps),
            ("Lost updates, outside the gaps", losses),
            ("Clock steps", [f"{timeline.step_count:,}, closed up in the plot:", *steps] if steps else "0"),
            ("Rows by state", ", ".join(f"{state} {count:,}" for state, count in self._states.most_common())),
        ]
        return Table("Data quality", ("Measure", "Value"), rows)
