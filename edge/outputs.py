"""The streams of lines that `scan` and `run` both write. Each verb only says where a stream goes."""

import csv
import io
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

from .detector import Detector, Row
from .events import Event
from .rows import CSV_HEADER, csv_line

# By the name of its option: how a stream's file name ends, where we choose it.
STREAMS = {"csv": ".csv", "events": ".events.jsonl", "scores": ".scores.csv"}

Write = Callable[[str], object]


def _scores_layout(detectors: Mapping[str, Detector]) -> tuple[str, dict[str, str]]:
    """The header, and each detector's template for a line: its highest score, and then one for each of its signals."""
    several = len(detectors) > 1
    names, templates = ["time", "score", *["detector"] * several], {}
    total, before = sum(len(detector.signals) for detector in detectors.values()), 0
    for name, detector in detectors.items():
        count = len(detector.signals)
        names += [f"{name}:{signal}" if several else signal for signal in detector.signals]
        cells = [*[name] * several, *[""] * before, *["%.6g"] * count, *[""] * (total - before - count)]
        templates[name] = f"%.6f,%.6g,{','.join(cells)}\n"
        before += count
    header = io.StringIO()
    # A spreadsheet would run a name that starts like a formula.
    csv.writer(header, lineterminator="\n").writerow("'" * (name[:1] in "=+-@\t\r") + name for name in names)
    return header.getvalue(), templates


class Outputs:
    """Turns findings into lines. Scores wait for `flush`, since many lines are quicker to write at once."""

    def __init__(
        self, detectors: Mapping[str, Detector], streams: Collection[str], open_stream: Callable[[str, str], Write]
    ) -> None:
        """`open_stream` is given the name and the header of each of `streams`."""
        scores_header, self._templates = _scores_layout(detectors)
        headers = {"csv": CSV_HEADER, "scores": scores_header}
        self._write = {name: open_stream(name, headers.get(name, "")) for name in streams}
        self._scores: list[str] = []

    def rows(self, rows: Sequence[Row]) -> None:
        if rows and "csv" in self._write:
            self._write["csv"]("".join(map(csv_line, rows)))

    def event(self, event: Event, **extra: Any) -> None:
        if "events" in self._write:
            self._write["events"](event.to_line(**extra))

    def scores(self, time_s: float, detector: str, scores: Sequence[float]) -> None:
        self._scores.append(self._templates[detector] % (time_s, max(scores), *scores))

    def flush(self) -> None:
        if self._scores:
            self._write["scores"]("".join(self._scores))
            self._scores.clear()
