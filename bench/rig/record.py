"""Recording a bus with no bundle: to one log, or for weeks to a folder of trips."""

import shlex
import threading
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from ...edge.live.destinations import Destinations, OutputOptions
from ...edge.live.loop import LiveLoop
from ...firmware_interface.errors import CanwardenError
from ...firmware_interface.frames import Frame, key_text
from ...firmware_interface.links.clock import uptime_s
from ...firmware_interface.links.keeper import KeptLink
from ...firmware_interface.links.link import LinkSettings
from ...firmware_interface.logs.reader import candump_line
from ...firmware_interface.signals import SignalSpec
from .record_probe import Probe, only_diagnostics

PATIENCE_S = 6.0  # on a silent bus, when no length is given
MAX_IDS = 10_000  # 29-bit ids can be endless, and memory is not
OTHER_FORMATS = (".asc", ".blf", ".csv", ".mf4", ".trc")


@dataclass(frozen=True)
class Car:
    """What a DBC leads one to expect."""

    dbc_path: Path
    keys: Collection[int]
    wheel_candidates: Sequence[Sequence[SignalSpec]]  # the likeliest first


def describe_traffic(seen: Counter[int], span_s: float, bitrate: int | None, car: Car | None) -> str:
    at = f" at {bitrate} bit/s" if bitrate else ""
    if not seen:
        return f"silent bus{at}"
    if only_diagnostics(seen):
        return (
            f"diagnostics only{at} (ids {', '.join(map(key_text, sorted(seen)[:8]))}): a gateway keeps the car's own "
            "frames from this port, so tap the bus behind it"
        )
    span_s = span_s or 1.0
    text = f"traffic{at}: {seen.total() / span_s:.0f} frames a second with {len(seen)} ids"
    if car is None:
        return text
    text += f", {sum(key in car.keys for key in seen)} of them in {car.dbc_path.name}"
    if not car.wheel_candidates:
        return f"{text}, which names no wheel speeds that we recognise"
    wheels = max(car.wheel_candidates, key=lambda four: all(spec.key in seen for spec in four))
    for key, message in {spec.key: spec.name.partition(".")[0] for spec in wheels}.items():
        rate = f"at {seen[key] / span_s:.0f} Hz" if seen[key] else "are missing: try the car's other buses"
        text += f"; wheel frames {message} ({key_text(key)}) {rate}"
    return text


class Recorder(LiveLoop):
    def __init__(
        self, link: KeptLink, destinations: Destinations, out: Path, car: Car | None, first: list[Frame]
    ) -> None:
        super().__init__(link, destinations)
        self._out, self._car = out, car
        self._seen: Counter[int] = Counter()
        self._lines: list[str] = []
        self._span_s, self._last_s = 0.0, float("inf")
        self.counts["frames"] += len(first)
        self.take(first)

    def take(self, frames: list[Frame]) -> None:
        channel, shift_s = self.link.request.settings.log_name, self.clock.shift_s
        for time_s, key, payload in frames:
            time_s += shift_s
            self._lines.append(candump_line((time_s, key, payload), channel))
            if 0 < time_s - self._last_s < 1:  # a sleeping bus does not lower the rates
                self._span_s += time_s - self._last_s
            self._last_s = time_s
        if len(self._seen) < MAX_IDS:
            self._seen.update(frame[1] for frame in frames)

    def tick(self) -> None:
        super().tick()
        if self._lines:
            self.destinations.bus("".join(self._lines))
            self._lines = []

    def _finding(self) -> str:
        return describe_traffic(self._seen, self._span_s, self.link.bitrate, self._car)

    @property
    def _place(self) -> str:
        return self.destinations.folder.destination.name if self.destinations.folder else str(self._out)

    def opening_line(self) -> str:
        found = f"found {self._finding()}\n" if self._span_s > 0.5 else ""
        return f"{found}recording {self.link.name} to {self._place}; Ctrl-C stops"

    def closing_line(self) -> str:
        dbc = f" --dbc {shlex.quote(str(self._car.dbc_path))}" if self._car else ""
        logs = shlex.quote(self._place) + ("/bus-*.log" if self.destinations.folder else "")
        return (
            f"recorded {self.counts['frames']} frames ({self.counts['dropped']} lost) of {self._finding()}\n"
            f"Next: canwarden init{dbc} {logs} --out car.bundle"
        )


def record(
    settings: LinkSettings,
    out: Path,
    stop: threading.Event,
    notice: Callable[[str], object],
    *,
    trips: bool = False,
    ack: bool = False,
    seconds: float | None = None,
    max_disk_mb: float = 1000,
    car: Car | None = None,
) -> None:
    """With `trips`, `out` is a folder, and a silent bus or a missing adapter is waited for, as a service must."""
    if not trips and (out.is_dir() or (out.is_file() and out.stat().st_size)):
        raise CanwardenError(
            f"{out}: it exists, and a recording replaces nothing; choose another --out, or see --trips"
        )
    if not trips and (out.suffix.lower() in OTHER_FORMATS or not out.parent.is_dir()):
        raise CanwardenError(f"{out}: cannot record there; give a .log or .log.gz file in a folder that exists")
    probe, first, started_s = Probe(settings, ack, stop, notice), list[Frame](), uptime_s()
    if trips and (len(probe.rates) == 1 or settings.interface == "socketcan"):
        link = KeptLink(probe.request(settings.bitrate))
    else:
        opened, first = probe.find(seconds or (float("inf") if trips else PATIENCE_S))
        link, started_s = KeptLink(opened.request, opened), uptime_s() - (first[-1][0] - first[0][0])
    options = OutputOptions(out=out, max_disk_mb=max_disk_mb) if trips else OutputOptions(bus_log=out)
    with link:
        recorder = Recorder(link, Destinations(options, None, notice), out, car, first)
        recorder.run(stop, seconds and max(seconds - (uptime_s() - started_s), 1e-3))
    for writer in recorder.destinations.writers.values():
        if writer.failures and not trips:
            raise CanwardenError(f"{writer.cause}; the log has gaps, so make room and record again")
