"""Rows and events for what real buses do: gaps, clock steps, two messages, faults and added frames."""

from dataclasses import replace

import numpy as np
import pytest
from wheel_tools import cruise, during, forged, planned, scan, shipped, wheel_frames

from canwarden import Monitor
from canwarden.bench.sim.drive import DBC_PATH, SPLIT_DBC_PATH, WHEEL_SIGNALS, simulate_drive
from canwarden.bench.sim.sensors import Sensors
from canwarden.calibrate.wheel_bundle import calibrate_wheels
from canwarden.edge.bundle import SHIPPED_PATH
from canwarden.edge.wheels.recovery import default_weights
from canwarden.firmware_interface.dbc import load_dbc
from canwarden.firmware_interface.errors import CanwardenError

SIGNALS = load_dbc(DBC_PATH).signals


def shifted(frames, by_s):
    return [(time_s + by_s, key, payload) for time_s, key, payload in frames]


@pytest.mark.parametrize("cut", [1, 37, 505, 777])
def test_cutting_a_log_short_changes_no_earlier_row(cut):
    drive = simulate_drive(2, 12, "hard")
    frames = wheel_frames(forged(drive, 8 * during(drive, 5, 6, 3)))
    assert scan(frames[:cut]).rows == scan(frames).rows[:cut]


@pytest.mark.parametrize("gap_s", [0.3, 5, 86400])
def test_a_gap_gives_one_stale_row_and_no_alarm(gap_s):
    frames = wheel_frames(simulate_drive(2, 20, "town"))
    rest = frames[500 + min(round(gap_s * 100), 1000) :]
    result = scan(frames[:500] + shifted(rest, frames[499][0] + gap_s - rest[0][0]))
    assert [row for row in result.rows if row[1] == "stale"] == [
        (pytest.approx(frames[499][0] + 0.1, abs=1e-6), "stale", 15, *(None,) * 7)
    ]
    assert [(event.event, event.kind) for event in result.events] == [("start", "stale"), ("end", "stale")]


def test_a_restart_of_the_clock_ends_an_alarm_whose_wheels_agree_again():
    drive = cruise(5)
    first, second = (
        wheel_frames(forged(drive, 9 * during(drive, 3, 5, 3))),
        wheel_frames(simulate_drive(2, 5, "parking")),
    )
    result = scan(first + second)
    assert result.states[499] == "attack" and not result.alarm[520:].any()
    assert [event.event for event in result.events] == ["start", "end"]


def test_a_short_gap_does_not_wash_out_a_lie():
    drive = cruise(10)
    frames = wheel_frames(forged(drive, 9 * during(drive, 3, 10, 7)))
    assert (scan(frames[:500] + frames[530:]).masks[501:] == 7).all()


def test_doubled_and_swapped_frames_change_nothing():
    frames = wheel_frames(simulate_drive(2, 20, "town"))
    counter = {"spec": SIGNALS["WHEEL_SPEEDS.COUNTER"].to_json(), "step": 1, "modulus": 16}
    bundle = shipped(period_s=0.01, counters=[counter])
    assert scan(sorted(frames + shifted(frames, 0.0003)), bundle).rows == scan(frames, bundle).rows
    for at in range(10, len(frames) - 1, 20):
        frames[at : at + 2] = frames[at + 1], frames[at]
    assert scan(frames, bundle).events == []


def test_a_logger_that_keeps_losing_frames_gives_two_episodes():
    frames = [frame for at, frame in enumerate(wheel_frames(simulate_drive(2, 60, "town"))) if at % 90 < 65]
    assert scan(frames).starts == [("stale", "timeout")] * 2


def test_an_impossible_speed_is_a_fault():
    wheels = [SIGNALS[name].to_json() | {"offset": -400, "scale": 0.025} for name in WHEEL_SIGNALS]
    drive = planned((0, 0), (3, 0))
    result = scan(wheel_frames(forged(drive, 160 * during(drive, 0.6, 3))), shipped(wheels=wheels))
    assert result.starts == [("fault", "sensor")] and np.isnan(result.speeds_kph[:59]).all()
    assert (result.speeds_kph[61:] == 0).all() and result.states[-1] == "ok"


def test_one_frame_that_an_error_cut_short_raises_no_alarm():
    frames = wheel_frames(cruise(6))
    frames[300] = (*frames[300][:2], frames[300][2][:3] + bytes(5))
    result = scan(frames)
    assert not result.alarm.any() and np.nanmax(abs(np.diff(result.speeds_kph))) < 1.5


@pytest.mark.parametrize("edit", [{"period_s": 1e-9}, {"weights": {"traction": default_weights("front")["traction"]}}])
def test_a_manifest_that_cannot_work_is_refused(edit):
    with pytest.raises(CanwardenError, match="not valid"):
        scan([], shipped(**edit))


