"""What brake, steering, yaw rate and acceleration add to the wheels, on simulated drives."""

from dataclasses import replace

import numpy as np
import pytest
from wheel_tools import cruise, during, forged, scan, shipped, wheel_frames

from canwarden.bench.search.wheel_slow_lies import SlowLie, Sweep
from canwarden.bench.search.wheel_stage import Scene
from canwarden.bench.sim.drive import DBC_PATH, START_S, WHEEL_SIGNALS, random_car, simulate_drive
from canwarden.calibrate.wheel_bundle import calibrate_wheels
from canwarden.firmware_interface.dbc import load_dbc
from canwarden.firmware_interface.logs.reader import write_log


@pytest.fixture(scope="module")
def with_context(tmp_path_factory):
    log = tmp_path_factory.mktemp("context") / "clean.log"
    write_log(log, simulate_drive(5, 200, "town").frames())
    config = calibrate_wheels(DBC_PATH, [log])
    assert set(config.context) == {"brake", "steering", "yaw", "acceleration"}
    return shipped(**config.to_json())


def test_an_accelerometer_catches_a_smooth_lie_on_all_four(with_context):
    drive = cruise(20)
    drive = forged(drive, 6 * (drive.times_s - drive.times_s[0] - 10)[:, None] * during(drive, 10, 20))
    result = scan(drive.frames(), with_context)
    assert not result.alarm[:1000].any() and result.alarm[1500:].all() and np.isnan(result.speeds_kph[1500:]).all()
    assert result.events[0].signals == (*WHEEL_SIGNALS, "INERTIAL.LONG_ACCEL")


@pytest.mark.parametrize(("signal", "size"), [("INERTIAL.LONG_ACCEL", 3), ("INERTIAL.YAW_RATE", 60)])
def test_a_context_signal_that_lies_is_named_and_the_speed_comes_back(with_context, signal, size):
    drive, spec = cruise(20), load_dbc(DBC_PATH).signals[signal]
    raw = spec.to_raw(size)
    frames = [
        (time_s, key, spec.with_raw(data, raw) if key == spec.key and 5 < time_s - START_S < 8 else data)
        for time_s, key, data in drive.frames()
    ]
    result = scan(frames, with_context)
    assert result.starts == [("attack", "context")] and result.events[0].signals == (*WHEEL_SIGNALS, signal)
    error_kph = abs(result.speeds_kph - drive.speed_kph)
    assert np.nanmax(error_kph) < 3 and (error_kph[1000:] < 3).all() and not result.alarm[1000:].any()


def test_a_turn_with_one_side_invalid_does_not_contradict_the_yaw_rate(with_context):
    drive = simulate_drive(2, 200, "parking")
    assert scan(forged(drive, 999 * during(drive, 1, 200, 5)).frames(), with_context).starts == [("fault", "sensor")]


def test_missing_context_gives_one_notice_and_changes_no_state(with_context):
    frames = wheel_frames(simulate_drive(6, 30, "town"))
    without = replace(with_context, detectors={"wheels": with_context.section("wheels") | {"context": {}}})
    result = scan(frames, with_context)
    assert len(result.notices) == 1 and "INERTIAL.YAW_RATE" in result.notices[0]
    assert result.rows == scan(frames, without).rows


@pytest.mark.parametrize("mask", [5, 10, 12])
def test_a_turn_does_not_bias_the_speed_when_wheels_are_lost(with_context, mask):
    drive = simulate_drive(2, 300, "parking")
    turning = abs(drive.wheels_kph[:, 3] - drive.wheels_kph[:, 2]) > 2
    result = scan(forged(drive, 20 * during(drive, 2, 300, mask)).frames(), with_context)
    assert turning.sum() > 200
    assert abs(result.speeds_kph - drive.speed_kph)[turning].mean() < 0.35


def only_role(bundle, role):
    """A rough yaw rate gets a gain that is well off."""
    context = bundle.section("wheels")["context"]
    context = context | {"rough_yaw": context["yaw"] | {"gain": 1.6 * context["yaw"]["gain"]}}
    return shipped(**bundle.section("wheels") | {"context": {role: context[role]} if role else {}})


@pytest.mark.parametrize("role", ["yaw", "rough_yaw", "steering"])
def test_any_witness_of_the_turn_stops_an_imitated_one(with_context, role):
    frames = list(simulate_drive(0, 30, "straight").frames())
    lie = SlowLie(shape="turn", wheels=(1, 2, 3), sign=-1, rate_kph_s=2, level_kph=7, start_s=9)
    alone, witnessed = (Sweep(Scene(only_role(with_context, one), frames)).measure(lie) for one in (None, role))
    assert witnessed.error_kph < 3 < alone.error_kph and witnessed.alarm_after_s


@pytest.mark.parametrize("role", ["yaw", "rough_yaw", "steering"])
@pytest.mark.parametrize("scenario", ["parking", "hard"])
def test_real_turns_and_reversing_raise_no_alarm(with_context, role, scenario):
    drive = simulate_drive(2, 200, scenario)
    assert (abs(drive.wheels_kph[:, 3] - drive.wheels_kph[:, 2]) > 3).any()
    assert scan(drive.frames(), only_role(with_context, role)).events == []


def test_four_wheels_that_spin_together_do_not_outrun_the_accelerometer(with_context):
    chassis, sensors = random_car(3042)
    drive = simulate_drive(3042, 600, "mixed", chassis, replace(sensors, split=False))
    assert chassis.driven == "all" and (drive.wheels_kph.min(1) - drive.speed_kph).max() > 10
    bundle = shipped(context={"acceleration": with_context.section("wheels")["context"]["acceleration"]})
    assert not [event for event in scan(drive.frames(), bundle).events if event.check == "context"]
