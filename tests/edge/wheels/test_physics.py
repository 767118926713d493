"""The checks that need no network, and the speed in wheelspin."""

from dataclasses import replace

import numpy as np
import pytest
from wheel_tools import cruise, during, forged, scan, wheel_frames

from canwarden.bench.sim.drive import random_car, simulate_drive
from canwarden.edge.wheels.leap import Leap
from canwarden.edge.wheels.review import spread
from canwarden.edge.wheels.tether import Tether
from canwarden.edge.wheels.turn import from_centre, to_centre

STEP_S = 0.05


def leapt(front_right_kph):
    """The masks that `Leap` gives at 100 Hz, with the other wheels at about 50 km/h."""
    leap, masks = Leap(), []
    for at, kph in enumerate(front_right_kph):
        now = (50.0 + at % 2 / 100, kph, 50.0, 50.0)
        masks.append(leap.follow(now, 0.01) if leap.mask else leap.begin(now, 0.01) or 0)
        leap.earlier.append(now)
    return masks


@pytest.mark.parametrize("sign", [1, -1])
def test_a_quiet_wheel_that_leaps_and_stays_is_named_however_it_is_shaped(sign):
    lie_kph = 7.75 + np.random.default_rng(0).choice((-2, 2), 50)
    masks = leapt([50] * 20 + [*(50 + sign * lie_kph)] + [50])
    assert masks[:55] == [0] * 55 and masks[57:] == [0b0010] * 13 + [0]


@pytest.mark.parametrize(
    "front_right_kph",
    [[50] * 20 + [56, 57, 53, 46] + [55] * 50, [50, 53] * 10 + [59] * 50, [56] * 20 + [50] * 50],
    ids=["a bump, which swings back", "a wheel that was hopping", "the end of a gap"],
)
def test_what_is_no_leap(front_right_kph):
    assert not any(leapt(front_right_kph))


@pytest.mark.parametrize("seed", range(30))
def test_no_three_wheels_can_take_the_speed_far_from_the_fourth(seed):
    """The liars also shake and speed up as they like, and the speed follows them."""
    rng, tether = np.random.default_rng(seed), Tether(0)
    honest, errors_kph = rng.integers(4), []
    for error_kph in rng.choice((-1, 1)) * np.cumsum(rng.exponential(rng.uniform(0.01, 0.25), 1000)):
        wheels_kph = 50 + error_kph + rng.normal(0, seed % 4, 4)
        wheels_kph[honest] = 50
        if tether.check(STEP_S, tuple(wheels_kph), (50 + error_kph,) * 4):
            break
        errors_kph.append(abs(error_kph))
    assert 1 < sum(errors_kph[-40:]) / 40 < 2.1


@pytest.mark.parametrize(("driven", "breached"), [(0b0011, False), (0, False), (0b1100, True)])
def test_only_a_driven_wheel_may_slip_ahead(driven, breached):
    tether, speeds_kph = Tether(driven), 60 + 15 * STEP_S * np.arange(80)
    breaches = [tether.check(STEP_S, (1.05 * kph, 1.05 * kph, kph, kph), (kph,) * 4) for kph in speeds_kph]
    assert any(breaches) == breached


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
    assert first > 1000 and abs(result.speeds_kph - drive.speed_kph)[first - 200 : first].mean() < 4
    assert not result.alarm[-500:].any()


@pytest.mark.parametrize("seed", [1111, 1334, 1517])
def test_the_speed_does_not_hop_with_a_spinning_axle(seed):
    chassis, sensors = random_car(seed)
    drive = simulate_drive(seed, 200, "mixed", chassis, replace(sensors, split=False))
    result = scan(wheel_frames(drive))
    spinning = drive.wheels_kph.max(1) - drive.speed_kph > 10
    assert spinning.sum() > 20
    assert abs(result.speeds_kph - drive.speed_kph)[spinning].mean() < 1


def test_each_wheel_gives_back_the_speed_at_the_centre():
    for speed_kph, share in np.random.default_rng(0).uniform((1, -0.5), (100, 0.5), (50, 2)):
        wheels_kph = from_centre(speed_kph, share * speed_kph, 1.7)
        centred = [to_centre(wheel, kph, share * speed_kph, 1.7) for wheel, kph in enumerate(wheels_kph)]
        assert centred == pytest.approx([speed_kph] * 4)


@pytest.mark.parametrize("updates", range(1, 12))
def test_each_job_of_a_review_runs_once_in_order_and_no_update_bears_more_than_its_share(updates):
    turns = spread("abcde", updates)
    assert len(turns) == updates and "".join(map("".join, turns)) == "abcde" and turns[-1][-1] == "e"
    assert max(map(len, turns)) == -(-5 // updates)
