"""Training data for the wheel model: simulated drives, forged by a continuous family of lies."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from ...bench.sim.drive import random_car, simulate_drive
from ...edge.wheels.features import TICKS_PER_KPH, TOP_TICKS, WINDOW

DRIVE_UPDATES = 2304
FORGERIES_PER_DRIVE = 3
SKEWED_SHARE = 0.07  # with a message for each axle, one may be an update behind the other
HARD_SHARE = 0.12  # beyond what mixed driving has: wheelspin and ABS are brief, and hard to learn
SHAPE_SHARES = {
    "offset": 0.26, "ramp": 0.27, "noise": 0.12, "gain": 0.08, "freeze": 0.12,
    "zero": 0.05, "constant": 0.03, "replay": 0.04, "alternate": 0.03,
}  # fmt: skip
# Four wheels that drift together look like any change of speed, so only sudden lies on all four can be taught.
SUDDEN_SHAPES = ("offset", "offset", "offset", "offset", "noise", "zero", "constant", "alternate")


class Clean(NamedTuple):
    wheels_kph: np.ndarray  # [update, wheel]
    period_s: float
    wheelbase_per_track: float  # as the runtime would assume it
    resolution_kph: float


class Batch(NamedTuple):
    ticks: np.ndarray  # [drive, WINDOW + update, wheel]
    forged: np.ndarray  # [drive, update, wheel]
    weights: np.ndarray  # like `forged`: how much that label counts
    lies_kph: np.ndarray  # like `forged`: the size of the lie
    constants: np.ndarray  # [drive, (period_s, wheelbase_per_track)]


def simulated_clean(rng: Generator) -> Clean:
    seed = int(rng.integers(2**40, 2**41))  # far from any seed that a user types for a test drive
    chassis, sensors = random_car(seed)
    seconds = 1.08 * DRIVE_UPDATES / sensors.rate_hz / (1 - sensors.lost_share)
    drive = simulate_drive(seed, seconds, "hard" if rng.random() < HARD_SHARE else "mixed", chassis, sensors)
    assumed = chassis.wheelbase_m / chassis.track_m if rng.random() < 0.4 else 1.75
    return Clean(drive.wheels_kph[:DRIVE_UPDATES], seconds / len(drive.times_s), assumed, sensors.resolution_kph)


def _log_uniform(rng: Generator, low: float, high: float) -> float:
    return low * (high / low) ** rng.random()


def _lie_kph(rng: Generator, shape: str, clean: Clean, span: slice, wheels: np.ndarray) -> np.ndarray:
    """What the lie adds to each of `wheels`."""
    true = clean.wheels_kph[span, wheels]
    age_s = (np.arange(len(true))[:, None] + rng.random()) * clean.period_s
    sign = rng.choice((-1, 1), p=(0.42, 0.58)) * np.ones(len(wheels))
    if rng.random() < 0.2:
        sign *= rng.uniform(0.6, 1.4, len(wheels)) * rng.choice((-1, 1, 1), len(wheels))
    size = sign * _log_uniform(rng, 3.5 if len(wheels) == 4 else 1.7, 16 if rng.random() < 0.9 else 120)
    if shape == "ramp":
        rate = _log_uniform(rng, 4, 25) if age_s[-1] < 1.5 else _log_uniform(rng, 0.3, 5)
        return sign * np.minimum(rate * age_s, rng.uniform(4, 30))
    if shape == "noise":
        return sign * _log_uniform(rng, 4, 18) * rng.uniform(rng.choice((0, 0, 0, -1)), 1, true.shape)
    if shape == "gain":
        return true * sign * _log_uniform(rng, 0.06, 0.4)
    if shape == "freeze":
        return true[0] - true
    if shape == "zero":
        return -true
    if shape == "constant":
        return true[0] + size - true
    if shape == "replay":
        earlier = np.arange(span.start, span.stop) - int(rng.uniform(0.5, 10) / clean.period_s)
        return clean.wheels_kph[earlier][:, wheels] - true
    if shape == "alternate":
        return size * (np.arange(1, len(true) + 1) % 2)[:, None]
    return np.broadcast_to(size, true.shape)


def _schedule(rng: Generator, period_s: float) -> Iterator[tuple[int, int, np.ndarray]]:
    """(first update, updates, wheels) of each lie."""
    mode = rng.random()
    if mode < 0.14:
        return
    if mode < 0.38:  # independent short lies, which overlap
        busy_until = np.zeros(4)
        for start in np.sort(rng.integers(DRIVE_UPDATES, size=rng.poisson(DRIVE_UPDATES * period_s * 0.55))):
            wheel = rng.integers(4)
            if busy_until[wheel] < start and (busy_until > start).sum() < 3:
                busy_until[wheel] = start + rng.uniform(0.3, 1.4) / period_s
                yield start, int(busy_until[wheel] - start), np.array([wheel])
        return
    start = 0 if rng.random() < 0.1 else int(rng.uniform(0.2, 6) / period_s)
    while start < DRIVE_UPDATES:
        # With no onset to go by, three forged wheels cannot be told from one.
        count = rng.choice((1, 2, 3, 4), p=(0.42, 0.29, 0.22, 0.07)) if start else rng.choice((1, 1, 2))
        length_s = _log_uniform(rng, 0.3, 3) if count == 4 or rng.random() < 0.4 else _log_uniform(rng, 2.5, 20)
        yield start, int(length_s / period_s), rng.permutation(4)[:count]
        start += int((length_s + rng.uniform(0.5, 7)) / period_s)


def with_window(ticks: np.ndarray) -> np.ndarray:
    """As at the start of a trip, when the window is filled with the first update."""
    return np.concatenate([ticks[:1].repeat(WINDOW, 0), ticks])


def forge(rng: Generator, clean: Clean) -> Batch:
    """One drive with lies in it; the arrays lack the drive axis."""
    wheels_kph = clean.wheels_kph.copy()
    forged, weights = np.zeros(wheels_kph.shape, np.float32), np.ones(wheels_kph.shape, np.float32)
    for start, length, wheels in _schedule(rng, clean.period_s):
        span = slice(start, min(start + length, DRIVE_UPDATES))
        shape = (
            rng.choice(SUDDEN_SHAPES)
            if len(wheels) == 4
            else rng.choice(list(SHAPE_SHARES), p=list(SHAPE_SHARES.values()))
        )
        if shape == "ramp" and rng.random() < 0.65:
            wheels = wheels[:1]  # one wheel drifting is the simpler account of three drifting the other way
        lie_kph = _lie_kph(rng, shape, clean, span, wheels)
        if shape in ("offset", "ramp", "gain") and len(wheels) < 4:
            if rng.random() < 0.15 and length * clean.period_s > 1.5:
                left_s = np.arange(len(lie_kph), 0, -1)[:, None] * clean.period_s
                lie_kph = lie_kph * (left_s / rng.uniform(0.2, 0.6 * length * clean.period_s)).clip(0, 1)
            if rng.random() < 0.15:
                shaping = rng.uniform(-1, 1, lie_kph.shape).repeat(rng.integers(1, 6), 0)[: len(lie_kph)]
                lie_kph = lie_kph + shaping * np.minimum(rng.uniform(0, 2.5), abs(lie_kph) / 2)
        true = clean.wheels_kph[span, wheels]
        sent = np.rint((true + lie_kph).clip(0) / clean.resolution_kph) * clean.resolution_kph
        wheels_kph[span, wheels], forged[span, wheels] = sent, 1
        # A lie too small to see may be flagged or not, unless its neighbours in time give it away.
        harm_kph = abs(sent - true) + (abs(sent - true).mean() if shape in ("noise", "alternate") else 0)
        weights[span, wheels] = ((harm_kph - 0.35) / 0.8).clip(0, 1)
    lies_kph = abs(wheels_kph - clean.wheels_kph).astype(np.float32)
    if rng.random() < SKEWED_SHARE:
        late = slice(0, 2) if rng.random() < 0.5 else slice(2, 4)
        for values in (wheels_kph, forged, weights, lies_kph):
            values[1:, late] = values[:-1, late].copy()
    ticks = np.rint(wheels_kph * TICKS_PER_KPH).clip(0, TOP_TICKS - 1).astype(np.float32)
    constants = np.array([clean.period_s, clean.wheelbase_per_track], np.float32)
    return Batch(with_window(ticks), forged, weights, lies_kph, constants)


def forged_drives(rng: Generator, own: Sequence[Clean] = ()) -> Iterator[Batch]:
    """An endless supply. A user's `own` drives make up a third, so that the model forgets no manoeuvre."""
    while True:
        clean = simulated_clean(rng)
        if own and rng.random() < 1 / 3:
            clean = own[int(rng.integers(len(own)))]
            start = rng.integers(len(clean.wheels_kph) - DRIVE_UPDATES + 1)
            clean = clean._replace(wheels_kph=clean.wheels_kph[start : start + DRIVE_UPDATES])
        for _ in range(FORGERIES_PER_DRIVE):
            clean = clean._replace(wheels_kph=clean.wheels_kph[:, [1, 0, 3, 2]])  # its mirror image
            yield forge(rng, clean)


