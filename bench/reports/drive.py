"""The page for one drive: wheels and recovered speed over time, the events, and the data's quality."""

from base64 import b64encode
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from heapq import nlargest
from math import ceil
from pathlib import Path
from typing import Any

import numpy as np

from ...edge.detector import Row
from ...edge.events import Event
from .findings import EPISODES_LISTED, Findings, Gap, suspects
from .page import Banner, KeyFigures, Section, Table, Tag, ZoomCell, plot_html, plot_text, write_page
from .quality import Quality
from .thinning import AXIS, SPEED, UNTRUSTED, Thinned, overview
from .wording import count_text, duration_text, names_text, watched_text

BLOCK_ROWS = 4096
OVERVIEW_ROWS = 12_000  # what the browser draws at once
LOAD_POINTS = 3600
LANES, LANE_CHARACTERS = 12, 16
MEANINGS = {
    "Kind": "attack is an alarm. fault is honest trouble, such as a failed sensor or an odd tyre. stale means that a "
    "detector lacked a message. link and overrun are the monitor's own troubles.",
    "Check": "the detector, and its test that started the event.",
    "Frame time": "the start on the log's own clock, to find it in the log and the CSV.",
}


def check_text(detector: str, check: str, kind: str) -> str:
    return detector if check in ("", kind) else f"{detector}: {check}"


def result_banner(
    alarms: int, faults: int, watched_s: Mapping[str, float], whole_s: float, all_watched: bool
) -> Banner:
    """Green only where there is nothing to look into."""
    watched = f"Watched {watched_text(watched_s, whole_s)}."
    if not any(watched_s.values()) and not alarms:
        return Banner("warn", "Not watched", f"{watched} So the lack of alarms says nothing.")
    watched += " A fault is honest trouble, such as a failed sensor or an odd tyre, and no attack." * bool(faults)
    found = count_text(alarms, "alarm").capitalize() + f", {count_text(faults, 'fault')}" * bool(faults)
    if not all_watched:
        found += ", and part of the time was not watched" if alarms else ", but part of the time was not watched"
    return Banner("fail" if alarms else "pass" if all_watched and not faults else "warn", found, watched)


