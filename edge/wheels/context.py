"""Signals that do not come from the wheels: brake, steering, yaw rate and acceleration."""

from collections.abc import Callable

from ...firmware_interface.signals import compile_decoder
from ..clamp import clamp
from ..detector import Handler, chained
from .config import ContextSignal
from .recovery import Recovery
from .rigid import SLIDING_KPH_PER_S
from .turn import REVERSING_UP_TO_KPH

FRESH_S = 0.35
PATIENCE_S = 2.0  # before a signal that has not come is announced as missing
GRAVITY_KPH_PER_S = 35.3
UNEXPLAINED_KPH = 6.0  # all four wheels can slip by this much together


class _Reading:
    """Keeps the latest frame, and decodes it only when asked: most context frames are never read."""

    def __init__(self, signal: ContextSignal) -> None:
        self.signal, self.decode = signal, compile_decoder([signal.spec])
        self.gain = signal.gain * signal.spec.scale
        self.bias = signal.gain * signal.spec.offset + signal.bias
        self.time_s, self.payload = float("-inf"), b""
        self.announced = False

    def keep(self, time_s: float, payload: bytes) -> None:
        self.time_s, self.payload = time_s, payload

    def keep_if_selected(self, time_s: float, payload: bytes) -> None:
        if self.decode(payload):
            self.keep(time_s, payload)


class Context:
    def __init__(self, signals: dict[str, ContextSignal], notice: Callable[[str], object]) -> None:
        self.notice = notice
        self.readings = {role: _Reading(signal) for role, signal in signals.items()}
        self.handlers: dict[int, Handler] = {}
        for reading in self.readings.values():
            spec = reading.signal.spec
            keep = reading.keep_if_selected if spec.multiplexer else reading.keep
            self.handlers[spec.key] = chained(self.handlers.get(spec.key), keep)

    def read(self, time_s: float, trip_s: float) -> dict[str, float]:
        """The values that are fresh and valid, by role."""
        values, missing = {}, []
        for role, reading in self.readings.items():
            if abs(time_s - reading.time_s) < FRESH_S:
                raws = reading.decode(reading.payload)
                if raws and raws[0] not in reading.signal.spec.invalid_raws:
                    values[role] = raws[0] * reading.gain + reading.bias
            elif not reading.announced and trip_s > PATIENCE_S:
                reading.announced = True
                missing.append(reading.signal.spec.name)
        if missing:
            self.notice(f"No recent frames carry {', '.join(missing)}; judging by the wheels alone while that lasts.")
        return values


class Accelerometer:
    """By how much the wheels have outrun the accelerometer, beyond what a hill or the sensor's error accounts for."""

    def __init__(self) -> None:
        self.unexplained_kph = 0.0

    def contradicts(self, step_s: float, recovery: Recovery, felt_kph_per_s: float, shaking: bool) -> bool:
        speed_kph, wheels_kph_per_s = recovery.rolled_kph, recovery.acceleration_kph_per_s
        steepest = clamp(7.5 / (speed_kph + 1), 0.09, 0.3)  # steep roads are slow ones
        slack_kph = (GRAVITY_KPH_PER_S * steepest + 0.3 * abs(felt_kph_per_s)) * step_s
        kph = self.unexplained_kph + (wheels_kph_per_s - felt_kph_per_s) * step_s
        sliding = shaking and abs(felt_kph_per_s) > SLIDING_KPH_PER_S  # all four can, but only under a force
        kph = 0.0 if sliding or speed_kph < REVERSING_UP_TO_KPH else kph - clamp(kph, -slack_kph, slack_kph)
        self.unexplained_kph = clamp(kph, -1.2 * UNEXPLAINED_KPH, 1.2 * UNEXPLAINED_KPH)
        return abs(kph) > UNEXPLAINED_KPH
