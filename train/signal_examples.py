"""Training examples for the default signal model: varied clean windows, most with one signal made to lie."""

import numpy as np

from ..edge.signal_features import LAGS, WINDOW_LIMITS
from .hardening import Batch
from .signal_data import Ticks

VISIBLE = 0.04  # of the span; a smaller lie is neither a yes nor a no
_LAGS = np.array(LAGS)
P = dict(rare=0.7, gain=0.5, off=1.5, cap=0.15, ended=0.2, neg=1.0, slow=0.5)


def _rarity(ticks: Ticks, at: np.ndarray) -> np.ndarray:
    """Weights that bring out brief manoeuvres, such as parking, among long stretches of idling and cruising."""
    now, before = ticks.windows(at, (0, 16)).transpose(1, 2, 0)
    cells = (now.clip(0, 1) * 7.99).astype(int) * 20 + np.rint(np.arcsinh((now - before) / 0.02)).astype(int) + 10
    weights = [(np.bincount(each)[each] + 20.0) ** -P["rare"] for each in cells]
    return sum(each / each.sum() for each in weights) / len(weights)


class Examples:
    def __init__(self, ticks: Ticks, at: np.ndarray, slack: np.ndarray, rng: np.random.Generator) -> None:
        """`at` are the ticks to draw from, and `slack` how loosely the other signals pin each one down."""
        self.ticks, self.at, self.rng = ticks, at, rng
        self.slack = (P["off"] * np.minimum(slack, P["cap"])).astype(np.float32)
        self.pool = rng.choice(at, 1 << 20, p=_rarity(ticks, at))
        self.resting = np.median(ticks.values[at], axis=0)
        # One step of each signal, as a share of its span: lies lie on the same grid as the truth.
        self.steps = np.array([np.diff(np.unique(each)).min(initial=1) for each in ticks.values.T], np.float32)

    def _uniform(self, count: int, low: float = 0, high: float = 1, width: int = 1) -> np.ndarray:
        return low + (high - low) * self.rng.random((count, width), np.float32)

    def _draw(self, count: int) -> np.ndarray:
        return self.pool[self.rng.integers(len(self.pool), size=count)]

    def _vary(self, windows: np.ndarray) -> np.ndarray:
        """The same driving, harder or gentler and with loose signals shifted: the next drive will not be this one."""
        count, _, width = windows.shape
        gain = np.exp(self._uniform(count, -P["gain"], P["gain"]) * (self._uniform(count) < 0.5))[:, None]
        shift = self.rng.standard_normal((count, width), np.float32) * self.slack * (self._uniform(count) < 0.5)
        varied = (windows - self.resting) * gain + (self.resting + shift)[:, None]
        return np.rint(varied / self.steps) * self.steps

    def _lie(self, true: np.ndarray, at: np.ndarray, signal: np.ndarray) -> np.ndarray:
        """Blend from the truth, suddenly or slowly, to something else: shifted, constant, or from another time."""
        count, values, starts = len(true), self.ticks.values, self.ticks.starts

        def uniform(low: float = 0, high: float = 1) -> np.ndarray:
            return self._uniform(count, low, high)

        age = np.where(uniform() < 0.5, np.exp(uniform(0, 6)), uniform(0, 200))
        rise = np.where(uniform() < P["slow"], age * np.exp(uniform(-1, 0.3)), 1e-3)
        blend = np.clip((age - _LAGS) / rise, 0, 1) ** np.exp(uniform(-0.4, 0.4))
        blend *= np.where(uniform() < P["ended"], age * uniform(), 0) <= _LAGS
        elsewhere = self._draw(count)[:, None]
        choices = [
            true + np.exp(uniform(np.log(VISIBLE), 0)) * np.sign(uniform(-1, 1)),
            uniform(),
            values[np.maximum(elsewhere - _LAGS, starts[elsewhere]), signal],
        ]
        began = values[np.maximum(at - age.astype(int), starts[at]), signal] - values[at, signal] + true[:, :1]
        kind = uniform()
        target = np.select([kind < 0.5, kind < 0.65, kind < 0.85], choices, began)
        target += (uniform() < 0.15) * self._uniform(count, -1, 1, len(LAGS)) * np.exp(uniform(-4, 2))
        forged = true + blend * (target - true) * (uniform() < 0.75)
        forged = np.where(uniform() < 0.8, np.clip(forged, np.minimum(0, true), np.maximum(1, true)), forged)
        return true + np.rint((forged - true) / self.steps[signal]) * self.steps[signal]

    def sample(self, count: int) -> Batch:
        """Windows, labels and weights for each signal, and where in each window the attacker is at work."""
        at, rows = self._draw(count), np.arange(count)
        # A few begin as the detector does after a gap, with little past.
        known = np.where(self._uniform(count) < 0.03, self._uniform(count, 20, LAGS[-1]), LAGS[-1]).astype(int)
        windows = self._vary(self.ticks.windows(at, np.minimum(_LAGS, known)))
        signal = self.rng.integers(windows.shape[2], size=count)
        true = windows[rows, :, signal]
        windows[rows, :, signal] = forged = self._lie(true, at[:, None], signal[:, None])
        lie = abs(forged - true)
        labels = np.zeros((count, windows.shape[2]), np.float32)
        weights = np.full_like(labels, P["neg"])
        labels[rows, signal] = visible = lie[:, 0] > VISIBLE
        weights[rows, signal] = np.where(visible, np.minimum(lie[:, 0] / 0.1, 1), P["neg"] * ~lie[:, :3].any(axis=1))
        holds = np.zeros(windows.shape, bool)
        holds[rows, :, signal] = (lie > 0) & (lie[:, :1] >= 0.1)
        return windows.clip(*WINDOW_LIMITS).astype(np.float32), labels, weights, holds
