import json
import time

import pytest

from canwarden.bench.profile.timing import StageClock, time_process, time_updates
from canwarden.bench.sim.drive import SPLIT_DBC_PATH
from canwarden.edge.bundle import SHIPPED_PATH
from canwarden.firmware_interface.logs.reader import write_log

QUICK = ("--seconds", 20, "--paced-seconds", 0.3)


def test_a_profile_has_every_stage_in_both_modes_beside_its_accuracy(canwarden, tmp_path):
    outputs = ("--json", tmp_path / "p.json", "--report", tmp_path / "p.html")
    result = canwarden("profile", "--bundle", SHIPPED_PATH, *QUICK, *outputs, "--budget-us", 1e8)
    record = json.loads((tmp_path / "p.json").read_text())
    for mode, updates in (("hot", 2000), ("paced", 30)):
        assert list(record[mode]["stages"]) == ["decode", "features", "model", "trust", "output"]
        assert record[mode]["updates"] == sum(record[mode]["histogram"]["counts"]) == pytest.approx(updates, abs=3)
        assert list(record[mode]["whole"].values()) == sorted(record[mode]["whole"].values())
    assert record["accuracy"]["caught"] > 0
    assert record["accuracy"]["accuracy"] > 0.9
    assert record["memory_mb"] > 10
    assert record["machine"]["interpreter"] in result.stdout
    assert "Time of a whole update" in (tmp_path / "p.html").read_text()


def test_a_budget_fails_another_car_with_wheels_in_two_messages(canwarden, tmp_path):
    canwarden("init", "--dbc", SPLIT_DBC_PATH, "--out", tmp_path / "bundle")
    result = canwarden(
        "profile",
        "--bundle",
        tmp_path / "bundle",
        *QUICK,
        "--budget-us",
        0.01,
        "--report",
        tmp_path / "p.html",
        exit_code=3,
    )
    assert "Does not keep up" in result.stdout
    page = (tmp_path / "p.html").read_text()
    assert 'class="banner fail"' in page and "budget, 0.01 us" in page
    assert ", 0 false alarms" in result.stdout


def test_a_log_of_another_car_is_refused(canwarden, tmp_path):
    write_log(tmp_path / "log", [(1.0, 0x555, b"")])
    result = canwarden("profile", tmp_path / "log", "--bundle", SHIPPED_PATH, "--json", tmp_path / "p", exit_code=1)
    assert "none of the frames" in result.stderr
    assert not (tmp_path / "p").exists()


def test_an_update_counts_all_the_work_since_the_verdict_before():
    verdicts, now_ns = [], [0]

    def feed(_, key, payload):
        now_ns[0] += 1000 * key
        verdicts.extend(payload)

    frames = [(0.0, 1, b""), (0.0, 2, b"v"), (0.0, 5, b"v"), (0.0, 9, b"")]
    assert time_updates(feed, verdicts, frames, clock=lambda: now_ns[0]).update_us.tolist() == [3, 5]


def test_a_paced_run_never_feeds_a_frame_early():
    fed_s, start_s = [], time.perf_counter()
    time_updates(lambda *_: fed_s.append(time.perf_counter()), [], [(at / 50, 1, b"") for at in range(5)], paced=True)
    assert all(time_s - start_s >= at / 50 - 1e-4 for at, time_s in enumerate(fed_s))


def test_a_stage_is_charged_to_its_own_update():
    stages = StageClock()
    wait = stages.probe("model", time.sleep)
    stages.end_update()
    wait(0.002)
    stages.end_update()
    before_us, during_us = stages.stages_us()["model"]
    assert before_us == 0
    assert during_us >= 2000


def test_a_fresh_process_is_not_charged_with_its_parents_memory(tmp_path):
    ballast = b"x" * 100_000_000
    (tmp_path / "small.py").write_text("held = b'x' * 20_000_000")
    assert 20 < time_process([tmp_path / "small.py"]).peak_mb < len(ballast) / 2e6
