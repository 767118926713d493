"""How a simulated car's body moves: speed, turning and side slip, on a fine time grid."""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

STEP_S = 0.005
GRAVITY_MPS2 = 9.81


@dataclass(frozen=True)
class Style:
    speeds_kph: tuple[float, float]
    effort: float  # typical share of the grip that the driver uses
    stop_share: float  # of changes of speed, those that end standing
    turn_share: float


STYLES = {
    "parking": Style((1, 14), 0.08, 0.45, 0.75),
    "town": Style((10, 70), 0.15, 0.2, 0.45),
    "motorway": Style((65, 170), 0.09, 0.0, 0.3),
    "hard": Style((15, 140), 0.65, 0.2, 0.55),
}
MIXED_SHARES = {"parking": 0.17, "town": 0.43, "motorway": 0.18, "hard": 0.22}
SCENARIOS = ("mixed", *STYLES, "straight", "dynamometer")


@dataclass(frozen=True)
class Motion:
    times_s: np.ndarray
    speed_mps: np.ndarray  # at the middle of the rear axle; never negative
    direction: np.ndarray  # -1 while reversing
    acceleration_mps2: np.ndarray
    curvature_per_m: np.ndarray  # positive to the left
    side_slip_rad: np.ndarray  # of the rear axle
    grip_mps2: np.ndarray
    on_rollers: bool = False  # only the driven wheels turn, and the speed is that of the rollers


