"""The forecasts, the jitter check and the stated false-alarm rate. None of this needs TensorFlow."""

from types import SimpleNamespace

import numpy as np
import pytest

from canwarden.edge.signals.envelope import Envelope
from canwarden.edge.signals.features import LAGS, all_known
from canwarden.edge.signals.memory import LieMemory
from canwarden.train.signals.bundle import most_alarms
from canwarden.train.signals.data import Ticks
from canwarden.train.signals.mixture import fit_feature_map
from canwarden.train.signals.thresholds import fit_envelope, fit_thresholds, held_out_alarms

COUNT = 16_000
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


def config_of(seconds, signals=1):
    made, specs = {"false_alarms_per_hour": 2.0, "clean_seconds": seconds}, [SimpleNamespace(key=1)] * signals
    return SimpleNamespace(tick_s=0.02, made=made, signals=specs, inputs=specs, rates=[], timeouts_s=[0.1] * signals)


def test_after_a_short_log_noise_breaks_the_envelope_and_far_harder_driving_does_not(driving):
    values, config = driving[0].values[:3000, :1], config_of(60)
    vars(config).update(fit_envelope(config, Ticks(values, np.zeros(3000, int))))

    def breaks(series):
        envelope = Envelope(config)
        return any(envelope.broken(now, before) is not None for before, now in zip(series, series[1:]))

    braking_under_abs = 2 + np.sin(np.arange(100) / 50 * 2 * np.pi * 6)[:, None]
    assert not breaks(5 * values[::4]) and not breaks(braking_under_abs)
    assert breaks(np.random.default_rng(0).random((50, 1)))


def test_short_training_gets_higher_thresholds_than_its_held_out_part_asks_for():
    runs = [np.full((750, 1), -5.0)] * 5
    assert fit_thresholds(config_of(60), runs)[0] > fit_thresholds(config_of(1200), runs)[0] + 5


def test_a_held_out_peak_counts_as_a_false_alarm_though_the_threshold_then_clears_it():
    runs = [np.full((750, 1), -5.0) for _ in range(10)]
    runs[3][100:120] = 9
    assert fit_thresholds(config_of(1200), runs)[0] > 9 and held_out_alarms(config_of(1200), runs) == 1


@pytest.mark.parametrize(("counted", "exact"), [(0, 2.996), (1, 4.744), (5, 10.513)])
def test_the_stated_bound_is_poissons(counted, exact):
    assert most_alarms(counted) == pytest.approx(exact, rel=0.01)


@pytest.mark.parametrize(
    ("level", "before", "error", "goes_on"),
    [(0.8, 0.8, 0.0, True), (0.5, 0.5, 0.4, True), (0.5, 0.5, 0.1, False), (0.3, 0.8, 0.4, False)],
    ids=["held while the truth passes it", "offset", "agrees again", "jumped back"],
)
def test_a_lie_is_remembered_while_it_is_held_or_stays_apart(level, before, error, goes_on):
    def window(now, earlier):
        return np.array([now] + [earlier] * (len(LAGS) - 1))[:, None]

    memory = LieMemory()
    memory.remember(0, window(0.8, 0.3), np.array([0.5]))
    assert memory.goes_on(window(level, before), np.array([error]), np.array([True])) == goes_on
