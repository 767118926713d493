"""What a trained signals detector says of lies, gaps and attempts to blind it."""

import math
from dataclasses import replace

import pytest
from signal_tools import TORQUE, alarms, forge, starts, until

from canwarden.bench.attacks.run import run_engine
from canwarden.edge.detector import Sinks
from canwarden.edge.engine import Engine
from canwarden.firmware_interface.errors import CanwardenError


def test_clean_driving_raises_nothing(scene):
    assert starts(scene.bundle, scene.frames) == []


@pytest.mark.parametrize("kind", ["full-noise", "noise", "offset", "drift", "wave", "flooding"])
def test_a_lie_is_one_episode_that_names_its_signal(scene, kind):
    attack, frames = forge(scene, kind)
    start, end = run_engine(scene.bundle, until(frames, attack.end_s + 6)).events
    assert (start.kind, start.detector) == ("attack", "signals") and TORQUE in start.signals
    assert attack.start_s <= start.time <= attack.start_s + (2 if kind == "drift" else 0.3) < end.time
    assert "expected" in start.reason


def test_a_forged_counter_is_named(scene):
    spec, begin_s = scene.config.rules[0].spec, scene.frames[0][0] + 5
    frames = [
        (time_s, key, spec.with_raw(payload, 1) if key == spec.key and 0 < time_s - begin_s < 1 else payload)
        for time_s, key, payload in scene.frames
    ]
    assert [event.signals for event in starts(scene.bundle, frames)] == [(spec.name,)]


def test_a_message_that_stops_is_stale(scene):
    attack, frames = forge(scene, "suppress")
    (event,) = starts(scene.bundle, frames)
    assert event.kind == "stale" and TORQUE in event.signals and event.time < attack.start_s + 0.2


def test_silence_is_noticed_while_it_lasts(scene):
    events = []
    engine = Engine(scene.bundle, Sinks(event=events.append))
    engine.feed_all(scene.frames[:2000])
    engine.poll(scene.frames[2000][0] + 1e6)
    assert [event[1:3] for event in events if event.detector == "signals"] == [("start", "stale")]


@pytest.mark.parametrize(("lost", "step_s"), [(15, 0), (3000, 0), (0, 1e7), (0, -1e3), (3000, -10.5)])
def test_gaps_and_clock_steps_raise_no_alarm_and_leave_it_watchful(scene, lost, step_s):
    attack, frames = forge(scene, "noise", start_s=40)
    frames = until(frames, attack.end_s)
    frames[5000:] = [(time_s + step_s, key, payload) for time_s, key, payload in frames[5000 + lost :]]
    alarms_s = [event.time - step_s for event in alarms(scene.bundle, frames)]
    assert alarms_s == pytest.approx([attack.start_s], abs=0.3)


@pytest.mark.parametrize("name", ["WHEEL_SPEED_RL", "LONG_ACCEL"])
def test_with_one_message_stopped_the_others_stay_watched(scene, name):
    stopped = next(spec.key for spec in scene.config.signals if spec.name.endswith(name))
    attack, frames = forge(scene, "offset")
    frames = [frame for frame in until(frames, attack.end_s) if frame[1] != stopped or frame[0] < attack.start_s - 10]
    (alarm,) = alarms(scene.bundle, frames)
    assert TORQUE in alarm.signals and 0 <= alarm.time - attack.start_s < 0.3


def test_a_second_message_that_stops_is_reported_too(scene):
    first, second = (rate.key for rate in scene.config.rates[:2])
    ends_s = {first: scene.frames[0][0] + 3, second: scene.frames[0][0] + 6}
    frames = [frame for frame in until(scene.frames, ends_s[second] + 2) if frame[0] < ends_s.get(frame[1], math.inf)]
    stale = [event for event in starts(scene.bundle, frames) if event.detector == "signals"]
    assert [event.time for event in stale] == pytest.approx(list(ends_s.values()), abs=0.3)


