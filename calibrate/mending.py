"""Correcting what a DBC says of the wheels, where the logs show it to be wrong."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ..firmware_interface.dbc import Dbc
from ..firmware_interface.errors import CanwardenError
from ..firmware_interface.signals import SignalSpec
from ..firmware_interface.wheel_names import Wheels
from .recording import Recording
from .updates import Updates
from .witnesses import Witnesses

Warn = Callable[[str], object]


def _patterns(spec: SignalSpec, raws: np.ndarray) -> list[int]:
    low, high = spec.raw_range
    suspects = np.intersect1d([low, (low + high + 1) // 2, high - 1, high], raws)
    others = raws[~np.isin(raws, suspects)]
    reach = 0.02 * (high - low)  # a true speed is reached through its neighbours
    lonely = (int(raw) for raw in suspects if not (abs(others - raw) < reach).any())
    # With nothing else in the logs, zeros are a parked car.
    return [raw for raw in lonely if abs(raw + spec.offset / spec.scale) > reach and (raw or len(others))]


def with_patterns_invalid(wheels: Wheels, recording: Recording) -> Wheels:
    """A sensor with no reading, as at start-up, sends a pattern such as 0x8000. Few DBC files list it."""
    seen = {raw for spec in wheels for raw in _patterns(spec, recording.series(spec)[1])}
    if len({spec.raw_range for spec in wheels}) > 1:
        return wheels
    return tuple(replace(spec, invalid_raws=tuple(sorted({*spec.invalid_raws, *seen}))) for spec in wheels)


def _shifted(wheels: Wheels, errors: np.ndarray, witness: str, warn: Warn) -> Wheels:
    mended = tuple(replace(spec, offset=float(spec.offset - error)) for spec, error in zip(wheels, errors))
    changed = [(old, new) for old, new in zip(wheels, mended) if old != new]
    for before, after in dict.fromkeys((old.offset, new.offset) for old, new in changed):
        names = ", ".join(old.name for old, new in changed if (old.offset, new.offset) == (before, after))
        warn(f"{names}: the DBC's offset of {before:g} is contradicted by {witness}; using {after:g}")
    return mended


def mend_offsets(wheels: Wheels, updates: Updates, warn: Warn) -> Wheels:
    """A wheel at rest reads zero, and like wheels read alike."""
    errors = np.zeros(4)
    offsets = np.array([spec.offset for spec in wheels])
    if np.ptp(offsets) and len({spec.scale for spec in wheels}) == 1:
        odd = offsets - np.median(offsets)
        if not len(updates.kph):
            warn("the DBC gives the wheels different offsets, which may be a slip; a log would settle it")
        elif np.median(np.ptp(updates.kph - odd, axis=1)) < np.median(np.ptp(updates.kph, axis=1)):
            errors += odd
    if len(updates.kph):
        values = updates.kph - errors
        lowest, steps = values.min(0), 50 * abs(wheels[0].scale)
        rest_s = updates.seconds((values == lowest).all(1))
        # Turning wheels tremble, so four that hold one value above zero stand. A made-up log may hold any speed.
        if rest_s > 1 and (lowest.max() < -steps or lowest.min() > steps and _trembles(updates)):
            errors += lowest
    return _shifted(wheels, errors, "the logs", warn)


def _trembles(updates: Updates) -> bool:
    moving = (updates.kph > updates.kph.min(0)).all(1)
    return updates.seconds(moving) > 5 and np.mean(np.diff(updates.kph[moving], axis=0).any(1)) > 0.5


def mend_zero(dbc: Dbc, wheels: Wheels, witnesses: Witnesses, warn: Warn) -> Wheels:
    """In logs with no stop, another speed shows what the wheels would read at rest."""
    lines = witnesses.outside or witnesses.own
    if not lines or not all(line.zero for line in lines.values()):
        return wheels
    name, line = next(iter(lines.items()))
    if not witnesses.outside and dbc.signals[name].offset:  # then either offset may be the wrong one
        raise CanwardenError(
            f"{dbc.path}: its wheel speeds and {name} lie {abs(line.gain * line.zero):.0f} km/h apart in the logs; "
            "give a log in which the car stops, or --reference"
        )
    return _shifted(wheels, np.full(4, line.zero), name, warn)
