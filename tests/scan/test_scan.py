import csv
import json
import random
import shutil
import signal
import subprocess
import sys

import pytest

from canwarden.bench.attacks.inject import inject, plan_attacks, wheel_targets
from canwarden.bench.sim.drive import simulate_drive
from canwarden.edge.bundle import SHIPPED_PATH, open_bundle
from canwarden.edge.wheels.config import WheelConfig
from canwarden.firmware_interface.logs.reader import candump_line, write_log

CONFIG = WheelConfig.from_json(open_bundle(SHIPPED_PATH).section("wheels"))
WHEEL_KEY = CONFIG.wheels[0].key
SHIPPED = ("--bundle", SHIPPED_PATH)
PROGRAM = (sys.executable, "-m", "canwarden")


@pytest.fixture(scope="module")
def clean():
    return list(simulate_drive(1, 8, "motorway").frames())


@pytest.fixture(scope="module")
def forged(clean):
    """The front left wheel is 20 km/h out for a second."""
    attacks = plan_attacks(wheel_targets(CONFIG)[:1], ["offset"], clean[0][0], clean[-1][0], length_s=1, size=20)
    return list(inject(clean, attacks[:1]))


@pytest.fixture
def folder(tmp_path, monkeypatch, clean, forged):
    monkeypatch.chdir(tmp_path)
    write_log(tmp_path / "clean.log", clean)
    write_log(tmp_path / "forged.log", forged)
    return tmp_path


def rows(path):
    with open(path, newline="") as file:
        return list(csv.DictReader(file))


def test_all_outputs_tell_of_the_attack(canwarden, folder, forged):
    outputs = ("--csv", "rows.csv", "--events", "events", "--scores", "scores.csv", "--report", "page.html")
    result = canwarden("scan", "forged.log", *SHIPPED, *outputs)
    assert "1 alarm " in result.stdout
    written, scores = rows("rows.csv"), rows("scores.csv")
    assert [row["time"] for row in written] == [f"{time_s:.6f}" for time_s, key, _ in forged if key == WHEEL_KEY]
    start, end = map(json.loads, (folder / "events").read_text().splitlines())
    assert (start["event"], end["event"], start["signals"]) == ("start", "end", [CONFIG.wheels[0].name])
    at = [row["state"] for row in written].index("attack")
    assert [written[at][wheel] for wheel in ("fl", "fr", "rl", "rr")] == list("1000")
    assert list(scores[at]) == ["time", "score", *(spec.name for spec in CONFIG.wheels)]
    assert scores[at]["score"] == scores[at][CONFIG.wheels[0].name]
    assert CONFIG.wheels[0].name in (folder / "page.html").read_text()


def test_only_fail_on_attack_makes_an_alarm_a_failure(canwarden, folder):
    assert "no alarms" in canwarden("scan", "clean.log", *SHIPPED, "--fail-on-attack").stdout
    canwarden("scan", "forged.log", *SHIPPED, "--fail-on-attack", exit_code=3)
    canwarden("scan", "clean.log", "forged.log", *SHIPPED, "--fail-on-attack", exit_code=3)


def test_cutting_a_log_changes_no_earlier_row(canwarden, folder):
    content = (folder / "forged.log").read_bytes()
    whole = canwarden("scan", "forged.log", *SHIPPED, "--csv", "-").stdout
    for cut in random.Random(0).sample(range(1000, len(content)), 6):
        (folder / "cut.log").write_bytes(content[:cut])
        part = canwarden("scan", "cut.log", *SHIPPED, "--csv", "-").stdout
        assert whole.startswith(part)
        assert part.count("\n") >= content[:cut].count(b" %03X#" % WHEEL_KEY)


def test_wheels_that_stop_while_the_bus_goes_on_are_stale(canwarden, folder, clean):
    half = len(clean) // 2
    write_log(folder / "stop.log", clean[:half] + [(time_s, 0x555, b"") for time_s, _, _ in clean[half:]])
    canwarden("scan", "stop.log", *SHIPPED, "--csv", "rows.csv")
    *before, last = rows("rows.csv")
    assert list(last.values())[1:2] + list(last.values())[6:] == ["stale", *[""] * 7]
    assert "stale" not in {row["state"] for row in before}


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda key, payload: (key + (key == WHEEL_KEY), payload), "none of the frames"),
        (lambda key, payload: (key, payload[:4]), "never has all four"),
    ],
)
def test_watching_nothing_is_an_error_that_writes_nothing(canwarden, folder, clean, change, cause):
    write_log(folder / "other.log", [(time_s, *change(key, payload)) for time_s, key, payload in clean])
    (folder / "rows.csv").write_text("old")
    before = set(folder.iterdir())
    result = canwarden("scan", "other.log", *SHIPPED, "--csv", "rows.csv", "--events", "events", "--force", exit_code=1)
    assert cause in result.stderr.splitlines()[-1]
    assert (set(folder.iterdir()), (folder / "rows.csv").read_text()) == (before, "old")


@pytest.mark.parametrize(
    "arguments",
    [
        ("clean.log", "--csv", "clean.log"),
        ("clean.log", "--csv", "x", "--events", "x"),
        ("clean.log", "--csv", "x", "--report", "absent/x"),
        ("clean.log", "forged.log", "--csv", "clean.log"),
        (".", "--csv", "x"),
        ("absent.log",),
    ],
)
def test_bad_paths_give_one_line_and_change_nothing(canwarden, folder, arguments):
    before = {path: path.read_bytes() for path in folder.iterdir()}
    assert canwarden("scan", *arguments, *SHIPPED, exit_code=1).output.count("\n") == 1
    assert {path: path.read_bytes() for path in folder.iterdir()} == before


def test_a_folder_is_summed_and_each_log_gets_its_own_outputs(canwarden, folder):
    for name in ("a", "b"):
        (folder / "logs" / name).mkdir(parents=True)
        shutil.copy("forged.log", folder / "logs" / name / "drive.log")
    (folder / "logs" / "notes.txt").write_text("a wet day\n")
    result = canwarden("scan", "logs", *SHIPPED, "--csv", "out", "--events", "out")
    assert "Total of 2 logs, 2 with alarms: 2 alarms" in result.stdout
    assert "notes.txt: skipped" in result.stderr
    alone = canwarden("scan", "forged.log", *SHIPPED, "--csv", "-").stdout
    assert [(folder / "out" / name / "drive.log.csv").read_text() for name in "ab"] == [alone] * 2
    (folder / "logs" / "empty.log").touch()
    assert "Total of 2 logs" in canwarden("scan", "logs", *SHIPPED, exit_code=1).stdout


def test_a_pipe_tells_of_an_alarm_at_once_and_ctrl_c_keeps_the_outputs(folder, forged):
    command = [*PROGRAM, "scan", "-", *map(str, SHIPPED), "--csv", "rows.csv"]
    with subprocess.Popen(
        command,
        stdin=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background job inherits "ignore"
    ) as scan:
        scan.stdin.writelines(map(candump_line, forged))
        scan.stdin.flush()
        assert any("attack" in line for line in scan.stderr)
        scan.send_signal(signal.SIGINT)
        assert scan.wait(30) == 0
    assert "ok" in {row["state"] for row in rows("rows.csv")}


def test_a_candump_scan_loads_no_heavy_library(folder):
    command = [sys.executable, "-X", "importtime", *PROGRAM[1:], "scan", "clean.log", *map(str, SHIPPED)]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    loaded = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "numpy" in loaded
    assert not loaded & {"can", "cantools", "tqdm", "rich", "plotly", "tensorflow"}
