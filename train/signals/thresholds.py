"""The envelope and the thresholds, and what they do on held-out driving: false alarms, and the smallest lies."""

from bisect import bisect_left
from functools import partial
from typing import Any

import numpy as np

from ...edge.signals.config import Jitter, SignalConfig
from ...edge.signals.envelope import ACTIVITY_KEPT
from ...edge.signals.scorer import SETTLING_TICKS, SignalScorer
from .data import ADVISED_S, Ticks

HELD_OUT_BLOCK_S = 15.0
PEAK_BLOCK_S = 2.0  # about as long as one false alarm lasts
TOP_PEAKS = 5
TAIL_SCORE = 0.5  # clean peaks get about e times rarer with each step up of this size
# The next drive holds much that short training lacks, and that its own held-out part cannot show. These are the least
# thresholds, by seconds of driving. They keep three cars quiet after a minute of training, and one after 22 minutes.
LEAST_THRESHOLD_AT_S = {100.0: 12.0, 400.0: 8.4, 1200.0: 6.7, 12_000.0: 4.0}
MOST_THRESHOLD = 15.0
STEP_MARGIN, LEAST_STEP, ACTIVITY_MARGIN = 1.5, 0.08, 2.5
# Jitter: uniform noise turns round by a tenth of its range in 58% of its frames; a brake under ABS in a quarter.
LARGE_STEP, TURNING_SHARE, LEAST_TURNS, JITTER_FRAMES, JITTER_TICKS = 0.08, 0.34, 4.0, 15, 25
SIZES = (0.02, 0.03, 0.05, 0.07, 0.1, 0.15, 0.2, 0.3, 0.5)  # of the seen range
PLACES, MOST_MISSES = 20, 2
LIE_S = 2.0


