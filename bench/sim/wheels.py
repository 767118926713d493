"""How fast a simulated car's wheels turn: geometry, slip and the road."""

import numpy as np
from numpy.random import Generator

from . import stunts
from .chassis import DRIVE_SHARES, Chassis
from .motion import GRAVITY_MPS2, STEP_S, Motion, smooth, wander

SIDES = np.array([-1, 1, -1, 1])  # left wheels are on the inside of a left turn


def _rolling_mps(motion: Motion, chassis: Chassis) -> np.ndarray:
    yaw_rps = motion.curvature_per_m * motion.speed_mps
    speeds = motion.speed_mps[:, None] + yaw_rps[:, None] * SIDES * chassis.track_m / 2
    sideways = yaw_rps * chassis.wheelbase_m - motion.speed_mps * motion.side_slip_rad.clip(-0.15, 0.15)
    front_slip_rad = 0.07 * yaw_rps * motion.speed_mps / motion.grip_mps2
    speeds[:, :2] = np.hypot(speeds[:, :2], sideways[:, None]) * np.cos(front_slip_rad)[:, None]
    return speeds


def _slip(rng: Generator, motion: Motion, chassis: Chassis) -> np.ndarray:
    pull_g = (motion.acceleration_mps2 + 0.12 + 0.0004 * motion.speed_mps**2) / GRAVITY_MPS2
    pull_g += rng.uniform(0, 0.04) * wander(rng, motion.times_s, 15)  # hills
    lateral_g = (motion.curvature_per_m * motion.speed_mps**2 / GRAVITY_MPS2)[:, None] * SIDES
    front_brake = rng.uniform(0.4, 0.7)
    braking = np.array([front_brake, front_brake, 1 - front_brake, 1 - front_brake])
    force_g = (
        pull_g.clip(-0.06)[:, None] * DRIVE_SHARES[chassis.driven] + (pull_g + 0.06).clip(None, 0)[:, None] * braking
    )
    load = (1 + rng.uniform(0.2, 0.6) * lateral_g).clip(0.4)
    # The loaded outer tyres also roll on a smaller radius.
    return chassis.slip_per_g * force_g / load + rng.uniform(-0.002, 0.008) * lateral_g


def _add_bumps(rng: Generator, motion: Motion, chassis: Chassis, speeds: np.ndarray) -> None:
    age_s = np.arange(0, 0.45, STEP_S)
    for start in rng.integers(len(speeds), size=rng.poisson(motion.times_s[-1] * rng.exponential(0.22))):
        speed_mps = motion.speed_mps[start]
        if speed_mps < 0.5:
            continue
        size_mps = min(rng.lognormal(-1.0, 0.75), 2.0) * min(1, 0.25 + speed_mps / 14) * rng.choice((-1, 1, 1))
        hertz, decay_s = rng.uniform(6, 17), rng.uniform(0.025, 0.11)
        if speed_mps < 8 and rng.random() < 0.4:  # a kerb or a hump, taken slowly
            hertz, decay_s = hertz / 3, 0.06 + decay_s
        ring = np.sin(2 * np.pi * hertz * age_s) * np.exp(-age_s / decay_s) * (age_s * hertz * 4).clip(0, 1)
        sides = rng.permutation([1, rng.choice((0, rng.random(), 1))])
        for wheel in range(4):
            at = start + int(wheel // 2 * chassis.wheelbase_m / speed_mps / STEP_S)
            part = speeds[at : at + len(ring), wheel]
            part += (size_mps * sides[wheel % 2] * rng.uniform(0.5, 1.3) / ring.max() * ring)[: len(part)]
    # Under load, a wheel that a bump has unloaded slips for a moment.
    loaded = np.flatnonzero((abs(motion.acceleration_mps2) > 1) & (motion.speed_mps > 3))
    for start in rng.choice(loaded, rng.poisson(len(loaded) * STEP_S * 0.08)):
        pulling = motion.acceleration_mps2[start] > 0
        wheel = int(rng.choice(chassis.driven_wheels) if pulling else rng.integers(4))
        width = int(rng.uniform(0.06, 0.3) / STEP_S)
        part = speeds[start : start + width, wheel]
        shape = np.hanning(width) * (1 + 0.4 * wander(rng, np.arange(width) * STEP_S, 0.03))
        part += (1 if pulling else -1) * rng.uniform(0.02, 0.08) * part[0] * shape[: len(part)]


def _road_noise(rng: Generator, motion: Motion, chassis: Chassis) -> np.ndarray:
    times_s, speed_mps = motion.times_s, motion.speed_mps
    white = rng.standard_normal((len(times_s), 4))
    shake = 2.2 * (smooth(white, 0.025) - smooth(white, 0.09)) + rng.uniform(0.1, 0.8) * white
    roughness = np.exp(rng.normal(-3.9, 0.5) + 0.55 * wander(rng, times_s, rng.uniform(0.7, 5))).clip(0, 0.2)
    noise = shake * (roughness * (speed_mps / 12) ** rng.uniform(0.5, 1))[:, None]
    # No tyre or tone ring is quite round, and the drive line winds up and rings.
    turns_rad = speed_mps.cumsum()[:, None] * STEP_S / 0.32 * chassis.tyre_ratios + rng.uniform(0, 7, 4)
    noise += speed_mps[:, None] * rng.exponential(chassis.runout, 4).clip(0, 0.012) * np.sin(turns_rad)
    jerk_mps3 = smooth(abs(np.gradient(motion.acceleration_mps2, STEP_S)), 0.5).clip(0, 8)
    shuffle = rng.uniform(0, 0.025) * jerk_mps3 * np.sin(2 * np.pi * rng.uniform(2, 9) * times_s)
    return noise + (shuffle * np.minimum(speed_mps, 1))[:, None] * DRIVE_SHARES[chassis.driven]


def wheel_speeds_kph(rng: Generator, motion: Motion, chassis: Chassis) -> np.ndarray:
    """One row for each of the motion's times: front left, front right, rear left, rear right."""
    speeds = _rolling_mps(motion, chassis) * (1 + _slip(rng, motion, chassis)) * chassis.tyre_ratios
    stunts.add_wheelspin(rng, motion, chassis, speeds)
    stunts.add_abs(rng, motion, speeds)
    _add_bumps(rng, motion, chassis, speeds)
    (rare,) = rng.spawn(1)
    stunts.add_lifted_wheel(rare, motion, chassis, speeds)
    stunts.add_handbrake(rare, motion, speeds)
    if chassis.gear_kick_mps:
        stunts.add_gear_kicks(rare, motion, chassis, speeds)
    if chassis.axle_lock:
        stunts.lock_axle(rare, motion, chassis, speeds)
    speeds = 3.6 * (speeds + _road_noise(rng, motion, chassis)).clip(0)
    return speeds * (np.array(DRIVE_SHARES[chassis.driven]) > 0) if motion.on_rollers else speeds
