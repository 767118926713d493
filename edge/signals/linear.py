"""The features of stored bundles that have linear forecasts and no mixture. They need every input."""

from typing import Any, NamedTuple

import numpy as np

from .features import Reader, Reading
from .regression import regressors

CAUTION, STRANGEST = 3.0, 5.0
FORECAST = 9  # within a signal's block: the error of the forecast from the other signals alone


class LinearMap(NamedTuple):
    matrix: np.ndarray  # [inputs, features]
    bias: np.ndarray
    resting: np.ndarray  # each signal's median
    others: np.ndarray  # [signals, signals]: one over each other signal's usual distance from rest; zero for itself

    @property
    def limits(self) -> tuple[float, float]:
        return -2.0, 3.0  # a wilder lie would swamp the forecasts of honest signals

    def reader(self, known: np.ndarray) -> Reader:
        count = len(self.resting)
        block = len(self.bias) // count
        per_error = np.diag(self.matrix[:count, FORECAST::block])

        def read(xp: Any, windows: Any) -> Reading:
            linear = regressors(xp, windows) @ self.matrix + self.bias
            strangeness = xp.max(xp.max(abs(windows - self.resting), axis=1)[:, None] * self.others, axis=2)
            caution = CAUTION * xp.log(xp.minimum(xp.maximum(strangeness, 1.0), STRANGEST))
            return Reading(xp.arcsinh(linear), caution, linear[:, FORECAST::block] / per_error)

        return read
