"""One recording in many forms, each with its expected result, through `scan`."""

import csv
import sys
from importlib.util import find_spec

import pytest
from click.testing import CliRunner

from canwarden import read_log
from canwarden.cli.main import cli

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

CAUSES = {
    "empty.log": "empty",
    "picture.log": "not a CAN log",
    "other-vehicle.log": "none of the frames",
    "candump-no-timestamps.log": "no timestamps; record with `candump -l`",
}


def test_each_sample_gives_its_expected_result(canwarden, shared, tmp_path):
    folder = shared / "samples" / "logs"
    canwarden("init", "--dbc", folder / "wheels.dbc", "--out", tmp_path / "bundle")

    def scan(name):
        arguments = ["scan", str(folder / name), "--bundle", str(tmp_path / "bundle"), "--csv", "-"]
        result = CliRunner().invoke(cli, arguments, catch_exceptions=False)
        rows = [row for row in csv.DictReader(result.stdout.splitlines()) if row["state"] != "stale"]
        speeds = [[row[f"{wheel}_kph"] for wheel in ("fl", "fr", "rl", "rr")] for row in rows]
        return result, speeds, [float(row["time"]) - float(rows[0]["time"]) for row in rows]

    _, true_speeds, true_times_s = scan("reference.log")
    assert len(true_speeds) == 249
    for name, expected in tomllib.loads((folder / "expected.toml").read_text()).items():
        if name.endswith(".mf4") and not find_spec("asammdf"):
            continue
        result, speeds, times_s = scan(name)
        if expected["result"] == "refuse":
            assert (result.exit_code, result.stderr.count("\n")) == (1, 1), name
            assert CAUSES.get(name, "") in result.stderr, name
            continue
        assert result.exit_code == 0, name
        count = len(speeds) if expected["result"] == "prefix" else len(true_speeds)
        assert speeds == true_speeds[:count], name
        assert ("warning" in result.stderr) == (expected["result"] == "prefix" or "also_ok" in expected), name
        if expected["result"] != "same-values":
            assert times_s == pytest.approx(true_times_s[:count], abs=expected.get("time_step", 1e-6)), name


def test_each_log_from_the_field_gives_the_same_wheel_frames(shared):
    folder = shared / "samples" / "field"
    expected = list(read_log(folder / "slcan-weact" / "d.log"))
    for case in sorted(folder.glob("*/case.toml")):
        verb, name, *_ = tomllib.loads(case.read_text())["command"].split()
        if verb != "scan" or case.parent.name.startswith(("dbc", "j1939")):  # those hold other frames
            continue
        if name.endswith(".MF4") and not find_spec("asammdf"):
            continue
        frames = list(read_log(case.parent / name, {0x0AA}))
        assert [frame[1:] for frame in frames] == [frame[1:] for frame in expected], case
        shift_s = expected[0][0] - frames[0][0]
        assert [frame[0] + shift_s for frame in frames] == pytest.approx([frame[0] for frame in expected], abs=1e-3)
