"""From each tick's raw values to a score for each signal: the window, the features and the INT8 model."""

import io
from collections.abc import Iterator
from functools import lru_cache

import numpy as np

from ..bundle import Bundle
from ..detector import Sinks
from ..self_check import open_model
from .config import SignalConfig
from .envelope import Envelope
from .features import PAPER_LIMITS, FeatureMap, Numpy, Reader, Reading, all_known
from .linear import LinearMap
from .window import Raws, Window

SCORE_LIMIT = 20.0  # the models clip their logits here, so that one wild tick adds only so much
RESTING_SCORE = -8.0
ENVELOPE_MARGIN = 4.0  # over its threshold: the least score of a signal that breaks its envelope
FEATURES_FILE = "signals.features.npz"
SETTLING_TICKS = 25  # a score has forgotten where it began
_BLOCK_TICKS = 100
Snapshot = tuple[np.ndarray, np.ndarray, np.ndarray]


def open_feature_map(bundle: Bundle) -> FeatureMap | LinearMap:
    with np.load(io.BytesIO(bundle.file(FEATURES_FILE))) as stored:
        kind = LinearMap if "matrix" in stored else FeatureMap
        return kind(**stored)


def _read_plainly(_: object, windows: np.ndarray) -> Reading:
    nothing = np.zeros((len(windows), windows.shape[2]), np.float32)
    return Reading(windows.reshape(len(windows), -1), nothing, nothing)


class SignalScorer:
    def __init__(self, bundle: Bundle, config: SignalConfig, sinks: Sinks, interpreter: str | None) -> None:
        self.config = config
        self.model, _ = open_model(bundle, "signals", interpreter)
        self.feature_map = None if config.is_paper else open_feature_map(bundle)
        self.needs_every_input = not isinstance(self.feature_map, FeatureMap)
        self.window = Window(config, self.feature_map.limits if self.feature_map else PAPER_LIMITS)
        self.envelope = Envelope(config)
        self.broken: np.ndarray | None = None  # what the envelope said of the last tick
        x, y = self.model.x, self.model.y
        self._count = count = len(config.thresholds)
        self._x, self._y = x.array.reshape(-1), y.array.reshape(-1)[:count]
        self._per_step, self._zero = np.float32(1 / x.scale), np.float32(x.zero_point)
        self._int8_low, self._int8_high = np.float32(-128), np.float32(127)
        # What each int8 output adds to a score; negative indices count from the end, as int8 wraps.
        self._added = config.smoothing * y.scale * (np.arange(256).astype(np.int8).astype(float) - y.zero_point)
        self._kept = 1 - config.smoothing
        self._breach_scores = np.add(config.thresholds, ENVELOPE_MARGIN)
        self.scores = np.full(count, RESTING_SCORE)
        self.judged = np.zeros(count, bool)  # the scores that the model gives at present
        self.judging = self._all_judged = False
        self._reader_for = lru_cache(maxsize=32)(self._make_reader)
        self._read = self._reader_for(all_known(len(config.inputs)).tobytes())
        # A map that does not fit the model fails here, and not on the road.
        self.recent = self.window.push(np.zeros(len(config.inputs)))
        self._x[:] = self._quantized(self.recent[None])[0]
        self._features = sinks.probe("features", self._quantized)
        self._invoke = sinks.probe("model", self.model.invoke)

    def _make_reader(self, known: bytes) -> Reader:
        views = np.frombuffer(known, bool).reshape(-1, len(self.config.inputs))
        return self.feature_map.reader(views) if self.feature_map else _read_plainly

    def _follow_inputs(self) -> None:
        known = self.window.known()
        self.judged[:] = known[0].all() if self.needs_every_input else known[0, : self._count]
        self.judging, self._all_judged = bool(self.judged.any()), bool(self.judged.all())
        self.scores[~self.judged] = RESTING_SCORE
        if self.judging:
            self._read = self._reader_for(known.tobytes())

    def _quantized(self, windows: np.ndarray) -> np.ndarray:
        self.reading = self._read(Numpy, windows)
        steps = np.rint(self.reading.features * self._per_step + self._zero)
        return np.minimum(np.maximum(steps, self._int8_low), self._int8_high)

    def _run_model(self, x: np.ndarray, caution: np.ndarray) -> None:
        self._x[:] = x
        self._invoke()
        self.scores *= self._kept
        self.scores += self._added.take(self._y)
        self.scores -= self.config.smoothing * caution[: self._count]
        if not self._all_judged:
            self.scores[~self.judged] = RESTING_SCORE

    def _check_envelope(self, window: np.ndarray) -> np.ndarray:
        if self.feature_map:
            self.broken = broken = self.envelope.broken(window[0], window[1])
            if broken is not None:
                np.maximum(
                    self.scores, self._breach_scores, out=self.scores, where=broken[:, : self._count].any(axis=0)
                )
        return self.scores

    def step(self, raws: Raws) -> np.ndarray:
        """The smoothed scores, in an array that the next step overwrites."""
        self.recent = window = self.window.push(raws)
        if self.window.has_changed:
            self._follow_inputs()
        if self.judging:
            self._run_model(self._features(window[None])[0], self.reading.caution[0])
        else:
            self.scores[:] = RESTING_SCORE
        return self._check_envelope(window)

    def steps(self, rows: np.ndarray) -> Iterator[np.ndarray]:
        """`step` for each row after `restore`, but several times as fast."""
        for first in range(0, len(rows), _BLOCK_TICKS):
            windows = np.array([self.window.push(raws) for raws in rows[first : first + _BLOCK_TICKS]])
            for window, x, caution in zip(windows, self._quantized(windows), self.reading.caution):
                self._run_model(x, caution)
                yield self._check_envelope(window)

    def expected(self, signal: int) -> float:
        """What the other signals implied at the last step, in the DBC's unit."""
        forecast = float(self.recent[0, signal] - self.reading.errors[0, signal])
        low, high = self.config.seen[signal]
        return min(max(forecast * self.config.spans[signal] + self.config.origins[signal], low), high)

    def after(self, past: np.ndarray) -> Snapshot:
        """The state that these ticks leave, for `restore`. Only the last few are scored."""
        split = max(len(past) - SETTLING_TICKS, 1)
        self.restore((past[:split], np.full(self._count, RESTING_SCORE), np.zeros_like(self.envelope.state)))
        for _ in self.steps(past[split:]):
            pass
        return past, self.scores.copy(), self.envelope.state.copy()

    def restore(self, snapshot: Snapshot) -> None:
        past, self.scores[:], self.envelope.state[:] = snapshot
        self.window.fill(past)
        self._follow_inputs()
