"""A simulated car's dimensions, tyres and drive line."""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

DRIVE_SHARES = {"front": (1, 1, 0, 0), "rear": (0, 0, 1, 1), "all": (0.5, 0.5, 0.5, 0.5)}


@dataclass(frozen=True, kw_only=True)
class Chassis:
    wheelbase_m: float = 2.7
    track_m: float = 1.55
    tightest_radius_m: float = 4.3
    driven: str = "front"
    tyre_ratios: tuple[float, ...] = (1.001, 1.0, 0.999, 1.0)
    slip_per_g: float = 0.07  # of a wheel on the one driven axle
    axle_lock: float = 0.0  # of the driven axle's differential: 0 is open, and 1 is locked
    gear_kick_mps: float = 0.0
    runout: float = 0.0008  # how far from round its tyres and tone rings are

    @property
    def driven_wheels(self) -> np.ndarray:
        return np.flatnonzero(DRIVE_SHARES[self.driven])

    @classmethod
    def draw(cls, rng: Generator) -> "Chassis":
        wheelbase_m = rng.uniform(2.35, 3.15)
        # Tyres wear by axle, and some cars have another size at the rear.
        by_axle = rng.normal(0, 0.0015 if rng.random() < 0.75 else 0.005) * np.array([1, 1, -1, -1])
        by_wheel = rng.normal(0, 0.001 if rng.random() < 0.75 else 0.003, 4)
        return cls(
            wheelbase_m=wheelbase_m,
            track_m=wheelbase_m / rng.uniform(1.58, 1.92),
            tightest_radius_m=wheelbase_m * rng.uniform(1.3, 1.9),
            driven=str(rng.choice(list(DRIVE_SHARES), p=(0.45, 0.35, 0.2))),
            tyre_ratios=tuple(1 + by_axle + by_wheel),
            slip_per_g=rng.uniform(0.025, 0.11),
            axle_lock=float(rng.choice((0, rng.uniform(0.3, 0.9), 1), p=(0.86, 0.07, 0.07))),
            gear_kick_mps=rng.uniform(1, 6) * (rng.random() < 0.1),
            runout=0.0008 if rng.random() < 0.85 else rng.uniform(0.001, 0.005),
        )
