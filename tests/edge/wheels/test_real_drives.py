"""The shipped model on recordings of cars that it has never seen."""

import csv
import json
import subprocess
import sys

import pytest

from canwarden import Monitor, read_log


def test_the_yardstick_finds_the_published_attacks_and_no_false_alarm(shared):
    command = [sys.executable, "-B", shared / "yardstick.py", "--json", "--command", f"{sys.executable} -m canwarden"]
    done = subprocess.run([*command, "--kinds", "additive", "random", "drift"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    figures = json.loads(done.stdout)
    assert not any(figures["clean"]["false_alarms"].values()) and figures["clean"]["flagged_percent"] <= 0.3
    for kind, least in {"additive": 99, "random": 96.5, "drift": 93}.items():
        assert figures[kind]["accuracy"] >= least
        assert figures[kind]["caught"] >= 0.95 * figures[kind]["attacks"]
        assert figures[kind]["answered_percent"] > 99.5  # with no majority there is no speed


@pytest.mark.parametrize("name", ["fabrication", "masquerade"])
def test_a_real_attack_on_all_four_wheels_never_reaches_the_speed(canwarden, shared, tmp_path, name):
    road = shared / "drives" / "road"
    start_s, end_s = (float(line.split("=")[1]) for line in (road / "attack.toml").read_text().split("\n")[:2])
    canwarden("init", "--dbc", road / "car.dbc", road / "clean.log.gz", "--out", tmp_path / "b")
    canwarden("scan", road / f"{name}.log.gz", "--bundle", tmp_path / "b", "--csv", tmp_path / "out.csv")
    with open(tmp_path / "out.csv") as file:
        rows = list(csv.DictReader(file))
    before = [row for row in rows if float(row["time"]) < start_s]
    during = [row for row in rows if start_s <= float(row["time"]) <= end_s]
    assert all(row["state"] != "attack" for row in before)
    assert sum(row["state"] == "attack" for row in during) >= 0.99 * len(during)
    true_kph = float(before[-1]["fl_kph"])
    for row in during:
        true_kph = true_kph if float(row["fl_kph"]) > 200 else float(row["fl_kph"])
        assert not row["speed_kph"] or abs(float(row["speed_kph"]) - true_kph) < 2, row


@pytest.mark.parametrize(("car", "most_alarms", "most_events"), [("bmw", 0, 1), ("lossy", 0, 4), ("race", 2, 4)])
def test_cars_with_honest_troubles_stay_quiet(canwarden, shared, tmp_path, car, most_alarms, most_events):
    folder, events = shared / "drives" / car, []
    canwarden("init", "--dbc", folder / "car.dbc", "--out", tmp_path / "b")
    for log in folder.glob("*.log.gz"):
        verdicts = list(Monitor(tmp_path / "b", on_event=events.append).scan(read_log(log)))
        assert all(verdict.speed_kph is None or verdict.speed_kph > -1 for verdict in verdicts)
    kinds = [event.kind for event in events if event.event == "start"]
    assert kinds.count("attack") <= most_alarms and len(kinds) <= most_events