def test_timestamps_in_batches_change_no_state():
    frames = wheel_frames(simulate_drive(2, 40, "town"))
    result = scan([(time_s // 0.032 * 0.032, key, payload) for time_s, key, payload in frames], shipped(period_s=0.01))
    assert result.events == [] and len(result.rows) == len(frames)


def test_signed_speeds_reverse_with_no_alarm():
    drive = simulate_drive(0, 200, "parking")
    direction = np.interp(drive.times_s - drive.times_s[0], drive.motion.times_s, drive.motion.direction).round()
    assert (direction * drive.speed_kph).min() < -3
    wheels = [SIGNALS[name].to_json() | {"offset": -50} for name in WHEEL_SIGNALS]
    result = scan(
        wheel_frames(replace(drive, wheels_kph=drive.wheels_kph * direction[:, None] + 50)), shipped(wheels=wheels)
    )
    assert not result.alarm.any()
    assert np.percentile(abs(result.speeds_kph - direction * drive.speed_kph), 99) < 1.5


@pytest.mark.parametrize("lost", [None, 0, 200, 201])
def test_two_messages_give_one_row_for_each_pair(lost):
    drive = simulate_drive(2, 6, "town", sensors=Sensors(split=True, rate_hz=50))
    frames = [frame for number, frame in enumerate(wheel_frames(drive)) if number != lost]
    result = scan(frames, shipped(**calibrate_wheels(SPLIT_DBC_PATH).to_json()))
    assert len(drive.times_s) - len(result.rows) in ((0,) if lost is None else (1, 2))
    assert np.allclose([row[4:8] for row in result.rows[-150:]], drive.wheels_kph[-150:])
    assert np.allclose(result.times_s[-150:], drive.times_s[-150:], rtol=0, atol=1e-6)


@pytest.mark.parametrize("mask", [2, 3, 15])
def test_an_invalid_value_makes_that_wheel_untrusted_with_no_alarm(mask):
    drive = simulate_drive(2, 20, "town")
    result = scan(wheel_frames(forged(drive, 999 * during(drive, 5, 15, mask))))
    assert not result.alarm.any() and (result.masks[502:1498] & mask == mask).all() and result.states[-1] == "ok"
    assert (result.masks[502:1498] == mask).mean() > 0.98
    error_kph = abs(result.speeds_kph - drive.speed_kph)[560:1498]
    assert np.isnan(error_kph).all() if mask == 15 else error_kph.mean() < 0.6


def test_a_fault_bit_makes_that_wheel_untrusted():
    flag = replace(SIGNALS["WHEEL_SPEEDS.COUNTER"], start_bit=63, bits=1)
    frames = [
        (t, key, flag.with_raw(data, 300 <= at < 400)) for at, (t, key, data) in enumerate(wheel_frames(cruise(6)))
    ]
    result = scan(frames, shipped(faults=[None, None, flag.to_json(), None]))
    assert (result.masks[300:400] == 4).all() and not result.masks[400:].any() and not result.alarm.any()


@pytest.mark.parametrize("period_s", [0.01, None])
def test_added_frames_are_caught_by_their_rate_even_if_they_tell_the_truth(period_s):
    frames = wheel_frames(cruise(12))
    result = scan(sorted(frames + shifted(frames[500:900], 0.003)), shipped(period_s=period_s))
    start, end = result.events
    assert start.reason.startswith("rate") and 5 < start.time - frames[0][0] < 6.5 and end.time - frames[900][0] < 0.5


def test_a_repeated_count_is_an_attack_and_a_skipped_one_is_not():
    bundle = shipped(counters=[{"spec": SIGNALS["WHEEL_SPEEDS.COUNTER"].to_json(), "step": 1, "modulus": 16}])
    assert scan(wheel_frames(simulate_drive(1, 10, "motorway", sensors=Sensors(lost_share=0.2))), bundle).events == []
    frames = wheel_frames(cruise(6))
    result = scan(sorted(frames + shifted(frames[300:400:3], 0.003)), bundle)
    assert result.events[0].reason.startswith("counter") and result.events[0].signals == WHEEL_SIGNALS


def test_the_api_gives_the_engines_verdicts_and_notices_silence():
    drive, events = cruise(4), []
    frames = wheel_frames(forged(drive, 8 * during(drive, 3, 4, 6)))
    monitor = Monitor(SHIPPED_PATH, on_event=events.append)
    verdicts = [verdict for time_s, key, data in frames for verdict in monitor.feed(time_s, key, bytearray(data))]
    assert verdicts == scan(frames).rows == list(Monitor(SHIPPED_PATH).scan(frames))
    assert (verdicts[-1].untrusted, verdicts[-1].wheel_class) == (("fr", "rl"), 8)
    assert monitor.feed(frames[-1][0], frames[-1][1], frames[-1][2], extended=True) == []
    assert [verdict.state for verdict in monitor.poll(frames[-1][0] + 0.2)] == ["stale"]
    assert [event.kind for event in events] == ["attack", "stale"] and events[0].signals == WHEEL_SIGNALS[1:3]
