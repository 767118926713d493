"""Holding the chosen wheels, their unit and the logs themselves against what a car can do."""

import re
from collections.abc import Callable

import numpy as np

from ..firmware_interface.dbc import Dbc
from ..firmware_interface.errors import CanwardenError
from ..firmware_interface.signals import SignalSpec
from ..firmware_interface.units import ANGULAR_RAD_S, KPH_PER_MPS, LINEAR_KPH, RADIUS_RANGE_M, kph_per_unit, unit_name
from ..firmware_interface.wheel_names import Wheels, declared_unit, option_text, own_name, phrase
from .geometry import centred_kph
from .updates import Updates
from .witnesses import Witnesses

TOP_SPEED_KPH = 400
TOP_REVERSE_KPH = 50
Warn = Callable[[str], object]
_NOT_THE_CARS_SPEED = re.compile(
    r"\b(set|rq|req|target|tgt|lim|limit|max|min|mx|mn|rel|lead|obj|offset|cruise|wunsch|soll|lat|wheel|whl)\b"
)


def speed_signals(dbc: Dbc, wheel_sets: list[Wheels]) -> list[SignalSpec]:
    """What may be the car's own figure for its speed. It comes from the wheels, so it shows only their unit."""
    wheels = {spec for four in wheel_sets for spec in four}
    linear = (spec for spec in dbc.signals.values() if spec.bits >= 8 and unit_name(spec.unit) in LINEAR_KPH)
    return [spec for spec in linear if spec not in wheels and not _NOT_THE_CARS_SPEED.search(phrase(own_name(spec)))]


def _unit_near(factor: float) -> str | None:
    return next((name for name, known in LINEAR_KPH.items() if abs(factor / known - 1) < 0.06), None)


def settle_unit(
    dbc: Dbc, wheels: Wheels, unit: str | None, radius_m: float | None, witnesses: Witnesses, warn: Warn
) -> tuple[float, str]:
    """The km/h in one of the DBC's units, and where that figure comes from."""
    name = declared_unit(wheels) if unit is None else unit_name(unit) or unit
    measured = {witness: line.gain for witness, line in (witnesses.outside or witnesses.own).items()}
    witness, seen = next(iter(measured.items()), ("", 0.0))
    if name is None and witnesses.outside:
        return seen, f"fitted to {witness}"
    if name is None:
        hint = f"; in the logs, {witness} suggests --unit {_unit_near(seen) or f'{seen:.5g}'}" if measured else ""
        raise CanwardenError(
            f"{dbc.path}: the wheel speeds ({', '.join(spec.name for spec in wheels)}) have "
            f"{f'the unit {wheels[0].unit!r}' if wheels[0].unit else 'no unit'}; give --unit as km/h, mph, m/s, rad/s, "
            f"rpm or the km/h in one unit{hint}"
        )
    if radius_m and name not in ANGULAR_RAD_S:
        warn(f"--wheel-radius is not used, as the wheels' unit is {name}")
    factor = kph_per_unit(name, radius_m)
    if factor is None:
        for witness, seen in measured.items():
            radius_m = seen / KPH_PER_MPS / ANGULAR_RAD_S[name]
            if 0.2 < radius_m < 0.65:  # from a scooter's wheel to a lorry's
                return seen, f"{name}, with a radius of {radius_m:.4f} m fitted to {witness}"
        raise CanwardenError(
            f"{dbc.path}: the wheel speeds ({', '.join(spec.name for spec in wheels)}) are in {name}; give the tyres' "
            f"rolling radius with --wheel-radius METRES ({RADIUS_RANGE_M[0]} to {RADIUS_RANGE_M[1]}), "
            "or a log in which the car moves and reports its speed"
        )
    if measured and all(abs(other / factor - 1) > 0.12 for other in measured.values()):
        conflict = f"read as {name}, the wheels give {factor / seen:.2f} times the speed in {witness}"
        insisted = unit is not None or name in ANGULAR_RAD_S
        if witnesses.outside and not insisted:
            warn(f"{conflict}; the DBC's factor is corrected")
            return seen, f"fitted to {witness}, which contradicts the DBC's {name}"
        if witnesses.outside:
            raise CanwardenError(f"{dbc.path}: {conflict}; correct --unit or --wheel-radius, or leave it out")
        if not insisted:
            better = _unit_near(seen) or f"{seen:.5g}"
            raise CanwardenError(f"{dbc.path}: {conflict}; give --unit {better}, or --unit {name} to insist")
        warn(f"{conflict}; check --unit and --wheel-radius")
    origin = f"{name}, from {'the DBC' if unit is None else '--unit'}"
    return factor, origin + (f", with a radius of {radius_m:g} m" if name in ANGULAR_RAD_S else "")


