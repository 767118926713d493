"""Running one log through the engine, and writing what it says."""

import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from itertools import compress
from pathlib import Path
from typing import IO, TYPE_CHECKING

from ..bench.reports.findings import Findings
from ..edge.bundle import Bundle
from ..edge.detector import Row, Sinks, ignore
from ..edge.engine import Engine
from ..edge.events import Event
from ..edge.outputs import Outputs, Write
from ..firmware_interface.files import blaming, replacing
from ..firmware_interface.logs.reader import STDIN, Stretch, read_stretches, table_dbc
from .summary import Summary

if TYPE_CHECKING:
    from ..bench.reports.drive import DriveReport

STDOUT = Path("-")
REPORT = "report"
# Where a scan writes, by the name of a stream of `edge.outputs`, or REPORT. `-` is standard output.
OutputPaths = Mapping[str, Path]


class _Scan:
    def __init__(
        self,
        bundle: Bundle,
        paths: OutputPaths,
        stack: ExitStack,
        interpreter: str | None,
        notice: Callable[[str], object],
        on_event: Callable[[Event], object],
        from_table: bool,
    ) -> None:
        self.on_event, self.from_table, self.ended = on_event, from_table, False
        self.shares_stream = "events" in paths and list(paths.values()).count(paths["events"]) > 1
        self.rows: list[Row] = []  # of the stretch of the log that is being read
        self.files: dict[Path, IO[str]] = {}
        on_scores = self.take_scores if "scores" in paths else None
        sinks = Sinks(row=self.rows.append, event=self.take_event, notice=notice, scores=on_scores)
        self.engine = engine = Engine(bundle, sinks, interpreter)
        self.unheard = dict(engine.detectors)

        def open_stream(name: str, header: str) -> Write:
            file = sys.stdout if paths[name] == STDOUT else stack.enter_context(replacing(paths[name]))
            self.files[paths[name]] = file

            def write(text: str) -> None:
                with blaming(paths[name]):
                    file.write(text)

            write(header)
            return write

        self.outputs = Outputs(engine.detectors, [name for name in paths if name != REPORT], open_stream)
        self.findings = Findings(engine.detectors, engine.main if engine.gives_speed else None)
        self.timeline = self.findings.timeline
        self.report: DriveReport | None = None
        if REPORT in paths:
            from ..bench.reports import drive

            self.report = drive.DriveReport(self.findings)

    def read(self, stretch: Stretch) -> None:
        """The timeline follows frames of every id, to tell a message that stopped from a bus that slept."""
        traffic_s, done, fed, places = stretch.traffic_s(), 0, 0, None
        while done < len(traffic_s):
            if self.timeline.steps_at(traffic_s[done]):
                self.poll()  # an outage up to the step shows only on the old clock
            taken = self.timeline.reach_until_step(traffic_s[done:])
            if self.report:
                self.report.add_frames(traffic_s[done : done + taken])
            done, wanted = done + taken, len(stretch.keys)
            if done < len(traffic_s):
                places = stretch.wanted_places() if places is None else places
                wanted = int(places.searchsorted(done))
            self._feed(stretch.times_s[fed:wanted], stretch.keys[fed:wanted], stretch.payloads[fed:wanted])
            fed = wanted
        self.outputs.flush()

    def _feed(self, times_s: list[float], keys: list[int], payloads: list[bytes]) -> None:
        for name, detector in list(self.unheard.items()):
            if not detector.keys.isdisjoint(keys):
                self.findings.heard(name, next(compress(times_s, map(detector.keys.__contains__, keys))))
                del self.unheard[name]
        self.engine.feed_all(zip(times_s, keys, payloads))
        self.take_rows()

    def poll(self) -> None:
        """Other frames may have gone on after the watched ones stopped."""
        if self.timeline.first_s is not None:
            self.engine.poll(self.timeline.last_s)
            self.take_rows()

    def finish(self) -> None:
        self.poll()
        self.ended = True
        self.engine.finish()
        self.take_rows()
        self.findings.finish()

    def take_scores(self, time_s: float, detector: str, scores: Sequence[float]) -> None:
        self.outputs.scores(time_s, detector, scores)

    def take_rows(self) -> None:
        self.outputs.rows(self.rows)
        (self.report or self.findings).add_rows(self.rows)
        self.rows.clear()

    def take_event(self, event: Event) -> None:
        if self.ended and (event.kind, event.event) == ("stale", "end"):
            event = event._replace(time=max(event.time, self.timeline.last_s))  # it lasted to the end of the log
        if self.from_table:
            event = event._replace(ids=())  # a table has no frames, so its ids are made up
        self.take_rows()
        if self.shares_stream:
            self.outputs.flush()
        self.outputs.event(event)
        (self.report or self.findings).add_event(event)
        self.on_event(event)

    def flush(self) -> None:
        self.outputs.flush()
        for path, file in self.files.items():
            with blaming(path):
                file.flush()

    def check_heard(self, log: Path, notice: Callable[[str], object]) -> None:
        """A scan that saw nothing must not pass for one that found nothing."""
        engine, states, idle = self.engine, self.findings.states, set(self.unheard)
        if len(idle) == len(engine.detectors):
            raise engine.no_frames_error(log)
        if engine.gives_speed and states.total() == states["stale"]:
            idle.add(engine.main)
        if len(idle) == len(engine.detectors):
            raise engine.no_speeds_error(log)
        for name in sorted(idle):
            notice(f"{log}: warning: it has no frames for the {name} detector, which watched nothing")

    def write_report(self, path: Path, log: Path, notices: Sequence[str]) -> None:
        from ..bench.reports.page import Section, Text
        from ..bench.reports.scope_table import scope_table
        from ..edge.scope import Scope

        assert self.report
        scope = Scope.of(self.engine)
        sections: list[Section] = [Text("Notices", "\n".join(notices))] if notices else []
        self.report.write(path, str(log), [*sections, scope_table([scope.digest], {scope.digest: scope})])


def scan_log(
    log: Path,
    bundle: Bundle,
    outputs: OutputPaths,
    *,
    channel: str | None = None,
    wheels: Sequence[str] | None = None,
    unit: str | None = None,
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

        if table := table_dbc(log):
            from ..edge.speeds import bundle_for_table  # it brings in the DBC loader, which logs do without

            bundle = bundle_for_table(bundle, table, wheels, unit, tell)
        elif wheels or unit:
            tell(f"{log}: warning: it is a log of frames, so --wheels and --unit do not apply")
        scan = _Scan(bundle, outputs, stack, interpreter, tell, on_event, bool(table))
        if "csv" in outputs and not scan.engine.gives_speed:
            notice(f"{bundle.path}: it watches no wheels, so the CSV will have no rows; use --events or --report")
        try:
            for stretch in read_stretches(log, scan.engine.keys, channel=channel, notice=tell):
                scan.read(stretch)
                if log == STDIN:
                    scan.poll()
                    scan.flush()
                on_bytes(stretch.bytes_read)
        except KeyboardInterrupt:
            if log != STDIN:
                raise
        scan.finish()
        scan.check_heard(log, tell)
        scan.flush()  # a full disk shows here, before any output has taken its place
        if scan.report:
            scan.write_report(outputs[REPORT], log, notices)
        return Summary.of(log, scan.findings)
