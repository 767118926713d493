"""No all-clear for time that was not watched."""

import json
import re

import can
import pytest
from report_pages import table

from canwarden.bench.sim.drive import simulate_drive
from canwarden.calibrate.bus.learner import BusLearner
from canwarden.edge.bundle import SHIPPED_PATH, open_bundle, write_bundle
from canwarden.edge.registry import DETECTORS
from canwarden.firmware_interface.logs.reader import candump_line, write_log

SHIPPED = open_bundle(SHIPPED_PATH)
WHEEL_KEY = SHIPPED.section("wheels")["wheels"][0]["key"]


@pytest.fixture(scope="module")
def bus():
    """Twelve seconds of wheel frames from time 100, and between them an id that the bundle does not read."""
    wheels = [frame for frame in simulate_drive(1, 12, "motorway").frames() if frame[1] == WHEEL_KEY]
    return [
        frame
        for time_s, key, payload in wheels
        for at_s in [time_s - wheels[0][0] + 100]
        for frame in ((at_s, key, payload), (at_s + 0.001, 0x555, bytes(8)))
    ]


def without(frames, start_s, end_s, keys=(WHEEL_KEY,)):
    return [frame for frame in frames if not (frame[1] in keys and start_s <= frame[0] - 100 < end_s)]


@pytest.fixture
def scan(canwarden, tmp_path, monkeypatch):
    """The seconds watched, the log's length, and all that was printed."""
    monkeypatch.chdir(tmp_path)

    def run(frames, *options, exit_code=0, bundle=SHIPPED_PATH):
        log = frames
        if not isinstance(frames, str):
            write_log(tmp_path / (log := "drive.log"), frames)
        output = canwarden("scan", log, "--bundle", bundle, "--fail-on-attack", *options, exit_code=exit_code).output
        return [float(figure) for figure in re.findall(r"watched ([\d.]+) s of ([\d.]+) s", output)[-1]], output

    return run


def test_a_whole_log_is_watched_and_passes(scan, bus, tmp_path):
    seconds, output = scan(bus, "--report", "page.html")
    assert seconds == [12, 12] and "gap" not in output
    page = (tmp_path / "page.html").read_text("utf-8")
    assert "banner pass" in page and "A slow lie on all four wheels" in page and "Not in the bundle" in page


@pytest.mark.parametrize("start_s", [0, 2, 4], ids=["at the start", "in the middle", "to the end"])
def test_missing_wheel_frames_are_counted_shaded_and_fail(scan, bus, tmp_path, start_s):
    seconds, output = scan(without(bus, start_s, start_s + 8), "--report", "page.html", exit_code=3)
    assert seconds == pytest.approx([4, 12], abs=0.05)
    assert "no alarms, 1 gap" in output and re.search(r"not watched for (7\.9|8\.0)\d s", output)
    page = (tmp_path / "page.html").read_text("utf-8")
    figure = json.loads(re.search(r'application/json">(.*?)</script>', page)[1])
    assert [span[1:] for span in figure["spans"] if span[0] == "gap"] == [
        pytest.approx([start_s, start_s + 8], abs=0.05)
    ]
    assert "banner warn" in page and re.search(r"Watched [34]\.\d\d s of 12\.0 s", page)


def test_an_outage_that_runs_to_the_end_lasts_that_long(scan, bus, tmp_path):
    scan(without(bus, 4, 99), "--events", "events", exit_code=3)
    start, end = map(json.loads, (tmp_path / "events").read_text().splitlines())
    assert end["time"] - start["time"] == pytest.approx(8, abs=0.3)


def test_a_short_outage_and_a_sleeping_bus_are_counted_but_do_not_fail(scan, bus):
    assert scan(without(bus, 3, 3.8))[0] == pytest.approx([11.2, 12], abs=0.06)
    seconds, output = scan(without(bus, 3, 8, (WHEEL_KEY, 0x555)))
    assert seconds == pytest.approx([7, 12], abs=0.05) and "no frame of any id" in output


