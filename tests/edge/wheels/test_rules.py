"""What each rule after the network earns. `pytest -s` on this file prints the table in docs/wheels.md.

Each case gives seconds of harm, and runs with its rule and without. Where a rule backs the network up, the network is
replaced by one that is blind or wrong.
"""

from dataclasses import replace
from math import inf

import numpy as np
import pytest
from wheel_tools import age_s, during, forged, planned, scan, shipped, wheel_frames, without

from canwarden.edge.wheels import arbiter, jumps, memory, pipeline, recovery, rigid, tyres

CASES = {}
STEADY = planned((0, 60), (30, 60))
STOPS = planned((0, 40), (8, 40), (12, 0), (17, 0), (21, 40), (30, 40))


def rule(*switch):
    """`switch` is what to set, and to what, to take the rule out."""
    return lambda case: CASES.setdefault(case.__name__, (case, switch)) and case


def blind(_):
    return 0


def only_at_first(mask, start_s=5):
    return lambda row: mask * (start_s * 100 <= row < start_s * 100 + 100)


def run(drive, lie_kph=0, flags=None, bundle=None):
    result = scan(wheel_frames(forged(drive, lie_kph)), bundle, flags)
    rows = result.states != "stale"
    result.error_kph = abs(result.speeds_kph[rows] - drive.speed_kph)
    return result


def wrong_s(result, kph=3):
    return (result.error_kph > kph).sum() / 100


def alarm_s(result, from_s=0):
    return result.alarm[round(from_s * 100) :].sum() / 100


def swell(drive, start_s, end_s, mask, rise_s=0.5):
    return np.interp(age_s(drive), (start_s, start_s + rise_s, end_s - rise_s, end_s), (0, 1, 1, 0)) * during(
        drive, 0, inf, mask
    )


@rule(jumps, "NOISE_KPH", inf)
def jumps_are_remembered():
    drive = without(STEADY, 3.95, 5)
    return wrong_s(run(drive, 80 * during(drive, 5, 30), blind))


@rule(memory.Lie, "is_ended_by", lambda *_: False)
def a_jump_back_ends_the_lie():
    drive = planned((0, 50), (6, 50), (10, 80), (20, 80))
    return alarm_s(run(drive, drive.wheels_kph * during(drive, 5, 12), blind), 13)


@rule(memory.Memory, "_all_alike", lambda *_: False)
def a_large_equal_change_of_all_four_is_a_lie():
    return wrong_s(run(STEADY, (250 * (age_s(STEADY) - 5)).clip(0, 25) * during(STEADY, 5, 30), blind), 8)


@rule(jumps.JumpFinder, "common", lambda _: None)
def an_even_step_of_all_four_is_a_lie():
    return wrong_s(run(STEADY, 8 * during(STEADY, 5, 30), blind))


@rule(jumps, "QUIET_S", -1)
def an_even_step_in_a_slide_is_no_lie():
    slides_kph = sum(-6 * during(STEADY, 4.2 + wheel / 10, 4.25 + wheel / 10, 1 << wheel) for wheel in range(4))
    return alarm_s(run(STEADY, slides_kph + np.interp(age_s(STEADY), (5, 5.001, 5.4, 6), (0, -6, -6, 0)), blind))


@rule(memory, "UNHELD_S", 0)
def the_end_of_a_lie_that_began_in_a_bump_is_no_start():
    bump_kph = 6 * during(STEADY, 5, 5.02, 12)
    return alarm_s(run(STEADY, 8 * during(STEADY, 5, 8) + bump_kph, blind), 9)


@rule(memory, "DOUBT_S", 0)
def the_end_of_a_lie_that_began_at_rest_is_no_start():
    return alarm_s(run(STOPS, -8 * during(STOPS, 15, 19), blind), 20)


@rule(memory, "ABS_KPH_PER_S", inf)
def a_dip_in_hard_braking_ends_no_lie():
    drive = planned((0, 90), (10, 90), (12, 40), (20, 40))
    dips_kph = np.interp(age_s(drive), (11.35, 11.6), (-8.7, 0)) * during(drive, 11, 12, 5)
    return (~run(drive, 6 * during(drive, 5, 20, 5) + dips_kph, only_at_first(5)).alarm[600:]).sum() / 100


@rule(memory.Lie, "may_have_ended_at_rest", lambda *_: False)
def driving_off_ends_a_lie_of_zero():
    return alarm_s(run(STOPS, -99 * during(STOPS, 5, 15), only_at_first(15)), 18)


@rule(memory, "DOUBT_S", 0)
def a_lie_is_remembered_while_it_crosses_the_true_speed():
    drive = planned((0, 70), (8, 70), (20, 30), (30, 30))
    return wrong_s(run(drive, (50 - drive.wheels_kph) * during(drive, 5, 30, 7), only_at_first(7)))


@rule(memory, "DOUBT_S", inf)
def a_lie_is_forgotten_after_long_agreement():
    drive = planned((0, 25), (40, 25), turn=np.interp(np.arange(4000), (3000, 3100), (0, 0.25)))
    lie_kph = np.interp(age_s(drive), (8, 12), (20, 0)) * during(drive, 5, 12, 5)
    return (run(drive, lie_kph, only_at_first(5)).masks[1300:] > 0).sum() / 100


