"""The signals detector from training to events, and the attacks on it, on simulated driving."""

import json
import math
import os
import re
import shlex
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from canwarden.bench.attacks.inject import Attack, inject
from canwarden.bench.attacks.labels import read_labels
from canwarden.bench.attacks.run import only, run_engine
from canwarden.bench.search.signal_search import Budget, attack_signals, progress_towards
from canwarden.bench.search.signal_stage import Scene
from canwarden.bench.series import read_series
from canwarden.bench.sim.drive import DBC_PATH, simulate_drive
from canwarden.edge.bundle import SHIPPED_PATH, open_bundle
from canwarden.edge.detector import Sinks
from canwarden.edge.engine import Engine
from canwarden.edge.signals.config import SignalConfig
from canwarden.firmware_interface.dbc import load_dbc
from canwarden.firmware_interface.errors import CanwardenError
from canwarden.firmware_interface.logs.reader import read_log, write_log
from canwarden.train.signals.data import DRIVING_FILE, Ticks
from canwarden.train.signals.extend import prepare_extension
from canwarden.train.signals.request import open_logs

pytest.importorskip("tensorflow")

SIGNALS = ["WHEEL_SPEED_RL", "WHEEL_SPEED_RR", "ENGINE_SPEED", "THROTTLE", "ENGINE_TORQUE", "LONG_ACCEL", "COUNTER"]
TORQUE = "ENGINE.ENGINE_TORQUE"


@pytest.fixture(scope="module")
def home(canwarden, tmp_path_factory):
    """A folder with a clean log that training never saw, and a wheel bundle to which signals were added."""
    home = tmp_path_factory.mktemp("signals")
    for seed, seconds in enumerate((200, 200, 100)):
        write_log(home / f"{seed}.log", simulate_drive(seed, seconds).frames())
    shutil.copytree(SHIPPED_PATH, home / "both")
    arguments = ["--dbc", DBC_PATH, home / "0.log", home / "1.log", "--signals", *SIGNALS, "--out", home / "both"]
    (home / "output").write_text(canwarden("train", "signals", *arguments, "--steps", 2000, "--no-harden").output)
    return home


@pytest.fixture(scope="module")
def scene(home):
    return Scene(open_bundle(home / "both"), list(read_log(home / "2.log")))


def starts(bundle, frames):
    return [event for event in run_engine(bundle, frames).events if event.event == "start"]


def alarms(bundle, frames):
    return [event for event in starts(bundle, frames) if (event.detector, event.kind) == ("signals", "attack")]


def until(frames, end_s):
    return [frame for frame in frames if frame[0] < end_s]


def forge(scene, kind, share=0.5, name=TORQUE, start_s=20.0, length_s=2):
    target, start_s = scene.targets[scene.config.names.index(name)], scene.frames[0][0] + start_s
    size = share * np.ptp(target.seen) + (target.seen[0] if kind == "plateau" else 0)
    attack = Attack(kind=kind, start_s=start_s, end_s=start_s + length_s, targets=(target,), sizes=(size,))
    return attack, inject(scene.frames, [attack])


def test_training_keeps_the_wheels_and_says_what_it_can_see(home, canwarden):
    bundle, output = open_bundle(home / "both"), (home / "output").read_text()
    assert bundle.section("wheels") == open_bundle(SHIPPED_PATH).section("wheels")
    assert "COUNTER is a counter" in output and "smallest lie" in output and TORQUE in output
    assert re.search(r"Measured: 0 false alarms in 7\d s of held-out driving. .* under 1\d\d an hour", output)
    assert bundle.section("signals")["uses_speed"]
    canwarden("verify", home / "both")
    again = canwarden("train", "signals", "--dbc", DBC_PATH, home / "0.log", "--out", home / "both", exit_code=1)
    assert "--force" in again.output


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
    section |= {"most_steps": [], "most_activity": [], "jitter": []}
    run_engine(replace(scene.bundle, detectors={"signals": section}), scene.frames[:10_000], notice=notices.append)
    assert len(notices) == 1 and "--extend" in notices[0]


