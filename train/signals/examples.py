"""Training examples for the default signal model: varied clean windows, most with one signal made to lie."""

import numpy as np

from ...bench.attacks.plan import LEAST_SHARE
from ...edge.signals.features import LAGS, WINDOW_LIMITS
from ..hardening import Batch
from .data import Ticks

VISIBLE = 0.04  # of the span; a smaller lie is neither a yes nor a no
_LAGS = np.array(LAGS)
_MOST_SHIFT = 0.15


def draw_evenly(ticks: Ticks, at: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Ticks from `at`, drawn so that brief manoeuvres, such as parking, are not lost among idling and cruising."""
    now, before = ticks.windows(at, (0, 16)).transpose(1, 2, 0)
    cells = (now.clip(0, 1) * 7.99).astype(int) * 20 + np.rint(np.arcsinh((now - before) / 0.02)).astype(int) + 10
    weights = [(np.bincount(each)[each] + 20.0) ** -0.7 for each in cells]
    return rng.choice(at, count, p=np.mean([each / each.sum() for each in weights], axis=0))


class Examples:
    def __init__(self, ticks: Ticks, at: np.ndarray, slack: np.ndarray, rng: np.random.Generator) -> None:
        """`at` are the ticks to draw from, and `slack` how loosely the other signals pin each one down."""
        self.ticks, self.at, self.rng = ticks, at, rng
        self.shifts = np.minimum(slack, _MOST_SHIFT).astype(np.float32)
        self.looseness = np.minimum(slack / (ticks.values[at].std(axis=0) + 1e-6), 1).astype(np.float32)
        self.pool = draw_evenly(ticks, at, 1 << 20, rng)
        self.resting = np.median(ticks.values[at], axis=0)
        # A signal that swings both ways, and whose sign nothing else predicts, could as well have gone the other way.
        self.two_sided = (self.looseness > 0.6) & (abs(self.resting - 0.5) < 0.2)
        # One step of each signal, as a share of its span: lies lie on the same grid as the truth.
        self.steps = np.array([np.diff(np.unique(each)).min(initial=1) for each in ticks.values.T], np.float32)

    def _uniform(self, count: int, low: float = 0, high: float = 1, width: int = 1) -> np.ndarray:
        return low + (high - low) * self.rng.random((count, width), np.float32)

    def _draw(self, count: int) -> np.ndarray:
        return self.pool[self.rng.integers(len(self.pool), size=count)]

    def _vary(self, windows: np.ndarray) -> np.ndarray:
        """The same driving, harder or gentler and with loose signals shifted: the next drive will not be this one."""
        count, _, width = windows.shape
        normal = self.rng.standard_normal((3, count, 1, width), np.float32)
        harder, shifted, loosened = self.rng.random((3, count, 1, 1), np.float32) < 0.5
        gain = np.exp(self._uniform(count, -0.7, 0.7)[:, None] * harder + 0.4 * normal[0] * self.looseness * loosened)
        gain[self.rng.random(gain.shape, np.float32) < 0.3 * self.two_sided] *= -1
        swing, now = np.exp(normal[1] * self.looseness * loosened), windows[:, :1]
        varied = (
            (now + (windows - now) * swing - self.resting) * gain + self.resting + normal[2] * self.shifts * shifted
        )
        return np.rint(varied / self.steps) * self.steps

    def _lie(self, true: np.ndarray, at: np.ndarray, signal: np.ndarray) -> np.ndarray:
        """Blend from the truth, suddenly or slowly, to something else: shifted, constant, or from another time."""
        count, values, starts = len(true), self.ticks.values, self.ticks.starts

        def uniform(low: float = 0, high: float = 1) -> np.ndarray:
            return self._uniform(count, low, high)

        age = np.where(uniform() < 0.5, np.exp(uniform(0, 6)), uniform(0, 200))
        # Lies that began before the window teach the model to distrust unusual levels, so they are kept rare.
        age = np.where((age > LAGS[-1]) & (uniform() > 0.3), uniform(0, LAGS[-1]), age)
        rise = np.where(uniform() < 0.5, age * np.exp(uniform(-1, 0.3)), 1e-3)
        blend = np.clip((age - _LAGS) / rise, 0, 1) ** np.exp(uniform(-0.4, 0.4))
        blend *= np.where(uniform() < 0.2, age * uniform(), 0) <= _LAGS  # some have ended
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
        forged = np.where(uniform() < 0.3, np.clip(forged, np.minimum(0, true), np.maximum(1, true)), forged)
        return true + np.rint((forged - true) / self.steps[signal]) * self.steps[signal]

    def sample(self, count: int) -> Batch:
        """Windows, labels for each signal, weights, and where in each window the attacker is at work."""
        at, rows = self._draw(count), np.arange(count)
        # A few begin as the detector does after a gap, with little past.
        known = np.where(self._uniform(count) < 0.03, self._uniform(count, 20, LAGS[-1]), LAGS[-1]).astype(int)
        windows = self._vary(self.ticks.windows(at, np.minimum(_LAGS, known)))
        signal = self.rng.integers(windows.shape[2], size=count)
        true = windows[rows, :, signal]
        windows[rows, :, signal] = forged = self._lie(true, at[:, None], signal[:, None])
        lie = abs(forged - true)
        labels = np.zeros((count, windows.shape[2]), np.float32)
        labels[rows, signal] = visible = lie[:, 0] > VISIBLE
        weights = np.where(visible, np.minimum(lie[:, 0] / LEAST_SHARE, 1), ~lie[:, :3].any(axis=1)).astype(np.float32)
        holds = np.zeros(windows.shape, bool)
        holds[rows, :, signal] = (lie > 0) & (lie[:, :1] >= LEAST_SHARE)
        return windows.clip(*WINDOW_LIMITS).astype(np.float32), labels, weights, holds