@pytest.mark.parametrize("trick", ["clock steps back", "bus stutters"])
def test_repeated_breaks_do_not_blind_it(scene, trick):
    attack, frames = forge(scene, "offset")
    frames, from_s = until(frames, attack.end_s), attack.start_s - 5.2
    if trick == "clock steps back":
        frames = [(time_s - 0.2 * max((time_s - from_s) // 0.5, 0), *rest) for time_s, *rest in frames]
    else:
        frames = [frame for frame in frames if frame[0] < from_s or (frame[0] - from_s) % 0.5 > 0.15]
    assert TORQUE in alarms(scene.bundle, frames)[0].signals
    assert not alarms(scene.bundle, frames[: -len(frames) // 10])


def with_ignition(scene, frames, says_off):
    """The scene's bundle with an ignition bit in the torque's message, and the frames with that bit set."""
    torque = scene.config.signals[scene.config.names.index(TORQUE)]
    switch = replace(torque, name="ENGINE.IGNITION", start_bit=63, bits=1, signed=False)
    section = scene.bundle.section("signals") | {"ignition": switch.to_json(), "ignition_on": 0}
    frames = [
        (time_s, key, switch.with_raw(payload, int(says_off(time_s))) if key == switch.key else payload)
        for time_s, key, payload in frames
    ]
    return replace(scene.bundle, detectors={"signals": section}), frames


def test_a_real_switch_off_raises_no_alarm(scene):
    times_s, torques = scene.series[scene.config.names.index(TORQUE)]
    off_s = times_s[200 + torques[200:1500].argmax()]
    frames = [
        (time_s, key, payload if time_s < off_s + 0.05 else bytes(len(payload)))
        for time_s, key, payload in until(scene.frames, off_s + 15)
    ]
    (event,) = starts(*with_ignition(scene, frames, lambda time_s: time_s >= off_s))
    assert (event.kind, event.check) == ("stale", "ignition")


@pytest.mark.parametrize("period_s", [1e3, 1.0])
def test_a_forged_ignition_bit_does_not_blind_it(scene, period_s):
    attack, frames = forge(scene, "offset")

    def says_off(time_s):
        return (since_s := time_s - attack.start_s + 8) > 0 and since_s % period_s < 0.9 * period_s

    (alarm,) = alarms(*with_ignition(scene, until(frames, attack.end_s), says_off))
    assert TORQUE in alarm.signals and 0 <= alarm.time - attack.start_s < 0.3


def test_the_alarm_lasts_as_long_as_a_held_lie(scene):
    attack, frames = forge(scene, "plateau", share=0.6, length_s=40)
    start, end = run_engine(scene.bundle, until(frames, attack.end_s + 8)).events
    assert start.time < attack.start_s + 1 and attack.end_s < end.time < attack.end_s + 4


def test_unfamiliar_driving_is_said_once(scene):
    section, notices = scene.bundle.section("signals"), []
    run_engine(scene.bundle, scene.frames[:10_000], notice=notices.append)
    assert not notices
    # The same frames are now driving whose every change is several times as large as in training.
    section = section | {"spans": [span / 8 for span in section["spans"]], "thresholds": [99.0] * len(scene.targets)}
    section |= {"most_steps": [], "most_activity": [], "most_leaps": [], "jitter": []}
    run_engine(replace(scene.bundle, detectors={"signals": section}), scene.frames[:10_000], notice=notices.append)
    assert len(notices) == 1 and "--extend" in notices[0]


def test_no_score_depends_on_later_frames(scene):
    whole, part = (run_engine(scene.bundle, scene.frames[:end], scores=True).scores["signals"] for end in (6000, 3000))
    assert len(part[1]) > 100 and (whole[1][: len(part[1])] == part[1]).all()


@pytest.mark.parametrize("edit", [{"thresholds": [1.0]}, {"tick_s": 0}, {"lags": [0, 1]}, {"rates": []}, {"seen": []}])
def test_a_damaged_section_is_refused(scene, edit):
    with pytest.raises(CanwardenError, match="not valid"):
        Engine(replace(scene.bundle, detectors={"signals": scene.bundle.section("signals") | edit}), Sinks())
