"""The live verbs with no hardware: on python-can's in-process bus, and what they refuse."""

import os
import pty
import subprocess
import sys
import threading
from xml.etree import ElementTree

import can
import numpy as np
import pytest
from live_player import paced
from live_tools import WHEEL_KEY, Adapter, attacked_drive, read_rows, verdicts
from rig import wait_for

from canwarden.bench.rig.bench_test_checks import BenchResult, Limits, Update, detection_checks, match
from canwarden.bench.rig.replay import Played
from canwarden.bench.rig.replay_drive import choose_attacks, choose_drive
from canwarden.bench.sim.drive import SPLIT_DBC_PATH
from canwarden.edge.bundle import SHIPPED_PATH, open_bundle
from canwarden.edge.live.destinations import OutputOptions
from canwarden.edge.live.service import Service
from canwarden.edge.rows import CSV_HEADER
from canwarden.firmware_interface.links.link import LinkSettings, link_settings
from canwarden.firmware_interface.logs.reader import write_log
from canwarden.firmware_interface.verdict_frame import VerdictFrame

RUN = ["run", "--bundle", SHIPPED_PATH, "--seconds", "0.1"]
VIRTUAL = ["-i", "virtual", "-c", "car"]


def test_run_imports_only_the_runtime():
    script = "import atexit, sys; from canwarden.cli.main import main\n"
    script += "atexit.register(lambda: print(*filter(sys.modules.get, sys.modules))); main()"
    done = subprocess.run([sys.executable, "-c", script, *RUN, *VIRTUAL], capture_output=True, text=True, check=True)
    modules = done.stdout.split()
    ours = {name.split(".")[1] for name in modules if name.startswith("canwarden.")}
    assert ours == {"cli", "edge", "firmware_interface"}
    assert not {"tensorflow", "cantools", "pandas", "plotly", "rich"} & set(modules)


def test_a_csv_has_its_header_before_any_frame_comes(canwarden, tmp_path):
    canwarden(*RUN, *VIRTUAL, "--csv", tmp_path / "rows.csv")
    assert (tmp_path / "rows.csv").read_text() == CSV_HEADER


def test_an_adapter_clock_that_starts_at_zero_repeats_and_restarts(tmp_path):
    settings, stop, frames = (
        LinkSettings(interface="virtual", channel=str(tmp_path)),
        threading.Event(),
        attacked_drive(),
    )
    lines = []
    outputs = OutputOptions(streams={"csv": tmp_path / "rows.csv"})
    service = Service(open_bundle(SHIPPED_PATH), settings, outputs=outputs, log=lines.append)
    thread = threading.Thread(target=service.run, args=(stop,))
    thread.start()
    stamps = []
    try:
        with can.Bus(settings.channel, "virtual", preserve_timestamps=True) as bus:
            for (time_s, _, _), (key, payload) in zip(frames, paced(frames)):
                stamp = (time_s - frames[0][0]) // 0.016 * 0.016 % 2.2  # it restarts in the middle of the lie
                stamps += [f"{stamp:.3f}"] * (key == WHEEL_KEY)
                bus.send(can.Message(stamp, key, is_extended_id=False, data=payload))
    finally:
        stop.set()
        thread.join()
    rows = [row for row in read_rows(outputs.streams["csv"]) if row["state"] != "stale"]
    assert [f"{abs(float(row['time'])):.3f}" for row in rows] == stamps
    assert any("clock jumped by -" in line for line in lines)
    states = [verdict[0] for verdict in verdicts(rows)]
    assert "attack" not in states[:150] and "attack" in states[150:250]


def test_the_panel_shows_on_a_terminal(tmp_path):
    ours, theirs = pty.openpty()
    os.set_blocking(ours, False)
    shown = bytearray()

    def has(text):
        while chunk := terminal.read():
            shown.extend(chunk)
        return text in shown

    with Adapter(tmp_path / "tty") as adapter, open(ours, "rb", buffering=0) as terminal:
        command = [sys.executable, "-m", "canwarden", *RUN[:3], "-i", "slcan", "-c", adapter.port, "-b", "500000"]
        environment = os.environ | {"TERM": "xterm", "CAN_CONFIG": '{"sleep_after_open": 99}'}
        with subprocess.Popen(command, stderr=theirs, env=environment) as process:
            try:
                wait_for(lambda: has(b"WAITING"), "the panel")
                adapter.keep_playing(attacked_drive(60))
                wait_for(lambda: has(b"ATTACK") and has(b"untrusted"), "the alarm")
            finally:
                process.terminate()
                wait_for(lambda: has(b"") and process.poll() is not None, "its end")
    os.close(theirs)
    assert process.returncode == 0 and all(word in shown for word in (b"speed", b"latency", b"lost", b"RR"))


def test_python_cans_configuration_is_honoured_and_options_win(tmp_path, monkeypatch, canwarden):
    (tmp_path / ".canrc").write_text(
        "[default]\ninterface = virtual\nchannel = from-file\nbitrate = 125000\nfd = true\n"
    )
    monkeypatch.setenv("HOME", str(tmp_path))
    assert "watching virtual from-file" in canwarden(*RUN).output
    expected = LinkSettings(interface="virtual", channel="mine", bitrate=125_000, options={"fd": True})
    assert link_settings(None, "mine") == expected


