"""What the shipped model and the trust logic make of lies, on simulated drives."""

import numpy as np
import pytest
from wheel_tools import cruise, during, forged, scan, wheel_frames

from canwarden.bench.sim.drive import simulate_drive
from canwarden.bench.sim.wheels import Chassis
from canwarden.edge.wheels.all_four import AllFour
from canwarden.edge.wheels.config import RIGHT
from canwarden.edge.wheels.held_lie import HeldLie


@pytest.mark.parametrize("mask", range(1, 16))
def test_each_class_is_named_and_the_speed_holds(mask):
    drive = cruise(8)
    lie = during(drive, 4, 4.45, mask)
    result, span = scan(wheel_frames(forged(drive, 8 * lie))), lie.any(1)
    assert (result.masks[span] == mask).mean() > 0.95
    assert result.alarm[span][10:].all() and not result.alarm[:400].any() and not result.alarm[470:].any()
    assert abs(result.speeds_kph - drive.speed_kph)[span].max() < 2.5


@pytest.mark.parametrize("scenario", ["town", "motorway"])
@pytest.mark.parametrize(("mask", "size_kph"), [(1, 5), (3, 6), (5, 6), (9, 5), (14, 8), (15, 10)])
def test_a_lie_held_for_ten_minutes_stays_flagged_until_it_ends(scenario, mask, size_kph):
    drive = simulate_drive(3, 620, scenario)
    lie = during(drive, 10, 610, mask)
    result = scan(wheel_frames(forged(drive, size_kph * lie)))
    assert result.alarm[1020:61000].all()
    assert (result.masks[lie.any(1)] & mask == mask).mean() > 0.999
    assert not result.alarm[61020:].any() and not result.masks[61020:61050].any()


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
    assert scan(wheel_frames(forged(drive, 12 * during(drive, 0, 10, mask)))).alarm[200:].all()


@pytest.mark.parametrize("scenario", ["town", "motorway"])
@pytest.mark.parametrize(("wheel", "ratio"), [(0, 1.035), (3, 1.025), (2, 0.97)])
def test_a_spare_is_left_out_with_no_alarm(scenario, wheel, ratio):
    ratios = tuple(ratio if other == wheel else 1.0 for other in range(4))
    result = scan(wheel_frames(simulate_drive(4, 90, scenario, Chassis(tyre_ratios=ratios))))
    assert not result.alarm.any()
    assert (result.masks[-3000:] & 1 << wheel).all() and (result.states[-3000:] == "suspect").all()


def test_a_spare_that_later_lies_raises_the_alarm():
    drive = simulate_drive(1, 20, "motorway", Chassis(tyre_ratios=(1.03, 1, 1, 1)))
    assert scan(wheel_frames(forged(drive, 8 * during(drive, 15, 20, 1)))).alarm[1520:].all()


def test_a_slow_lie_cannot_pass_for_a_tyre():
    drive = cruise(120)
    creep = 0.05 * (drive.times_s - drive.times_s[0] - 10)[:, None] * during(drive, 10, 120, 4)
    assert scan(wheel_frames(forged(drive, creep))).alarm[-3000:].all()


def test_all_four_are_bridged_for_half_a_second_and_then_give_no_speed():
    drive = cruise(10)
    result = scan(wheel_frames(forged(drive, 9 * during(drive, 5, 8))))
    assert abs(result.speeds_kph - drive.speed_kph)[500:548].max() < 2
    assert np.isnan(result.speeds_kph[552:799]).all() and not np.isnan(result.speeds_kph[802:]).any()


@pytest.mark.parametrize("scenario", ["parking", "town", "motorway", "hard"])
def test_clean_driving_is_silent(scenario):
    result = scan(wheel_frames(simulate_drive(11, 300, scenario)))
    assert result.events == []
    assert set(result.states[result.times_s > result.times_s[0] + 1]) <= {"ok", "suspect"}


def test_a_turn_that_follows_a_lie_is_not_taken_for_its_return():
    held, before = HeldLie(), (10.0, 12.5, 10.0, 12.5)
    for _ in range(50):
        held.step(RIGHT, True, before, before, 0.01)
    assert held.mask == RIGHT
    for gap_kph in np.linspace(1.0, 2.5, 100).tolist():
        now = (10.0, 10 + gap_kph, 10.0, 10 + gap_kph)
        assert not held.step(0, False, now, before, 0.01)
        before = now


def test_three_wheels_that_drop_while_the_fourth_hops_are_not_all_four():
    all_four = AllFour()
    all_four.step((0.0, 0.0, 0.0, 52.0), (50.0, 50.0, 53.0, 54.0), 0.015, False, False)
    assert not all_four.watching
