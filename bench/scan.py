"""Running one log through the engine, and writing what it says."""

import csv
import sys
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from operator import itemgetter
from pathlib import Path
from typing import IO, Any, NamedTuple

from ..edge.bundle import Bundle
from ..edge.detector import Row, Sinks, ignore
from ..edge.engine import Engine
from ..edge.events import Event
from ..edge.outputs import CSV_HEADER, csv_line
from ..firmware_interface.errors import CanwardenError
from ..firmware_interface.files import replacing
from ..firmware_interface.frames import key_text
from ..firmware_interface.logs import STDIN, read_log

STDOUT = Path("-")
EVENTS_KEPT = 5


class Outputs(NamedTuple):
    """Where a scan writes. `-` is standard output."""

    csv: Path | None = None
    events: Path | None = None
    scores: Path | None = None
    report: Path | None = None


@dataclass
class Summary:
    """What a scan found. Its size does not grow with the log."""

    log: Path
    states: Counter[str] = field(default_factory=Counter)  # rows of the wheel detector
    episodes: Counter[str] = field(default_factory=Counter)  # by kind
    blamed: Counter[str] = field(default_factory=Counter)  # alarms, by signal
    first_events: list[Event] = field(default_factory=list)
    start_s: float = 0.0  # of the first watched frame
    signals: int = 0  # watched


def no_frames_error(log: Path, engine: Engine) -> CanwardenError:
    keys = sorted({key for detector in engine.detectors.values() for key in detector.keys})
    ids = ", ".join(map(key_text, keys[:12]))
    return CanwardenError(
        f"{log}: it has none of the frames that {engine.bundle.path} watches (id {ids}); "
        "check that the log and the bundle are of the same car and bus"
    )


class _ScoresCsv:
    """A line for each step of a detector: its highest score, and then one for each of its signals."""

    def __init__(self, file: IO[str], engine: Engine) -> None:
        self.write, both = file.write, len(engine.detectors) > 1
        header, self.formats = ["time", "score", *["detector"] * both], {}
        total, before = sum(len(detector.signals) for detector in engine.detectors.values()), 0
        for name, detector in engine.detectors.items():
            count = len(detector.signals)
            header += [f"{name}:{signal}" if both else signal for signal in detector.signals]
            cells = [*[name] * both, *[""] * before, *["%.6g"] * count, *[""] * (total - before - count)]
            self.formats[name] = f"%.6f,%.6g,{','.join(cells)}\n"
            before += count
        # A spreadsheet would run a name that starts like a formula.
        csv.writer(file, lineterminator="\n").writerow("'" * (name[:1] in "=+-@\t\r") + name for name in header)

    def add(self, time_s: float, detector: str, scores: Sequence[float]) -> None:
        self.write(self.formats[detector] % (time_s, max(scores), *scores))


class _Scan:
    def __init__(self, log: Path, outputs: Outputs, stack: ExitStack, on_event: Callable[[Event], object]) -> None:
        self.summary, self.on_event = Summary(log), on_event
        self.rows: list[Row] = []  # of the stretch of the log that is being read
        self.csv, self.events, self.scores = (
            None if path is None else sys.stdout if path == STDOUT else stack.enter_context(replacing(path))
            for path in outputs[:3]
        )
        if self.csv:
            self.csv.write(CSV_HEADER)
        self.report: Any = None
        if outputs.report:
            from .report_drive import DriveReport

            self.report = DriveReport()

    def take_rows(self) -> None:
        rows = self.rows
        self.summary.states.update(map(itemgetter(1), rows))
        if self.csv:
            self.csv.write("".join(map(csv_line, rows)))
        if self.report:
            for row in rows:
                self.report.add_row(row)
        rows.clear()

    def take_event(self, event: Event) -> None:
        self.take_rows()
        summary = self.summary
        if event.event == "start":
            summary.episodes[event.kind] += 1
            if len(summary.first_events) < EVENTS_KEPT:
                summary.first_events.append(event)
        elif event.kind == "attack":
            summary.blamed.update(event.signals)
        if self.events:
            self.events.write(event.to_line())
        if self.report:
            self.report.add_event(event)
        self.on_event(event)

    def flush(self) -> None:
        for file in filter(None, (self.csv, self.events, self.scores)):
            file.flush()


def scan_log(
    log: Path,
    bundle: Bundle,
    outputs: Outputs = Outputs(),  # noqa: B008
    *,
    channel: str | None = None,
    interpreter: str | None = None,
    notice: Callable[[str], object] = ignore,
    on_event: Callable[[Event], object] = ignore,
    on_bytes: Callable[[int], object] = ignore,
) -> Summary:
    """Scan a log, and write all the outputs or none. On standard input, Ctrl-C counts as the end of the log."""
    with ExitStack() as stack:
        scan, notices = _Scan(log, outputs, stack, on_event), list[str]()

        def tell(text: str) -> None:
            notices.append(text)
            notice(text)

        def add_scores(time_s: float, detector: str, values: Sequence[float]) -> None:
            scores.add(time_s, detector, values)

        on_scores = add_scores if scan.scores else None
        sinks = Sinks(row=scan.rows.append, event=scan.take_event, notice=tell, scores=on_scores)
        engine = Engine(bundle, sinks, interpreter)
        if scan.scores:
            scores = _ScoresCsv(scan.scores, engine)
        if scan.csv and "wheels" not in engine.detectors:
            notice(f"{bundle.path}: it watches no wheels, so the CSV will have no rows; use --events or --scores")
        end_s: float | None = None

        def after_stretch(bytes_read: int, reached_s: float | None) -> None:
            nonlocal end_s
            end_s = end_s if reached_s is None else reached_s
            if log == STDIN and end_s is not None:
                engine.poll(end_s)
            scan.take_rows()
            if log == STDIN:
                scan.flush()
            on_bytes(bytes_read)

        frames = read_log(log, engine.keys, channel=channel, notice=tell, progress=after_stretch)
        unheard = dict(engine.detectors)
        try:
            for time_s, key, payload in frames:  # until each detector has had a frame
                if len(unheard) == len(engine.detectors):
                    scan.summary.start_s = time_s
                engine.feed(time_s, key, payload)
                if not (unheard := {name: each for name, each in unheard.items() if key not in each.keys}):
                    break
            engine.feed_all(frames)
        except KeyboardInterrupt:
            if log != STDIN:
                raise
        if end_s is not None:
            engine.poll(end_s)  # other frames may have gone on after the watched ones stopped
        engine.finish()
        scan.take_rows()
        _check_heard(scan.summary, engine, list(unheard), tell)
        if outputs.report:
            from .report_page import Text

            scan.report.write(outputs.report, str(log), [Text("Notices", "\n".join(notices))] if notices else [])
        return scan.summary


def _check_heard(summary: Summary, engine: Engine, unheard: list[str], notice: Callable[[str], object]) -> None:
    """A scan that saw nothing must not pass for one that found nothing."""
    if len(unheard) == len(engine.detectors):
        raise no_frames_error(summary.log, engine)
    idle = set(unheard)
    if "wheels" in engine.detectors and summary.states.total() == summary.states["stale"]:
        idle.add("wheels")
    if len(idle) == len(engine.detectors):
        raise CanwardenError(
            f"{summary.log}: it never has all four wheel speeds: a wheel message is missing or shorter than the DBC "
            f"says; check that the log and {engine.bundle.path} are of the same car and bus"
        )
    for name in idle:
        notice(f"{summary.log}: warning: it has no frames for the {name} detector, which watched nothing")
    summary.signals = len(
        {signal for name in engine.detectors.keys() - idle for signal in engine.detectors[name].signals}
    )
