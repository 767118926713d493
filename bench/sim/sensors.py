"""What a simulated car's wheel sensors report, and when."""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from .motion import STEP_S, smooth

RATE_SHARES = {10: 0.03, 20: 0.03, 25: 0.06, 33.3: 0.02, 50: 0.31, 66.7: 0.1, 83.3: 0.14, 100: 0.31}
RESOLUTION_SHARES = {0.01: 0.42, 0.03: 0.14, 0.06: 0.27, 0.1: 0.1, 0.25: 0.03, 0.5: 0.02, 1.0: 0.02}


@dataclass(frozen=True, kw_only=True)
class Sensors:
    rate_hz: float = 100
    resolution_kph: float = 0.01
    floor_kph: float = 0.7  # slower reads as zero
    tooth_m: float = 0.022  # the reading changes only when a tooth passes
    filter_s: float = 0.01
    jitter: float = 0.05  # of the timestamps, in periods
    lost_share: float = 0.0
    repeat_share: float = 0.0
    split: bool = False  # one message for each axle

    @classmethod
    def draw(cls, rng: Generator) -> "Sensors":
        return cls(
            rate_hz=float(rng.choice(list(RATE_SHARES), p=list(RATE_SHARES.values()))),
            resolution_kph=float(rng.choice(list(RESOLUTION_SHARES), p=list(RESOLUTION_SHARES.values()))),
            floor_kph=rng.uniform(0.1, 1.1) if rng.random() < 0.8 else rng.uniform(1.1, 3.5),
            tooth_m=rng.uniform(0.015, 0.045),
            filter_s=rng.uniform(0.005, 0.025) if rng.random() < 0.92 else rng.uniform(0.025, 0.12),
            jitter=rng.uniform(0, 0.45),
            lost_share=rng.uniform(0, 0.25) if rng.random() < 0.25 else 0.0,
            repeat_share=rng.uniform(0, 0.5) if rng.random() < 0.25 else 0.0,
            split=bool(rng.random() < 0.3),
        )


def sample_wheels(
    rng: Generator, sensors: Sensors, wheels_kph: np.ndarray, seconds: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each frame that arrives: its number, its timestamp and the four readings."""
    numbers = np.arange(max(1, round(seconds * sensors.rate_hz)))
    steps = np.rint(numbers / sensors.rate_hz / STEP_S).astype(int)
    filtered_kph = smooth(wheels_kph, sensors.filter_s)
    teeth = (wheels_kph.cumsum(0) * (STEP_S / 3.6 / sensors.tooth_m) + rng.random(4)).astype(int)
    # With no tooth for a while, the control unit lets the reading fall.
    fresh = (np.diff(teeth, axis=0, prepend=-1) > 0) | (wheels_kph < 0.25)
    last_tooth = np.maximum.accumulate(fresh * np.arange(len(teeth))[:, None])
    readings_kph = np.take_along_axis(filtered_kph, last_tooth[steps], 0)
    readings_kph[readings_kph < sensors.floor_kph] = 0
    # A car that rocks at a standstill passes single teeth.
    for start in rng.integers(len(numbers), size=rng.poisson(seconds * rng.choice((0, 0.6)))):
        blip = readings_kph[start : start + rng.integers(1, 12), rng.integers(4)]
        blip[blip == 0] = min(sensors.floor_kph, 1.2)
    readings_kph = np.rint(readings_kph / sensors.resolution_kph) * sensors.resolution_kph

    repeated = rng.random(len(numbers)) < sensors.repeat_share / (1 - sensors.repeat_share)
    run_starts = np.maximum.accumulate(~repeated * numbers)
    readings_kph = readings_kph[numbers - (numbers - run_starts) % 2]
    kept = rng.random(len(numbers)) >= sensors.lost_share
    kept[0] = True
    kept[2:] |= ~kept[1:-1] & ~kept[:-2]  # longer losses are gaps, which the runtime calls stale
    times_s = (numbers + 0.5 + sensors.jitter * rng.uniform(-1, 1, len(numbers))) / sensors.rate_hz
    return numbers[kept], times_s[kept].round(6), readings_kph[kept]