def smooth(values: np.ndarray, width_s: float) -> np.ndarray:
    """A moving average along the first axis."""
    width = max(1, round(width_s / STEP_S))
    padded = np.concatenate([values[:1].repeat(width // 2 + 1, 0), values, values[-1:].repeat((width - 1) // 2, 0)])
    sums = padded.cumsum(0)
    return (sums[width:] - sums[:-width]) / width


def wander(rng: Generator, times_s: np.ndarray, every_s: float) -> np.ndarray:
    """Noise of about unit size that changes over `every_s`."""
    knots_s = np.arange(times_s[0] - rng.uniform(0, every_s), times_s[-1] + every_s, every_s)
    return np.interp(times_s, knots_s, rng.standard_normal(len(knots_s)))


def _speed_plan(rng: Generator, seconds: float, scenario: str) -> list[tuple[float, ...]]:
    """Knots of (time, signed speed, grip, effort, share of turns)."""
    knots: list[tuple[float, ...]] = []
    time_s, speed_mps, restyle_s = -3.0, None, -np.inf
    while time_s < seconds + 1 or len(knots) < 2:
        if time_s >= restyle_s:
            name = scenario if scenario in STYLES else rng.choice(list(MIXED_SHARES), p=list(MIXED_SHARES.values()))
            style, restyle_s = STYLES[name], time_s + rng.uniform(20, 60)
            grip_mps2 = GRAVITY_MPS2 * (rng.uniform(0.7, 1.05) if rng.random() < 0.85 else rng.uniform(0.25, 0.7))
        target_mps = 0.0 if rng.random() < style.stop_share else rng.uniform(*style.speeds_kph) / 3.6
        if speed_mps is None:
            speed_mps = target_mps = target_mps * (scenario != "dynamometer")
        elif speed_mps < 0:
            target_mps = 0.0
        elif speed_mps == 0 and style.speeds_kph[0] <= 10 and rng.random() < 0.25:
            target_mps = -rng.uniform(0.5, 4)
        rate_mps2 = grip_mps2 * min(1.0, style.effort * rng.lognormal(0, 0.55))
        if rng.random() < 0.03:
            rate_mps2 = grip_mps2  # an emergency, or a bad start, in any style
        if abs(target_mps) > abs(speed_mps):
            # Only the driven wheels pull, and the engine's power runs out with speed.
            rate_mps2 = min(rate_mps2, 0.65 * grip_mps2, rng.uniform(50, 160) / (abs(speed_mps) + 5))
        change_s = abs(target_mps - speed_mps) / rate_mps2
        longest_s = rng.uniform(1, 9) if target_mps else 12
        if change_s > longest_s:
            target_mps, change_s = speed_mps + (target_mps - speed_mps) * longest_s / change_s, longest_s
        for wait_s in (
            change_s,
            rng.exponential(3.5 if style.effort < 0.5 else 1.2) + 4 * (scenario == "dynamometer" and not knots),
        ):
            knots.append((time_s, speed_mps, grip_mps2, style.effort, style.turn_share))
            time_s, speed_mps = time_s + wait_s + 0.05, target_mps
    return [*knots, (time_s, target_mps, *knots[-1][2:])]


def _straight_plan(rng: Generator, seconds: float) -> list[tuple[float, ...]]:
    """Method A's manoeuvre, over and over: full throttle to 60 km/h, on to 400 m, then full braking."""
    knots: list[tuple[float, ...]] = []
    time_s, top_mps = 0.0, 60 / 3.6
    while time_s < seconds + 1:
        rise_s, fall_s = top_mps / rng.uniform(2.6, 3.1), top_mps / rng.uniform(8, 9)
        level_s = 400 / top_mps - (rise_s + fall_s) / 2
        for speed_mps, wait_s in ((0, 1.5), (0, rise_s), (top_mps, level_s), (top_mps, fall_s)):
            knots.append((time_s, speed_mps, 9.0, 0, 0))
            time_s += wait_s
    return [*knots, (time_s, 0, 9.0, 0, 0)]


def _steering(rng: Generator, times_s: np.ndarray, effort: np.ndarray, turn_share: np.ndarray) -> np.ndarray:
    """Two columns: the share of full lock that the driver wants, and the share of the grip allowed for it."""
    wanted = np.zeros((len(times_s), 2))
    start = -int(rng.uniform(0, 3) / STEP_S)
    while start < len(times_s):
        stop, at = start + int(rng.uniform(1.2, 8) / STEP_S), max(start, 0)
        span = slice(at, max(stop, 0))
        if rng.random() < turn_share[at]:
            side = np.full(len(times_s[span]), rng.choice((-1.0, 1.0)))
            if rng.random() < 0.1 + 0.4 * effort[at]:  # a slalom or a change of lane
                side *= np.sin(2 * np.pi * rng.uniform(0.2, 0.8) * (times_s[span] - times_s[at]))
            share = min(1.0, (0.08 + effort[at]) * rng.lognormal(0, 0.5))
            wanted[span] = side[:, None] * (min(1.0, rng.uniform(0.1, 1.2)), share)
        start = stop
    return smooth(smooth(wanted, rng.uniform(0.35, 1.6)), 0.3)


def plan_motion(rng: Generator, seconds: float, scenario: str, tightest_radius_m: float) -> Motion:
    times_s = np.arange(0, seconds + 0.5, STEP_S)
    on_rollers = scenario == "dynamometer"
    plan = _straight_plan(rng, seconds) if scenario == "straight" else _speed_plan(rng, seconds, scenario)
    knots_s, *columns = np.array(plan).T
    signed_mps, grip_mps2, effort, turn_share = (np.interp(times_s, knots_s, column) for column in columns)
    signed_mps = smooth(smooth(signed_mps, rng.uniform(0.1, 0.9)), 0.1)
    speed_mps = abs(signed_mps)
    # Nobody holds a pedal still, and gear changes interrupt the pull.
    unsteady = rng.uniform(0, 0.25) * wander(rng, times_s, 2.5) + rng.uniform(0, 0.05) * wander(rng, times_s, 0.5)
    speed_mps = (speed_mps + smooth(unsteady, 0.4) * np.minimum(speed_mps / 3, 1)).clip(0)
    acceleration_mps2 = np.gradient(speed_mps, STEP_S)

    lock, share = _steering(rng, times_s, effort, turn_share).T
    spare_grip_mps2 = np.sqrt(np.maximum(grip_mps2**2 - smooth(acceleration_mps2, 0.6) ** 2, 0.1 * grip_mps2**2))
    squared = speed_mps**2 + 0.1
    by_lock, by_grip = lock / tightest_radius_m, share * spare_grip_mps2 / squared
    curvature_per_m = smooth(np.where(abs(by_lock) < abs(by_grip), by_lock, by_grip), 0.15)
    if on_rollers:
        curvature_per_m[:] = 0
    elif scenario != "straight":
        curvature_per_m += rng.uniform(0, 0.2) * wander(rng, times_s, 1.2) / (squared + 30)

    # Near the limit the rear slides out, and the car yaws faster than its path bends.
    used = curvature_per_m * speed_mps**2 / grip_mps2
    slide = np.sign(used) * (abs(used) - 0.7).clip(0) * wander(rng, times_s, 1.0).clip(0, 1.5) * rng.uniform(0, 0.7)
    side_slip_rad = smooth(smooth(0.05 * used + slide, 0.4), 0.2)
    curvature_per_m += np.gradient(side_slip_rad, STEP_S) * speed_mps / (speed_mps**2 + 25)
    direction = np.where(signed_mps < -1e-6, -1, 1)
    return Motion(
        times_s, speed_mps, direction, acceleration_mps2, curvature_per_m, side_slip_rad, grip_mps2, on_rollers
    )
