"""Signals that say what the car is doing without asking the wheels: brake, steering, yaw rate, acceleration."""

import re
from collections.abc import Callable
from functools import partial

import numpy as np

from ..edge.wheels.config import ContextSignal
from ..edge.wheels.recovery import BRAKING_KPH_PER_S
from ..edge.wheels.turn import TRACK_M
from ..firmware_interface.dbc import Dbc
from ..firmware_interface.signals import SignalSpec
from ..firmware_interface.units import ANGULAR_RAD_S, KPH_PER_MPS, unit_name
from ..firmware_interface.wheel_names import own_name, phrase
from .updates import Raws, Updates, sampled, signal_values

_NAMES = {
    "brake": r"brake|brk|\bbped|brems|\bbls\b|stop ?(lamp|light)",
    "steering": r"(steer|\bste\b|\bstr\b|\bstrg|\bsas\b).*(ang|\ban\b)|lenk.*winkel|\b(swa|ssa)\b|\blrw\b",
    "yaw": r"yaw|gier|\byr\b|gyro",
    "acceleration": r"\b(long|lon\b|lng|lgt|laengs).*(\bacc|\ba\b|beschl)|\bacc.*\b(long|lon\b|lgt|x\b)|\bx acc"
    r"|laengsbeschl|\b[ag] ?x\b|\bgl \d x\b",
}
# Requests, limits and estimates are computed, often from the wheels. The rest belong to other things.
_NOT_MEASURED = re.compile(
    r"\b(rq|req|cmd|command|target|tgt|desired|soll|max|min|mx|mn|lim|offs|calc|est(?!.*\ban\b)|net\b|ovr gnd|obj|lead)"
    r"|\b(checksum|crc|cs|counter|cnt|qf|valid|fault|falt|err|park|prk|epb|hand ?brake|hold|fluid|temp|vac|pad|acc brk)"
    r"|\brel(ative)?\b"  # a relative steering angle has a new zero after each start
)
_FROM_WHEELS = re.compile(r"\b(wheel|whl|wss|rad)\b")
MIN_SECONDS = 8.0
MIN_EXPLAINED = 0.85  # share of the variance; a road's slope alone takes a tenth from an accelerometer
# The least standard deviation that fixes a gain, in each role's unit.
_MIN_SPREAD = {"steering": 0.01, "yaw": 0.15, "acceleration": 1.5}


def context_candidates(dbc: Dbc) -> dict[str, list[SignalSpec]]:
    """By role, the signals whose names suggest it. Only a fit to the logs admits one."""
    found: dict[str, list[SignalSpec]] = {role: [] for role in _NAMES}
    for spec in dbc.signals.values():
        name = phrase(own_name(spec))
        for role, pattern in _NAMES.items():
            if not re.search(pattern, name) or (role != "brake" and spec.bits < 7) or spec.bits > 32:
                continue
            # A steering angle may be a "steering wheel" angle, and is often an "estimate" of the pinion's.
            if role == "steering":
                name = re.sub(r"\best\b", "", name)
            if not _NOT_MEASURED.search(name) and (role in ("steering", "brake") or not _FROM_WHEELS.search(name)):
                found[role].append(spec)
    return found


def robust_line(x: np.ndarray, y: np.ndarray) -> tuple[float, float, np.ndarray]:
    """Gain, bias and the rows that they rest on. Reversing and skids break the relation in a few rows."""
    kept = np.ones(len(x), bool)
    for _ in range(4):
        gain, bias = np.linalg.lstsq(np.column_stack([x, np.ones(len(x))])[kept], y[kept], rcond=None)[0]
        errors = abs(y - gain * x - bias)
        kept = errors <= np.quantile(errors, 0.95)
    return float(gain), float(bias), kept


def _copies_the_wheels(role: str, updates: Updates, fitted: np.ndarray, rows: np.ndarray) -> bool:
    """A sensor of its own cannot know the wheels' noise, and an accelerometer cannot ignore the road's slope."""
    if role == "yaw":
        noise, ripple = (kph - updates.smoothed(kph, 0.12) for kph in (updates.kph[:, 3] - updates.kph[:, 2], fitted))
        ripple = ripple[rows]
        copies = (np.roll(noise, late)[rows] for late in range(4))
        return any(copy @ ripple > 0.6 * np.linalg.norm(copy) * np.linalg.norm(ripple) for copy in copies)
    if role == "acceleration":
        standing = updates.smoothed(updates.kph.max(1), 2.0) == 0
        trembles = updates.seconds(standing) > 1 and np.ptp(fitted[standing]) > 0
        drift_kph_s = updates.smoothed(np.where(rows, updates.acceleration_kph_s - fitted, 0), 3.0)[rows].std()
        return not trembles and drift_kph_s < 0.04 * updates.acceleration_kph_s[rows].std()
    return False


