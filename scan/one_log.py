"""Running one log through the engine, and writing what it says."""

import sys
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from operator import itemgetter
from pathlib import Path
from typing import IO, Any

from ..edge.bundle import Bundle
from ..edge.detector import Row, Sinks, ignore
from ..edge.engine import Engine
from ..edge.events import Event
from ..edge.outputs import Outputs, Write
from ..firmware_interface.errors import CanwardenError
from ..firmware_interface.files import blaming, replacing
from ..firmware_interface.logs.reader import STDIN, read_log

STDOUT = Path("-")
EVENTS_KEPT = 5


REPORT = "report"
# Where a scan writes, by the name of a stream of `edge.outputs`, or REPORT. `-` is standard output.
OutputPaths = Mapping[str, Path]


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


class _Scan:
    def __init__(
        self,
        log: Path,
        bundle: Bundle,
        paths: OutputPaths,
        stack: ExitStack,
        interpreter: str | None,
        notice: Callable[[str], object],
        on_event: Callable[[Event], object],
    ) -> None:
        self.summary, self.on_event = Summary(log), on_event
        self.rows: list[Row] = []  # of the stretch of the log that is being read
        self.files: dict[Path, IO[str]] = {}
        on_scores = self.take_scores if "scores" in paths else None
        sinks = Sinks(row=self.rows.append, event=self.take_event, notice=notice, scores=on_scores)
        self.engine = Engine(bundle, sinks, interpreter)

        def open_stream(name: str, header: str) -> Write:
            file = sys.stdout if paths[name] == STDOUT else stack.enter_context(replacing(paths[name]))
            self.files[paths[name]] = file

            def write(text: str) -> None:
                with blaming(paths[name]):
                    file.write(text)

            write(header)
            return write

        self.outputs = Outputs(self.engine.detectors, [name for name in paths if name != REPORT], open_stream)
        self.report: Any = None
        if REPORT in paths:
            from ..bench.reports.drive import DriveReport

            self.report = DriveReport()

    def take_scores(self, time_s: float, detector: str, scores: Sequence[float]) -> None:
        self.outputs.scores(time_s, detector, scores)

    def take_rows(self) -> None:
        rows = self.rows
        self.summary.states.update(map(itemgetter(1), rows))
        self.outputs.rows(rows)
        self.outputs.flush()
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
        self.outputs.event(event)
        if self.report:
            self.report.add_event(event)
        self.on_event(event)

    def flush(self) -> None:
        for path, file in self.files.items():
            with blaming(path):
                file.flush()


def scan_log(
    log: Path,
    bundle: Bundle,
    outputs: OutputPaths,
    *,
    channel: str | None = None,
    interpreter: str | None = None,
    notice: Callable[[str], object] = ignore,
    on_event: Callable[[Event], object] = ignore,
    on_bytes: Callable[[int], object] = ignore,
) -> Summary:
    """Scan a log, and write all the outputs or none. On standard input, Ctrl-C counts as the end of the log."""
    with ExitStack() as stack:
        notices: list[str] = []

        def tell(text: str) -> None:
            notices.append(text)
            notice(text)

        scan = _Scan(log, bundle, outputs, stack, interpreter, tell, on_event)
        engine = scan.engine
        if "csv" in outputs and not engine.gives_speed:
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
        scan.flush()  # a full disk shows here, before any output has taken its place
        if scan.report:
            from ..bench.reports.page import Text

            scan.report.write(outputs[REPORT], str(log), [Text("Notices", "\n".join(notices))] if notices else [])
        return scan.summary


def _check_heard(summary: Summary, engine: Engine, unheard: list[str], notice: Callable[[str], object]) -> None:
    """A scan that saw nothing must not pass for one that found nothing."""
    if len(unheard) == len(engine.detectors):
        raise engine.no_frames_error(summary.log)
    idle = set(unheard)
    if engine.gives_speed and summary.states.total() == summary.states["stale"]:
        idle.add(engine.main)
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
