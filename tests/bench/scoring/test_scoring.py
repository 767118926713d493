import numpy as np
import pytest

from canwarden.bench.attacks.inject import wheel_targets
from canwarden.bench.attacks.labels import Label
from canwarden.bench.attacks.run import Run, Truth
from canwarden.bench.attacks.victims import Guarded
from canwarden.bench.scoring.baseline import plain_rule
from canwarden.bench.scoring.curves import curves, on_steps
from canwarden.bench.scoring.score import score, score_alarm
from canwarden.edge.bundle import SHIPPED_PATH, open_bundle
from canwarden.edge.events import Event
from canwarden.edge.wheels.config import WheelConfig

WHEELS = wheel_targets(WheelConfig.from_json(open_bundle(SHIPPED_PATH).section("wheels")))
NAMES = tuple(wheel.spec.name for wheel in WHEELS)
TIMES_S = np.arange(6000) / 100


def during(*spans):
    return np.any([(start_s <= TIMES_S) & (end_s >= TIMES_S) for start_s, end_s in spans], 0)


def wheel_run(masks, speed_kph=50.0):
    return Run(
        TIMES_S, masks > 0, masks, speed_kph + 0 * TIMES_S, [], {"wheels": (TIMES_S, 1.0 * masks)}, {"wheels": NAMES}
    )


def forged(kind, wheel, start_s, end_s, error_kph):
    times_s = TIMES_S[during((start_s, end_s))]
    return Truth(
        Label(start_s, end_s, kind, (NAMES[wheel],)), False, {WHEELS[wheel]: (times_s, error_kph + 0 * times_s)}
    )


def test_catches_delays_and_false_alarms():
    truths = [Truth(Label(10, 12)), Truth(Label(20, 22)), Truth(Label(100, 101))]
    # Late and long on the first, absent on the second, then two blips that are one alarm, and another.
    result = score_alarm(TIMES_S, during((10.3, 14), (30, 30.1), (30.5, 30.6), (40, 40.1)), truths)
    assert (result.attacks, result.caught, result.false_alarms) == (2, 1, 2)
    assert result.mean_delay_ms == pytest.approx(300)
    assert result.figures()["false_alarms_per_hour"] == pytest.approx(2 * 3600 / 54, rel=0.01)


def test_an_alarm_that_outlasts_an_attack_left_out_is_not_false():
    result = score(wheel_run(1 * during((10, 15))), without=[Label(10, 12)])
    assert (result.false_alarms, result.clean_alarm_steps) == (0, 200)


def test_a_row_is_right_only_with_the_right_wheel():
    masks = 2 * during((10, 10.99)) + 4 * during((11, 11.99))
    result = score(wheel_run(masks), [forged("offset", 1, 10, 11.99, 8)])
    assert result.steps - result.right_steps == 100
    assert (result.confusion[2, 2], result.confusion[2, 3], result.confusion.sum()) == (100, 100, 6000)


def test_a_harmless_lie_counts_only_in_the_published_kinds():
    silent = wheel_run(np.zeros(6000, int))
    lenient, strict = (score(silent, [forged(kind, 0, 10, 10.99, 1.0)]) for kind in ("freeze", "random"))
    assert (lenient.accuracy, lenient.attacks, lenient.harmless) == (1, 0, 1)
    assert (strict.right_steps, strict.attacks, strict.caught) == (5900, 1, 0)


def test_speed_errors_add_up_over_runs():
    masks = np.zeros(6000, int)
    run, truths = wheel_run(masks, 50 + 3 * during((10, 15.99))), [forged("offset", 0, 10, 15.99, 8)]
    result = score(run, truths, clean=wheel_run(masks), reference=(np.array([0, 60]), np.array([50, 50])))
    assert (result + result).moved_rms_kph == pytest.approx(3)
    assert (result + result).squared_error == pytest.approx(0.9)


@pytest.mark.parametrize("pauses", [True, False])
def test_silence_is_an_alarm_only_where_frames_may_be_suppressed(pauses):
    names, ticks_s = ("M.A", "M.B", "M.C"), TIMES_S[~(during((10.2, 12), (30, 33)) & pauses)]
    events = [
        Event(time_s, event, "stale", "signals", names, "")
        for time_s, event in ((10.2, "start"), (12, "end"), (30, "start"), (33, "end"))
    ]
    run = Run(*[np.empty(0)] * 4, events, {"signals": (ticks_s, 0 * ticks_s)}, {"signals": names})
    result = score(run, [Truth(Label(10, 12, "suppress", ("M.A",)))], "signals")
    assert (result.caught, result.named, result.false_alarms) == (1, 1, 1)
    assert result.attacked_alarm_steps == pytest.approx(180, abs=1)
    result = score(run, [Truth(Label(10, 12, "plateau", ("M.A",)))], "signals")
    assert (result.caught, result.false_alarms) == (0, 0)


def test_areas_match_their_definitions():
    rng = np.random.default_rng(0)
    attacked = rng.random(400) < 0.3
    scores = np.round(rng.normal(attacked, 1), 1)  # with many ties
    pairs = np.sign(scores[attacked, None] - scores[~attacked])
    precisions = [attacked[scores >= threshold].mean() for threshold in scores[attacked]]
    result = curves(scores, attacked)
    assert (result.roc_area, result.pr_area) == pytest.approx(((pairs.mean() + 1) / 2, np.mean(precisions)))
    assert curves(scores, attacked & False) is None


def test_another_detectors_spikes_are_kept_and_never_seen_early():
    series = np.array([0.5, 1.2, 1.4, 3.5]), np.array([2.0, 9.0, 1.0, 7.0])
    assert on_steps(series, np.arange(5.0)).tolist() == [1, 2, 9, 1, 7]


def test_precision_and_recall_leave_out_the_tail_and_harmless_lies():
    truths = [forged("offset", 0, 10, 11.99, 8), forged("freeze", 0, 20, 25, 0.5)]
    result = score_alarm(TIMES_S, during((10.5, 12.5), (40, 40.49)), truths)
    assert (result.precision, result.recall, result.f1) == pytest.approx((0.75, 0.75, 0.75))


def test_the_plain_rule_for_signals_knows_a_range_and_a_step():
    rule, values = plain_rule(Guarded(specs=(WHEELS[0].spec,))), np.abs(TIMES_S - 30).round(2)
    rule.learn({"A": (TIMES_S, values)}, np.isfinite)
    assert not rule.alarm({"A": (TIMES_S, values)}, TIMES_S).any()
    for sent, first_s in ((values + 5 * during((20, 22)), 20), (TIMES_S / 1.5, 45.01)):
        assert TIMES_S[rule.alarm({"A": (TIMES_S, sent)}, TIMES_S)][0] == pytest.approx(first_s)