@pytest.mark.parametrize("step_s", [-50, 1.7e9])
def test_a_step_of_the_clock_neither_adds_time_nor_hides_an_outage(scan, bus, step_s):
    def stepped(frames):
        return [(time_s + step_s * (time_s > 106), *rest) for time_s, *rest in frames]

    assert scan(stepped(bus))[0] == pytest.approx([12, 12], abs=0.15)
    for start_s in 3, 6:
        assert scan(stepped(without(bus, start_s, start_s + 3)), exit_code=3)[0] == pytest.approx([9, 12], abs=0.15)


def test_traffic_on_another_channel_is_not_this_bus_going_on(scan, bus, tmp_path):
    lines = [candump_line(frame, "can0" if frame[1] == WHEEL_KEY else "can1") for frame in without(bus, 3, 8)]
    (tmp_path / "two.log").write_text("".join(lines))
    assert "no frame of any id" in scan("two.log")[1]


@pytest.mark.parametrize("suffix", ["asc", "blf", "csv", "trc"])
def test_every_kind_of_reader_sees_the_bus_go_on(scan, bus, suffix):
    with can.Logger(f"drive.{suffix}") as logger:
        for time_s, key, payload in without(bus, 0, 8):
            logger(can.Message(1.7e9 + time_s, key, False, channel=0, data=payload))
    assert scan(f"drive.{suffix}", exit_code=3)[0] == pytest.approx([4, 12], abs=0.05)


def test_many_logs_are_summed(scan, bus, tmp_path):
    (tmp_path / "logs").mkdir()
    write_log(tmp_path / "logs" / "a.log", bus)
    write_log(tmp_path / "logs" / "b.log", without(bus, 0, 8))
    seconds, output = scan("logs", "--report", "pages", exit_code=3)
    assert seconds == pytest.approx([16, 24], abs=0.1) and "Next: open pages/b.log.html" in output


def test_a_bundle_with_only_the_bus_detector_names_ids_and_plots_the_load(scan, bus, tmp_path):
    (learner := BusLearner()).add_log(bus)
    bundle = write_bundle(tmp_path / "bundle", {"bus": learner.section()}, {}, learner.keys).path
    assert scan(bus, bundle=bundle)[0] == [12, 12]
    flood = [(105 + tick / 1000, 0, bytes(8)) for tick in range(1000)]
    output = scan(sorted(bus + flood), "--report", "page.html", bundle=bundle, exit_code=3)[1]
    assert "1 alarm;" in output and "attack  id 000: " in output
    page = (tmp_path / "page.html").read_text("utf-8")
    figure = json.loads(re.search(r'application/json">(.*?)</script>', page)[1])
    assert [row["Ids"] for row in table(page, "Events")] == ["000"] and figure["lanes"][0][0] == "id 000"
    assert figure["load"]["y"][4:7] == pytest.approx([200, 1200, 200], abs=3)


def test_each_detector_gets_its_own_figure(scan, bus, tmp_path, monkeypatch):
    monkeypatch.setitem(DETECTORS, "horn", "toy_detector:HornDetector")
    bundle = write_bundle(tmp_path / "bundle", SHIPPED.detectors | {"horn": {"key": 0x555}}, SHIPPED.files, [])
    output = scan(without(bus, 0, 5, [0x555]), bundle=bundle.path, exit_code=3)[1]
    assert "watched 12.0 s of 12.0 s (wheels), 6.99 s of 12.0 s (horn)" in output


def test_a_fault_is_told_apart_from_an_alarm_and_fails_nothing(scan, tmp_path, monkeypatch):
    monkeypatch.setitem(DETECTORS, "horn", "toy_detector:HornDetector")
    bundle = write_bundle(tmp_path / "bundle", {"horn": {"key": 0x555, "kind": "fault"}}, {}, []).path
    frames = [(100 + tick / 10, 0x555, bytes([tick == 5])) for tick in range(20)]
    output = scan(frames, "--report", "page.html", bundle=bundle)[1]
    assert "no alarms, 1 fault;" in output and "A fault is not an attack" in output
    assert '<section class="banner warn"><h2>No alarms, 1 fault<' in (tmp_path / "page.html").read_text("utf-8")
