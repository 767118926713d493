"""The checks that need no network, and the speed in wheelspin."""

from dataclasses import replace

import numpy as np
import pytest
from wheel_tools import age_s, cruise, during, forged, planned, scan, shipped, wheel_frames

from canwarden.bench.sim.drive import random_car, simulate_drive
from canwarden.edge.wheels.turn import from_centre, to_centre


@pytest.mark.parametrize("seed", range(12))
def test_no_three_wheels_can_take_the_speed_far_from_the_fourth_whatever_the_network_says(seed):
    rng, drive = np.random.default_rng(seed), planned((0, 50), (60, 50))
    liars = during(drive, 5, 60, 15 ^ 1 << rng.integers(4))
    lie_kph = rng.choice((-1, 1)) * rng.uniform(0.2, 1.5) * (age_s(drive) - 5) + rng.normal(
        0, seed % 3 / 4, liars.shape
    )
    result = scan(wheel_frames(forged(drive, liars * lie_kph)), flags=lambda _: 0)
    first = result.alarm.argmax()
    assert 1 < abs(result.speeds_kph - drive.speed_kph)[first - 200 : first].mean() < 3.5


@pytest.mark.parametrize(("driven", "alarm"), [("front", False), ("unknown", False), ("rear", True)])
def test_only_a_driven_wheel_may_slip_ahead(driven, alarm):
    drive = planned((0, 80), (5, 80), (10, 155))
    slip_kph = 0.07 * drive.wheels_kph * during(drive, 5, 10, 3) * (age_s(drive) - 5).clip(0, 1)
    assert scan(wheel_frames(forged(drive, slip_kph)), shipped(driven=driven), lambda _: 0).alarm.any() == alarm


@pytest.mark.parametrize("mask", [3, 12])
@pytest.mark.parametrize("rate_kph_s", [-5, -1, 1, 5])
def test_an_axle_that_drifts_on_a_motorway_is_caught_early_and_released(mask, rate_kph_s):
    drive = cruise(30)
    lie_kph = (
        rate_kph_s
        * (drive.times_s - drive.times_s[0] - 10)[:, None]
        * during(drive, 10, 10 + 12 / abs(rate_kph_s), mask)
    )
    result = scan(wheel_frames(forged(drive, lie_kph)))
    first = result.alarm.argmax()
    assert first > 1000 and np.nanmean(abs(result.speeds_kph - drive.speed_kph)[first - 200 : first]) < 4
    assert not result.alarm[-500:].any()


@pytest.mark.parametrize("seed", [1111, 1334, 1517])
def test_the_speed_does_not_hop_with_a_spinning_axle(seed):
    chassis, sensors = random_car(seed)
    drive = simulate_drive(seed, 200, "mixed", chassis, replace(sensors, split=False))
    result = scan(wheel_frames(drive))
    spinning = drive.wheels_kph.max(1) - drive.speed_kph > 10
    assert spinning.sum() > 20
    assert np.median(abs(result.speeds_kph - drive.speed_kph)[spinning & (age_s(drive)[:, 0] > 3)]) < 0.5


def test_each_wheel_gives_back_the_speed_at_the_centre():
    for speed_kph, share in np.random.default_rng(0).uniform((1, -0.5), (100, 0.5), (50, 2)):
        wheels_kph = from_centre(speed_kph, share * speed_kph, 1.7)
        centred = [to_centre(wheel, kph, share * speed_kph, 1.7) for wheel, kph in enumerate(wheels_kph)]
        assert centred == pytest.approx([speed_kph] * 4)
