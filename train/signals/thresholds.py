"""The envelope and the thresholds, and the false alarms that they raise in held-out driving."""

from typing import Any

import numpy as np

from ...edge.signals.config import Jitter, SignalConfig
from ...edge.signals.envelope import ACTIVITY_KEPT
from ...edge.signals.features import LAGS, FeatureMap, all_known
from ...edge.signals.linear import LinearMap
from ...edge.signals.scorer import SignalScorer
from .data import ADVISED_S, Ticks

HELD_OUT_BLOCK_S = 15.0
# False alarms an hour, for which the levels below hold. Scores are log odds: one more makes an alarm e times rarer.
USUAL_AIM = 2.0
# The next drive holds much that short training lacks, and that its own held-out part cannot show. These are the least
# thresholds, by seconds of driving. They keep three cars quiet after a minute of training, and one after 22 minutes.
LEAST_THRESHOLD_AT_S = {100.0: 12.0, 400.0: 8.0, 1200.0: 3.0}
MOST_THRESHOLD = 15.0
WANDER = 0.025  # of the span: a signal wanders if it stays this far off its forecast in a tenth of the driving
WANDERING_THRESHOLD = 7.0  # as high as such signals have scored in driving that was left out of training
AMPLE_THRESHOLD = 5.0  # no higher for room alone, since lies score less when shaped, or while a message is missing
SPARE_SCORE = 1.0  # left between a threshold that was raised and the lies that it must still catch
STEP_MARGIN, LEAST_STEP, ACTIVITY_MARGIN = 1.5, 0.08, 2.5
LEAP_MARGIN, LEAST_LEAP = 2.0, 0.04
# Jitter: uniform noise turns round by a tenth of its range in 58% of its frames; a brake under ABS in a quarter.
LARGE_STEP, TURNING_SHARE, LEAST_TURNS, JITTER_FRAMES, JITTER_TICKS = 0.08, 0.34, 4.0, 15, 25


