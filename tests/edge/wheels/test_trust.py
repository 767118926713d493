"""What the shipped model and the logic behind it make of lies and of honest trouble, on simulated drives."""

import numpy as np
import pytest
from wheel_tools import age_s, cruise, during, forged, planned, scan, wheel_frames

from canwarden.bench.sim.chassis import Chassis
from canwarden.bench.sim.drive import WHEEL_SIGNALS, simulate_drive


@pytest.mark.parametrize("mask", range(1, 16))
def test_each_class_is_named_and_the_speed_holds(mask):
    drive = cruise(8)
    lie = during(drive, 4, 4.45, mask)
    result, span = scan(wheel_frames(forged(drive, 8 * lie))), lie.any(1)
    assert (result.masks[span] == mask).mean() > 0.95
    assert (
        result.alarm[span][20 if mask == 15 else 15 :].all()
        and not result.alarm[:400].any()
        and not result.alarm[470:].any()
    )
    error_kph = abs(result.speeds_kph - drive.speed_kph)[span]
    assert np.isnan(error_kph[1:]).all() if mask == 15 else error_kph.max() < 2.5


@pytest.mark.parametrize("scenario", ["town", "motorway"])
@pytest.mark.parametrize(("mask", "size_kph"), [(1, 5), (3, 6), (5, 6), (9, 5), (14, 8), (15, 10)])
def test_a_lie_held_for_ten_minutes_stays_flagged_until_it_ends(scenario, mask, size_kph):
    if (scenario, mask) == ("town", 5):
        size_kph = 16  # a smaller one has the next test
    drive = simulate_drive(3, 620, scenario)
    lie = during(drive, 10, 610, mask)
    result = scan(wheel_frames(forged(drive, size_kph * lie)))
    assert result.alarm[1040:61000].all()
    assert (result.masks[lie.any(1)] & mask == mask).mean() > 0.999
    assert not result.alarm[61020:].any() and not result.masks[61020:61050].any()


def test_a_small_lie_on_one_side_is_held_through_most_tight_turns_and_abs_stops():
    drive = simulate_drive(3, 620, "town")
    assert scan(wheel_frames(forged(drive, 6 * during(drive, 10, 610, 5)))).alarm[1040:61000].mean() > 0.98


@pytest.mark.parametrize("mask", [1, 3, 5, 7])
def test_trust_returns_when_a_lie_fades_away(mask):
    drive = cruise(40)
    fading = np.interp(drive.times_s - drive.times_s[0], (30, 34), (8, 0))[:, None]
    result = scan(wheel_frames(forged(drive, fading * during(drive, 5, 34, mask))))
    assert (result.masks[520:3200] == mask).all()
    assert not result.alarm[3420:].any() and not result.masks[3420:3500].any()


@pytest.mark.parametrize("mask", [1, 8, 3, 5])
def test_a_lie_present_at_start_up_raises_the_alarm(mask):
    drive = cruise(10)
    assert scan(wheel_frames(forged(drive, 0.2 * drive.wheels_kph * during(drive, 0, 10, mask)))).alarm[200:].all()


@pytest.mark.parametrize("scenario", ["town", "motorway"])
@pytest.mark.parametrize(("wheel", "ratio"), [(0, 1.035), (3, 1.025), (2, 0.97), (1, 1.15)])
def test_a_spare_is_left_out_with_no_alarm(scenario, wheel, ratio):
    ratios = tuple(ratio if other == wheel else 1.0 for other in range(4))
    result = scan(wheel_frames(simulate_drive(4, 90, scenario, Chassis(tyre_ratios=ratios))))
    assert not result.alarm.any()
    assert (result.masks[-3000:] & 1 << wheel).all() and (result.states[-3000:] == "suspect").all()
    assert result.starts == [("fault", "tyre")] and result.events[0].signals == (WHEEL_SIGNALS[wheel],)


def test_a_spare_that_later_lies_raises_the_alarm():
    drive = simulate_drive(1, 20, "motorway", Chassis(tyre_ratios=(1.03, 1, 1, 1)))
    assert scan(wheel_frames(forged(drive, 8 * during(drive, 15, 20, 1)))).alarm[1520:].all()


def test_a_slow_lie_passes_for_a_puncture_only_as_far_as_a_spare_and_does_not_move_the_speed():
    drive = planned((0, 100), (200, 100))
    result = scan(wheel_frames(forged(drive, 0.11 * (age_s(drive) - 10) * during(drive, 10, 200, 4))))
    assert result.starts == [("fault", "tyre"), ("attack", result.starts[1][1])] and result.alarm[-1000:].all()
    assert abs(result.speeds_kph - drive.speed_kph).max() < 1


@pytest.mark.parametrize("ratios", [(1.04, 1.04, 1, 1), (1, 1, 1.03, 1.03)])
def test_new_tyres_on_one_axle_are_one_fault(ratios):
    result = scan(wheel_frames(simulate_drive(1, 60, "motorway", Chassis(tyre_ratios=ratios))))
    assert result.starts == [("fault", "tyre")] and "axle" in result.events[0].reason


def test_a_sensor_that_keeps_dropping_out_is_one_episode():
    drive = cruise(40)
    result = scan(wheel_frames(forged(drive, 999 * during(drive, 2, 20, 2) * (age_s(drive) % 1.5 < 0.2))))
    assert [(event.event, event.kind) for event in result.events] == [("start", "fault"), ("end", "fault")]


def test_all_four_give_no_speed_until_they_are_back():
    drive = cruise(10)
    result = scan(wheel_frames(forged(drive, 9 * during(drive, 5, 8))))
    assert np.isnan(result.speeds_kph[501:799]).all() and not np.isnan(result.speeds_kph[802:]).any()


@pytest.mark.parametrize("scenario", ["parking", "town", "motorway", "hard"])
def test_clean_driving_is_silent(scenario):
    result = scan(wheel_frames(simulate_drive(11, 300, scenario)))
    assert result.events == []
    assert set(result.states[result.times_s > result.times_s[0] + 1]) <= {"ok", "suspect"}
