"""The promise of docs/wheels.md, against random lies, pauses, faults and clock steps on simulated drives."""

from dataclasses import replace

import numpy as np
import pytest
from wheel_tools import age_s, during, forged, scan, wheel_frames, without

from canwarden.bench.sim.drive import simulate_drive
from canwarden.bench.sim.sensors import Sensors

SECONDS, WRONG_KPH, SLACK_KPH = 40, 3, 0.1


def troubled(rng, drive, start_s, end_s, longest_s):
    """Frames with a pause or invalid values over the lie's start, and a pause, invalid values or a clock step in it."""
    for at_s, length_s in ((start_s, rng.uniform(0.03, longest_s)), (rng.uniform(start_s + 3, end_s - 1), 1.3)):
        if rng.random() < 0.4:
            drive = without(drive, at_s - length_s, at_s)
        elif rng.random() < 0.6:
            drive = forged(drive, 999 * during(drive, at_s - min(length_s, 0.1), at_s, rng.integers(1, 16)))
    step_s = rng.choice((0, -0.5, -3600, 5)) * (age_s(drive)[:, 0] > rng.uniform(start_s + 1, end_s - 1))
    return drive, wheel_frames(replace(drive, times_s=drive.times_s + step_s))


@pytest.mark.parametrize("kind", ["one wheel", "sudden", "all four", "smooth"])
@pytest.mark.parametrize("seed", range(10))
def test_the_speed_is_right_or_absent_and_its_range_holds_an_honest_wheel(kind, seed):
    rng = np.random.default_rng([seed, len(kind)])
    sensors = Sensors(rate_hz=rng.choice((50, 100)))
    clean = simulate_drive(seed, SECONDS, rng.choice(("town", "motorway")), sensors=sensors)
    count = {"one wheel": 1, "all four": 4}.get(kind, rng.integers(2, 4))
    liars, start_s, end_s = sum(1 << wheel for wheel in rng.permutation(4)[:count]), *rng.uniform((3, 20), (10, 35))
    rate = {"one wheel": rng.choice((1e6, rng.uniform(1, 20))), "smooth": rng.uniform(1, 10)}.get(kind, 1e6)
    size_kph = rng.uniform(75, 90) if count == 4 else rng.uniform(20, 50)
    lie_kph = np.minimum(rate * (age_s(clean) - start_s), size_kph) * during(clean, start_s, end_s, liars)
    drive, frames = troubled(rng, forged(clean, lie_kph), start_s, end_s, 0.2 if kind == "sudden" else 1.3)
    result = scan(frames)
    rows = result.states != "stale"
    speed_kph, (low_kph, high_kph) = result.speeds_kph[rows], result.ranges_kph[rows].T
    true_kph, given = clean.wheels_kph[np.searchsorted(clean.numbers, drive.numbers)], ~np.isnan(speed_kph)

    honest_kph = true_kph[:, [wheel for wheel in range(4) if not liars >> wheel & 1] or slice(None)].T
    held = ((honest_kph > low_kph - SLACK_KPH) & (honest_kph < high_kph + SLACK_KPH)).any(0)
    # An honest wheel that is invalid, or that locks or spins by over 15 km/h, is no witness.
    held |= (drive.wheels_kph > 300).any(1) | (np.ptp(true_kph, axis=1) > 15)
    assert (held & (low_kph <= speed_kph) & (speed_kph <= high_kph))[given].all()
    off_kph = np.maximum(true_kph.min(1) - speed_kph, speed_kph - true_kph.max(1))
    if kind != "smooth":
        assert not (off_kph > WRONG_KPH).any()
    elif count == 2:
        assert not (off_kph > 10).any()
    later = age_s(drive)[:, 0] > end_s + 1
    assert result.alarm.any() and not result.alarm[rows][later].any() and (off_kph[later] < WRONG_KPH).all()