def held_out(ticks: Ticks, tick_s: float) -> np.ndarray:
    """Every fifth block, so that both parts hold every kind of driving."""
    block = min(round(HELD_OUT_BLOCK_S / tick_s), len(ticks.values) // 10)
    return np.arange(len(ticks.values)) // block % 5 == 3


def as_raws(config: SignalConfig, values: np.ndarray) -> np.ndarray:
    """The model's units back to the raw values in frames."""
    offsets, scales = zip(*((spec.offset, spec.scale) for spec in config.inputs))
    return (values * config.spans + config.origins - offsets) / scales


def ticks_per_frame(config: SignalConfig) -> list[float]:
    periods_s = {rate.key: rate.period_s for rate in config.rates}
    return [max(periods_s.get(spec.key, 0) / config.tick_s, 1) for spec in config.inputs]


def _leaky_sum(values: np.ndarray, kept: float) -> np.ndarray:
    return np.convolve(values, kept ** np.arange(min(round(6 / (1 - kept)), 1000)))[: len(values)]


def _fit_jitter(changes: np.ndarray, per_frame: float) -> Jitter:
    step = max(LARGE_STEP, 2 * float(np.percentile(abs(changes), 99)))
    memory = max(JITTER_TICKS, JITTER_FRAMES * per_frame)
    moves, turns = np.flatnonzero(changes), np.zeros(len(changes))
    large = changes[moves] * (abs(changes[moves]) > step)
    turns[moves[1:]] = large[1:] * large[:-1] < 0
    most = max(LEAST_TURNS, TURNING_SHARE * memory / per_frame, 1.5 * _leaky_sum(turns, 1 - 1 / memory).max())
    return Jitter(step=round(step, 4), kept=round(1 - 1 / memory, 5), most=round(float(most), 2))


def fit_envelope(config: SignalConfig, ticks: Ticks) -> dict[str, Any]:
    """The limits on steps, activity, leaps and jitter. Lost frames can put a whole timeout's change into one step."""
    at, steps, activity, leaps, jitter = np.arange(len(ticks.values)), [], [], [], []
    # A minute on a motorway may hold no step of the pedal that is a twentieth as large as one in town.
    room = max(ADVISED_S / (len(at) * config.tick_s), 1) ** 2
    for values, timeout_s, per_frame in zip(ticks.values.T, config.timeouts_s, ticks_per_frame(config)):
        lags = (1, round(timeout_s / config.tick_s))
        change, stride = (values - values[np.maximum(at - lag, ticks.starts)] for lag in lags)
        most = max(STEP_MARGIN * float(max(abs(change).max(), abs(stride).max())), LEAST_STEP)
        steps.append(round(room * most, 4))
        moving = _leaky_sum(abs(change), ACTIVITY_KEPT)
        activity.append(round(room * max(ACTIVITY_MARGIN * float(moving.max()), 2 * most), 4))
        leap = abs(stride) - ACTIVITY_KEPT ** lags[1] * moving[np.maximum(at - lags[1], 0)]
        leaps.append(round(room * max(LEAP_MARGIN * float(max(leap.max(), abs(change).max())), LEAST_LEAP), 4))
        jitter.append(_fit_jitter(change, per_frame))
    return {
        "most_steps": tuple(steps),
        "most_activity": tuple(activity),
        "most_leaps": tuple(leaps),
        "jitter": tuple(jitter),
    }


def clean_scores(scorer: SignalScorer, ticks: Ticks, at: np.ndarray) -> list[np.ndarray]:
    """The INT8 model's scores over each run of these rising ticks, less those with too little past."""
    past, raws, runs = max(scorer.config.lags) + 1, as_raws(scorer.config, ticks.values), []
    at = at[ticks.ages[at] >= past]
    for run in np.split(at, np.flatnonzero(np.diff(at) > 1) + 1) if len(at) else ():
        scorer.restore(scorer.after(raws[max(run[0] - 2 * past, ticks.starts[run[0]]) : run[0]]))
        runs.append(np.array([scores.copy() for scores in scorer.steps(raws[run])]))
    return runs


def wanders(feature_map: FeatureMap | LinearMap, ticks: Ticks, at: np.ndarray) -> np.ndarray:
    """Which inputs stay off their forecasts for seconds. They follow something unwatched, such as a hill or a load."""
    read, places = feature_map.reader(all_known(ticks.values.shape[1])), at[:: len(at) // 2000 + 1]
    earlier = (np.maximum(places - lag, ticks.starts[places]) for lag in range(0, max(LAGS), 16))
    offsets = np.mean([read(np, ticks.windows(each, LAGS)).errors for each in earlier], axis=0)
    return np.quantile(abs(offsets), 0.9, axis=0) > WANDER


def wanted_levels(lies: np.ndarray, wandering: np.ndarray) -> np.ndarray:
    """The least threshold of each signal, however quiet it was. `lies` are its peaks in trials, [signals, trials].

    Clean scores understate two risks. The network has learnt the wandering that it saw, and the next drive wanders
    otherwise. And sharp forecasts are the first to fail in new driving; as lies score far higher there, room is cheap.
    """
    harmless = np.quantile(lies, 0.15, axis=1) - SPARE_SCORE if lies.size else 0.0
    return np.maximum(WANDERING_THRESHOLD * wandering, np.minimum(harmless, AMPLE_THRESHOLD))


def fit_thresholds(config: SignalConfig, runs: list[np.ndarray], wanted: np.ndarray) -> tuple[float, ...]:
    """Minutes of driving cannot show a rate per hour, so each signal's level is extrapolated from its clean peak."""
    aim, driven_s = config.made["false_alarms_per_hour"], config.made["clean_seconds"]
    least = np.interp(np.log(driven_s), np.log(list(LEAST_THRESHOLD_AT_S)), list(LEAST_THRESHOLD_AT_S.values()))
    margin = np.log(len(wanted) * 3600 / driven_s / USUAL_AIM)  # the signals share the aim equally
    levels = np.max([np.maximum(wanted, least), *(run.max(axis=0) + margin for run in runs)], axis=0)
    return tuple(np.minimum(levels + np.log(USUAL_AIM / aim), MOST_THRESHOLD).round(2).tolist())


def held_out_alarms(config: SignalConfig, trained: list[np.ndarray], held: list[np.ndarray], wanted: np.ndarray) -> int:
    """False alarms in the `held` runs. Each fifth of them meets thresholds that were set without it."""
    alarms = 0
    for fold in range(5):
        thresholds = fit_thresholds(config, trained + [run for at, run in enumerate(held) if at % 5 != fold], wanted)
        for run in held[fold::5]:
            over = np.flatnonzero((run > thresholds).any(axis=1))
            alarms += int(np.count_nonzero(np.diff(over, prepend=-np.inf) * config.tick_s > 1))
    return alarms
