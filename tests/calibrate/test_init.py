import json
import re
import subprocess
import sys
from itertools import islice

import pytest
from log_writers import WRITERS

from canwarden.bench.sim.drive import DBC_PATH, WHEEL_SIGNALS, simulate_drive
from canwarden.edge.bundle import SHIPPED_PATH, open_bundle
from canwarden.firmware_interface.logs.reader import write_log


@pytest.fixture(scope="module")
def log(tmp_path_factory):
    write_log(path := tmp_path_factory.mktemp("drive") / "drive.log", simulate_drive(5, 40, "town").frames())
    return path


def test_init_calibrates_and_shows_what_it_caught(canwarden, log, tmp_path):
    output = canwarden("init", "--dbc", DBC_PATH, log, "--out", tmp_path / "car").stdout
    caught, attacks = map(int, re.search(r"caught (\d+) of (\d+) attacks", output).groups())
    assert attacks >= caught >= 5 and "additive 1/1" in output
    assert "unforged: 0" in output
    assert open_bundle(tmp_path / "car").file("wheels.tflite") == open_bundle(SHIPPED_PATH).file("wheels.tflite")
    assert json.loads(canwarden("info", tmp_path / "car", "--json").stdout)["wheels"] == list(WHEEL_SIGNALS)
    assert "INERTIAL.YAW_RATE" in canwarden("info", tmp_path / "car").stdout


@pytest.mark.parametrize("frames", [5, 30, 900])
def test_a_short_log_warns_and_succeeds(canwarden, tmp_path, frames):
    write_log(tmp_path / "short.log", islice(simulate_drive(5, 5).frames(), frames))
    result = canwarden("init", "--dbc", DBC_PATH, tmp_path / "short.log", "--out", tmp_path / "car")
    assert "Warning" in result.stderr
    assert open_bundle(tmp_path / "car").section("wheels")["ratios"] == [1] * 4


def test_a_bundle_is_replaced_only_when_told(canwarden, tmp_path):
    init = ("init", "--dbc", DBC_PATH, "--out", tmp_path / "car")
    canwarden(*init)
    assert "--force" in canwarden(*init, exit_code=1).stderr
    canwarden(*init, "--force", "--recovery", "voting", "--model", tmp_path / "car")
    assert open_bundle(tmp_path / "car").section("wheels")["recovery"] == "voting"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["absent.log"], "absent.log"),
        (["other.log"], "WHEEL_SPEEDS"),
        (["--unit", "knots"], "--unit"),
        (["--wheel-radius", "33"], "metres"),
        (["--wheels", *[WHEEL_SIGNALS[0]] * 4], "four different"),
        (["--reference", "gps.csv"], "needs a log"),
        (["--model", "absent"], "absent"),
    ],
)
def test_bad_input_is_one_line_and_leaves_nothing(canwarden, tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    write_log(tmp_path / "other.log", [(1.0, 0x7FF, bytes(8))])
    error = canwarden("init", "--dbc", DBC_PATH, "--out", "car", *arguments, exit_code=1).stderr
    assert message in error and error.count("\n") == 1
    assert [path.name for path in tmp_path.iterdir()] == ["other.log"]


def test_the_command_reads_mf4_after_hiding_asammdf_from_cantools(tmp_path):
    pytest.importorskip("asammdf")
    WRITERS["python-can.mf4"](tmp_path / "drive.mf4", list(simulate_drive(5, 5).frames()))
    command = ["init", "--dbc", DBC_PATH, tmp_path / "drive.mf4", "--out", tmp_path / "car"]
    subprocess.run([sys.executable, "-m", "canwarden", *command], check=True)
    assert open_bundle(tmp_path / "car").section("wheels")["period_s"] == pytest.approx(0.01, rel=0.05)
