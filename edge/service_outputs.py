"""Where a live run's rows, events, health lines, clips and log lines go."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..firmware_interface.errors import CanwardenError
from ..firmware_interface.link_clock import uptime_s
from .detector import Row
from .events import Event
from .outputs import CSV_HEADER, csv_line
from .service_health import Health
from .service_writer import Calls, Writer, open_line_file
from .trip_folder import SummaryFolder, TripFolder, claim_trip
from .trips import BUS, EVENTS, HEALTH, MINUTE, ROWS

KEPT = (EVENTS, HEALTH)


@dataclass(frozen=True, kw_only=True)
class OutputOptions:
    csv: Path | None = None
    events: Path | None = None
    bus_log: Path | None = None
    out: Path | None = None
    summary_dir: Path | None = None
    max_disk_mb: float = 1000


class Outputs:
    def __init__(self, options: OutputOptions, bundle_digest: str | None, log: Callable[[str], object]) -> None:
        if options.summary_dir and not options.out:
            raise CanwardenError("--summary-dir keeps a copy of what --out writes; give --out as well")
        named = {"csv": (options.csv, CSV_HEADER), "events": (options.events, ""), "log": (options.bus_log, "")}
        files = {name: open_line_file(path, header) for name, (path, header) in named.items() if path}
        self.trip = claim_trip(options.out, options.summary_dir) if options.out else None
        self._digest = bundle_digest
        self._log = Writer(Calls("the log", log))
        self.writers = {name: Writer(file, KEPT) for name, file in files.items()}
        self._put(ROWS, "", "csv")  # the header, even if no row ever comes
        if options.out and self.trip:
            self.writers["out"] = Writer(TripFolder(options.out, self.trip, options.max_disk_mb * 1e6, self.log), KEPT)
            if options.summary_dir:
                self.writers["summary"] = Writer(SummaryFolder(options.summary_dir, self.trip))
        self.folder = self.writers.get("out")
        self._rows: list[Row] = []
        self.row = self._rows.append
        self._minute_frames = -1

    def log(self, text: str) -> None:
        self._log.put("", text)

    def _put(self, stream: str, text: str, *names: str) -> None:
        for writer in filter(None, map(self.writers.get, names)):
            writer.put(stream, text)

    def _stamp(self, ago_s: float = 0.0) -> dict[str, Any]:
        return {"trip": self.trip, "uptime_s": round(uptime_s() - ago_s, 3), "bundle": self._digest}

    def event(self, event: Event, ago_s: float = 0.0, **extra: Any) -> None:
        self._put(EVENTS, event.to_line(**self._stamp(ago_s), **extra), "out", "events", "summary")
        about = ", ".join(event.signals) or event.detector
        self.log(f"{event.time:.3f} {event.kind} {event.event}s ({about}): {event.reason}")

    def bus(self, lines: str) -> None:
        self._put(BUS, lines, "out", "log")

    def flush(self, health: Health, time_s: float, final: bool = False) -> None:
        """Hand over the rows so far, and the health line if it is due."""
        if self._rows and ("csv" in self.writers or self.folder):
            self._put(ROWS, "".join(map(csv_line, self._rows)), "out", "csv")
        self._rows.clear()
        stamp = {"time": round(time_s, 3)} | self._stamp()
        if health.due or final:
            self._put(HEALTH, health.line(**stamp, final=final), "out", "summary")
            health.next_line()
        elif self.folder and health.counts["frames"] != self._minute_frames:  # a sleeping bus spares the card
            self._minute_frames = health.counts["frames"]
            self.folder.put(MINUTE, health.line(**stamp, final=False))

    def close(self) -> None:
        for writer in (*self.writers.values(), self._log):
            writer.close()