@rule(rigid, "PATIENCE_S", inf)
def a_wheel_that_drifts_from_the_others_raises_the_alarm():
    return wrong_s(run(STEADY, (age_s(STEADY) - 5) * during(STEADY, 5, 30, 1), blind))


@rule(rigid, "PATIENCE_S", 0.1)
def a_briefly_lifted_wheel_raises_no_alarm():
    return alarm_s(run(STEADY, -15 * swell(STEADY, 5, 6.1, 4), blind))


@rule(rigid, "_slip_kph", lambda *_: 0)
def slip_is_allowed_for():
    drive = planned((0, 10), (5, 10), (11, 50), (15, 50))
    return alarm_s(run(drive, swell(drive, 5, 11, 3) * (10 + 2 * np.sin(25 * age_s(drive))), blind))


@rule(rigid, "_locked_axle_kph", lambda *_: 0)
def an_axle_may_be_locked():
    drive = planned((0, 22), (15, 22), turn=np.interp(np.arange(1500), (500, 600), (0, 0.3)))
    return alarm_s(run(drive, (drive.speed_kph[:, None] - drive.wheels_kph) * [0, 0, 1, 1], blind))


@rule(arbiter, "_minority", lambda astray, _: astray)
def one_against_three_follows_the_three():
    result = run(STEADY, 8 * swell(STEADY, 5, 99, 1, 2), lambda row: 14 * (500 <= row < 1000))
    return (result.error_kph[1100:] > 3).sum() / 100


@rule(arbiter, "UNDECIDED_KPH", inf)
def no_majority_gives_no_speed():
    return wrong_s(run(STEADY, 3 * (age_s(STEADY) - 5) * during(STEADY, 5, 30, 3), lambda row: 12 * (row > 500)), 10)


@rule(arbiter, "_memory_overrules", lambda *_: False)
def the_memory_outranks_the_network():
    return np.isnan(run(STEADY, 30 * during(STEADY, 5, 30, 7), lambda row: 8 * (row >= 500)).error_kph).sum() / 100


@rule(arbiter.Arbiter, "_wheels_agree", lambda *_: False)
def wheels_that_agree_are_trusted_against_the_network():
    return alarm_s(run(STEADY, 0, lambda row: 2 * (row > 500)))


@rule(arbiter, "_standing_axle", lambda *_: 0)
def a_standing_axle_is_a_fault():
    drive = planned((0, 0), (3, 0), (10, 60), (20, 60))
    return alarm_s(run(drive, -99 * during(drive, 0, 20, 12)))


@rule(pipeline.Pipeline, "_restart_network", lambda _: None)
def the_network_restarts_after_a_lie_that_it_forgot():
    drive = without(STEADY, 10, 12.5)
    return (run(drive, 9 * during(drive, 5, 20)).masks[-990:] > 0).sum() / 100


@rule(tyres, "SPARE_SHARE", 0)
def a_spare_is_measured():
    return alarm_s(run(STEADY, 0.12 * STEADY.wheels_kph * [0, 1, 0, 0]))


@rule(tyres, "LEAK_SHARE_PER_S", 0)
def a_tyre_may_leak():
    drive = planned((0, 100), (60, 100))
    return alarm_s(run(drive, 0.11 * age_s(drive) * [0, 0, 1, 0]))


@rule(tyres.Tyres, "slow_room", property(lambda _: tyres.AXLE_SHARE, lambda *_: None))
def a_wheel_that_slowly_falls_behind_is_no_puncture():
    drive = planned((0, 110), (60, 110))
    result = run(drive, 0.1 * (age_s(drive) - 5) * during(drive, 5, 60, 7), blind)
    return ((result.error_kph > 4) & ~result.alarm).sum() / 100


@rule(tyres, "AXLE_SHARE", 0)
def an_axle_may_have_other_tyres():
    drive = planned((0, 130), (30, 130))
    return alarm_s(run(drive, 0.045 * drive.wheels_kph * [1, 1, 0, 0]))


@rule(tyres.Tyres, "are_needless", lambda *_: False)
def a_tyre_correction_goes_when_the_wheels_agree():
    return alarm_s(run(STEADY, 6 * during(STEADY, 0, 10, 1)), 11)


@rule(tyres.Tyres, "_is_locked", lambda *_: False)
def a_locked_axle_is_no_odd_tyre():
    drive = planned((0, 30), (15, 30), turn=0.1)
    return (run(drive, (drive.speed_kph[:, None] - drive.wheels_kph) * [0, 0, 1, 1], blind).masks > 0).sum() / 100


@rule(recovery, "LOSS_KPH_PER_S", 1e9)
def the_speed_changes_no_faster_than_a_car():
    return wrong_s(run(STEADY, 12 * (age_s(STEADY) % 1 < 0.045) * during(STEADY, 5, 30, 7), blind))


