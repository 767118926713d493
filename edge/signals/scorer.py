"""From each tick's raw values to a score for each signal: the window, the features and the INT8 model."""

from collections.abc import Sequence

import numpy as np

from ..bundle import Bundle
from ..detector import Sinks
from ..self_check import open_model
from .config import SignalConfig
from .envelope import SlewLimits
from .features import PAPER_LIMITS, WINDOW_LIMITS, FeatureMap

SCORE_LIMIT = 20.0  # the models clip their logits here, so that one wild tick adds only so much
RESTING_SCORE = -8.0
ENVELOPE_MARGIN = 4.0  # over its threshold: the least score of a signal that breaks its envelope
Raws = Sequence[float] | np.ndarray
Snapshot = tuple[np.ndarray, int, np.ndarray, np.ndarray]


def window_limits(config: SignalConfig) -> tuple[float, float]:
    return PAPER_LIMITS if config.is_paper else WINDOW_LIMITS


class SignalScorer:
    def __init__(self, bundle: Bundle, config: SignalConfig, sinks: Sinks, interpreter: str | None) -> None:
        self.config = config
        self.model, _ = open_model(bundle, "signals", interpreter)
        self.feature_map = None if config.is_paper else FeatureMap.unpack(bundle.file("signals.features.npz"))
        self.envelope = SlewLimits(config.most_steps, config.most_activity)
        self.broken: np.ndarray | None = None  # what the envelope said of the last tick
        self._gains = np.array([spec.scale for spec in config.signals]) / config.spans
        self._offsets = (np.array([spec.offset for spec in config.signals]) - config.origins) / config.spans
        self._low, self._high = (np.full(len(config.signals), limit) for limit in window_limits(config))
        length = max(config.lags) + 1
        self._ring = np.zeros((length, len(config.signals)), np.float32)
        self._rows = list((np.arange(length)[:, None, None] - config.lags) % length)
        self._at = 0
        self._window = self._ring[self._rows[0]]
        x, y = self.model.x, self.model.y
        self._x, self._y = x.array.reshape(-1), y.array.reshape(-1)
        self._per_step, self._zero = np.float32(1 / x.scale), np.float32(x.zero_point)
        self._int8_low, self._int8_high = np.float32(-128), np.float32(127)
        # What each int8 output adds to a score; negative indices count from the end, as int8 wraps.
        self._added = config.smoothing * y.scale * (np.arange(256).astype(np.int8).astype(float) - y.zero_point)
        self._kept = 1 - config.smoothing
        self.scores = np.full(len(config.thresholds), RESTING_SCORE)
        self._write_features([0] * len(config.signals))  # a map that does not fit the model fails here, not on the road
        self._features = sinks.probe("features", self._write_features)
        self._invoke = sinks.probe("model", self.model.invoke)

    def _scaled(self, raws: Raws) -> np.ndarray:
        return np.minimum(np.maximum(self._gains * raws + self._offsets, self._low), self._high)

    def restart(self, raws: Raws) -> None:
        """Forget the past, as if these values had always held."""
        self._ring[:] = self._scaled(raws)
        self.scores[:], self.envelope.state[:] = RESTING_SCORE, 0

    def _write_features(self, raws: Raws) -> None:
        at = self._at = (self._at + 1) % len(self._rows)
        self._ring[at] = self._scaled(raws)
        window = self._window = self._ring.take(self._rows[at], axis=0)
        features = self.feature_map(np, window) if self.feature_map else window
        steps = np.rint(features.reshape(-1) * self._per_step + self._zero)
        self._x[:] = np.minimum(np.maximum(steps, self._int8_low), self._int8_high)

    def step(self, raws: Raws) -> np.ndarray:
        """The smoothed scores, in an array that the next step overwrites."""
        self._features(raws)
        self._invoke()
        scores = self.scores
        scores *= self._kept
        scores += self._added.take(self._y)
        if self.feature_map:
            scores -= self.config.smoothing * self.feature_map.caution(np, self._window)[0]
        if self.config.most_steps:
            self.broken = broken = self.envelope.broken(self._window[0, 0], self._window[0, 1])
            if broken is not None:
                np.maximum(
                    scores, np.add(self.config.thresholds, ENVELOPE_MARGIN), out=scores, where=broken.any(axis=0)
                )
        return scores

    def expected(self, signal: int) -> float:
        """In the DBC's unit. For the default model only."""
        assert self.feature_map
        forecast = self.feature_map.expected(self._window[0], signal)
        low, high = self.config.seen[signal]
        return min(max(forecast * self.config.spans[signal] + self.config.origins[signal], low), high)

    def after(self, past: np.ndarray) -> Snapshot:
        """The state that these ticks leave, for `restore`."""
        self.restart(past[0])
        for raws in past:
            self.step(raws)
        return self._ring.copy(), self._at, self.scores.copy(), self.envelope.state.copy()

    def restore(self, snapshot: Snapshot) -> None:
        self._ring[:], self._at, self.scores[:], self.envelope.state[:] = snapshot
