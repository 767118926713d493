"""The page that Prometheus scrapes."""

import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from prometheus_client import CollectorRegistry, Metric, start_http_server
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.registry import Collector

from ..edge.trips import SECONDS
from ..firmware_interface.errors import CanwardenError, printable
from .courier import Courier
from .figures import STATES, Figures
from .settings import Address

# By the name in a health line: the metric, the factor to its unit, and its help.
COUNTERS = {
    "frames": ("frames", 1, "Frames received."),
    "dropped": ("dropped_frames", 1, "Frames lost to a full receive queue."),
    "error_frames": ("error_frames", 1, "Error frames on the bus."),
    "updates": ("updates", 1, "Frames that a detector has judged."),
    "late": ("late_updates", 1, "Updates that took longer than the bundle's latency budget."),
    "distance_km": ("distance_meters", 1000, "Distance driven."),
}
BUS_STATES = {name.removesuffix("_s"): name for name in SECONDS}
MAX_LABEL_LENGTH = 100

Samples = Mapping[Any, float]  # by a tuple of the labels' values


class TripsCollector(Collector):
    def __init__(self, figures: Figures, vehicle: Callable[[], str], couriers: Sequence[Courier]) -> None:
        self._figures, self._name_vehicle, self._couriers = figures, vehicle, couriers
        self._vehicle, self._lock = "", threading.Lock()

    def collect(self) -> list[Metric]:
        with self._lock:
            self._figures.update()
            self._vehicle = self._name_vehicle()
            return [*self._states(), *self._totals(), *self._deliveries()]

    def _metric(self, name: str, text: str, samples: Samples, *labels: str) -> Metric:
        family = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
        metric = family(f"canwarden_{name}", text, labels=["vehicle", *labels])
        merged: dict[tuple[str, ...], float] = {}  # two series with the same labels would fail the scrape
        for values, value in samples.items():
            key = tuple(printable(text[:MAX_LABEL_LENGTH]) for text in values)
            merged[key] = merged.get(key, 0) + value
        for key, value in merged.items():
            metric.add_metric([self._vehicle, *key], value)
        return metric

    def _states(self) -> Iterator[Metric]:
        figures, bus = self._figures, self._figures.bus
        yield self._metric("monitor_up", "Whether the monitor is running.", {(): bus is not None})
        if figures.last_seen_s is not None:
            text = "When the monitor last wrote its health."
            yield self._metric("last_seen_timestamp_seconds", text, {(): figures.last_seen_s})
        buses: Samples = {(state,): bus == SECONDS[name] for state, name in BUS_STATES.items()}
        yield self._metric("bus_state", "1 for the state that the bus is in.", buses, "state")
        states: Samples = {
            (name, state): figures.state(name) == state for name in figures.detectors for state in STATES
        }
        yield self._metric("detector_state", "1 for the state that a detector is in.", states, "detector", "state")
        worst_us = [us for line in figures.recent if isinstance(us := line.get("worst_latency_us"), int | float)]
        if worst_us and bus:
            text = "The longest time from a frame to its verdict, over the last one to two minutes."
            yield self._metric("worst_latency_seconds", text, {(): max(worst_us) / 1e6})
        if figures.recent and isinstance(bundle := figures.recent[-1].get("bundle"), str):
            yield self._metric("bundle_info", "The hash of the newest trip's bundle.", {(bundle,): 1}, "bundle")

    def _totals(self) -> Iterator[Metric]:
        figures = self._figures
        # Each starts at zero: Prometheus sees no increase in a series that is born at one.
        alarms = dict.fromkeys(((name,) for name in figures.detectors), 0)
        for (kind, detector, _), count in figures.episodes.items():
            if kind == "attack":
                alarms[detector,] = alarms.get((detector,), 0) + count
        yield self._metric("alarms_total", "Attacks that have started.", alarms, "detector")
        text = "Episodes of any kind that have started."
        yield self._metric("episodes_total", text, figures.episodes, "kind", "detector", "check")
        seconds: Samples = {(state,): figures.totals[name] for state, name in BUS_STATES.items()}
        yield self._metric("bus_seconds_total", "The monitor's time, by the state of the bus.", seconds, "state")
        for name, (metric, factor, text) in COUNTERS.items():
            yield self._metric(f"{metric}_total", text, {(): figures.totals[name] * factor})
        text = "Lines of the trips that cannot be read."
        yield self._metric("damaged_lines_total", text, {(): figures.follower.damaged_lines})

    def _deliveries(self) -> Iterator[Metric]:
        failing: Samples = {(str(courier.server),): bool(courier.fault) for courier in self._couriers}
        yield self._metric("forward_failing", "Whether the last try to reach a server failed.", failing, "server")
        counts: Samples = {(str(courier.server),): courier.delivered.total() for courier in self._couriers}
        yield self._metric("forward_messages_total", "Messages that a server has confirmed.", counts, "server")


def serve_metrics(
    address: Address,
    root: Path,
    vehicle: Callable[[], str],
    couriers: Sequence[Courier],
    notice: Callable[[str], object],
) -> Callable[[], None]:
    """Returns the function that stops it."""
    registry = CollectorRegistry()
    registry.register(TripsCollector(Figures(root, notice), vehicle, couriers))
    try:
        server, _ = start_http_server(address.port, address.host, registry)
    except OSError as error:
        raise CanwardenError(f"--metrics: cannot listen on {address} ({error.strerror}); choose another") from error

    def stop() -> None:
        server.shutdown()
        server.server_close()

    return stop
