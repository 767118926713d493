"""Thresholds from held-out driving, and the smallest lie that they let the INT8 model see."""

from bisect import bisect_left
from functools import partial
from typing import Any

import numpy as np

from ...edge.signals.config import SignalConfig
from ...edge.signals.detector import WARMUP_S
from ...edge.signals.envelope import ACTIVITY_KEPT
from ...edge.signals.scorer import SCORE_LIMIT, SignalScorer
from .data import Ticks

HELD_OUT_BLOCK_S = 15.0
PEAK_BLOCK_S = 2.0  # about as long as one false alarm lasts
TOP_PEAKS = 5
# Clean peaks get about e times rarer with each step up of this size: the first after long driving, and up to the
# second after short driving, which leaves more that the model has never met.
TAIL_SCORES = (0.5, 1.0)
AMPLE_HELD_OUT_S = 240.0
LEAST_THRESHOLD = 1.0
STEP_MARGIN, LEAST_STEP, ACTIVITY_MARGIN = 1.5, 0.08, 2.5
SIZES = (0.02, 0.03, 0.05, 0.07, 0.1, 0.15, 0.2, 0.3, 0.5)  # of the seen range
PLACES, MOST_MISSES = 20, 2
LIE_S = 2.0


def held_out(ticks: Ticks, tick_s: float) -> np.ndarray:
    """Every fifth block, so that both parts hold every kind of driving."""
    block = min(round(HELD_OUT_BLOCK_S / tick_s), len(ticks.values) // 10)
    return np.arange(len(ticks.values)) // block % 5 == 3


def as_raws(config: SignalConfig, values: np.ndarray) -> np.ndarray:
    """The model's units back to the raw values in frames."""
    offsets, scales = zip(*((spec.offset, spec.scale) for spec in config.signals))
    return (values * config.spans + config.origins - offsets) / scales


def fit_envelope(config: SignalConfig, ticks: Ticks) -> dict[str, Any]:
    """The limits on steps and activity. Lost frames can put a whole timeout's change into one step."""
    at, memory, steps, activity = np.arange(len(ticks.values)), ACTIVITY_KEPT ** np.arange(150), [], []
    for values, timeout_s in zip(ticks.values.T, config.timeouts_s):
        lags = (1, round(timeout_s / config.tick_s))
        step, stride = (abs(values - values[np.maximum(at - lag, ticks.starts)]) for lag in lags)
        steps.append(round(max(STEP_MARGIN * float(max(step.max(), stride.max())), LEAST_STEP), 4))
        activity.append(round(max(ACTIVITY_MARGIN * float(np.convolve(step, memory).max()), 2 * steps[-1]), 4))
    return {"most_steps": tuple(steps), "most_activity": tuple(activity)}


def clean_scores(scorer: SignalScorer, ticks: Ticks, at: np.ndarray) -> np.ndarray:
    """The INT8 model's scores at these rising ticks, less those in a warm-up."""
    config, scores = scorer.config, []
    raws, ages = as_raws(config, ticks.values), ticks.ages
    for run in np.split(at, np.flatnonzero(np.diff(at) > 1) + 1):
        first = max(run[0] - max(config.lags), ticks.starts[run[0]])
        for tick in range(first, run[-1] + 1):
            if tick == first or not ages[tick]:
                scorer.restart(raws[tick])
            step = scorer.step(raws[tick])
            if tick >= run[0] and ages[tick] * config.tick_s >= WARMUP_S:
                scores.append(step.copy())
    return np.array(scores)


def fit_thresholds(scores: np.ndarray, tick_s: float, false_alarms_per_hour: float) -> tuple[float, ...]:
    """Minutes of driving cannot show a rate per hour, so it is extrapolated from the highest peaks.

    The scores are log odds, so one level for all signals catches the most.
    """
    seconds = len(scores) * tick_s
    peaks = sorted(part.max() for part in np.array_split(scores, max(int(seconds / PEAK_BLOCK_S), TOP_PEAKS)))
    tail = np.clip(TAIL_SCORES[0] * AMPLE_HELD_OUT_S / seconds, *TAIL_SCORES)
    margin = tail * np.log(3600 / seconds / false_alarms_per_hour)
    level = max(peaks[-TOP_PEAKS] + tail * np.log(TOP_PEAKS) + margin, LEAST_THRESHOLD)
    # A signal that stood out in the held-out driving gets a level of its own.
    return tuple(np.clip(scores.max(axis=0) + margin, level, 0.75 * SCORE_LIMIT).round(2).tolist())


def smallest_lies(scorer: SignalScorer, ticks: Ticks, at: np.ndarray) -> dict[str, list[float | None]]:
    """For each signal, the least sudden offset and the least ramp that are caught in nine of ten held-out places.

    Sizes are shares of the seen range; None if even half of it goes unseen.
    """
    config, length = scorer.config, round(LIE_S / scorer.config.tick_s)
    thresholds, past = np.array(config.thresholds), max(config.lags)
    fitting = at[at + length < len(ticks.values)]
    fitting = fitting[ticks.ages[fitting + length] >= length + past]
    if not len(fitting):
        return {name: [None, None] for name in config.names}
    scenes = []
    for tick in fitting[np.linspace(0, len(fitting) - 1, PLACES).astype(int)]:
        raws = as_raws(config, ticks.values[tick - past : tick + length])
        scenes.append((scorer.after(raws[:past]), raws[past:]))

    def is_seen(signal: int, shape: np.ndarray, size: float) -> bool:
        spec, (low, high), misses = config.signals[signal], config.seen[signal], 0
        middle = ((low + high) / 2 - spec.offset) / spec.scale
        for snapshot, true in scenes:
            forged = true.copy()
            inwards = 1 if true[0, signal] < middle else -1
            forged[:, signal] += np.rint(shape * inwards * size * (high - low) / abs(spec.scale))
            scorer.restore(snapshot)
            misses += not any((scorer.step(row) > thresholds).any() for row in forged)
            if misses > MOST_MISSES:
                return False
        return True

    shapes = (np.ones(length), np.linspace(0, 1, length))
    return {
        name: [(*SIZES, None)[bisect_left(SIZES, True, key=partial(is_seen, signal, shape))] for shape in shapes]
        for signal, name in enumerate(config.names)
    }
