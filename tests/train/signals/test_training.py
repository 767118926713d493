"""`train signals`, `--extend` and `harden`, as a user runs them."""

import json
import math
import os
import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
from signal_tools import SIGNALS, TORQUE, starts

from canwarden.bench.sim.drive import DBC_PATH
from canwarden.edge.bundle import SHIPPED_PATH, open_bundle
from canwarden.edge.detector import Sinks
from canwarden.edge.engine import Engine
from canwarden.edge.signals.config import SignalConfig
from canwarden.edge.signals.scorer import open_feature_map
from canwarden.firmware_interface.errors import CanwardenError
from canwarden.firmware_interface.logs.reader import read_log
from canwarden.train.signals.data import DRIVING_FILE, Ticks
from canwarden.train.signals.extend import prepare_extension
from canwarden.train.signals.mixture import is_current
from canwarden.train.signals.request import open_logs

pytest.importorskip("tensorflow")

DATA = Path(__file__).parents[2] / "data"


def test_training_keeps_the_wheels_and_says_what_it_can_see(home, canwarden):
    bundle, output = open_bundle(home / "both"), (home / "output").read_text()
    assert bundle.section("wheels") == open_bundle(SHIPPED_PATH).section("wheels")
    assert "COUNTER is a counter" in output and "smallest lie" in output and TORQUE in output
    assert re.search(r"Measured: 0 false alarms in 7\d s of held-out driving. .* under 1\d\d an hour", output)
    assert bundle.section("signals")["uses_speed"]
    canwarden("verify", home / "both")
    again = canwarden("train", "signals", "--dbc", DBC_PATH, home / "0.log", "--out", home / "both", exit_code=1)
    assert "--force" in again.output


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


@pytest.mark.parametrize("stored", ["format-1/bundle", "signals-mixture"])
def test_extending_a_stored_bundle_gives_it_todays_model(canwarden, tmp_path, stored):
    before = open_bundle(shutil.copytree(DATA / stored, tmp_path / "b"))
    arguments = ["--extend", "--steps", 300, "--no-harden", "--out", tmp_path / "b"]
    canwarden("train", "signals", DATA / "format-1" / "simulated.log.gz", *arguments)
    after = open_bundle(tmp_path / "b")
    assert after.detectors.get("wheels") == before.detectors.get("wheels") and set(after.files) == set(before.files)
    assert [is_current(open_feature_map(each)) for each in (before, after)] == [False, True]
    assert not Engine(after, Sinks()).detectors["signals"].scorer.needs_every_input


def test_a_stored_bundle_is_hardened_on_the_features_that_it_has(canwarden, tmp_path):
    canwarden("harden", DATA / "signals-mixture", "--rounds", 2, "--out", tmp_path / "b")
    assert not is_current(open_feature_map(open_bundle(tmp_path / "b")))
    assert not starts(open_bundle(tmp_path / "b"), read_log(DATA / "format-1" / "simulated.log.gz"))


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
