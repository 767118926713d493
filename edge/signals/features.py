"""What the signal models see, defined once for numpy and for TensorFlow.

A window is [lags, signals], in units of each signal's span. The default model gets a block of features for each signal:
its level, its changes over each lag, and how far it lies from each of its forecasts. They are companded, so that INT8
holds both small and large ones, and given with and without their sign.
"""

import io
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from .mixture import LONG_VIEW, SHORT_ROW, VIEWS, Forecaster, Mixture
from .regression import error_weights, regressors

TICK_S = 0.02
LAGS = (0, 1, 2, 4, 8, 16, 32, 64, 128)
PAPER_TICK_S = 0.1
PAPER_LAGS = tuple(range(99, -1, -1))
PAPER_LIMITS = (-16.0, 16.0)  # standard deviations
FEATURE_LIMIT = 5.0
FINEST = 0.004  # of the span: where the companding turns from linear to logarithmic
_ERROR_GAIN, _LEVEL_GAIN = 30.0, 3.0
# Logits taken off for each factor of e by which the other signals are strange. The limit keeps an attacker who makes
# them strange from hiding a large lie.
CAUTION, MOST_CAUTION = 3.0, 6.0
# Each row takes a difference within the window: between neighbours at first, and then from now.
_ROWS = np.eye(len(LAGS), dtype=np.float32)
_CHANGES = np.array([_ROWS[row - 1 if row < 4 else 0] - _ROWS[row] for row in range(1, len(LAGS))])


class Numpy:
    """numpy without the wrappers around its functions, which cost more than the arithmetic on one window."""

    sum, max, reshape, transpose = np.add.reduce, np.maximum.reduce, np.ndarray.reshape, np.ndarray.transpose
    concatenate, maximum, minimum = np.concatenate, np.maximum, np.minimum
    arcsinh, exp, log, log1p, sqrt = np.arcsinh, np.exp, np.log, np.log1p, np.sqrt


class Reading(NamedTuple):
    features: Any  # [batch, features]; past FEATURE_LIMIT, the INT8 input saturates
    caution: Any  # [batch, signals]: what to take off each logit because the driving is unlike the training
    errors: Any  # [batch, signals]: each level less its forecast


Reader = Callable[[Any, Any], Reading]  # from numpy or TensorFlow, and windows [batch, lags, signals]


def all_known(signals: int) -> np.ndarray:
    return np.ones((VIEWS, signals), bool)


class FeatureMap(NamedTuple):
    weights: np.ndarray
    means: np.ndarray
    covariances: np.ndarray
    steps: np.ndarray  # each signal's resolution
    # Of the regressors. A stored bundle may have none, and its network then reads fewer features.
    window_mean: np.ndarray | None = None
    window_covariance: np.ndarray | None = None

    @property
    def limits(self) -> tuple[float, float]:
        return -20.0, 21.0  # a short training log may span a small part of what a signal does

    def _regression(self, known: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
        """A matrix and a bias, from the regressors to each signal's level and the errors of its linear forecasts."""
        if self.window_mean is None or self.window_covariance is None:
            return None
        errors = error_weights(self.window_covariance, known, np.maximum(self.steps, FINEST))
        levels = _LEVEL_GAIN * np.eye(len(errors), len(self.steps))[:, None]
        matrix = np.concatenate([levels, errors], axis=1).reshape(len(errors), -1)
        return matrix.astype(np.float32), (-self.window_mean @ matrix).astype(np.float32)

    def reader(self, known: np.ndarray) -> Reader:
        """`known` [views, signals] says which inputs count. A signal with none has a block of zeros."""
        forecaster, regression = Forecaster(Mixture(*self[:3]), known), self._regression(known)
        finest = np.maximum(self.steps, FINEST * np.sqrt(np.maximum(LAGS[1:], 4) / 4)[:, None])
        per_change = (1 / finest).astype(np.float32)
        per_change[SHORT_ROW + 1 :] *= known[LONG_VIEW]
        present, counted = known[0].astype(np.float32), known.astype(np.float32)

        def read(xp: Any, windows: Any) -> Reading:
            forecast = forecaster(xp, windows)
            wide = [
                (_CHANGES @ windows) * per_change,
                forecast.standard_errors,
                forecast.errors * (_ERROR_GAIN * counted),
            ]
            if regression:
                matrix, bias = regression
                linear = regressors(xp, windows) @ matrix + bias
                wide.append(xp.reshape(linear, (-1, len(bias) // len(present), len(present))))
            signed = xp.arcsinh(xp.concatenate(wide, axis=1))
            blocks = [signed, forecast.surprise[:, None] - 2, forecast.strangeness[:, None]]
            rows = xp.concatenate([*blocks, abs(signed)] if regression else blocks, axis=1) * present
            features = xp.reshape(xp.transpose(rows, (0, 2, 1)), (-1, rows.shape[1] * rows.shape[2]))
            caution = xp.minimum(CAUTION * xp.maximum(forecast.strangeness, 0.0), MOST_CAUTION)
            return Reading(features, caution, forecast.errors[:, 0])

        return read


def pack_map(feature_map: Any) -> bytes:
    out = io.BytesIO()
    np.savez_compressed(out, **{name: part for name, part in feature_map._asdict().items() if part is not None})
    return out.getvalue()