def held_out(ticks: Ticks, tick_s: float) -> np.ndarray:
    """Every fifth block, so that both parts hold every kind of driving."""
    block = min(round(HELD_OUT_BLOCK_S / tick_s), len(ticks.values) // 10)
    return np.arange(len(ticks.values)) // block % 5 == 3


def as_raws(config: SignalConfig, values: np.ndarray) -> np.ndarray:
    """The model's units back to the raw values in frames."""
    offsets, scales = zip(*((spec.offset, spec.scale) for spec in config.inputs))
    return (values * config.spans + config.origins - offsets) / scales


def _ticks_per_frame(config: SignalConfig) -> list[float]:
    periods_s = {rate.key: rate.period_s for rate in config.rates}
    return [max(periods_s.get(spec.key, 0) / config.tick_s, 1) for spec in config.inputs]


def _leaky_peak(values: np.ndarray, kept: float) -> float:
    return float(np.convolve(values, kept ** np.arange(min(round(6 / (1 - kept)), 1000))).max())


def _fit_jitter(changes: np.ndarray, ticks_per_frame: float) -> Jitter:
    step = max(LARGE_STEP, 2 * float(np.percentile(abs(changes), 99)))
    memory = max(JITTER_TICKS, JITTER_FRAMES * ticks_per_frame)
    moves, turns = np.flatnonzero(changes), np.zeros(len(changes))
    large = changes[moves] * (abs(changes[moves]) > step)
    turns[moves[1:]] = large[1:] * large[:-1] < 0
    most = max(LEAST_TURNS, TURNING_SHARE * memory / ticks_per_frame, 1.5 * _leaky_peak(turns, 1 - 1 / memory))
    return Jitter(step=round(step, 4), kept=round(1 - 1 / memory, 5), most=round(most, 2))


def fit_envelope(config: SignalConfig, ticks: Ticks) -> dict[str, Any]:
    """The limits on steps, activity and jitter. Lost frames can put a whole timeout's change into one step."""
    at, steps, activity, jitter = np.arange(len(ticks.values)), [], [], []
    # A minute on a motorway may hold no step of the pedal that is a twentieth as large as one in town.
    room = max(ADVISED_S / (len(at) * config.tick_s), 1) ** 2
    for values, timeout_s, per_frame in zip(ticks.values.T, config.timeouts_s, _ticks_per_frame(config)):
        lags = (1, round(timeout_s / config.tick_s))
        change, stride = (values - values[np.maximum(at - lag, ticks.starts)] for lag in lags)
        most = max(STEP_MARGIN * float(max(abs(change).max(), abs(stride).max())), LEAST_STEP)
        steps.append(round(room * most, 4))
        activity.append(round(room * max(ACTIVITY_MARGIN * _leaky_peak(abs(change), ACTIVITY_KEPT), 2 * most), 4))
        jitter.append(_fit_jitter(change, per_frame))
    return {"most_steps": tuple(steps), "most_activity": tuple(activity), "jitter": tuple(jitter)}


def clean_scores(scorer: SignalScorer, ticks: Ticks, at: np.ndarray) -> list[np.ndarray]:
    """The INT8 model's scores over each run of these rising ticks, less those with too little past."""
    past, raws, runs = max(scorer.config.lags) + 1, as_raws(scorer.config, ticks.values), []
    at = at[ticks.ages[at] >= past]
    for run in np.split(at, np.flatnonzero(np.diff(at) > 1) + 1) if len(at) else ():
        scorer.restore(scorer.after(raws[max(run[0] - 2 * past, ticks.starts[run[0]]) : run[0]]))
        runs.append(np.array([scores.copy() for scores in scorer.steps(raws[run])]))
    return runs


def fit_thresholds(config: SignalConfig, runs: list[np.ndarray]) -> tuple[float, ...]:
    """Minutes of driving cannot show a rate per hour, so the aim is extrapolated from the highest peaks.

    The scores are log odds, so one level for all signals catches the most.
    """
    aim, driven_s = config.made["false_alarms_per_hour"], config.made["clean_seconds"]
    least = np.interp(np.log(driven_s), np.log(list(LEAST_THRESHOLD_AT_S)), list(LEAST_THRESHOLD_AT_S.values()))
    least += TAIL_SCORE * np.log(2 / aim)
    if sum(map(len, runs)) < TOP_PEAKS:
        return (round(float(min(least, MOST_THRESHOLD)), 2),) * len(config.signals)
    scores = np.concatenate(runs)
    seconds = len(scores) * config.tick_s
    peaks = sorted(part.max() for part in np.array_split(scores, max(int(seconds / PEAK_BLOCK_S), TOP_PEAKS)))
    margin = TAIL_SCORE * np.log(3600 / seconds / aim)
    level = max(peaks[-TOP_PEAKS] + TAIL_SCORE * np.log(TOP_PEAKS) + margin, least)
    # A signal that stood out in the held-out driving gets a level of its own.
    return tuple(np.clip(scores.max(axis=0) + margin, level, MOST_THRESHOLD).round(2).tolist())


def held_out_alarms(config: SignalConfig, runs: list[np.ndarray]) -> int:
    """False alarms in the runs. Each fifth of them meets thresholds that were set without it, or none could pass."""
    alarms = 0
    for fold in range(5):
        thresholds = fit_thresholds(config, [run for index, run in enumerate(runs) if index % 5 != fold])
        for run in runs[fold::5]:
            over = np.flatnonzero((run > thresholds).any(axis=1))
            alarms += int(np.count_nonzero(np.diff(over, prepend=-np.inf) * config.tick_s > 1))
    return alarms


def try_lies(scorer: SignalScorer, ticks: Ticks, at: np.ndarray) -> dict[str, Any]:
    """What is caught in nine of ten held-out places: noise or not, and the least sudden offset and the least ramp.

    Sizes are shares of the seen range; None if even half of it goes unseen.
    """
    config, length = scorer.config, round(LIE_S / scorer.config.tick_s)
    thresholds, past, rng = np.array(config.thresholds), max(config.lags) + SETTLING_TICKS, np.random.default_rng(0)
    fitting = at[at + length < len(ticks.values)]
    fitting = fitting[ticks.ages[fitting + length] >= length + past]
    scenes = []
    for tick in fitting[np.linspace(0, len(fitting) - 1, PLACES).astype(int)] if len(fitting) else ():
        raws = as_raws(config, ticks.values[tick - past : tick + length])
        scenes.append((scorer.after(raws[:past]), raws[past:]))

    def is_seen(signal: int, shape: np.ndarray | None, size: float) -> bool:
        spec, misses = config.signals[signal], 0
        low, high = sorted((end - spec.offset) / spec.scale for end in config.seen[signal])
        frames = (np.arange(length) / _ticks_per_frame(config)[signal]).astype(int)
        for snapshot, true in scenes:
            forged = true.copy()
            if shape is None:
                forged[:, signal] = np.rint(rng.uniform(low, high, length))[frames]
            else:
                inwards = 1 if true[0, signal] < (low + high) / 2 else -1
                forged[:, signal] += np.rint(shape * inwards * size * (high - low))
            scorer.restore(snapshot)
            misses += not any((scores > thresholds).any() for scores in scorer.steps(forged))
            if misses > MOST_MISSES:
                return False
        return bool(scenes)

    shapes = (np.ones(length), np.linspace(0, 1, length))
    return {
        "smallest_lies": {
            name: [(*SIZES, None)[bisect_left(SIZES, True, key=partial(is_seen, signal, shape))] for shape in shapes]
            for signal, name in enumerate(config.names)
        },
        "misses_noise": [name for signal, name in enumerate(config.names) if not is_seen(signal, None, 1)],
    }