def test_more_logs_are_added_to_the_stored_driving(home):
    def extension(log):
        return prepare_extension(home / "both", open_logs([home / log], None, print), log)

    prepared, bundle = extension("2.log"), open_bundle(home / "both")
    assert prepared.config.made["clean_seconds"] == pytest.approx(500, abs=2) and prepared.config.uses_speed
    assert prepared.config.names == SignalConfig.from_json(bundle.section("signals")).names
    assert prepared.weights == bundle.file("signals.weights.npz")
    assert prepared.ticks.steps() * prepared.config.spans == pytest.approx(
        Ticks.unpack(bundle.file(DRIVING_FILE)).steps() * bundle.section("signals")["spans"], rel=0.01
    )
    with pytest.raises(CanwardenError, match="already"):
        extension("1.log")


def test_extending_a_stored_bundle_gives_it_a_model_that_does_without_a_message(canwarden, tmp_path):
    stored = Path(__file__).parents[2] / "data" / "format-1"
    before = open_bundle(shutil.copytree(stored / "bundle", tmp_path / "b"))
    arguments = ["--extend", "--steps", 300, "--no-harden", "--out", tmp_path / "b"]
    canwarden("train", "signals", stored / "simulated.log.gz", *arguments)
    after = open_bundle(tmp_path / "b")
    assert after.section("wheels") == before.section("wheels") and set(after.files) == set(before.files)
    needs = [Engine(each, Sinks()).detectors["signals"].scorer.needs_every_input for each in (before, after)]
    assert needs == [True, False]


def test_no_score_depends_on_later_frames(scene):
    whole, part = (run_engine(scene.bundle, scene.frames[:end], scores=True).scores["signals"] for end in (6000, 3000))
    assert len(part[1]) > 100 and (whole[1][: len(part[1])] == part[1]).all()


@pytest.mark.parametrize("edit", [{"thresholds": [1.0]}, {"tick_s": 0}, {"lags": [0, 1]}, {"rates": []}, {"seen": []}])
def test_a_damaged_section_is_refused(scene, edit):
    with pytest.raises(CanwardenError, match="not valid"):
        Engine(replace(scene.bundle, detectors={"signals": scene.bundle.section("signals") | edit}), Sinks())


def successes(scene, aim, budgets, **options):
    stages = list(scene.stages(range(len(scene.targets)), 12, 0, lying=aim != "false-alarm"))
    results = attack_signals(scene, stages, aim, map(Budget, budgets), **options)
    return [sum(episode.succeeded for episode in result.episodes) / len(stages) for result in results]


def test_more_budget_never_helps_the_defender_and_an_unlimited_one_succeeds(scene):
    shares = successes(scene, "false-alarm", [0, 0.02, 0.1, 0.3, math.inf], queries=20)
    assert shares == sorted(shares) and (shares[0], shares[-1]) == (0, 1)
    # A lie may not shrink below a tenth of the range, so no budget need hide it. But each must bring it nearer.
    stages = list(scene.stages(range(len(scene.targets)), 12, 0, lying=True))
    nearness = [
        sum(progress_towards("hide", at.margins(one.version), at.signal) for one, at in zip(result.episodes, stages))
        for result in attack_signals(scene, stages, "hide", map(Budget, [0, 0.02, 0.2, math.inf]), queries=20)
    ]
    assert nearness == sorted(nearness) and nearness[-1] > nearness[0] + len(stages)


def test_the_search_does_not_beat_the_gradients_by_much(scene):
    from canwarden.train.signals.attacks import proposer

    propose = proposer(scene.bundle, ["pgd"], restarts=2)
    lowered = []
    for stage in scene.stages(range(len(scene.targets)), 4, 0, lying=True):
        bounds = stage.bounds(0.3 * stage.span)
        shaped = stage.realisable(next(propose(stage, "hide", bounds)), bounds)
        lowered.append(stage.margins(stage.lie).max() - stage.margins(shaped).max())
    assert max(lowered) > 1  # not each: the gradient knows nothing of the envelope
    for aim, budget in (("hide", 0.3), ("false-alarm", 0.1)):
        by_gradient = successes(scene, aim, [0, budget], queries=0, propose=propose)
        assert by_gradient[1] > by_gradient[0] or aim == "hide"  # with a tenth of the range left, every lie may be seen
        assert successes(scene, aim, [budget], queries=60)[0] <= by_gradient[1] + 0.1


