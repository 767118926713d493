"""`report` on what a real monitor leaves behind when it is killed in an alarm."""

import json
import random
import re
import shutil
import signal
import subprocess
import sys
from urllib.parse import unquote

import pytest
from report_pages import table

from canwarden.bench.reports.rows import read_rows
from canwarden.edge.bundle import SHIPPED_PATH
from canwarden.edge.events import Event
from canwarden.edge.rows import CSV_HEADER, csv_line

# The virtual bus lives in one process, so the car does too. It cuts the power once the alarm is on disk.
BOARD = """
import os, signal, sys, threading, time
from pathlib import Path
import can
from canwarden.bench.attacks.inject import Attack, inject, wheel_targets
from canwarden.bench.sim.drive import simulate_drive
from canwarden.cli.main import cli
from canwarden.edge.bundle import SHIPPED_PATH, open_bundle
from canwarden.edge.trips import read_trips, trip_folders
from canwarden.edge.wheels.config import WheelConfig

out = Path(sys.argv[1])
earlier = len(trip_folders(out))
drive = simulate_drive(0, 30, "motorway")
wheel = wheel_targets(WheelConfig.from_json(open_bundle(SHIPPED_PATH).section("wheels")))[0]
start_s = drive.times_s[0]
lie = Attack(kind="held", start_s=start_s + 1, end_s=start_s + 30, targets=(wheel,), sizes=(20,))
frames = list(inject(drive.frames(), [lie]))

def car():
    while len(trip_folders(out)) == earlier:
        time.sleep(0.02)
    bus, began_s = can.Bus("car", "virtual"), time.monotonic()
    for index, (time_s, key, payload) in enumerate(frames):
        time.sleep(max(0, time_s - start_s - time.monotonic() + began_s))
        bus.send(can.Message(arbitration_id=key, is_extended_id=False, data=payload))
        if index % 60 == 0:
            trip = read_trips(out / f"trip-{earlier + 1:06d}")[0]
            if trip.alarms and trip.health and trip.alarms[-1].cut_off and trip.alarms[-1].duration_s > 0.5:
                os.kill(os.getpid(), signal.SIGKILL)

threading.Thread(target=car, daemon=True).start()
cli(["run", "--bundle", str(SHIPPED_PATH), "--interface", "virtual", "--channel", "car", "--seconds", "30",
     "--out", str(out)])
"""


def kill_in_an_alarm(folder):
    board = subprocess.run([sys.executable, "-c", BOARD, folder], capture_output=True, text=True, timeout=90)
    assert board.returncode == -signal.SIGKILL, board.stderr


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    folder = tmp_path_factory.mktemp("board") / "trips"
    for _ in range(2):
        kill_in_an_alarm(folder)
    return folder


@pytest.fixture
def trips(written, tmp_path):
    return shutil.copytree(written, tmp_path / "my #1 <car>" / "trips")


@pytest.fixture
def report(canwarden, tmp_path):
    def run(folder):
        output = canwarden("report", folder, "--out", tmp_path / "page.html").output
        return output, (tmp_path / "page.html").read_text("utf-8").partition("</main>")[0]

    return run


def test_every_killed_trip_shows_with_its_open_alarm_and_clip(report, trips, tmp_path):
    output, page = report(trips)
    assert "trips 2," in output and "(2 cut off)" in output
    assert [(row["Trip"], row["Ended by"]) for row in table(page, "Trips")] == [("1", "power cut"), ("2", "power cut")]
    assert all(float(row["Watched"].removesuffix(" s")) > 1 for row in table(page, "Trips"))
    assert [row["Trip"] for row in table(page, "Alarms") if row["Lasted"].endswith("cut off")] == ["1", "2"]
    clips = {tmp_path / unquote(link) for link in re.findall(r'href="(.*?)"', page)}
    assert clips == set(trips.glob("*/clip-*.log")) and len(clips) == 2
    assert "<car>" not in page and len(page) < 20_000


def test_a_linked_clip_gives_the_alarm_again(canwarden, trips):
    canwarden("scan", next(trips.glob("*/clip-*.log")), "--bundle", SHIPPED_PATH, "--fail-on-attack", exit_code=3)


