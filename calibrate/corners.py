"""Which of four wheel speeds belongs to which corner of the car, from the driving alone.

A mirror image drives just as the car does, so left and right are told from each other but not named.
"""

from itertools import pairwise, permutations

import numpy as np

from ..firmware_interface.units import KPH_PER_MPS
from .status_signals import fit_period_s
from .updates import GAP_S, Updates, sampled

Order = tuple[int, ...]  # the columns of front left, front right, rear left, rear right
ORDERS = [order for order in permutations(range(4)) if order[0] < order[1]]

WHEELBASES_M = np.arange(1.9, 4.1, 0.04)  # from a city car's to a long van's
_NO_WHEELBASES_M = np.concatenate([np.linspace(-12, -4.5, 12), np.linspace(4.5, 12, 12)])
SQUARED_PROPORTIONS = (1.8, 2.3, 2.9, 3.6, 4.5, 6.0)  # (wheelbase / track) squared
MIN_TURN_S = 1.5
CLEAR_RATIO = 3.0  # by which the next best order must miss
ECHO_SIGMAS = 4.0
_CHANCE_SIGMAS = 2.5  # what the loudest of so many wheelbases reaches with no echo
_BANDS_KPH = (3, 12, 25, 50, 90, 400)
_LEAST_LAG = 3
_BAND_ROWS = 15_000
CLEAR_SIGMAS = 3.0  # by which the best order must lead
_BLOCK_S = 4.0
_RINGING_S = 0.35


def _tyre_ratios(updates: Updates) -> np.ndarray:
    """How fast each wheel turns, beside the others: most fast driving is nearly straight."""
    kph = updates.smooth_kph[updates.speed_kph >= 0.5 * np.quantile(updates.speed_kph, 0.98)]
    return np.median(kph / np.maximum(kph.mean(1, keepdims=True), 1), axis=0).clip(0.5)


def order_by_turns(updates: Updates) -> Order | None:
    """In a tight turn the outer wheels outrun the inner, and the front outrun the rear by a known amount."""
    if updates.seconds(updates.speed_kph > 3) < MIN_TURN_S:
        return None
    ratios = _tyre_ratios(updates)
    order = _order_by_turns(updates, ratios)
    # Tyres differ by axle, not by side. Then the drive was mostly one turn, as in a car park.
    if order and abs(ratios[list(order)] @ (-0.5, 0.5, -0.5, 0.5)) > 0.015:
        return _order_by_turns(updates, np.ones(4))
    return order


def _order_by_turns(updates: Updates, ratios: np.ndarray) -> Order | None:
    kph = updates.smoothed(updates.kph, 0.5) / ratios
    ordered = np.sort(kph, axis=1)
    # Between the slow pair and the fast pair, so that one wheel that spins or locks makes no turn.
    parting_kph, mean_kph = (ordered[:, 2:] - ordered[:, :2]).mean(1), kph.mean(1)
    gentle = (parting_kph * mean_kph < 70) & (abs(updates.acceleration_kph_s) < 6)  # tyres go where they point
    turns = gentle & (ordered[:, 0] > 3) & (parting_kph > np.maximum(0.07 * mean_kph, 0.5))
    if updates.seconds(turns) < MIN_TURN_S:
        return None

    def miss(order: Order) -> float:
        front, rear = kph[turns][:, order[:2]], kph[turns][:, order[2:]]
        errors = (abs(front - np.sqrt(rear**2 + k * np.diff(rear) ** 2)).mean(1) for k in SQUARED_PROPORTIONS)
        return min(float(np.median(error / parting_kph[turns])) for error in errors)

    best, rival = sorted(ORDERS, key=miss)[:2]
    return best if miss(best) < min(0.15, miss(rival) / CLEAR_RATIO) else None


def _evenly_spaced(updates: Updates) -> Updates:
    """At the sender's own period, with the frames that a logger lost filled in."""
    times_s = updates.times_s
    period_s = fit_period_s(times_s, np.ones(len(times_s), bool)) or GAP_S
    stretches = np.split(times_s, np.flatnonzero(np.diff(times_s) > GAP_S) + 1)
    even_s = np.concatenate([np.arange(own[0], own[-1], period_s) for own in stretches])
    even_s = even_s[~np.isnan(sampled((times_s, times_s), even_s, 4 * period_s))]
    return Updates(even_s, np.column_stack([np.interp(even_s, times_s, kph) for kph in updates.kph.T]))


