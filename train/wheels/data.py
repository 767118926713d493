"""Training data for the wheel model: simulated drives, forged by a continuous family of lies."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from ...bench.attacks.shapes import SHAPES, Moment
from ...bench.sim.drive import random_car, simulate_drive
from ...edge.wheels.config import WheelConfig
from ...edge.wheels.features import (
    LONGEST_PAUSE_S,
    PAUSE_PERIODS,
    TICKS_PER_KPH,
    TOP_TICKS,
    WINDOW,
    drive_line_features,
)

DRIVE_UPDATES = 4096
FORGERIES_PER_DRIVE = 4
HIDDEN_ONSET_SHARE = 0.07  # of lies with an honest wheel, those that begin behind a pause
AFTERMATH_S, AFTERMATH_WEIGHT = 1.0, 0.03  # an alarm just after a lie is late, not false
SKEWED_SHARE = 0.07  # with a message for each axle, one may be an update behind the other
# Beyond what mixed driving has: wheelspin, ABS and tight turns are brief, and hard to learn.
SCENARIO_SHARES = {"mixed": 0.72, "hard": 0.2, "parking": 0.08}
LIE_SHARES = {
    "offset": 0.26, "ramp": 0.29, "noise": 0.12, "gain": 0.08, "freeze": 0.11,
    "zero": 0.05, "constant": 0.03, "replay": 0.03, "alternate": 0.03,
}  # fmt: skip
# Four wheels that drift together look like any change of speed, so only sudden lies on all four can be taught.
SUDDEN_LIE_SHARES = {"offset": 0.62, "rush": 0.14, "noise": 0.06, "zero": 0.06, "constant": 0.06, "alternate": 0.06}


class Car(NamedTuple):
    """What the runtime is told of a car."""

    wheelbase_per_track: float
    driven: float  # these two as features
    open_axles: float

    @classmethod
    def of(cls, config: WheelConfig) -> "Car":
        return cls(config.wheelbase_per_track, *drive_line_features(config.driven, config.open_axles))


class Clean(NamedTuple):
    wheels_kph: np.ndarray  # [update, wheel]
    period_s: float
    car: Car
    resolution_kph: float


class Batch(NamedTuple):
    ticks: np.ndarray  # [drive, WINDOW + update, wheel]
    forged: np.ndarray  # [drive, update, wheel]
    weights: np.ndarray  # [drive, update, output]: how much each label counts, the alarm's last
    lies_kph: np.ndarray  # like `forged`: the size of the lie
    periods_s: np.ndarray  # [drive, update]
    cars: np.ndarray  # [drive, field of Car]


def _pick(rng: Generator, shares: dict[str, float]) -> str:
    return str(rng.choice(list(shares), p=list(shares.values())))


def _log_uniform(rng: Generator, low: float, high: float) -> float:
    return low * (high / low) ** rng.random()


def _with_a_wait(rng: Generator, wheels_kph: np.ndarray, period_s: float) -> np.ndarray:
    """The simulated driver stops only briefly. Real logs begin parked, and wait at lights."""
    stops = np.flatnonzero(~wheels_kph[:DRIVE_UPDATES].any(1))
    if not len(stops) or rng.random() < 0.6:
        return wheels_kph
    at, waiting_kph = rng.choice(stops), np.zeros((int(rng.uniform(2, 15) / period_s), 4))
    parked = rng.random() < 0.3 and len(wheels_kph) - at + len(waiting_kph) >= DRIVE_UPDATES
    return np.concatenate([wheels_kph[: 0 if parked else at], waiting_kph, wheels_kph[at:]])


def simulated_clean(rng: Generator) -> Clean:
    seed = int(rng.integers(2**40, 2**41))  # far from any seed that a user types for a test drive
    chassis, sensors = random_car(seed)
    seconds = 1.05 * DRIVE_UPDATES / sensors.rate_hz / (1 - sensors.lost_share)
    drive = simulate_drive(seed, seconds, _pick(rng, SCENARIO_SHARES), chassis, sensors)
    assumed = chassis.wheelbase_m / chassis.track_m if rng.random() < 0.4 else 1.75
    # A short log does not show the driven axle, and a car that drives all four may seem to drive one.
    mistaken = rng.random() < (0.3 if chassis.driven == "all" else 0.01)
    driven = str(rng.choice(("front", "rear") if mistaken else (chassis.driven, "unknown")))
    car = Car(assumed, *drive_line_features(driven, chassis.axle_lock < 1 and rng.random() < 0.6))
    period_s = seconds / len(drive.times_s)
    return Clean(_with_a_wait(rng, drive.wheels_kph, period_s)[:DRIVE_UPDATES], period_s, car, sensors.resolution_kph)


def _with_other_tyres(rng: Generator, wheels_kph: np.ndarray) -> np.ndarray:
    """Tyres that are not yet measured, or only roughly, and one that slowly loses air."""
    by_axle, by_wheel = rng.uniform(-0.015, 0.015) * np.array([1, 1, -1, -1]), rng.normal(0, 0.003, 4)
    first, last = rng.uniform(-0.004, 0.014, 2)
    leak = np.outer(np.linspace(first, last, len(wheels_kph)), np.eye(4)[rng.integers(4)])
    return wheels_kph * (1 + by_axle * (rng.random() < 0.5) + by_wheel * (rng.random() < 0.5) + leak)


def _lie_kph(rng: Generator, lie: str, clean: Clean, span: slice, wheels: np.ndarray) -> np.ndarray:
    """What the lie adds to each of `wheels`."""
    true = clean.wheels_kph[span, wheels]
    age_s = (np.arange(len(true))[:, None] + rng.random()) * clean.period_s
    back = int(rng.uniform(0.5, 10) / clean.period_s)
    earlier = clean.wheels_kph[np.arange(span.start, span.stop) - back][:, wheels]
    moment = Moment(true, age_s, true[0], earlier, rng.uniform(rng.choice((0, 0, 0, -1)), 1, true.shape))
    sign = rng.choice((-1, 1), p=(0.42, 0.58)) * np.ones(len(wheels))
    if rng.random() < 0.2:
        sign *= rng.uniform(0.6, 1.4, len(wheels)) * rng.choice((-1, 1, 1), len(wheels))
    size = sign * _log_uniform(rng, 4 if len(wheels) == 4 else 1.7, 16 if rng.random() < 0.88 else 120)
    top_kph = rng.uniform(4, 40)
    kph_per_s = _log_uniform(rng, 5, 20) if age_s[-1] < 1.5 else _log_uniform(rng, 0.3, 10)
    shape, size, span_s = {
        "ramp": ("ramp", sign * top_kph, top_kph / kph_per_s),
        "rush": ("ramp", sign * 3 * top_kph, 3 * top_kph / _log_uniform(rng, 80, 400)),
        "noise": ("noisy offset", sign * _log_uniform(rng, 4, 18), 0),
        "gain": ("gain", sign * _log_uniform(rng, 0.06, 0.4), 0),
        "zero": ("constant", 0, 0),
        "constant": ("constant", true[0] + size, 0),
        "alternate": ("offset", size * (np.arange(1, len(true) + 1) % 2)[:, None], 0),
    }.get(lie, (lie, size, 0))
    return SHAPES[shape](moment, size, span_s) - true


def _schedule(rng: Generator, period_s: float) -> Iterator[tuple[int, int, np.ndarray]]:
    """(first update, updates, wheels) of each lie."""
    mode = rng.random()
    if mode < 0.14:
        return
    if mode < 0.42:  # independent short lies, which overlap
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
        count = rng.choice((1, 2, 3, 4), p=(0.37, 0.28, 0.21, 0.14)) if start else rng.choice((1, 1, 2))
        longest_s = 40 if rng.random() < 0.25 else 11
        length_s = _log_uniform(rng, 0.3, 4) if count == 4 or rng.random() < 0.4 else _log_uniform(rng, 2.5, longest_s)
        yield start, int(length_s / period_s), rng.permutation(4)[:count]
        start += int((length_s + rng.uniform(0.5, 7)) / period_s)


def _survivors(rng: Generator, period_s: float, onsets: Sequence[int]) -> np.ndarray:
    """The updates that are left after a few pauses, or after a logger that loses most frames."""
    kept, mode = np.ones(DRIVE_UPDATES, bool), rng.random()
    per_s, longest_s = (0, 1) if mode < 0.75 else (0.15, LONGEST_PAUSE_S) if mode < 0.95 else (3, 0.35)
    for start in rng.integers(1, DRIVE_UPDATES, rng.poisson(per_s * DRIVE_UPDATES * period_s)):
        kept[start : start + round(_log_uniform(rng, 0.03, longest_s) / period_s)] = False
    for onset in onsets:
        if rng.random() < HIDDEN_ONSET_SHARE:
            length = round(_log_uniform(rng, 0.05, 0.5) / period_s)
            start = max(onset - int(rng.integers(-2, length + 1)), 1)
            kept[start : start + length] = False
    return np.flatnonzero(kept)


def _alarm_weights(forged: np.ndarray, weights: np.ndarray, period_s: float) -> np.ndarray:
    """With full weight after a lie, the model would doubt each jump: it might be the end of a lie that began unseen."""
    attacked, updates = forged.any(1), np.arange(len(forged))
    since_s = (updates - np.maximum.accumulate(np.where(attacked, updates, -DRIVE_UPDATES))) * period_s
    clean_weights = np.where(since_s < AFTERMATH_S, AFTERMATH_WEIGHT, 1)
    return np.where(attacked, (forged * weights).max(1), clean_weights).astype(np.float32)


def with_window(ticks: np.ndarray) -> np.ndarray:
    """As at the start of a trip, when the window is filled with the first update."""
    return np.concatenate([ticks[:1].repeat(WINDOW, 0), ticks])


def forge(rng: Generator, clean: Clean) -> Batch:
    """One drive with lies in it; the arrays lack the drive axis."""
    wheels_kph = clean.wheels_kph.copy()
    forged, weights = np.zeros(wheels_kph.shape, np.float32), np.ones(wheels_kph.shape, np.float32)
    schedule = list(_schedule(rng, clean.period_s))
    for start, length, wheels in schedule:
        span = slice(start, min(start + max(length, 1), DRIVE_UPDATES))
        lie = _pick(rng, SUDDEN_LIE_SHARES if len(wheels) == 4 else LIE_SHARES)
        if lie == "ramp" and len(wheels) > 1 and rng.random() < (0.88 if len(wheels) == 3 else 0.4):
            wheels = wheels[:1]  # one wheel drifting is the simpler account of three drifting the other way
        lie_kph = _lie_kph(rng, lie, clean, span, wheels)
        if lie in ("offset", "ramp", "gain") and len(wheels) < 4:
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
        harm_kph = abs(sent - true) + (abs(sent - true).mean() if lie in ("noise", "alternate") else 0)
        weights[span, wheels] = ((harm_kph - 0.25) / 0.6).clip(0, 1)
    lies_kph = abs(wheels_kph - clean.wheels_kph).astype(np.float32)
    if rng.random() < SKEWED_SHARE:
        late = slice(0, 2) if rng.random() < 0.5 else slice(2, 4)
        for values in (wheels_kph, forged, weights, lies_kph):
            values[1:, late] = values[:-1, late].copy()
    weights = np.column_stack([weights, _alarm_weights(forged, weights, clean.period_s)])
    ticks = np.rint(wheels_kph * TICKS_PER_KPH).clip(0, TOP_TICKS - 1).astype(np.float32)
    kept = _survivors(rng, clean.period_s, [start for start, _, wheels in schedule if len(wheels) < 4])
    steps = np.diff(kept, prepend=-1)
    periods_s = (clean.period_s * np.where(steps > PAUSE_PERIODS, steps, 1)).astype(np.float32)
    car = np.array(clean.car, np.float32)
    return Batch(with_window(ticks[kept]), forged[kept], weights[kept], lies_kph[kept], periods_s, car)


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
            worn = rng.random() < 0.15
            yield forge(rng, clean._replace(wheels_kph=_with_other_tyres(rng, clean.wheels_kph)) if worn else clean)


def stretch(drive: Batch, start: int, updates: int) -> Batch:
    span = slice(start, start + updates)
    by_update = {name: getattr(drive, name)[span] for name in ("forged", "weights", "lies_kph", "periods_s")}
    return drive._replace(ticks=drive.ticks[start : span.stop + WINDOW], **by_update)


def stack(drives: Sequence[Batch]) -> Batch:
    return Batch(*map(np.stack, zip(*drives)))


class Lanes:
    """Many drives, each read a stretch at a time, with the model's state kept from one stretch to the next."""

    def __init__(self, rng: Generator, drives: Iterator[Batch], count: int, state_size: int) -> None:
        self.rng, self.supply = rng, drives
        self.drives = [next(drives) for _ in range(count)]
        self.positions = np.zeros(count, int)
        # So that the lanes do not all restart together.
        self.ends = rng.integers(1, [len(drive.forged) + 1 for drive in self.drives])
        self.states = np.zeros((count, state_size), np.float32)

    def take(self, count: int, updates: int) -> tuple[np.ndarray, list[Batch]]:
        """Which lanes were read, and their next stretch."""
        lanes = self.rng.choice(len(self.drives), count, replace=False)
        stretches = []
        for lane in lanes:
            if self.positions[lane] + updates > self.ends[lane]:
                self.drives[lane] = next(self.supply)
                self.positions[lane], self.ends[lane], self.states[lane] = 0, len(self.drives[lane].forged), 0
            stretches.append(stretch(self.drives[lane], self.positions[lane], updates))
            self.positions[lane] += updates
        return lanes, stretches