def test_an_attack_is_written_out_and_touches_one_signal_within_its_budget(home, canwarden, tmp_path):
    out, labels = tmp_path / "forged.log", tmp_path / "labels.csv"
    command = ["attack", home / "2.log", "--bundle", home / "both", "--signals", TORQUE, "--aim", "false-alarm"]
    command += ["--budget", 60, "--episodes", 4, "--queries", 10, "--out", out, "--labels", labels, "--json"]
    code = "import sys; sys.modules['tensorflow'] = None; from canwarden.cli.main import main; main()"
    (result,) = json.loads(subprocess.check_output([sys.executable, "-c", code, *map(str, command)]))
    specs = load_dbc(DBC_PATH).signals.values()
    true, forged = (read_series(read_log(log), specs) for log in (home / "2.log", out))
    moved = {name: abs(forged[name][1] - true[name][1]).max() for name in true}
    assert 0 < moved.pop(TORQUE) <= 60 and not any(moved.values())
    alarms_s = [event.time for event in starts(only(open_bundle(home / "both"), "signals"), read_log(out))]
    raised = [
        any(span.start_s <= at_s <= span.end_s + 1e-6 for at_s in alarms_s) for span in read_labels(labels, out)[0]
    ]
    assert sum(raised) == result["succeeded"] > 0


@pytest.mark.parametrize(
    ("arguments", "words"),
    [([], "--detector"), (["--detector", "signals"], "LOG"), (["--detector", "wheels", "--budget", "nan"], "--budget")],
)
def test_attack_asks_for_what_it_lacks(home, canwarden, arguments, words):
    assert words in canwarden("attack", "--bundle", home / "both", *arguments, exit_code=1).output


def test_attack_on_wheels_needs_no_log(canwarden):
    output = canwarden("attack", "--bundle", SHIPPED_PATH, "--budget", 1, 100, "--episodes", 2, "--queries", 8).output
    assert "With 100 km/h of shaping, 2 of 2 attacks raised no alarm" in output


def test_hardening_retrains_one_detector_and_leaves_the_other(home, canwarden, tmp_path):
    canwarden(
        "harden", home / "both", "--detector", "signals", "--rounds", 10, "--budget", "3%", "--out", tmp_path / "b"
    )
    before, after = open_bundle(home / "both"), open_bundle(tmp_path / "b")
    record = after.section("signals")["model"]["hardened"]
    assert (record["rounds"], record["budget"]) == (10, 0.03) and record["after"] > record["before"]
    changed = {name for name in before.files if before.files[name] != after.files[name]}
    assert changed == {"signals.tflite", "signals.reference.npz", "signals.weights.npz"}


def test_a_run_that_fails_its_check_keeps_its_weights_and_says_how_to_go_on(home, canwarden, tmp_path, monkeypatch):
    arguments = ["--dbc", DBC_PATH, home / "2.log", "--signals", *SIGNALS, "--steps", 50, "--no-harden"]
    with monkeypatch.context() as patch:
        patch.setattr("canwarden.train.signals.chain.TOLERANCE_LOGITS", 0.0)
        output = canwarden("train", "signals", *arguments, "--out", tmp_path / "b", exit_code=1).output
    assert "failed its check" in output and not (tmp_path / "b").exists()
    assert "missing" in canwarden("scan", home / "2.log", "--bundle", tmp_path / "b.float", exit_code=1).output
    canwarden(*shlex.split(output.rpartition("with: canwarden ")[2]), "--rounds", 2)
    canwarden("verify", tmp_path / "b")


def test_the_published_model_trains_on_a_decoded_csv_and_runs_in_the_engine(canwarden, tmp_path):
    def write(path, seconds, forged=()):
        rng, lines = np.random.default_rng(0), ["Label,Time,ID,Signal1,Signal2"]
        for index in range(10 * seconds):
            level = 0.5 + 0.02 * math.sin(index / 9)
            first = rng.random() if index // 10 in forged else level
            lines.append(f"0,{100 * index},id1,{first},{1 - level}")
        path.write_text("\n".join(lines) + "\n")
        return path

    arguments = ["--signals", "Signal1", "Signal2", "--model", "paper", "--epochs", 30, "--no-harden"]
    arguments += ["--seed", os.environ.get("CANWARDEN_TEST_SEED", 0)]
    canwarden("train", "signals", write(tmp_path / "a.csv", 400), *arguments, "--out", tmp_path / "b")
    canwarden("scan", write(tmp_path / "b.csv", 40, [20]), "--bundle", tmp_path / "b", "--events", tmp_path / "e")
    start, _ = map(json.loads, (tmp_path / "e").read_text().splitlines())
    assert (start["kind"], start["signals"]) == ("attack", []) and 20 <= start["time"] <= 21.5
