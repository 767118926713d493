import csv
import json
import re
import shutil

import numpy as np
import pytest

from canwarden.bench.sim.drive import simulate_drive
from canwarden.demo import drive as demo


@pytest.fixture(scope="module")
def first_run(canwarden, tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    (folder / "notes.txt").write_text("mine")
    return folder, canwarden("demo", "--out", folder).output


def test_it_says_what_was_attacked_and_caught(first_run):
    folder, output = first_run
    caught, attacks = map(int, re.search(r"Caught (\d+) of (\d+)", output).groups())
    assert caught == attacks == output.count(" ms\n") >= len(demo.KINDS)
    assert "False alarms: 0." in output
    assert all(kind in output for kind in demo.KINDS)
    assert re.search(r"flood +id 000 +id 000", output) and re.search(r"diagnostics +id 7E0 +id 7E0", output)
    events = [json.loads(line) for line in (folder / "events.jsonl").read_text().splitlines()]
    assert sum(event["event"] == "start" for event in events) >= caught
    assert events[0]["reason"] in (folder / "report.html").read_text("utf-8")


def test_the_speed_error_is_that_of_the_csv(first_run):
    folder, output = first_run
    recovered_kph, plain_kph = map(float, re.findall(r"([\d.]+) km/h", output))
    drive = simulate_drive(demo.SEED, demo.SECONDS, demo.SCENARIO)
    with (folder / "drive.csv").open() as file:
        rows = list(csv.DictReader(file))
    speeds_kph = np.array([float(row["speed_kph"] or "nan") for row in rows])
    wheels_kph = np.array([[float(row[f"{wheel}_kph"]) for wheel in ("fl", "fr", "rl", "rr")] for row in rows])
    forged = abs(wheels_kph - drive.wheels_kph).max(axis=1) > 0.02
    assert np.nanmean((speeds_kph - drive.speed_kph)[forged] ** 2) ** 0.5 == pytest.approx(recovered_kph, abs=0.02)
    assert recovered_kph < plain_kph / 5


def test_its_log_scans_to_its_csv(canwarden, first_run, tmp_path):
    folder, _ = first_run
    canwarden("scan", folder / "drive.log", "--bundle", folder / "car.bundle", "--csv", tmp_path / "again.csv")
    assert (tmp_path / "again.csv").read_bytes() == (folder / "drive.csv").read_bytes()


def test_a_second_run_gives_the_same_and_keeps_other_files(canwarden, first_run):
    folder, output = first_run
    assert canwarden("demo", "--out", folder).output == output
    assert (folder / "notes.txt").read_text() == "mine"


@pytest.mark.parametrize("name", ["car.dbc", "car.bundle/manifest.json"])
def test_a_file_that_the_user_has_changed_is_never_replaced(canwarden, first_run, tmp_path, name):
    folder = shutil.copytree(first_run[0], tmp_path / "demo")
    (folder / name).write_text("my car")
    before = {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}
    assert name in canwarden("demo", "--out", folder, exit_code=1).output
    assert {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()} == before


def test_a_file_is_no_folder(canwarden, tmp_path):
    (tmp_path / "file").touch()
    assert "not a folder" in canwarden("demo", "--out", tmp_path / "file", exit_code=1).output
