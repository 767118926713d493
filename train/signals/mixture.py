"""Fitting the forecasts to clean driving, by expectation-maximisation. It takes a second, and no TensorFlow."""

import numpy as np

from ...edge.signals.features import LAGS, FeatureMap
from ...edge.signals.linear import LinearMap
from ...edge.signals.mixture import FREEDOM, TEMPERING, Mixture, views
from ...edge.signals.regression import regressors
from .data import Ticks, draw_evenly

SAMPLES, ROUNDS = 12_000, 6
MOST_COMPONENTS, TICKS_PER_COMPONENT = 8, 2000
SHRINKAGE = 0.02  # of each component towards the covariance of all the driving
FINEST = np.array([0.005, 0.002, 0.004, 0.0005])  # of the span, for each view: no forecast claims to be closer


def _cluster(x: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Memberships [samples, count] by k-means, as a start."""
    x = x / (x.std(axis=0) + 0.01)
    centres = x[rng.choice(len(x), count, replace=False)]
    for _ in range(8):
        members = np.eye(count)[(2 * x @ centres.T - (centres**2).sum(axis=1)).argmax(axis=1)]
        centres = members.T @ x / (members.sum(axis=0)[:, None] + 1e-3)
    return members


def _fit_mixture(x: np.ndarray, count: int, floors: np.ndarray, rng: np.random.Generator) -> Mixture:
    members, overall, prior = _cluster(x, count, rng), np.cov(x.T), SHRINKAGE * len(x) / count
    for _ in range(ROUNDS):
        sizes = members.sum(axis=0) + 1e-3
        means = members.T @ x / sizes[:, None]
        covariances, log_shares = [], []
        for size, mean, member in zip(sizes, means, members.T):
            centred = x - mean
            covariances.append(((centred.T * member) @ centred + prior * overall) / (size + prior) + np.diag(floors**2))
            root = np.linalg.cholesky(np.linalg.inv(covariances[-1]))
            tails = (FREEDOM + len(mean)) / 2 * np.log1p(((centred @ root) ** 2).sum(axis=1) / FREEDOM)
            log_shares.append(TEMPERING * (np.log(size) + np.log(np.diag(root)).sum() - tails))
        members = np.exp(log_shares - np.max(log_shares, axis=0)).T
        members /= members.sum(axis=1, keepdims=True)
    return Mixture(sizes / len(x), means, np.array(covariances))


def fit_feature_map(ticks: Ticks, at: np.ndarray, rng: np.random.Generator) -> FeatureMap:
    windows = ticks.windows(draw_evenly(ticks, at, SAMPLES, rng), LAGS).astype(float)
    count = min(max(len(at) // TICKS_PER_COMPONENT, 1), MOST_COMPONENTS)
    steps = ticks.steps()
    floors = np.clip(0.4 * steps, FINEST[:, None], 0.1).ravel()
    mixture = _fit_mixture(views(np, windows), count, floors, rng)
    inputs = regressors(np, windows)
    return FeatureMap(*mixture, steps, inputs.mean(axis=0), np.cov(inputs.T))


def is_current(feature_map: FeatureMap | LinearMap) -> bool:
    """Whether a stored map gives the features that a new one would."""
    return isinstance(feature_map, FeatureMap) and feature_map.window_mean is not None