def fit_linear(role: str, spec: SignalSpec, values: np.ndarray, updates: Updates) -> ContextSignal | None:
    speed_kph, present = updates.speed_kph, ~np.isnan(values)
    rear_kph = np.maximum(updates.smooth_kph[:, 2:].mean(1), 1)
    target = {"yaw": updates.lateral_kph, "steering": updates.lateral_kph / rear_kph}.get(
        role, updates.acceleration_kph_s
    )
    rows = (updates.smoothed(1.0 * present, 0.6) == 1) & (speed_kph > 6)
    if role == "steering":  # at speed the car understeers, and near full lock the linkage is not linear
        rows &= (speed_kph < 70) & (abs(target) < 0.25) & (abs(updates.lateral_kph) * speed_kph < 90)
    if updates.seconds(rows) < MIN_SECONDS:
        return None
    values = np.nan_to_num(values)
    x, y = updates.smoothed(values, 0.45 if role == "acceleration" else 0.3)[rows], target[rows]
    gain, bias, kept = robust_line(x, y)
    errors = y - gain * x - bias
    if y[kept].std() < _MIN_SPREAD[role] or errors[kept].var() > (1 - MIN_EXPLAINED) * y[kept].var():
        return None
    # A size whose sign travels in another signal fits a log that turns only one way. It cannot go below zero.
    low, high = sorted(gain * (raw * spec.scale + spec.offset) + bias for raw in spec.raw_range)
    if min(-low, high) < 0.5 * np.quantile(abs(y), 0.99) or _copies_the_wheels(
        role, updates, gain * values + bias, rows
    ):
        return None
    return ContextSignal(spec=spec, gain=gain, bias=bias, error=float(np.sqrt(np.mean(errors**2))))


def _fit_rough_yaw(spec: SignalSpec, values: np.ndarray, updates: Updates) -> ContextSignal | None:
    """For logs with no real turn: the gain comes from the DBC's unit, if the wheels' small wanderings bear it out."""
    rad_s = ANGULAR_RAD_S.get(unit_name(spec.unit) or "")
    gentle = ~np.isnan(values) & (updates.speed_kph > 4) & (abs(updates.acceleration_kph_s) < 8)
    rows = updates.smoothed(1.0 * gentle, 1.5) == 1
    if not rad_s or updates.seconds(rows) < MIN_SECONDS:
        return None
    gain, values = rad_s * TRACK_M * KPH_PER_MPS, np.nan_to_num(values)
    x, y = (updates.smoothed(kph, 1.0)[rows] for kph in (gain * values, updates.lateral_kph))
    if not min(x.std(), y.std()) > 0.005:
        return None
    slope = robust_line(x, y)[0]
    sign = float(np.sign(slope))
    bias = float(np.median(y - sign * x))
    if not 0.6 < abs(slope) < 1.7 or abs(np.corrcoef(x, y)[0, 1]) < 0.6 or abs(bias) > 0.3:
        return None
    if _copies_the_wheels("yaw", updates, sign * gain * values + bias, rows):
        return None
    return ContextSignal(spec=spec, gain=sign * gain, bias=bias, error=float(np.std(y - sign * x)))


def fit_brake(spec: SignalSpec, values: np.ndarray, updates: Updates) -> ContextSignal | None:
    """A switch or a pressure that is on when the car slows hard, and off when it gains speed."""
    moving = ~np.isnan(values) & (updates.speed_kph > 5)
    slowing = moving & (updates.acceleration_kph_s < -4.5)  # more than drag and engine braking give
    gaining = moving & (updates.acceleration_kph_s > 1.5)
    if min(updates.seconds(slowing), updates.seconds(gaining)) < 1:
        return None
    gain = float(np.sign(np.median(values[slowing]) - np.median(values[gaining])))
    released = float(np.quantile(gain * values[gaining], 0.9))
    threshold = released + max(abs(spec.scale) / 2, 0.03 * (float(np.median(gain * values[slowing])) - released))
    missed, spurious = np.mean(gain * values[slowing] <= threshold), np.mean(gain * values[gaining] > threshold)
    rolling = moving & (abs(updates.acceleration_kph_s) < 0.5) & (updates.speed_kph > 15)
    if missed > 0.15 or spurious > 0.08 or (rolling.any() and np.mean(gain * values[rolling] > threshold) > 0.5):
        return None
    return ContextSignal(spec=spec, gain=gain, bias=-threshold, error=float(missed + spurious) / 2)


def context_values(spec: SignalSpec, raws: Raws, updates: Updates) -> np.ndarray:
    return sampled(signal_values(spec, raws), updates.times_s)


def fit_context(candidates: dict[str, list[SignalSpec]], raws: Raws, updates: Updates) -> dict[str, ContextSignal]:
    """For each role, the candidate that fits best, if any clearly does."""

    def best(role: str, fit: Callable[[SignalSpec, np.ndarray, Updates], ContextSignal | None]) -> ContextSignal | None:
        # A slower signal would be stale between frames.
        often = [spec for spec in candidates[role] if len(raws[spec.name][0]) > 8 * updates.seconds()]
        fits = (fit(spec, context_values(spec, raws, updates), updates) for spec in often)
        return min(filter(None, fits), key=lambda signal: signal.error, default=None)

    found = {role: best(role, fit_brake if role == "brake" else partial(fit_linear, role)) for role in candidates}
    if "yaw" in found and not found["yaw"]:
        found["rough_yaw"] = best("yaw", _fit_rough_yaw)
    return {role: signal for role, signal in found.items() if signal}


def braking_rows(context: dict[str, ContextSignal], raws: Raws, updates: Updates) -> np.ndarray:
    if brake := context.get("brake"):
        return brake.gain * context_values(brake.spec, raws, updates) + brake.bias > 0
    return updates.acceleration_kph_s < BRAKING_KPH_PER_S
