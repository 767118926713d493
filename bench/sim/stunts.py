"""What tyres do past the limit of grip, and what a drive line does to them. Each adds to `speeds`, in m/s."""

from collections.abc import Iterator

import numpy as np
from numpy.random import Generator

from .chassis import Chassis
from .motion import GRAVITY_MPS2, STEP_S, Motion, smooth, wander

SNOW_GRIP_MPS2 = 0.42 * GRAVITY_MPS2


def _spans(condition: np.ndarray) -> Iterator[slice]:
    edges = np.flatnonzero(np.diff(condition, prepend=False, append=False))
    return (slice(start, stop) for start, stop in edges.reshape(-1, 2) if (stop - start) * STEP_S > 0.2)


def _swell(steps: int, rise_s: float, fall_s: float) -> np.ndarray:
    age_s = np.arange(steps) * STEP_S
    return np.minimum(age_s / rise_s, (age_s[-1] - age_s) / fall_s).clip(0, 1)


def add_wheelspin(rng: Generator, motion: Motion, chassis: Chassis, speeds: np.ndarray) -> None:
    driven = chassis.driven_wheels
    limit = 0.55 if chassis.driven == "all" else rng.uniform(0.33, 0.5)
    for span in _spans(motion.acceleration_mps2 > limit * motion.grip_mps2):
        # On snow, a driver with no traction control may keep two wheels spinning for as long as the car pulls.
        snow = motion.grip_mps2[span.start] < SNOW_GRIP_MPS2 and len(driven) == 2 and rng.random() < 0.5
        start = span.start + int(rng.uniform(0, 0.4) * (span.stop - span.start))
        stop = min(span.stop + 20, start + int(rng.uniform(0.4, 10 if snow else 2.4) / STEP_S), len(speeds))
        if rng.random() < 0.25 or stop - start < 40:
            continue
        age_s = np.arange(stop - start) * STEP_S
        swell = _swell(len(age_s), rng.uniform(0.12, 0.9) + 0.3 * snow, rng.uniform(0.1, 0.8))
        swell *= rng.uniform(0.6, 7 if snow else 4.5) * (1 + 0.25 * wander(rng, age_s, 0.25)).clip(0.2)
        # The axle hops at about 10 Hz, or traction control cuts in a few times a second. Snow only comes and goes.
        hertz, depth = (rng.uniform(7, 14), rng.uniform(0.15, 0.8))
        if snow or rng.random() < 0.4:
            hertz, depth = rng.uniform(1.5, 5), rng.uniform(0.05, 0.25) if snow else rng.uniform(0.15, 0.6)
        lone = rng.choice(driven) if rng.random() < 0.3 else None  # an open differential spins one wheel
        for wheel in driven:
            phase = 2 * np.pi * hertz * age_s + rng.uniform(0, 7) + 0.8 * wander(rng, age_s, 0.3)
            ripple = depth * np.sin(phase) * (1 + 0.3 * wander(rng, age_s, 0.2)) + 0.07 * wander(rng, age_s, 0.025)
            share = rng.uniform(0.8, 1.1) if lone in (None, wheel) else rng.uniform(0, 0.3)
            speeds[start:stop, wheel] += share * swell * (1 + ripple).clip(-0.1)


def add_abs(rng: Generator, motion: Motion, speeds: np.ndarray) -> None:
    for span in _spans(-motion.acceleration_mps2 > rng.uniform(0.6, 0.85) * motion.grip_mps2):
        depth, rest_s = rng.uniform(0.03, 0.16), rng.uniform(0.05, 0.6)
        age_s = motion.times_s[span] - motion.times_s[span.start]
        swell = _swell(len(age_s), 0.1, 0.1)
        for wheel in range(4):
            speeds[span, wheel] *= 1 - swell * depth * 0.12 * (1 + wander(rng, age_s, 0.07))
            start = span.start + int(rng.exponential(rest_s) / STEP_S)
            while start < span.stop:
                width = int(rng.uniform(0.08, 0.32) / STEP_S)
                dip = np.sin(np.pi * np.linspace(0, 1, width) ** rng.uniform(0.8, 1.5)) ** 2
                part = speeds[start : start + width, wheel]
                # A wheel's inertia limits how fast the brake can slow it.
                size_mps = min(depth * rng.lognormal(0, 0.55) * (part[0] + 4), 30 * width * STEP_S)
                part -= size_mps * dip[: len(part)]
                start += width + int(rng.exponential(rest_s) / STEP_S)