@rule(recovery, "LEAD_KPH", inf)
def a_spinning_axle_loses_its_weight():
    drive = planned((0, 10), (5, 10), (11, 50), (15, 50))
    return wrong_s(run(drive, swell(drive, 5.5, 11, 3) * (10 + 2 * np.sin(25 * age_s(drive))), blind))


@rule(recovery.Recovery, "follow_turn", lambda *_: None)
def each_wheel_is_corrected_for_the_turn():
    drive = planned((0, 20), (15, 20), turn=np.interp(np.arange(1500), (200, 400), (0, 0.35)))
    return wrong_s(run(drive, 20 * during(drive, 5, 15, 12), only_at_first(12)), 2)


@pytest.mark.parametrize("name", CASES)
def test_each_rule_earns_its_place(monkeypatch, name):
    case, switch = CASES[name]
    with_s = case()
    monkeypatch.setattr(*switch, raising=False)
    without_s = case()
    print(f"\n| {name.replace('_', ' ')} | {with_s:.1f} | {without_s:.1f} |")
    assert with_s <= 0.1 < without_s


def test_a_lone_valid_wheel_gives_no_speed_and_one_fault():
    result = run(STEADY, 999 * during(STEADY, 5, 30, 7) + 2 * (age_s(STEADY) - 5) * during(STEADY, 5, 30, 8))
    assert np.isnan(result.speeds_kph[500:]).all() and result.starts == [("fault", "sensor")]


def test_the_other_three_stand_in_for_a_dead_sensor():
    result = run(STEADY, 999 * during(STEADY, 2, 30, 1) + 8 * during(STEADY, 10, 10.7, 8))
    assert result.alarm[1030:1070].all() and wrong_s(result, 1) == 0


def test_a_wheel_below_the_sensors_floor_is_not_astray():
    drive = planned((0, 3.6), (10, 3.6), turn=0.35)
    drive = replace(drive, wheels_kph=drive.wheels_kph * (drive.wheels_kph > 3.3))
    assert [bool(alarm_s(run(drive, 0, blind, shipped(floor_kph=kph)))) for kph in (3.3, 0.5)] == [False, True]


def test_open_axles_leave_less_room_for_one_wheel_to_pass_for_a_turn():
    drive = planned((0, 14), (15, 14))
    lie_kph = 4.6 * swell(drive, 8, 99, 1, 3)
    assert [bool(alarm_s(run(drive, lie_kph, blind, shipped(open_axles=seen)))) for seen in (False, True)] == [
        False,
        True,
    ]


@pytest.mark.parametrize("rate_kph_per_s", [100, 300])
def test_all_four_cannot_ramp_faster_than_a_car(rate_kph_per_s):
    result = run(STEADY, (rate_kph_per_s * (age_s(STEADY) - 5)).clip(0, 80) * during(STEADY, 5, 20))
    assert wrong_s(result) <= 0.05 and result.alarm[600:2000].all() and not alarm_s(result, 21)


@pytest.mark.parametrize("mask", [12, 7])
def test_zeroed_wheels_are_not_let_back_by_a_small_jump(mask):
    lie_kph = (8 * (age_s(STEADY) > 10) - STEADY.wheels_kph) * during(STEADY, 5, 30, mask)
    assert wrong_s(run(STEADY, lie_kph, blind)) == 0


def test_a_bump_on_a_zeroed_wheel_does_not_end_its_lie():
    bump_kph = np.interp(age_s(STEADY), (10, 10.2), (6, 1)) * (age_s(STEADY) > 10)
    lie_kph = bump_kph * [0, 0, 1, 0] - STEADY.wheels_kph * during(STEADY, 5, 30, 7)
    assert (run(STEADY, lie_kph, blind).error_kph < 3).all()


def test_noise_on_one_wheel_does_not_hide_that_all_four_jumped():
    lie_kph = 6 * during(STEADY, 5, 30) - 3 * during(STEADY, 5, 5.2, 8)
    assert wrong_s(run(STEADY, lie_kph, only_at_first(15))) == 0


def test_one_wheel_that_runs_away_from_a_parked_car_is_no_dynamometer():
    drive = planned((0, 0), (15, 0))
    result = run(drive, during(drive, 1, 1.3, 2) + (age_s(drive) - 3) * during(drive, 3, 15, 1), only_at_first(1, 8))
    assert result.alarm[850:900].all()


def test_a_jump_towards_the_others_begins_no_lie():
    lie_kph = np.interp(age_s(STEADY), (4, 5.5, 6, 6.01, 6.5, 6.7), (0, -55, -55, 4, 4, 0)) * [0, 0, 1, 1]
    assert not run(STEADY, lie_kph + 5 * swell(STEADY, 8, 8.8, 12, 0.3), blind).masks[790:].any()


def test_a_gain_that_lasts_through_a_stop_is_blamed_on_its_wheel():
    result = run(STOPS, 0.25 * STOPS.wheels_kph * during(STOPS, 5, 30, 1))
    assert wrong_s(result) == 0 and (result.masks[1900:] == 1).all()