def test_one_trip_is_plotted_with_its_alarm_where_the_rows_have_it(report, trips, monkeypatch):
    monkeypatch.chdir(trips / "trip-000002")
    _, page = report(".")
    rows = list(read_rows(next(trips.glob("trip-000002/rows-*.csv"))))
    alarm_s = next(row[0] for row in rows if row[1] == "attack") - rows[0][0]
    shown = next(row for row in table(page, "Events") if row["Kind"] == "attack")
    assert float(shown["Start"].removesuffix(" s")) == pytest.approx(alarm_s, abs=0.25)
    assert "cut off" in table(page, "Alarms")[-1]["Lasted"]


def test_a_boot_partition_has_the_alarms_and_the_diagnosis(report, trips, tmp_path):
    boot = tmp_path / "bootfs"
    shutil.copytree(trips, boot / "canwarden-results", ignore=shutil.ignore_patterns("*.log", "*.csv"))
    (boot / "overlays").mkdir()
    (boot / "canwarden-results" / "diagnosis.txt").write_text("<b>can0</b> is down")
    _, page = report(boot)
    assert {row["Clip"] for row in table(page, "Alarms")} == {"not here"}
    assert "&lt;b&gt;can0&lt;/b&gt; is down" in page


def test_a_state_folder_gives_its_trips_and_the_diagnosis_beside_them(report, trips):
    (trips.parent / "summary").mkdir()
    (trips.parent / "summary" / "diagnosis.txt").write_text("all is well")
    output, page = report(trips.parent)
    assert "trips 2," in output and "all is well" in page


@pytest.mark.parametrize("name", ["diagnosis.txt", "install.txt", "trip-000001/events.jsonl"])
def test_a_board_that_never_watched_is_not_called_clean(report, tmp_path, name):
    (path := tmp_path / "board" / name).parent.mkdir(parents=True)
    path.touch()
    assert all("the lack of alarms says nothing" in text for text in report(tmp_path / "board"))


@pytest.mark.parametrize("seed", range(12))
def test_torn_files_still_read(report, trips, seed):
    rng = random.Random(seed)
    for path in sorted(trips.glob("trip-000002/*")):
        content = path.read_bytes()
        tail = rng.choice([b"", bytes(300), rng.randbytes(300)])
        path.write_bytes(content[: rng.randrange(len(content) + 1)] + tail)
    _, page = report(trips)
    assert len(table(page, "Trips")) == 2 and table(page, "Alarms")[0]["Trip"] == "1"
    assert table(report(trips / "trip-000002")[1], "Trips")[0]["Trip"] == "2"


def test_rows_read_back_up_to_a_torn_number(tmp_path):
    rows = [(1.5, "attack", 0b0101, 50.0, 61.25, 50.0, 70.5, 50.125, 50.0, 50.25), (1.6, "stale", 0, *[None] * 7)]
    (tmp_path / "rows.csv").write_text(CSV_HEADER + "".join(map(csv_line, rows)) + csv_line(rows[0])[:-6])
    assert list(read_rows(tmp_path / "rows.csv")) == rows


def test_an_alarm_after_the_clock_went_back_is_drawn_in_its_place(report, tmp_path):
    (trip := tmp_path / "trip-000001").mkdir()
    times_s = [start_s + tenth / 10 for start_s in (5000, 100) for tenth in range(200)]
    (trip / "rows-000001.csv").write_text("".join(csv_line((time_s, "ok", 0, *[50.0] * 7)) for time_s in times_s))
    edges = [(5002, "start"), (5003, "end"), (105, "start"), (107, "end")]
    lines = [Event(time_s, edge, "attack", "wheels", (), "").to_line(uptime_s=1) for time_s, edge in edges]
    (trip / "events.jsonl").write_text("".join(lines))
    figure = json.loads(re.search(r'application/json">(.*?)</script>', report(trip)[1])[1])
    assert [edge for span in figure["spans"] for edge in span[1:]] == pytest.approx([2, 3, 24.9, 26.9])


def test_bad_folders_and_outputs_get_one_line(canwarden, trips, tmp_path):
    page, events = tmp_path / "page.html", trips / "trip-000001" / "events.jsonl"
    before = events.read_bytes()
    (tmp_path / "empty").mkdir()
    for folder, out, words in [
        (tmp_path / "absent", page, "not a folder"),
        (events, page, "not a folder"),
        (tmp_path / "empty", page, "no trips"),
        (trips, events, "choose another output"),
    ]:
        output = canwarden("report", folder, "--out", out, exit_code=1).output
        assert words in output and output.count("\n") == 1
    assert events.read_bytes() == before and not page.exists()