def implausible(updates: Updates) -> str | None:
    """Why these cannot be a car's wheel speeds in km/h, if they cannot."""
    moving = updates.where(abs(updates.kph).max(1) > 5)
    if len(moving.kph) < 100:
        return None
    if np.mean(abs(moving.kph).min(1) > TOP_SPEED_KPH) > 0.2:
        return f"they are over {TOP_SPEED_KPH} km/h"
    if moving.seconds() > 5 and np.mean(np.ptp(moving.kph, axis=1) > 5 + 0.3 * abs(moving.kph).max(1)) > 0.9:
        return "they do not agree with each other"
    both_ways = min(updates.seconds(updates.speed_kph < -3), updates.seconds(updates.speed_kph > 3)) > 0.5
    if both_ways and updates.seconds((abs(updates.kph) < 0.1).all(1)) < 0.1:
        return "they pass from reverse to forward with no stop, so the offset is wrong"
    if updates.seconds(updates.speed_kph < -TOP_REVERSE_KPH) > 0.5 * moving.seconds():
        return f"they are below -{TOP_REVERSE_KPH} km/h"
    # Frames added by an attacker also make a wheel jump, but it comes back to the true value a few frames later.
    steps_kph = np.min([abs(moving.kph - np.roll(moving.kph, frames, 0)).mean(0) for frames in range(1, 6)], axis=0)
    return "they jump about" if np.median(steps_kph) > 4 else None


def refuse_implausible(
    dbc: Dbc, wheels: Wheels, updates: Updates, witnesses: Witnesses, insisted: bool, warn: Warn
) -> None:
    if cause := implausible(updates) or witnesses.left_behind(updates):
        finding = f"in the logs, {wheels[0].name} and its siblings do not look like wheel speeds: {cause}"
        if not insisted:
            raise CanwardenError(
                f"{dbc.path}: {finding}; leave out --dbc to find them from the logs, "
                f"give the right --wheels or --unit, or insist with {option_text(wheels)}"
            )
        warn(finding)


def forged_looking(updates: Updates, wheelbase_per_track: float) -> np.ndarray:
    """The rows within a second of something that tyres do not do.

    Wheels part ways in wheelspin and under ABS, but not while the speed is steady; and all four never leap together.
    """
    centred = updates.smoothed(centred_kph(updates, wheelbase_per_track), 0.2)
    apart = np.ptp(centred, axis=1) > 2.5 + 0.05 * abs(updates.speed_kph)
    # The second and third fastest wheels: one of them is steady even as a lie begins on one or two.
    middle = np.sort(updates.kph, axis=1)[:, 1:3]
    steady = np.min([updates.smoothed(abs(updates.slope(kph)), 0.6) for kph in middle.T], axis=0) < 3
    steps = np.diff(updates.kph, axis=0, prepend=updates.kph[:1])
    leap = (abs(steps).min(1) > 4) & (np.diff(updates.times_s, prepend=0) < 0.05)
    return updates.smoothed(1.0 * (apart & steady | leap | (abs(updates.kph).max(1) > TOP_SPEED_KPH)), 2.0) > 0
