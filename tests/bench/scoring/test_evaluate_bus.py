"""The attacks on whole frames, from `inject` through `evaluate`, `profile` and `bench`."""

import json
from dataclasses import replace

import pytest

from canwarden.bench.sim.drive import simulate_drive
from canwarden.calibrate.bus.learner import BusLearner
from canwarden.edge.bundle import SHIPPED_PATH, open_bundle, write_bundle
from canwarden.edge.bus.config import BusConfig, SpeedSignal
from canwarden.edge.registry import DETECTORS
from canwarden.firmware_interface.logs.reader import read_log, write_log
from canwarden.firmware_interface.signals import SignalSpec
from tests.support.plain_bus import PROTECTED, plain_bus


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, learner = tmp_path_factory.mktemp("bus"), BusLearner()
    learner.add_log(plain_bus(60, seed=1))
    write_bundle(folder / "bundle", {"bus": learner.section()}, {}, learner.keys)
    write_log(folder / "clean.log", plain_bus(25))
    return folder


@pytest.fixture
def run(canwarden, folder, monkeypatch):
    monkeypatch.chdir(folder)
    return lambda *words, **how: canwarden(*words, "--bundle", "bundle", **how)


def kinds(said):
    return json.loads(said.stdout)["detectors"]["bus"]["kinds"]


def test_every_kind_that_the_log_allows_is_injected_caught_and_named(run):
    said = run("evaluate", "clean.log", "--json")
    found, result = kinds(said), json.loads(said.stdout)
    assert found.pop("clean")["false_alarms"] == 0 and len(found) == 11
    assert [kind for kind, row in found.items() if not row["caught"] == row["attacks"] > 0] == []
    assert {row["named_share"] for row in found.values()} == {1, None}
    assert [note.split()[1] for note in result["notes"]] == ["address-claim", "dashboard-speed"]
    plain = result["detectors"]["bus"]["baseline"]["kinds"]
    assert plain["flood"]["recall"] > 0.95 and plain["standing-counter"]["caught"] == 0


def test_mending_hides_replaced_frames_but_not_added_ones(run):
    found = kinds(
        run("evaluate", "clean.log", "--json", "--mend", "--kind", "standing-counter", "wrong-checksum", "added-frames")
    )
    assert [row["caught"] / row["attacks"] for kind, row in found.items() if kind != "clean"] == [0, 0, 1]


@pytest.mark.parametrize("mend", [False, True])
def test_inject_learns_the_counter_and_the_checksum_from_the_log(canwarden, folder, mend):
    (folder / "car.dbc").write_text(f'BO_ {PROTECTED} BRAKE: 8 X\n SG_ FORCE : 0|8@1+ (1,0) [0|255] "" X\n')
    options = ["--dbc", folder / "car.dbc", "--signals", "FORCE", "--kind", "offset", "--add", *["--mend"] * mend]
    canwarden("inject", folder / "clean.log", "--out", folder / "lie.log", *options)
    true, sent = set(read_log(folder / "clean.log")), list(read_log(folder / "lie.log", {PROTECTED}))
    forged = [(frame[2], before[2]) for before, frame in zip(sent, sent[1:]) if frame not in true]
    sound = [new[6] == (old[6] + 1) % 16 and new[7] == sum(new[:7]) % 256 for new, old in forged]
    assert len(sound) > 100 and set(sound) == {mend}


def test_a_forged_log_is_scored_by_its_labels(run):
    run("inject", "clean.log", "--out", "forged.log", "--kind", "diagnostics", "silence")
    found = kinds(run("evaluate", "forged.log", "--labels", "forged.labels.csv", "--json"))
    assert list(found) == ["all", "diagnostics", "silence"]
    assert found["all"]["caught"] == found["all"]["attacks"] > 3 and found["all"]["named_share"] == 1


def test_profile_takes_each_frame_as_an_update(run, folder):
    run("profile", "clean.log", "--seconds", 10, "--paced-seconds", 0.1, "--json", "profile.json")
    record = json.loads((folder / "profile.json").read_text())
    assert record["hot"]["updates"] > 1700 and record["accuracy"]["caught"] == record["accuracy"]["attacks"] > 0


def test_bench_judges_a_monitor_that_has_no_wheels_by_its_alarms(run):
    said = run("bench", "clean.log", "--seconds", 5, "--attack", "unknown-id").stdout
    assert "PASS  attack at 2.0 s: unknown-id on id" in said and " 0 of " in said
    assert "choose from" in run("bench", "clean.log", "--attack", "zero", exit_code=1).output
    assert "--monitor-channel" in run("bench", "clean.log", "--verdict-channel", "board", exit_code=1).output


def test_a_forged_dashboard_speed_is_judged_beside_the_wheels(canwarden, tmp_path):
    spec = SignalSpec(name="DASH.SPEED", key=0x555, message_bytes=1, start_bit=0, bits=8, byte_order="little")
    drive, learner, shipped = simulate_drive(1, 20, "motorway"), BusLearner(), open_bundle(SHIPPED_PATH)
    dashboard = [(float(at_s), spec.key, bytes([round(kph)])) for at_s, kph in zip(drive.times_s, drive.speed_kph)]
    write_log(tmp_path / "log", frames := sorted([*drive.frames(), *dashboard[::4]]))
    learner.add_log(frames)
    speeds = (SpeedSignal(spec=spec, kph_per_unit=1.0, tolerance_kph=5.0),)
    bus = replace(BusConfig.from_json(learner.section()), speeds=speeds).to_json()
    write_bundle(tmp_path / "car", shipped.detectors | {"bus": bus}, shipped.files, [])
    said = canwarden("evaluate", tmp_path / "log", "--bundle", tmp_path / "car", "--kind", "dashboard-speed", "--json")
    assert list(json.loads(said.stdout)["detectors"]) == ["bus"]
    assert kinds(said)["dashboard-speed"]["caught"] == kinds(said)["dashboard-speed"]["attacks"] > 1


def test_a_new_detector_is_measured_by_its_record_alone(canwarden, tmp_path, monkeypatch):
    monkeypatch.setitem(DETECTORS, "horn", "toy_detector:HornDetector")
    monkeypatch.chdir(tmp_path)
    write_bundle(tmp_path / "horn", {"horn": {"key": 0x321}}, {}, [])
    write_log(tmp_path / "log", [(1 + tick / 50, 0x321, b"\0") for tick in range(1000)])
    said = canwarden("evaluate", "log", "--bundle", "horn", "--kind", "added-frames", "flood", "--json")
    found = json.loads(said.stdout)["detectors"]["horn"]["kinds"]
    assert found["added-frames"]["caught"] == found["added-frames"]["attacks"] > 0 == found["flood"]["caught"]
