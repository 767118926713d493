"""The forecasts, the jitter check and the stated false-alarm rate. None of this needs TensorFlow."""

from types import SimpleNamespace

import numpy as np
import pytest

from canwarden.edge.signals.envelope import Envelope
from canwarden.edge.signals.features import LAGS, all_known
from canwarden.edge.signals.memory import LieMemory
from canwarden.edge.signals.regression import error_weights, regressors
from canwarden.train.signals.bundle import most_alarms
from canwarden.train.signals.data import Ticks
from canwarden.train.signals.mixture import fit_feature_map
from canwarden.train.signals.thresholds import fit_envelope, fit_thresholds, held_out_alarms, wanders, wanted_levels

COUNT = 16_000
NO_FLOOR = np.zeros(1)
AT = np.arange(200, COUNT, 40)


@pytest.fixture(scope="module")
def driving():
    """A slow signal, one that follows it along a V, and its twin. No straight line forecasts the second."""
    time_s = np.arange(COUNT) / 50
    first = 0.5 + 0.3 * np.sin(time_s / 3) + 0.2 * np.sin(time_s / 1.3)
    values = np.stack([first, 2 * abs(first - 0.5), first], axis=1).round(3).astype(np.float32)
    ticks = Ticks(values, np.zeros(COUNT, int))
    return ticks, fit_feature_map(ticks, np.arange(COUNT), np.random.default_rng(0))


def test_a_forecast_follows_a_bend(driving):
    ticks, feature_map = driving
    errors = feature_map.reader(all_known(3))(np, ticks.windows(AT, LAGS)).errors
    assert errors[:, 1].std() < 0.4 * ticks.values[:, 1].std()


def test_a_missing_input_changes_nothing_whatever_it_holds(driving):
    ticks, feature_map = driving
    read, windows = feature_map.reader(all_known(3) & [True, True, False]), ticks.windows(AT, LAGS)
    assert read(np, windows * np.float32([1, 1, -3])).features == pytest.approx(read(np, windows).features, abs=0.01)


def test_a_liar_earns_no_caution_for_itself_and_other_driving_does(driving):
    ticks, feature_map = driving
    read, windows = feature_map.reader(all_known(3)), ticks.windows(AT, LAGS)
    assert read(np, windows + np.float32([0, 3, 0])).caution[:, 1].mean() < 0.2
    assert read(np, windows + 3).caution.min() > 3


