"""What the network learns from: the examples as features, with messages missing and forecasts that never saw them."""

from functools import lru_cache

import numpy as np

from ...edge.signals.features import FEATURE_LIMIT, FeatureMap, Reader, all_known
from ...edge.signals.linear import LinearMap
from ...edge.signals.mixture import LONG_VIEW
from ..hardening import Batch
from .data import Ticks
from .examples import Examples, Layout, Slack
from .mixture import fit_feature_map, is_current

FOLDS, LONGEST_FOLD_TICKS = 4, 3000
GAP_SHARE = 0.3
POOL, FRESH_SHARE = 40_000, 0.25  # features cost more than a step of training, so each example is used a few times
_BLOCK = 200  # windows whose arrays fit in the processor's cache


class Lessons:
    """On the road, forecasts meet driving that they were not fitted to. So each fold of the training gets its own."""

    def __init__(
        self,
        ticks: Ticks,
        at: np.ndarray,
        feature_map: FeatureMap | LinearMap,
        slack: Slack,
        layout: Layout,
        rng: np.random.Generator,
    ) -> None:
        self._layout, self._rng, self._pool = layout, rng, list[np.ndarray]()
        folds = np.arange(len(at)) // min(LONGEST_FOLD_TICKS, len(at) // FOLDS + 1) % FOLDS
        self._has_gaps = isinstance(feature_map, FeatureMap)
        self._maps = [
            fit_feature_map(ticks, at[folds != n], rng) if is_current(feature_map) else feature_map
            for n in range(FOLDS)
        ]
        self._examples = [Examples(ticks, at[folds == n], slack, layout, rng) for n in range(FOLDS)]
        self._reader = lru_cache(maxsize=64)(self._make_reader)

    def _make_reader(self, fold: int, known: bytes) -> Reader:
        return self._maps[fold].reader(np.frombuffer(known, bool).reshape(-1, len(self._layout.messages)))

    def _draw_gap(self) -> np.ndarray:
        """Mostly one message is missing. Or several are, or they are back but have little past."""
        messages, kind = self._layout.messages, self._rng.random()
        known, struck = all_known(len(messages)), messages == self._rng.integers(messages.max() + 1)
        if kind < 0.15:
            struck = (self._rng.random(len(messages)) < 0.5)[messages]
        if kind < 0.75 and not struck.all():
            known[:, struck] = False
        else:
            known[LONG_VIEW, struck | (kind > 0.87)] = False
        return known

    def _fresh(self, count: int) -> list[np.ndarray]:
        parts = []
        for fold, examples in enumerate(self._examples):
            windows, labels, weights, _ = examples.sample(count // FOLDS)
            for rows in np.array_split(self._rng.permutation(len(windows)), len(windows) // _BLOCK + 1):
                has_gap = self._has_gaps and self._rng.random() < GAP_SHARE
                known = self._draw_gap() if has_gap else all_known(windows.shape[2])
                reading = self._reader(fold, known.tobytes())(np, windows[rows].clip(*self._maps[fold].limits))
                features = reading.features.clip(-FEATURE_LIMIT, FEATURE_LIMIT)
                parts.append((features, labels[rows] * known[0], weights[rows]))
        return [np.concatenate(each) for each in zip(*parts)]

    def sample(self, count: int) -> Batch:
        """Features, labels and weights."""
        self._pool = self._pool or self._fresh(min(POOL, 20 * count + _BLOCK))
        size = len(self._pool[0])
        fresh = self._fresh(min(max(round(FRESH_SHARE * count), FOLDS), size))
        replaced = self._rng.choice(size, len(fresh[0]), replace=False)
        for kept, new in zip(self._pool, fresh):
            kept[replaced] = new
        drawn = self._rng.integers(size, size=count)
        return tuple(part[drawn] for part in self._pool)