def _hard_turns(motion: Motion, least_share: float) -> Iterator[slice]:
    return _spans(abs(motion.curvature_per_m) * motion.speed_mps**2 > least_share * motion.grip_mps2)


def add_lifted_wheel(rng: Generator, motion: Motion, chassis: Chassis, speeds: np.ndarray) -> None:
    """In a hard turn on a dry road the inner rear wheel may leave it. It then races if driven, and else runs down."""
    for span in _hard_turns(motion, 0.75):
        if motion.grip_mps2[span.start] < 0.8 * GRAVITY_MPS2 or rng.random() < 0.75:
            continue
        wheel = 2 if motion.curvature_per_m[span.start] > 0 else 3
        part = speeds[span, wheel][: int(rng.uniform(0.3, 1.2) / STEP_S)]
        age_s = np.arange(len(part)) * STEP_S
        change_mps = age_s * (rng.uniform(3, 10) if wheel in chassis.driven_wheels else -rng.uniform(1, 10))
        part += np.maximum(change_mps, -part) * _swell(len(part), STEP_S, rng.uniform(0.05, 0.15))


def add_handbrake(rng: Generator, motion: Motion, speeds: np.ndarray) -> None:
    """The rear wheels lock as the car turns in, and the road spins them up again."""
    for span in _hard_turns(motion, 0.55):
        if 5 < motion.speed_mps[span.start] < 16 and rng.random() < 0.06:
            steps = int(rng.uniform(0.5, 1.3) / STEP_S)
            for wheel in (2, 3):
                part = speeds[span.start : span.start + steps, wheel]
                part *= 1 - smooth(_swell(steps, rng.uniform(0.15, 0.35), rng.uniform(0.12, 0.3)), 0.04)[: len(part)]


def add_gear_kicks(rng: Generator, motion: Motion, chassis: Chassis, speeds: np.ndarray) -> None:
    """A racing gearbox shifts with no clutch, which jolts the driven wheels and leaves the shafts ringing."""
    age_s = np.arange(0, 0.6, STEP_S)
    busy = np.flatnonzero((abs(motion.acceleration_mps2) > 0.8) & (motion.speed_mps > 4))
    for start in rng.choice(busy, rng.poisson(len(busy) * STEP_S * 0.15)):
        ring = np.sin(2 * np.pi * rng.uniform(7, 14) * age_s)
        ring *= np.exp(-age_s / rng.uniform(0.03, 0.06)) + 0.2 * np.exp(-age_s / 0.2)
        size_mps = chassis.gear_kick_mps * rng.uniform(0.2, 1) * np.sign(motion.acceleration_mps2[start])
        for wheel in chassis.driven_wheels:
            part = speeds[start : start + len(ring), wheel]
            part += (size_mps * rng.uniform(0.75, 1) * ring)[: len(part)]


def lock_axle(rng: Generator, motion: Motion, chassis: Chassis, speeds: np.ndarray) -> None:
    """A limited-slip differential ties its wheels together as it carries torque; a locked one always does."""
    pair = speeds[:, :2] if chassis.driven == "front" else speeds[:, 2:]
    torque = smooth(abs(motion.acceleration_mps2), 0.2).clip(0, 2) / 2
    lock = chassis.axle_lock * (1 if chassis.axle_lock == 1 else 0.3 + 0.7 * torque)
    half_mps = lock * (pair[:, 1] - pair[:, 0]) / 2
    # Dragged round a tight turn, the tyres grip and let go in jerks.
    jerks = rng.uniform(0, 0.8) * (abs(smooth(half_mps, 0.3)) - 0.2).clip(0, 1) * wander(rng, motion.times_s, 0.04)
    pair += np.column_stack([half_mps, -half_mps]) + jerks[:, None]
