"""Forecasts of each signal from the others: a mixture of Student's t distributions over clean driving.

Each component is one way of driving, in which the signals are related linearly. The other signals choose among the
components, so the forecast is nonlinear. Heavy tails widen a forecast as the other signals leave all that was seen in
training, and any input can be left out exactly. `xp` is numpy, or TensorFlow under numpy's names.
"""

from typing import Any, NamedTuple

import numpy as np

# A signal has four views: its level, its changes up to two rows of the window, and an unsigned change, since a rate
# such as steering speed often has no sign.
VIEWS = 4
SHORT_ROW, LONG_ROW, UNSIGNED_ROW = 5, 8, 4
LONG_VIEW = 2
FREEDOM = 10.0  # the degrees of freedom of each component
# Neighbouring views are not independent evidence. Counted in full, one component would always take all the weight.
TEMPERING = 0.25
UNKNOWN_VARIANCE = 1e8  # so wide that the value says nothing


def views(xp: Any, windows: Any) -> Any:
    """[batch, lags, signals] to [batch, views * signals]."""
    now = windows[:, 0]
    short, long = now - windows[:, SHORT_ROW], now - windows[:, LONG_ROW]
    return xp.concatenate([now, short, long, abs(now - windows[:, UNSIGNED_ROW])], axis=1)


class Mixture(NamedTuple):
    weights: np.ndarray  # [components]
    means: np.ndarray  # [components, views * signals]
    covariances: np.ndarray


class Forecast(NamedTuple):
    errors: Any  # [batch, views, signals]: received less forecast, in spans
    standard_errors: Any  # the same, in units of the forecast's own spread
    surprise: Any  # [batch, signals]: the log of how far all its views together lie from the forecast
    strangeness: Any  # [batch, signals]: the log of how far the other signals lie from the training; about 0 within it


class Forecaster:
    def __init__(self, mixture: Mixture, known: np.ndarray) -> None:
        """`known` [views, signals] says which inputs count."""
        components, width = mixture.means.shape
        self._shape = shape = (components, *known.shape)
        covariances = mixture.covariances.astype(float) + np.diag(UNKNOWN_VARIANCE * ~known.ravel())
        precisions = np.linalg.inv(covariances)
        # A signal's own block of the precision, inverted, is its covariance given all the other signals.
        given_others = np.linalg.inv(np.einsum("kasbs->ksab", precisions.reshape(shape + known.shape)))
        to_errors = np.einsum("kdas,ksab->kdbs", precisions.reshape(components, width, *known.shape), given_others)
        log_volumes = np.linalg.slogdet(covariances)[1][:, None] - np.linalg.slogdet(given_others)[1]
        log_priors = np.log(mixture.weights)[:, None] - log_volumes / 2
        freedom = FREEDOM + known.sum() - known.sum(axis=0)

        def single(values: np.ndarray) -> np.ndarray:
            return np.ascontiguousarray(values, np.float32)

        self._means, self._precisions = single(mixture.means[:, None]), single(precisions)
        self._to_errors = single(to_errors.reshape(precisions.shape))
        self._sharpness = single(1 / np.einsum("ksaa->kas", given_others)[:, None])
        self._log_priors = single(TEMPERING * (log_priors - log_priors.max(axis=0))[:, None])
        self._decay, self._per_freedom = single(TEMPERING * freedom / 2), single(1 / freedom)

    def __call__(self, xp: Any, windows: Any) -> Forecast:
        """The first axis of the arrays in here is the component, and the second the batch."""
        shape = (self._shape[0], -1, *self._shape[1:])
        centred = views(xp, windows) - self._means
        pulls, errors = centred @ self._precisions, xp.reshape(centred @ self._to_errors, shape)
        # Squared Mahalanobis distances: each signal's given the others, and that of the others without it.
        own = xp.maximum(xp.sum(xp.reshape(pulls, shape) * errors, axis=2), 0.0)
        others = xp.maximum(xp.sum(pulls * centred, axis=2)[:, :, None] - own, 0.0)
        widening = (others + FREEDOM) * self._per_freedom
        log_widening = xp.log(widening)
        log_shares = self._log_priors - self._decay * log_widening
        shares = xp.exp(log_shares - xp.max(log_shares, axis=0))
        shares = shares / xp.sum(shares, axis=0)
        votes = (shares / widening)[:, :, None] * self._sharpness
        sharpness = xp.sum(votes, axis=0)
        error = xp.sum(votes * errors, axis=0) / sharpness
        surprise = xp.sum(shares * xp.log1p(own / widening), axis=0)
        return Forecast(error, error * xp.sqrt(sharpness), surprise, xp.sum(shares * log_widening, axis=0))
