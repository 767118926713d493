"""The streams of lines that `scan` and `run` both write. Each verb only says where a stream goes."""

import csv
import io
import zlib
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from ..firmware_interface.errors import CanwardenError
from ..firmware_interface.files import STANDARD_STREAM, blaming, descriptor_of
from .detector import Detector, Row
from .events import Event
from .rows import CSV_HEADER, csv_text

# By the name of its option: how a stream's file name ends, where we choose it.
STREAMS = {"csv": ".csv", "events": ".events.jsonl", "scores": ".scores.csv"}

_STARTS = {"csv": b"time,state,", "events": b'{"time":', "scores": b"time,score,"}

Write = Callable[[str], object]


def refuse_adding_to_another_file(stream: str, path: Path) -> None:
    """A slip such as `--csv *.log` must not add lines to a recording."""
    if path == STANDARD_STREAM or not path.is_file() or descriptor_of(path) is not None:
        return
    with blaming(path), path.open("rb") as file:
        head = file.read(4096)
    if path.suffix.lower() == ".gz":
        with suppress(zlib.error):
            head = zlib.decompressobj(16 + zlib.MAX_WBITS).decompress(head, 100)
    if not _STARTS[stream].startswith(head[: len(_STARTS[stream])].rstrip(b"\0\n")):  # a power cut may leave zeros
        raise CanwardenError(f"{path}: it holds something other than the lines of --{stream}; choose another name")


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
    """Turns findings into lines. Rows and scores wait for `flush`, since many lines are quicker to write at once."""

    def __init__(
        self, detectors: Mapping[str, Detector], streams: Collection[str], open_stream: Callable[[str, str], Write]
    ) -> None:
        """`open_stream` is given the name and the header of each of `streams`."""
        scores_header, self._templates = _scores_layout(detectors)
        headers = {"csv": CSV_HEADER, "scores": scores_header}
        self._write = {name: open_stream(name, headers.get(name, "")) for name in streams}
        self._rows: list[Row] = []
        self._scores: list[str] = []

    def rows(self, rows: Sequence[Row]) -> None:
        if "csv" in self._write:
            self._rows += rows

    def event(self, event: Event, **extra: Any) -> None:
        if "events" in self._write:
            self._write["events"](event.to_line(**extra))

    def scores(self, time_s: float, detector: str, scores: Sequence[float]) -> None:
        self._scores.append(self._templates[detector] % (time_s, max(scores), *scores))

    def flush(self) -> None:
        if self._rows:
            self._write["csv"](csv_text(self._rows))
            self._rows.clear()
        if self._scores:
            self._write["scores"]("".join(self._scores))
            self._scores.clear()