def test_a_linear_forecast_knows_which_signal_leads():
    pedal = np.repeat(np.random.default_rng(0).random(COUNT // 20), 20).round(2)
    ticks = Ticks(np.stack([pedal, np.roll(pedal, 4)], axis=1).astype(np.float32), np.zeros(COUNT, int))
    feature_map = fit_feature_map(ticks, np.arange(COUNT), np.random.default_rng(0))
    weights = error_weights(feature_map.window_covariance, all_known(2), np.full(2, 0.01))[:, 0, 1]
    windows = ticks.windows(np.arange(204, 2000, 20), LAGS)  # at each, the second signal has just jumped
    honest = abs((regressors(np, windows) - feature_map.window_mean) @ weights)
    windows[:, 0, 1] += 0.15
    assert 2 * honest.max() < abs((regressors(np, windows) - feature_map.window_mean) @ weights).min()


def config_of(seconds, signals=1, aim=2.0):
    made, specs = {"false_alarms_per_hour": aim, "clean_seconds": seconds}, [SimpleNamespace(key=1)] * signals
    return SimpleNamespace(tick_s=0.02, made=made, signals=specs, inputs=specs, rates=[], timeouts_s=[0.1] * signals)


def breaks(config, series):
    envelope = Envelope(config)
    return any(envelope.broken(now, before) is not None for before, now in zip(series, series[1:]))


def test_after_a_short_log_noise_breaks_the_envelope_and_far_harder_driving_does_not(driving):
    values, config = driving[0].values[:3000, :1], config_of(60)
    vars(config).update(fit_envelope(config, Ticks(values, np.zeros(3000, int))))

    braking_under_abs = 2 + np.sin(np.arange(100) / 50 * 2 * np.pi * 6)[:, None]
    assert not breaks(config, 5 * values[::4]) and not breaks(config, braking_under_abs)
    assert breaks(config, np.random.default_rng(0).random((50, 1)))


def test_a_leap_from_rest_breaks_the_envelope_and_as_large_a_step_after_lost_frames_does_not():
    turn = 0.5 - 0.4 * np.cos(np.linspace(0, np.pi, 100))
    values, config = np.tile(np.r_[np.full(200, 0.1), turn, turn[::-1]], 100)[:, None], config_of(800)
    vars(config).update(fit_envelope(config, Ticks(values, np.zeros(len(values), int))))
    lost, forged = values[:300].copy(), values[:200].copy()
    lost[248:252], forged[100:] = lost[247], 0.15
    assert np.diff(lost[:, 0]).max() > 0.06 and not breaks(config, lost) and breaks(config, forged)


def test_short_training_gets_higher_thresholds_than_its_held_out_part_asks_for():
    runs = [np.full((750, 1), -5.0)] * 5
    assert fit_thresholds(config_of(60), runs, NO_FLOOR)[0] > fit_thresholds(config_of(1200), runs, NO_FLOOR)[0] + 5


def test_each_signal_gets_a_threshold_of_its_own():
    run = np.full((750, 4), -5.0)
    run[100, 1] = 7
    wanted = wanted_levels(np.array([[2, 2, 12], [2, 2, 12], [14, 15, 16], [2, 2, 12]]), np.arange(4) == 3)
    quiet, peaked, easily_caught, wandering = fit_thresholds(config_of(1200, 4), [run], wanted)
    assert quiet < 4 and peaked > 8 and quiet + 1 < easily_caught < 14 and wandering > quiet + 3


def test_a_signal_wanders_if_something_unwatched_moves_it_and_not_if_it_is_noisy(driving):
    rng, first = np.random.default_rng(0), driving[0].values[:, 0]
    load, noise = np.repeat(rng.normal(0, 0.05, COUNT // 200), 200), rng.normal(0, 0.025, COUNT)
    values = np.stack([first, first, first + load, first + noise], axis=1).round(3).astype(np.float32)
    ticks, at = Ticks(values, np.zeros(COUNT, int)), np.arange(COUNT)
    assert wanders(fit_feature_map(ticks, at, rng), ticks, at).tolist() == [False, False, True, False]


def test_a_higher_aim_lowers_the_threshold():
    runs = [np.full((750, 1), -5.0)]
    assert (
        fit_thresholds(config_of(1200, aim=20), runs, NO_FLOOR)[0]
        < fit_thresholds(config_of(1200), runs, NO_FLOOR)[0] - 2
    )


def test_a_held_out_peak_counts_as_a_false_alarm_though_the_threshold_then_clears_it():
    runs = [np.full((750, 1), -5.0) for _ in range(10)]
    runs[3][100:120] = 9
    assert (
        fit_thresholds(config_of(1200), runs, NO_FLOOR)[0] > 9
        and held_out_alarms(config_of(1200), [], runs, NO_FLOOR) == 1
    )


@pytest.mark.parametrize(("counted", "exact"), [(0, 2.996), (1, 4.744), (5, 10.513)])
def test_the_stated_bound_is_poissons(counted, exact):
    assert most_alarms(counted) == pytest.approx(exact, rel=0.01)


def window(now, earlier):
    return np.array([now] + [earlier] * (len(LAGS) - 1))[:, None]


@pytest.mark.parametrize(("level", "earlier", "lasts"), [(0.4, 0.4, True), (0.4, 0.9, True), (0.0, 0.0, False)])
def test_a_frozen_value_is_remembered_until_its_first_change_unless_signals_rest_there(level, earlier, lasts):
    memory, agrees, judged = LieMemory(), np.zeros(1), np.array([True])
    memory.remember(0, window(level, earlier), np.array([level - earlier + 0.03]))
    assert [memory.goes_on(window(level, level), agrees, judged) for _ in range(100)] == [lasts] * 100
    assert not memory.goes_on(window(level + 0.01, level), agrees, judged)


@pytest.mark.parametrize(
    ("earlier", "by_envelope", "remembered"), [(0.7, True, False), (0.45, False, False), (0.45, True, True)]
)
def test_a_signal_that_is_accused_as_it_returns_to_its_forecast_is_not_remembered(earlier, by_envelope, remembered):
    memory = LieMemory()
    memory.remember(0, window(0.4, earlier), np.array([0.02]), by_envelope)
    assert memory.goes_on(window(0.4, 0.4), np.array([0.02]), np.array([True])) == remembered


@pytest.mark.parametrize(
    ("level", "before", "error", "goes_on"),
    [(0.8, 0.8, 0.0, True), (0.5, 0.5, 0.4, True), (0.5, 0.5, 0.1, False), (0.3, 0.8, 0.4, False)],
    ids=["held while the truth passes it", "offset", "agrees again", "jumped back"],
)
def test_a_lie_is_remembered_while_it_is_held_or_stays_apart(level, before, error, goes_on):
    memory = LieMemory()
    memory.remember(0, window(0.8, 0.3), np.array([0.5]))
    assert memory.goes_on(window(level, before), np.array([error]), np.array([True])) == goes_on