@pytest.mark.parametrize(
    ("options", "remedy"),
    [
        ([*VIRTUAL, "--publish", "car"], "--allow-watched-bus"),
        ([*VIRTUAL, "--publish", "out", "--publish-id", f"{WHEEL_KEY:X}"], "already uses id"),
        ([*VIRTUAL, "--csv", SHIPPED_PATH / "manifest.json"], "another output"),
        ([*VIRTUAL, "--csv", "missing/rows.csv"], "another path"),
        ([*VIRTUAL, "--summary-dir", "summary"], "--out"),
        (["-i", "no-such", "-c", "0"], "socketcan"),
        (["-i", "slcan", "-c", "tty", "-b", "12345"], "500000"),
        (["-i", "virtual"], "--channel"),
        (["-i", "gs_usb", "-c", "0"], "--ack"),
        (["-i", "kvaser", "-c", "0"], "install the maker's driver"),
        (["-i", "systec", "-c", "0", "--data-bitrate", "2000000"], "has no CAN FD"),
        (["-i", "systec", "-c", "0", "--sample-point", "80%"], "takes no sample point"),
        ([*VIRTUAL, "--data-sample-point", "0.8"], "--data-bitrate"),
    ],
)
def test_run_refuses_in_one_line(canwarden, tmp_path, monkeypatch, options, remedy):
    monkeypatch.chdir(tmp_path)
    (line,) = canwarden(*RUN, *options, exit_code=1).output.splitlines()
    assert remedy in line and not list(tmp_path.iterdir())


def test_bench_needs_no_hardware_and_fails_by_its_limits(canwarden, tmp_path):
    files = ["--junit", tmp_path / "bench.xml", "--report", tmp_path / "bench.html"]
    canwarden(
        "bench", "--seconds", 7, "--attack", "zero", "--max-latency-ms", 0, "--max-lost", 350, *files, exit_code=1
    )
    cases = {case.get("name"): case.find("failure") for case in ElementTree.parse(files[1]).iter("testcase")}
    assert [name for name, failure in cases.items() if failure is not None] == ["latency"]
    assert {"false alarms", "lost frames"} < set(cases) and any(name.startswith("attack at") for name in cases)
    assert 'class="banner fail"' in files[3].read_text()


def test_bench_simulates_another_car_with_its_wheels_in_two_messages(canwarden, tmp_path):
    canwarden("init", "--dbc", SPLIT_DBC_PATH, "--out", bundle := tmp_path / "car.bundle")
    if_slow = ["--max-latency-ms", 1000, "--max-lost", 300]
    said = canwarden("bench", "--bundle", bundle, "--seconds", 6, "--attack", "additive", "--attack", "zero", *if_slow)
    assert "of 600 updates" in said.output and "1200 frames sent" in said.output


def test_bench_fails_when_no_monitor_answers(canwarden):
    said = canwarden(
        "bench", *VIRTUAL, "--verdict-channel", "nobody", "--seconds", 6, "--attack", "additive", exit_code=1
    )
    assert "missed" in said.output and "600 of 600 updates had no verdict" in said.output


def test_a_drive_that_is_too_short_for_every_kind_of_attack_says_so():
    bundle, said, kinds = open_bundle(SHIPPED_PATH), [], ["offset", "majority", "zero"]
    attacks = choose_attacks(choose_drive(None, bundle, 6, 0, None, said.append), bundle, kinds, 0, said.append)
    assert attacks[0].kind == "offset" and "zero" in said[0] and "offset" not in said[0]


@pytest.mark.parametrize("lag_s", [0.001, 0.2])
def test_a_false_alarm_is_put_down_to_the_sender_only_if_it_stalled(lag_s):
    times_s = np.arange(500) / 100
    result = BenchResult([], Played(500, 5.0, lag_s), [], 0.0, times_s, times_s > 4, Limits())
    check = detection_checks(result, [], [])[-1]
    assert not check.passed and ("stalled for 200 ms" in check.detail) == (lag_s == 0.2)


def test_a_verdict_is_paired_with_its_own_frame_across_a_loss():
    updates = [Update(number, number / 100, tag) for number, tag in enumerate((1, 2, 2, 3, 1))]
    heard = [(0.001, 1), (0.011, 2), (0.031, 3), (0.035, 9), (0.041, 1)]
    pairs = match(updates, [(came_s, VerdictFrame("ok", source_tag=tag)) for came_s, tag in heard])
    assert [update.time_s for update, _, _ in pairs] == [0, 1, 3, 4]


def test_replay_sends_a_log_no_faster_than_its_pace_and_skips_its_breaks(canwarden, tmp_path):
    frames = [(start_s + step / 10, 0x123, bytes([step])) for start_s in (100, 9000, 5) for step in range(3)]
    write_log(tmp_path / "drive.log", frames)
    with can.Bus("car", "virtual") as bus:
        canwarden("replay", tmp_path / "drive.log", *VIRTUAL)
        heard = [bus.recv(0) for _ in frames]
    assert [bytes(message.data) for message in heard] == [frame[2] for frame in frames]
    assert 0.5 < heard[-1].timestamp - heard[0].timestamp < 1000


def test_replay_stops_when_the_bus_wakes_up(canwarden):
    with can.Bus("car", "virtual") as bus:
        waking = threading.Thread(target=lambda: bus.recv(200) and bus.send(can.Message(arbitration_id=0x777)))
        waking.start()
        said = canwarden("replay", *VIRTUAL, "--seconds", 200, "--attack", "offset", exit_code=1)
        waking.join()
    assert "other traffic" in said.output
