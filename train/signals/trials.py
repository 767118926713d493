"""Trial lies in held-out driving, scored by the INT8 model: how high they score, and the smallest that are caught."""

from bisect import bisect_left
from collections.abc import Iterator
from functools import partial
from itertools import islice
from typing import Any

import numpy as np

from ...bench.attacks.plan import LEAST_SHARE
from ...edge.signals.scorer import SETTLING_TICKS, SignalScorer
from .data import Ticks
from .thresholds import as_raws, ticks_per_frame

SIZES = (0.02, 0.03, 0.05, 0.07, 0.1, 0.15, 0.2, 0.3, 0.5)  # of the seen range
PLACES, MOST_MISSES = 20, 2
LIE_S = 2.0


class Trials:
    def __init__(self, scorer: SignalScorer, ticks: Ticks, at: np.ndarray) -> None:
        """The places are spread evenly over the ticks `at`."""
        self._scorer, self._config, self._rng = scorer, scorer.config, np.random.default_rng(0)
        length, past = round(LIE_S / scorer.config.tick_s), max(scorer.config.lags) + SETTLING_TICKS
        self._sudden, self._ramp = np.ones(length), np.linspace(0, 1, length)
        fitting = at[at + length < len(ticks.values)]
        fitting = fitting[ticks.ages[fitting + length] >= length + past]
        self._places = []
        for tick in fitting[np.linspace(0, len(fitting) - 1, PLACES).astype(int)] if len(fitting) else ():
            raws = as_raws(scorer.config, ticks.values[tick - past : tick + length])
            self._places.append((scorer.after(raws[:past]), raws[past:]))

    def _tell(self, signal: int, shape: np.ndarray | None, size: float) -> Iterator[Iterator[np.ndarray]]:
        """For each place, the scores of each tick. With no `shape` the lie is noise within the seen range."""
        config, spec = self._config, self._config.signals[signal]
        low, high = sorted((end - spec.offset) / spec.scale for end in config.seen[signal])
        frames = (np.arange(len(self._ramp)) / ticks_per_frame(config)[signal]).astype(int)
        for snapshot, true in self._places:
            forged = true.copy()
            if shape is None:
                forged[:, signal] = np.rint(self._rng.uniform(low, high, len(true)))[frames]
            else:
                inwards = 1 if true[0, signal] < (low + high) / 2 else -1
                forged[:, signal] += np.rint(shape * inwards * size * (high - low))
            self._scorer.restore(snapshot)
            yield self._scorer.steps(forged)

    def _is_seen(self, signal: int, shape: np.ndarray | None, size: float) -> bool:
        thresholds = np.array(self._config.thresholds)
        misses = (1 for run in self._tell(signal, shape, size) if not any((each > thresholds).any() for each in run))
        return bool(self._places) and sum(islice(misses, MOST_MISSES + 1)) <= MOST_MISSES

    def ramp_peaks(self) -> np.ndarray:
        """[signals, trials]: each signal's highest score under a drift of the least size that counts, or thrice it."""
        sizes = (LEAST_SHARE, 3 * LEAST_SHARE)
        return np.array(
            [
                [max(each[signal] for each in run) for size in sizes for run in self._tell(signal, self._ramp, size)]
                for signal in range(len(self._config.signals))
            ]
        )

    def what_is_seen(self) -> dict[str, Any]:
        """What is caught in nine of ten places: noise or not, and the least sudden offset and the least ramp.

        Sizes are shares of the seen range; None if even half of it goes unseen.
        """

        def smallest(signal: int, shape: np.ndarray) -> float | None:
            return (*SIZES, None)[bisect_left(SIZES, True, key=partial(self._is_seen, signal, shape))]

        signals = list(enumerate(self._config.names))
        return {
            "smallest_lies": {name: [smallest(at, self._sudden), smallest(at, self._ramp)] for at, name in signals},
            "misses_noise": [name for at, name in signals if not self._is_seen(at, None, 1)],
        }
