"""What clean driving says about the car itself: tyre sizes, proportions and the driven axle."""

import numpy as np

from ..edge.wheels.turn import to_centre
from .updates import Updates

STEADY_KPH_S = (1.5, 4.0)  # a driven tyre slips by under 0.3% below the first; the second is the fall-back
MIN_RATIO_KPH = 15.0  # slower than this, a sensor's resolution is as large as a difference in tyres
MAX_STAGGER = 0.19  # one axle's tyres 15% smaller make it turn 18% faster
HALF_TRUST_S = 2.0  # of straight driving, at which the ratios get half of their measured size


def centred_kph(updates: Updates, wheelbase_per_track: float) -> np.ndarray:
    """Each wheel's word on the speed at the middle of the rear axle, as [row, wheel]."""
    return np.column_stack(
        [to_centre(wheel, updates.kph[:, wheel], updates.lateral_kph, wheelbase_per_track) for wheel in range(4)]
    )


def fit_stagger(updates: Updates) -> np.ndarray:
    """The factors that make the axles agree, if their tyres are of different sizes. They meet half way."""
    kph = updates.smooth_kph
    rolling = (kph.min(1) > 0.3 * updates.top_kph) & (kph.min(1) > 0)
    if updates.seconds(rolling) < HALF_TRUST_S:
        return np.ones(4)
    gaps = np.log(kph[rolling, 2:].sum(1) / kph[rolling, :2].sum(1))
    low, gap, high = np.quantile(gaps, (0.3, 0.5, 0.7))
    # Wheelspin and lies come and go, and a tyre keeps its size.
    staggered = np.log(1.02) < abs(gap) < np.log(1 + MAX_STAGGER) and high - low < 0.02
    return np.exp(gap * staggered * np.array([0.5, 0.5, -0.5, -0.5]))


def fit_ratios(updates: Updates) -> tuple[float, ...] | None:
    """The factors that make the four wheels agree in straight, steady driving."""
    return next(filter(None, (_ratios(updates, limit_kph_s) for limit_kph_s in STEADY_KPH_S)), None)


def _ratios(updates: Updates, limit_kph_s: float) -> tuple[float, ...] | None:
    kph = updates.smooth_kph
    steady = (kph.min(1) > MIN_RATIO_KPH) & (abs(updates.acceleration_kph_s) < limit_kph_s)
    logs = np.log(np.maximum(kph, 1))
    bend = (logs[:, 1] + logs[:, 3] - logs[:, 0] - logs[:, 2]) / 2
    # Unequal tyres look like a constant bend. A road is straight more often than it has any one curvature.
    steady &= abs(bend) < 0.025
    if not steady.any():
        return None
    ordered = np.sort(bend[steady])
    crowd = np.searchsorted(ordered, ordered + 0.002) - np.searchsorted(ordered, ordered - 0.002)
    straight = steady & (abs(bend - ordered[crowd.argmax()]) < 0.003)
    seconds = updates.seconds(straight)
    if seconds < HALF_TRUST_S:
        return None
    sizes = np.median(logs[straight] - logs[straight].mean(1, keepdims=True), axis=0)
    sides = np.array([-0.5, 0.5, -0.5, 0.5])
    # One long bend can still pass for straight, so what both axles share across the car needs more evidence.
    shared = sides * (sides @ sizes)
    sizes = (sizes - shared) * _trust(seconds, HALF_TRUST_S) + shared * _trust(seconds, 4 * HALF_TRUST_S)
    return tuple(np.exp(np.median(sizes) - sizes).tolist())


def _trust(seconds: float, half_s: float) -> float:
    return seconds**2 / (seconds**2 + half_s**2)


def _slow_turns(updates: Updates) -> np.ndarray:
    """Turns that are tight enough to measure, and slow enough that the tyres go where they point."""
    speed_kph = updates.speed_kph
    tight = abs(updates.lateral_kph) > np.maximum(0.1 * speed_kph, 0.5)
    gentle = (abs(updates.lateral_kph) * speed_kph < 45) & (abs(updates.acceleration_kph_s) < 5)  # about 0.2 g and less
    return tight & gentle & (updates.smooth_kph.min(1) > 3)


def fit_turning(updates: Updates) -> float | None:
    """(wheelbase / track) squared, from front^2 - rear^2 on each side. It is negative if the axles are swapped."""
    turns = _slow_turns(updates)
    if updates.seconds(turns) < 1.5:
        return None
    squares = updates.smooth_kph[turns] ** 2
    return float(np.median((squares[:, :2] - squares[:, 2:]).mean(1) / updates.lateral_kph[turns] ** 2))


def sides_disagree(updates: Updates) -> bool:
    """Whether the two axles turn opposite ways, as they do when left and right are swapped on one."""
    turns, kph = _slow_turns(updates), updates.smooth_kph
    return updates.seconds(turns) > 1.5 and np.mean(((kph[:, 1] - kph[:, 0]) * updates.lateral_kph)[turns] < 0) > 0.9


def axles_are_open(updates: Updates) -> bool:
    """Whether both axles follow the turns. The wheels of a locked axle keep one speed."""
    kph = updates.smooth_kph
    least_kph, most_kph = np.sort(abs(kph[:, 1::2] - kph[:, ::2]), axis=1).T
    turns = (most_kph > 0.5 + 0.01 * updates.speed_kph) & (kph.min(1) > 3)
    return updates.seconds(turns) > 1.5 and bool(np.median(least_kph[turns] / most_kph[turns]) > 0.5)


def fit_driven(updates: Updates, wheelbase_per_track: float) -> str:
    """The axle that runs ahead of the other as the car pulls harder."""
    speed_kph, pull_kph_s = updates.speed_kph, updates.acceleration_kph_s
    centred = updates.smoothed(centred_kph(updates, wheelbase_per_track))
    lead = (centred[:, :2].mean(1) - centred[:, 2:].mean(1)) / np.maximum(speed_kph, 1)
    usable = (speed_kph > 10) & (abs(updates.lateral_kph) < 0.05 * speed_kph)
    spinning = usable & (pull_kph_s > 4) & (abs(lead) > 0.04)
    if updates.seconds(spinning) > 1 and abs(bias := np.sign(lead[spinning]).mean()) > 0.9:
        return "front" if bias > 0 else "rear"
    # Moderate pull shows the usual layout: many cars engage the second axle only under full throttle.
    pulling, rolling = usable & (pull_kph_s > 1.5) & (pull_kph_s < 7), usable & (abs(pull_kph_s + 0.5) < 1.5)
    if updates.seconds(pulling) < 2 or updates.seconds(rolling) < 1:
        return "unknown"
    more_kph_s = np.median(pull_kph_s[pulling]) - np.median(pull_kph_s[rolling])
    slip_per_kph_s = (np.median(lead[pulling]) - np.median(lead[rolling])) / more_kph_s
    if abs(slip_per_kph_s) > 0.0006:  # a lone driven axle slips by 0.3 to 1.2% for each m/s^2, or 3.6 km/h a second
        return "front" if slip_per_kph_s > 0 else "rear"
    return "all" if abs(slip_per_kph_s) < 0.0003 and updates.seconds(pulling) > 5 else "unknown"
