"""The yaw rate, steering angle, acceleration and brake, among the fields that have no name."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ...edge.wheels.config import WheelConfig
from ...edge.wheels.turn import TRACK_M
from ...firmware_interface.units import KPH_PER_MPS
from ..context import fit_brake, fit_linear, robust_line
from ..updates import Updates, sampled
from .fields import Field, Message, Scaled, best_windows, covering, grow_each, widenings

SAMPLES = 800
WINDOW_BITS = 8
MIN_ALIKE = 0.7  # correlation; reversing turns a sensor's sign against the wheels' for a while
MAX_TRIED = 10  # fields for each role
CLEAR_RATIO = 1.3  # by which a field must miss the other things that it could be


class Role(NamedTuple):
    signal: str
    unit: str
    per_unit: float  # of the role's own measure: see ContextSignal
    reach: float  # what the field must be able to hold, either way


ROLES = {
    "yaw": Role("YAW_RATE", "deg/s", math.radians(1) * TRACK_M * KPH_PER_MPS, 60),
    "steering": Role("STEERING_ANGLE_AT_ROAD", "deg", math.radians(1) / WheelConfig.wheelbase_per_track, 35),
    "acceleration": Role("LONG_ACCEL", "m/s2", KPH_PER_MPS, 10),
    "brake": Role("BRAKE_PRESSED", "", 1, 1),
}


def _values(field: Field, updates: Updates) -> np.ndarray:
    return sampled((field.message.times_s, field.raws()), updates.times_s)


def measures(updates: Updates) -> dict[str, np.ndarray]:
    """What the wheels say that each sensor should read. The sideways acceleration is only there to be told apart."""
    speed_kph = np.maximum(updates.speed_kph, 1)
    return {
        "yaw": updates.lateral_kph,
        "steering": updates.lateral_kph / speed_kph,
        "acceleration": updates.acceleration_kph_s,
        "sideways": updates.lateral_kph * speed_kph,
    }


def _is_clearly(role: str, values: np.ndarray, updates: Updates) -> bool:
    """At one speed, the yaw rate, the steering and the sideways acceleration all rise and fall together."""
    if role == "acceleration":  # and the engine's torque follows it, but not under braking
        return updates.seconds(updates.acceleration_kph_s < -4.5) > 1
    rows = (updates.speed_kph > 6) & ~np.isnan(values)
    # At speed, the outer tyres' load also parts the wheels, and that follows the sideways acceleration.
    if updates.seconds(rows & (updates.speed_kph < 50) & (abs(updates.lateral_kph) > 0.5)) < 2:
        return False
    smooth, expected = updates.smoothed(np.nan_to_num(values))[rows], measures(updates)

    def miss(measure: np.ndarray) -> float:
        gain, bias, kept = robust_line(smooth, measure)
        return float((measure - gain * smooth - bias)[kept].var() / (measure[kept].var() + 1e-12))

    misses = {name: miss(measure[rows]) for name, measure in expected.items()}
    own = misses.pop(role)
    return min(misses.values()) > CLEAR_RATIO**2 * own


def _linear(role: str, fields: Sequence[Field], updates: Updates) -> Scaled | None:
    fits: list[tuple[float, Scaled]] = []
    for field in fields:
        values = _values(field, updates)
        if not _is_clearly(role, values, updates):
            continue
        # The vetting wants a field that can read both ways, and the log may not show its top bits.
        *_, ([widest], [added]) = widenings([field])
        if fit := fit_linear(role, Scaled(widest, 1, added).spec("", ""), values, updates):
            _, _, per_unit, reach = ROLES[role]
            [scaled] = covering([field], fit.gain / per_unit, -fit.bias / fit.gain, -reach, reach)
            if scaled.shortfall(-reach, reach) < 0.3 * reach:
                fits.append((fit.error, scaled))
    return min(fits, key=lambda entry: entry[0])[1] if fits else None


def _brake(messages: Sequence[Message], taken: Sequence[Field], updates: Updates) -> Scaled | None:
    """A switch that is on while the car slows hard, off while it gains speed, and on the least otherwise."""
    moving = updates.speed_kph > 5
    slowing, gaining = (
        np.flatnonzero(moving & rows) for rows in (updates.acceleration_kph_s < -4.5, updates.acceleration_kph_s > 1.5)
    )
    # With one stop in the logs, any flag that happens to be on during it would fit.
    if len(slowing) < 10 or len(gaining) < 10 or (np.diff(updates.times_s[slowing]) > 3).sum() < 2:
        return None
    found = []
    for message in messages:
        on, off = (
            np.unpackbits(message.payloads[message.rows_at(updates.times_s[rows[:: len(rows) // 300 + 1]])], 1).mean(0)
            for rows in (slowing, gaining)
        )
        for top in np.flatnonzero((on > 0.9) & (off < 0.05)).tolist():
            field = Field(message, "big", top, 1)
            values = _values(field, updates)
            # A sign bit is as good while the car moves, but a driver also brakes to hold it still.
            standing = updates.speed_kph < 0.1
            holds = updates.seconds(standing) > 1 and np.mean(values[standing] == 1) > 0.5
            fit = holds and fit_brake(Scaled(field, 1, 0).spec("", ""), values, updates)
            if fit and not any(map(field.overlaps, taken)):
                found.append((round(fit.error, 2), np.nanmean(values[moving]), Scaled(field, 1, 0)))
    return min(found, key=lambda entry: entry[:2])[2] if found else None


def find_sensors(messages: Sequence[Message], wheels: Sequence[Field], updates: Updates) -> dict[str, Scaled]:
    """By role. `updates` are in km/h, with equal tyres."""
    moving = np.flatnonzero(updates.speed_kph > 6)
    if len(moving) < 100:
        return {}
    sample = moving[np.linspace(0, len(moving) - 1, SAMPLES).astype(int)]
    expected = dict(list(measures(updates).items())[:3])
    targets = np.array([measure[sample] for measure in expected.values()])
    found: dict[str, Scaled] = {}
    taken = list(wheels)
    for role, windows in zip(
        expected, best_windows(messages, updates.times_s[sample], targets, WINDOW_BITS, MIN_ALIKE)
    ):
        scaled = _linear(role, grow_each(windows, taken, MAX_TRIED), updates)
        if scaled and not any(map(scaled.field.overlaps, taken)):
            found[role] = scaled
            taken.append(scaled.field)
    brake = _brake(messages, taken, updates)
    return found | ({"brake": brake} if brake else {})