def _jolts(updates: Updates) -> np.ndarray:
    """What the road adds to each wheel: the part of its speed that its own last readings do not foretell.

    That removes the ringing of the suspension and the beat of a tyre that is out of round, which also pass for echoes.
    """
    ripple = updates.kph - updates.smoothed(updates.kph, 0.3)
    per_s = len(ripple) / updates.seconds()
    lags = max(round(_RINGING_S * per_s), 3)
    jolts = np.zeros_like(ripple)
    size = round(_BLOCK_S * per_s)
    for start in range(0, len(ripple) - 4 * lags, size):
        for wheel in range(4):
            past = np.lib.stride_tricks.sliding_window_view(ripple[start : start + size + lags, wheel], lags + 1)
            gram = past.T @ past
            weights = np.linalg.solve(gram[:-1, :-1] + (1e-3 * gram[0, 0] + 1e-9) * np.eye(lags), gram[:-1, -1])
            jolts[start + lags : start + lags + len(past), wheel] = past[:, -1] - past[:, :-1] @ weights
    return (jolts / (np.sqrt(updates.smoothed(jolts**2, 15.0).clip(0)) + 1e-3)).clip(-6, 6)


def _echo_sigmas(updates: Updates) -> np.ndarray:
    """For each order, how clearly each rear wheel meets the bumps that its front wheel met a wheelbase earlier.

    The axles answer a bump each in its own way, so the echo may have either sign, and its shape changes with speed.
    """
    jolts = _jolts(updates)
    along_m = np.cumsum(updates.smoothed(updates.steps_s) * updates.speed_kph.clip(0) / KPH_PER_MPS)
    fl, fr, rl, rr = np.transpose(ORDERS)

    def alike(rows: np.ndarray, ahead_m: float) -> np.ndarray:
        later = np.column_stack([np.interp(along_m[rows] + ahead_m, along_m, jolt) for jolt in jolts.T])
        pairs = jolts[rows].T @ later
        return pairs[fl, rl] + pairs[fr, rr]

    squares = np.zeros(len(ORDERS))
    # An echo within a few readings cannot be told from the bump itself.
    fastest_kph = KPH_PER_MPS * WHEELBASES_M[0] / (_LEAST_LAG * np.median(updates.steps_s))
    for low_kph, high_kph in pairwise(np.minimum(_BANDS_KPH, fastest_kph)):
        rows = np.flatnonzero((low_kph < updates.speed_kph) & (updates.speed_kph <= high_kph))[:_BAND_ROWS]
        if updates.seconds(rows) > _BLOCK_S:
            chance = np.mean([alike(rows, ahead_m) ** 2 for ahead_m in _NO_WHEELBASES_M])
            loudest = np.max([alike(rows, wheelbase_m) ** 2 for wheelbase_m in WHEELBASES_M], axis=0)
            squares += (loudest / (chance + 1e-9) - _CHANCE_SIGMAS**2).clip(0)
    return np.sqrt(squares)


def _slip_and_twist(updates: Updates) -> tuple[np.ndarray, np.ndarray]:
    """For each order: how much its axles part as the car pulls, and by how much they disagree about the bend."""
    rows = updates.speed_kph > 3
    kph, speed_kph = updates.smoothed(updates.kph, 0.5)[rows] / _tyre_ratios(updates), updates.speed_kph[rows]
    causes = np.column_stack([speed_kph, speed_kph * updates.acceleration_kph_s[rows]])
    slips, twists = [], []
    for order in ORDERS:
        gaps = kph[:, order] @ np.array([[1, 1, -1, -1], [1, -1, -1, 1]]).T
        fit = np.linalg.lstsq(causes, gaps, rcond=None)[0]
        axles, twist = (gaps - causes @ fit).std(0)
        explained = 1 - (axles / (gaps[:, 0].std() + 1e-9)) ** 2
        slips.append(abs(fit[1, 0]) * (explained > 0.3))  # with all wheels driven, what is left is chance
        twists.append(twist + 1e-9)
    return np.array(slips), np.array(twists)


def order_by_bumps(updates: Updates) -> Order | None:
    """For driving with no tight turn."""
    if updates.seconds(updates.speed_kph > 3) < 10:
        return None
    even = _evenly_spaced(updates)
    if even.seconds() < 10:
        return None
    sigmas = _echo_sigmas(even)
    slips, twists = _slip_and_twist(updates)
    # A rigid car cannot twist, and its driven wheels share an axle. Neither says which end is the front.
    scores = sigmas + CLEAR_SIGMAS * (np.log2(twists.min() / twists).clip(-1) + slips / (slips.max() or 1))
    rival, best = np.argsort(scores)[-2:]
    clear = sigmas[best] > max(ECHO_SIGMAS, np.median(sigmas) + 2) and scores[best] - scores[rival] > CLEAR_SIGMAS
    return ORDERS[best] if clear else None