def count_tag(count: int, kind: str) -> object:
    return Tag(f"{count:,}", kind) if count else 0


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
    """Passes rows and events on to `findings`, and keeps the rows thinned, so that any drive fits in memory."""

    def __init__(self, findings: Findings) -> None:
        self.findings = findings
        self._rows: list[Row] = []
        self._offsets_s: list[float] = []  # from each row's time to the axis
        self._axis_s = 0.0  # of the last row taken
        self._quality = Quality()
        self._thinned = Thinned()
        self._frames: Counter[int] = Counter()  # by second of the axis

    def add_frames(self, times_s: np.ndarray) -> None:
        """The times of frames of every id, once the timeline has reached them."""
        seconds, counts = np.unique((times_s + self.findings.timeline.offset_s).astype(int), return_counts=True)
        self._frames.update(dict(zip(seconds.tolist(), counts.tolist())))

    def add_rows(self, rows: Sequence[Row]) -> None:
        self.findings.add_rows(rows)
        self._rows += rows
        self._offsets_s += [self.findings.timeline.offset_s] * len(rows)
        if len(self._rows) >= BLOCK_ROWS:
            self._take_rows()

    def add_event(self, event: Event) -> None:
        self.findings.add_event(event)
        if self.findings.episodes[event.kind] <= EPISODES_LISTED:
            self._take_rows()
            self._thinned.mark(self.findings.timeline.locate(event.time))

    def _take_rows(self) -> None:
        if not self._rows:
            return
        times_s, states, *values = zip(*self._rows)
        block = np.array([times_s, *values], dtype=float)
        block[np.isinf(block)] = np.nan
        axis_s = np.minimum(block[AXIS] + self._offsets_s, self.findings.timeline.end_s)
        if "stale" in states:  # it may be stamped by a clock that has since been set, so it goes with the row before
            axis_s[np.array(states) == "stale"] = np.nan
        block[AXIS] = np.maximum.accumulate(np.fmax(axis_s, self._axis_s))
        self._quality.add(np.where(np.isnan(axis_s), np.nan, block[AXIS]))
        self._thinned.add(block)
        self._axis_s, self._rows, self._offsets_s = block[AXIS, -1], [], []

    def write(self, path: Path, title: str, extra_sections: Iterable[Section] = ()) -> None:
        findings = self.findings
        episodes, whole_s = findings.episodes, findings.timeline.end_s
        banner = result_banner(episodes["attack"], episodes["fault"], findings.watched_s, whole_s, not findings.gaps)
        write_page(path, title, [banner, self._figures(), *self.sections(extra_sections)])

    def sections(self, extra_sections: Iterable[Section]) -> Iterator[Section]:
        self._take_rows()
        gaps = sorted(nlargest(EPISODES_LISTED, self.findings.gaps, key=lambda gap: gap.length_s))
        yield self._plot(gaps)
        yield self._events()
        if gaps:
            yield self._gaps(gaps)
        yield from extra_sections
        if self.findings.states:
            yield self._data_quality()

    def _figures(self) -> KeyFigures:
        findings = self.findings
        return KeyFigures(
            {
                "Alarms": count_tag(findings.episodes["attack"], "attack"),
                "Faults": count_tag(findings.episodes["fault"], "fault"),
                "Gaps": count_tag(len(findings.gaps), "warn"),
                "Length": duration_text(findings.timeline.end_s),
            }
        )

    def _load(self) -> dict[str, list[float]]:
        """Frames in each whole second. In a long drive, the busiest of every few."""
        seconds = int(self.findings.timeline.end_s)
        if not self._frames or not seconds:
            return {"x": [], "y": []}
        width_s = ceil(seconds / LOAD_POINTS)
        peaks = [0] * ceil(seconds / width_s)
        for second, count in self._frames.items():
            if 0 <= second < seconds:
                peaks[second // width_s] = max(peaks[second // width_s], count)
        return {"x": [*range(0, seconds, width_s), seconds], "y": [*peaks, peaks[-1]]}

    def _lanes(self) -> list[tuple[str, list[tuple[float, float]]]]:
        """Alarms, by the first name that each gives. The wheels have their own lanes."""
        lanes: defaultdict[str, list[tuple[float, float]]] = defaultdict(list)
        for span in self.findings.spans:
            if span.start.kind == "attack" and span.start.detector != self.findings.gives_rows:
                name = next(iter(suspects(span.end or span.start)), span.start.detector)
                name = plot_text(name.rpartition(".")[2][:LANE_CHARACTERS])
                lanes[name if name in lanes or len(lanes) < LANES else "others"].append((span.start_s, span.end_s))
        return list(lanes.items())

    def _plot(self, gaps: Sequence[Gap]) -> _Plot:
        block, findings, timeline = self._thinned.block(), self.findings, self.findings.timeline
        figure = {
            "end_s": timeline.end_s,
            "spans": [(span.start.kind, span.start_s, span.end_s) for span in findings.spans]
            + [("gap", gap.start_s, gap.end_s) for gap in gaps],
            "load": self._load(),
            "lanes": self._lanes(),
            "steps_s": [axis_s for axis_s, _ in timeline.steps],
            "axis_s": _packed(block[AXIS], "<f8"),
            "untrusted": _packed(block[UNTRUSTED], "u1"),
            "speeds_kph": [_packed(line, "<f4") for line in block[SPEED:]],
            "overview": _packed(overview(block, OVERVIEW_ROWS)[0], "<u4"),
            "most_rows": OVERVIEW_ROWS,
        }
        note = "Drag to zoom, double-click to see it all, or click an event below. "
        note += f"Time 0 is {timeline.first_s or 0:.6f} on the frames' clock."
        if self._thinned.bucket_s:
            note += (
                f" Every update within {self._thinned.margin_s:.2g} s of a listed event's start or end is here; "
                f"elsewhere, the extremes of each {self._thinned.bucket_s:.3g} s."
            )
        return _Plot("Wheels and recovered speed" if findings.states else "Timeline", figure, note)

    def _events(self) -> Table:
        rows = [
            (
                ZoomCell(f"{span.start_s:.2f} s", span.start_s, span.end_s),
                duration_text(span.end_s - span.start_s) if span.end else "to the end",
                Tag(span.start.kind, span.start.kind),
                names_text(span.start.signals, (span.end or span.start).signals),
                names_text(span.start.ids, (span.end or span.start).ids),
                check_text(span.start.detector, span.start.check, span.start.kind),
                span.start.reason,
                f"{span.start.time:.6f}",
            )
            for span in self.findings.spans
        ]
        note = " ".join(
            f"The first {EPISODES_LISTED:,} of {count:,} {kind} events are shown; --events FILE writes them all."
            for kind, count in self.findings.episodes.items()
            if count > EPISODES_LISTED
        )
        header = ("Start", "Lasted", "Kind", "Signals", "Ids", "Check", "Reason", "Frame time")
        return Table("Events", header, rows, note, MEANINGS if rows else {}, stacked=True)

    def _gaps(self, gaps: Sequence[Gap]) -> Table:
        rows = [
            (ZoomCell(f"{gap.start_s:.2f} s", gap.start_s, gap.end_s), duration_text(gap.length_s), gap.cause)
            for gap in gaps
        ]
        note = "An attack in these spans may have gone unseen."
        if len(gaps) < len(self.findings.gaps):
            note += f" These are the longest of {len(self.findings.gaps):,}."
        return Table("Not watched", ("Start", "Lasted", "Why"), rows, note)

    def _data_quality(self) -> Table:
        quality, timeline = self._quality, self.findings.timeline
        if (lost := quality.lost) is None:
            losses = "unknown: the timestamps are too few or too uneven"
        else:
            losses = f"about {lost:,} ({lost / (lost + quality.updates):.2%}), judged by the timing" if lost else "0"
        steps = [ZoomCell(f"{size_s:+,.1f} s", axis_s, axis_s) for axis_s, size_s in timeline.steps]
        states = self.findings.states.most_common()
        rows = [
            ("Updates of the four wheels", f"{quality.updates:,}"),
            ("Rate", f"{quality.rate_hz:.2f} Hz" if quality.rate_hz else "unknown"),
            ("Lost updates, outside the gaps", losses),
            ("Clock steps", [f"{timeline.step_count:,}, closed up in the plot:", *steps] if steps else "0"),
            ("Rows by state", ", ".join(f"{state} {count:,}" for state, count in states)),
        ]
        return Table("Data quality", ("Measure", "Value"), rows)
