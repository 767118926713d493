"""The weights of the recovered speed, for each class of untrusted wheels, in traction and in braking."""

from itertools import combinations

import numpy as np

from ..edge.wheels.config import CLASS_MASKS
from ..edge.wheels.recovery import default_weights
from .geometry import centred_kph
from .updates import Updates

MIN_SECONDS = 5.0
MIRROR = (1, 0, 3, 2)
# A log shows little of the wheelspin and skids that the defaults are made for. So moving a weight by 1 costs as
# much as this squared error, in (km/h)^2 x s, plus a little for each second, which no length of log outweighs.
PRIOR_KPH2_S = 2.0
PRIOR_KPH2 = 0.02


def simplex_fit(gram: np.ndarray, pull: np.ndarray, allowed: list[int]) -> np.ndarray:
    """The weights that minimise w'Gw - 2 pull'w: not negative, summing to 1, and zero outside `allowed`.

    With four wheels it is quickest, and exact, to solve on every face of the simplex and keep the best.
    """
    options = []
    for size in range(1, len(allowed) + 1):
        for face in map(list, combinations(allowed, size)):
            system = np.block([[gram[np.ix_(face, face)], np.ones((size, 1))], [np.ones(size), 0]])
            weights = np.zeros(4)
            weights[face] = np.linalg.solve(system, [*pull[face], 1])[:size]
            if weights.min() >= 0:
                options.append(weights)
    return min(options, key=lambda weights: weights @ gram @ weights - 2 * pull @ weights)


def _fit_class(kph: np.ndarray, target_kph: np.ndarray, seconds: float, mask: int, default: np.ndarray) -> np.ndarray:
    errors = kph - target_kph[:, None]
    prior = PRIOR_KPH2 + PRIOR_KPH2_S / seconds
    squares = errors.T @ errors / len(errors)
    # A car is the same on both sides. That one side met more bumps in this log says nothing of the next drive.
    gram = (squares + squares[np.ix_(MIRROR, MIRROR)]) / 2 + prior * np.eye(4)
    return simplex_fit(gram, prior * default, [wheel for wheel in range(4) if not mask >> wheel & 1])


def fit_weights(
    updates: Updates, wheelbase_per_track: float, driven: str, braking: np.ndarray, reference_kph: np.ndarray | None
) -> tuple[dict[str, list[list[float]]] | None, list[str]]:
    """The weights, and the phases that there was enough driving to fit. The other phases keep the defaults."""
    weights = {phase: np.array(table, float) for phase, table in default_weights(driven).items()}
    centred = centred_kph(updates, wheelbase_per_track)
    usable = updates.speed_kph > 5
    if reference_kph is not None:
        usable &= ~np.isnan(reference_kph)
    fitted = []
    for phase, rows in (("traction", usable & ~braking), ("braking", usable & braking)):
        if (seconds := updates.seconds(rows)) < MIN_SECONDS:
            continue
        table, kph = weights[phase], centred[rows]
        # With no reference, the defaults say which wheels follow the road, and smoothing shows which are noisy.
        truth_kph = (updates.smoothed(centred @ table[0]) if reference_kph is None else reference_kph)[rows]
        table[0] = _fit_class(kph, truth_kph, seconds, 0, table[0])
        # The other classes aim at the speed that all four give, so that leaving a wheel out moves it little.
        for index, mask in enumerate(CLASS_MASKS[1:-1], 1):
            table[index] = _fit_class(kph, kph @ table[0], seconds, mask, table[index])
        fitted.append(phase)
    return ({phase: table.tolist() for phase, table in weights.items()} if fitted else None), fitted
