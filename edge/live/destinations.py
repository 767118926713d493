"""Where a live run's rows, events, health lines, clips and log lines go."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ...firmware_interface.errors import CanwardenError
from ...firmware_interface.links.clock import uptime_s
from ..detector import Row
from ..engine import Engine
from ..events import Event
from ..outputs import Outputs, Write, refuse_adding_to_another_file
from ..scope import scope_text
from ..trips import BUS, EVENTS, HEALTH, MINUTE, ROWS, scope_name
from .health import Health
from .trip_folder import SummaryFolder, TripFolder, claim_trip, leave_note
from .writer import Calls, Writer, open_line_file

KEPT = (EVENTS, HEALTH)
# The streams that a trip holds: their names there, and the folders that get them.
IN_A_TRIP = {"csv": (ROWS, ("out",)), "events": (EVENTS, ("out", "summary"))}


@dataclass(frozen=True, kw_only=True)
class OutputOptions:
    streams: Mapping[str, Path] = field(default_factory=dict)  # by the names of `edge.outputs`
    bus_log: Path | None = None
    out: Path | None = None
    summary_dir: Path | None = None
    max_disk_mb: float = 1000
    vehicle: str | None = None


class Destinations:
    def __init__(self, options: OutputOptions, engine: Engine | None, log: Callable[[str], object]) -> None:
        """`record` has no engine."""
        if options.summary_dir and not options.out:
            raise CanwardenError("--summary-dir keeps a copy of what --out writes; give --out as well")
        for name, path in options.streams.items():
            refuse_adding_to_another_file(name, path)
        files = {"log": open_line_file(options.bus_log)} if options.bus_log else {}

        def open_stream(name: str, header: str) -> Write:
            if name in options.streams:
                files[name] = open_line_file(options.streams[name], header)
            in_trip, copies = IN_A_TRIP.get(name, (name, ()))
            return lambda text: self._put(in_trip, text, name, *copies)

        streams = {*options.streams, *(IN_A_TRIP if options.out else ())}
        self.outputs = Outputs(engine.detectors if engine else {}, streams, open_stream)
        self.trip = claim_trip(options.out, options.summary_dir) if options.out else None
        self._origin = {"bundle": engine.bundle.digest if engine else None}
        self._origin |= {"vehicle": options.vehicle} if options.vehicle else {}
        self._detectors = list(engine.detectors) if engine else []
        self._log = Writer(Calls("the log", log))
        self.writers = {name: Writer(file, KEPT) for name, file in files.items()}
        self._put(ROWS, "", *options.streams)  # the headers, even if no line ever comes
        if options.out and self.trip:
            self.writers["out"] = Writer(TripFolder(options.out, self.trip, options.max_disk_mb * 1e6, self.log), KEPT)
            if options.summary_dir:
                self.writers["summary"] = Writer(SummaryFolder(options.summary_dir, self.trip))
            for folder in filter(None, (options.out, options.summary_dir)):
                if engine:
                    leave_note(folder / scope_name(engine.bundle.digest), scope_text(engine))
        self.folder = self.writers.get("out")
        self._rows: list[Row] = []
        self.row = self._rows.append
        self._minute: tuple[int, str] | None = None  # what the last minute under way showed

    def log(self, text: str) -> None:
        self._log.put("", text)

    def _put(self, stream: str, text: str, *names: str) -> None:
        for writer in filter(None, map(self.writers.get, names)):
            writer.put(stream, text)

    def _stamp(self, ago_s: float = 0.0) -> dict[str, Any]:
        return {"trip": self.trip, "uptime_s": round(uptime_s() - ago_s, 3)} | self._origin

    def event(self, event: Event, ago_s: float = 0.0, **extra: Any) -> None:
        self.outputs.event(event, **self._stamp(ago_s), **extra)
        about = ", ".join(event.signals) or event.detector
        self.log(f"{event.time:.3f} {event.kind} {event.event}s ({about}): {event.reason}")

    def bus(self, lines: str) -> None:
        self._put(BUS, lines, "out", "log")

    def flush(self, health: Health, time_s: float, final: bool = False) -> None:
        """Hand over the rows so far, and the health line if it is due."""
        self.outputs.rows(self._rows)
        self.outputs.flush()
        self._rows.clear()
        stamp = {"time": round(time_s, 3)} | self._stamp() | {"detectors": self._detectors}
        minute = (health.counts["frames"], health.spending)
        if health.due or final:
            self._put(HEALTH, health.line(**stamp, final=final), "out", "summary")
            health.next_line()
        elif self.folder and minute != self._minute:  # a sleeping bus spares the card
            self._minute = minute
            self.folder.put(MINUTE, health.line(**stamp, final=False))

    def close(self) -> None:
        for writer in (*self.writers.values(), self._log):
            writer.close()