def stack(drives: Sequence[Batch]) -> Batch:
    return Batch(*map(np.stack, zip(*drives)))


class Lanes:
    """Many drives, each read a stretch at a time, with the model's state kept from one stretch to the next."""

    def __init__(self, rng: Generator, drives: Iterator[Batch], count: int, state_size: int) -> None:
        self.rng, self.supply = rng, drives
        self.drives = [next(drives) for _ in range(count)]
        self.positions = np.zeros(count, int)
        self.ends = rng.integers(1, DRIVE_UPDATES + 1, count)  # so that the lanes do not all restart together
        self.states = np.zeros((count, state_size), np.float32)

    def take(self, count: int, updates: int) -> tuple[np.ndarray, Batch]:
        """Which lanes were read, and their next stretch."""
        lanes = self.rng.choice(len(self.drives), count, replace=False)
        stretches = []
        for lane in lanes:
            if self.positions[lane] + updates > self.ends[lane]:
                self.drives[lane], self.positions[lane], self.ends[lane] = next(self.supply), 0, DRIVE_UPDATES
                self.states[lane] = 0
            at, (ticks, forged, weights, lies_kph, constants) = self.positions[lane], self.drives[lane]
            span = slice(at, at + updates)
            stretches.append(
                Batch(ticks[at : span.stop + WINDOW], forged[span], weights[span], lies_kph[span], constants)
            )
            self.positions[lane] += updates
        return lanes, stack(stretches)
