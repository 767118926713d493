"""From raw wheel values to km/h: the value at rest, and the size of one step."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..context import robust_line
from ..geometry import fit_stagger
from ..recording import Recording
from ..reference import OBD, SpeedFit, file_kph, obd_kph, speed_line
from ..updates import Updates
from ..witnesses import TOP_SPEED, Reference, top_speed
from .fields import Message, best_windows, covering, grow_each, widenings
from .wheel_sets import SAMPLES, WINDOW_BITS, WheelSet

TOP_KPH = 300.0  # what a wheel's field must be able to hold
MIN_REST_S = 0.5
MAX_WITNESSES = 12


class Unsettled(Exception):
    """The logs do not settle it. The message says what would."""


@dataclass(frozen=True, kw_only=True)
class Ruler:
    """What the user has said of the car's speed."""

    kph_per_step: float | None = None
    reference: Reference | None = None
    top_speed_kph: float | None = None


def _plain_zeros(wheels: WheelSet) -> set[int]:
    """What the fields would read at rest if they had no offset. The unchanging bits above them may be theirs."""
    return {-added[0] for _, added in widenings(wheels.fields)}


def zero_at_rest(wheels: WheelSet) -> float | None:
    """The value that all four hold at a standstill. Unlike a start-up pattern, they slow down to it."""
    updates, raws = wheels.updates, wheels.updates.kph
    alike = np.ptp(raws, axis=1) == 0
    still = updates.smoothed(1.0 * (~alike | (np.diff(raws[:, 0], prepend=raws[0, 0]) != 0)), MIN_REST_S / 2) == 0
    rolling = np.sort(raws[~alike], axis=1)[:, 1]
    values, counts = np.unique(raws[alike, 0], return_counts=True)
    for value in values[np.argsort(-counts)[:5]].tolist():
        plain = value in _plain_zeros(wheels)
        held_s = updates.seconds((alike if plain else still) & (raws[:, 0] == value))
        above = (rolling - value) / (rolling.max() - value or 1)
        lowest = np.mean(above < 0) < (0.5 if plain and wheels.fields[0].signed else 0.002)
        if held_s > (0.1 if plain else MIN_REST_S) and lowest and abs(above).min() < 0.15:
            return value
    return None


def _zero_by_others(wheels: WheelSet, messages: Sequence[Message]) -> float | None:
    """For logs with no stop. Other fields follow the speed too, and each shows where its line reaches zero.

    An offset is only ever added, so the highest zero is the true one. It counts if a second field has the same.
    """
    updates = wheels.updates
    sample = np.linspace(0, len(updates.times_s) - 1, SAMPLES).astype(int)
    at_s, speeds = updates.times_s[sample], updates.smooth_kph[sample].mean(1)
    [windows] = best_windows(messages, at_s, speeds[None], WINDOW_BITS, 0.995)
    zeros = []
    for field in grow_each(windows, wheels.fields, MAX_WITNESSES):
        widest = [wider for [wider], _ in widenings([field]) if not wider.signed][-1:]
        for raws in (one.raws()[one.message.rows_at(at_s)] for one in widest):
            gain, bias, _ = robust_line(speeds, raws)
            zeros += [-bias / gain] if gain > 0 and -bias / gain < speeds.min() else []
    if not zeros or speeds.min() - max(zeros) > np.ptp(speeds):  # a line cannot be followed far beyond its points
        return None
    near = 0.015 * (speeds.max() - max(zeros))
    agreeing = [zero for zero in zeros if zero > max(zeros) - near]
    plain = [zero for zero in _plain_zeros(wheels) if abs(zero - max(zeros)) < 2 * near]
    return plain[0] if plain else float(np.median(agreeing)) if len(agreeing) > 1 else None


def wheel_scale(
    wheels: WheelSet, messages: Sequence[Message], recording: Recording, ruler: Ruler
) -> tuple[SpeedFit, str]:
    """The line from raw values to km/h, and where its gain comes from."""
    zero = zero_at_rest(wheels)
    updates = Updates(wheels.updates.times_s, wheels.updates.kph - (zero or 0))
    updates = updates.scaled(fit_stagger(updates)) if zero is not None else updates
    gain, origin = ruler.kph_per_step, "--unit"
    speeds = {OBD: obd_kph(recording, updates)}
    if ruler.reference and ruler.reference.series:
        speeds = {ruler.reference.name: file_kph(ruler.reference.series, recording, updates)[0]}
    for name, kph in speeds.items():
        # With no stop, only a speed that varies enough gives both the gain and the zero.
        line = speed_line(updates, kph, np.inf if zero is not None else 0)
        if line and (zero is not None or line.zero):
            zero = line.zero if zero is None else zero
            gain, origin = (gain, origin) if gain else (line.gain, name)
        elif ruler.reference:
            raise Unsettled(f"{name} does not rise and fall with them; give one of this drive, with a stop in it")
    if not (gain or ruler.top_speed_kph):
        raise Unsettled(f"nothing gives their unit; add {TOP_SPEED} KPH, the highest speed of the drive")
    if zero is None and (zero := _zero_by_others(wheels, messages)) is None:
        raise Unsettled("the car never stops, so their value at rest is not known; record a stop, or give --reference")
    if gain:
        return SpeedFit(gain, zero), origin
    # The first guess serves only to read the fields wide enough for the parts of the logs that were left out.
    guess = (ruler.top_speed_kph or 0) / (wheels.updates.top_kph - zero)
    wide = covering(wheels.fields, guess, zero, 0, TOP_KPH * (3 if recording.thinned else 1))
    top_kph = top_speed(recording, tuple(one.spec(f"WHEEL.{at}", "") for at, one in enumerate(wide)))
    return SpeedFit(guess * (ruler.top_speed_kph or 0) / top_kph, zero), TOP_SPEED
