"""The bus detector beside the wheel detector, from the command line, and live."""

import io
import json
import threading
from dataclasses import asdict, replace

import can
import pytest
from bus_car import PLAIN, alarms, changed, drive, engine_for, learn, rules, sent
from click.testing import CliRunner
from rich.console import Console
from rig import wait_for

from canwarden import Monitor
from canwarden.bench.sim.drive import simulate_drive
from canwarden.cli.main import cli
from canwarden.edge.bundle import open_bundle, write_bundle
from canwarden.edge.bus.config import SpeedSignal
from canwarden.edge.live.panel import render
from canwarden.edge.live.publish import PublishOptions
from canwarden.edge.live.service import Service
from canwarden.firmware_interface.links.link import LinkSettings
from canwarden.firmware_interface.logs.reader import read_log, write_log
from canwarden.firmware_interface.signals import SignalSpec
from canwarden.firmware_interface.verdict_frame import unpack_verdict

DASH = SignalSpec(name="DASH.SPEED", key=0x3E9, message_bytes=2, start_bit=0, bits=16, byte_order="little", scale=0.01)
DASH_DBC = '\nBO_ 1001 DASH: 2 Vector__XXX\n SG_ SPEED : 0|16@1+ (0.01,0) [0|655] "km/h" Vector__XXX\n'


def car_frames(seed, shown=lambda time_s, kph: kph):
    """With a speedometer that lags and reads high."""
    car = simulate_drive(seed, 20, "town")
    start_s = car.times_s[0]
    dash = [
        (float(time_s), DASH.key, DASH.with_raw(bytes(2), DASH.to_raw(shown(time_s - start_s, 1.04 * kph))))
        for time_s, kph in zip(car.times_s[50::10], car.speed_kph[::10])
    ]
    return sorted([*car.frames(), *dash], key=lambda frame: frame[0])


@pytest.fixture(scope="module")
def bundle(canwarden, tmp_path_factory):
    folder = tmp_path_factory.mktemp("bus")
    canwarden("simulate", "--seconds", 1, "--out", folder / "short.log", "--dbc-out", folder / "car.dbc")
    (folder / "car.dbc").write_text((folder / "car.dbc").read_text() + DASH_DBC)
    write_log(folder / "clean.log", car_frames(1))
    canwarden("init", folder / "clean.log", "--dbc", folder / "car.dbc", "--out", folder / "bundle")
    return folder / "bundle"


def scanned(bundle, frames):
    events = []
    verdicts = list(Monitor(bundle, on_event=events.append).scan(frames))
    return [event for event in events if event.event == "start"], verdicts


@pytest.mark.parametrize("forged_kph", [150, 655.35])
def test_a_forged_dashboard_speed_is_named_and_leaves_the_rows_alone(bundle, forged_kph):
    quiet, clean_rows = scanned(bundle, car_frames(2))
    (alarm,), rows = scanned(bundle, car_frames(2, lambda time_s, kph: forged_kph if 12 < time_s < 15 else kph))
    assert not quiet and rows == clean_rows
    assert (alarm.detector, alarm.check, alarm.ids, alarm.signals) == ("bus", "speed", ("3E9",), ("DASH.SPEED",))


def alarms_at(kph, frames, section):
    engine = engine_for(section, events := [])
    for frame in frames:
        engine.detectors["bus"].latest_row = (frame[0], "ok", 0, *[kph] * 7)
        engine.feed(*frame)
    return [event.check for event in events if event.event == "start"]


def test_a_speed_of_zero_is_excused_only_at_a_reversing_pace():
    speed = SpeedSignal(spec=replace(DASH, key=0x300, message_bytes=8, start_bit=16), kph_per_unit=1, tolerance_kph=4)
    section = rules() | {"speeds": [asdict(speed)]}
    assert [alarms_at(kph, drive(1, 6), section) for kph in (10, 40)] == [[], ["speed"]]


@pytest.mark.parametrize(("stopped", "kph", "checks"), [(2, 0, []), (8, 50, ["missing"]), (12, 50, [])])
def test_motion_tells_a_silenced_unit_from_the_ignition(stopped, kph, checks):
    assert alarms_at(kph, changed(PLAIN[:stopped], lambda _: None, end_s=12), rules()) == checks


def test_info_says_what_each_id_lacks(canwarden, bundle):
    (line,) = [line for line in canwarden("info", bundle).stdout.splitlines() if line.startswith("  3E9")]
    assert "DASH: 2 bytes, every 100 ms" in line and line.endswith("no counter, no checksum")


def test_a_bundle_with_only_the_bus_detector_scans(canwarden, tmp_path):
    write_bundle(tmp_path / "bundle", {"bus": rules()}, {}, ())
    write_log(tmp_path / "flood.log", sorted(drive(1, 6) + sent(0, bytes(8), 2000, seconds=0.1)))
    canwarden("scan", tmp_path / "flood.log", "--bundle", tmp_path / "bundle", "--events", tmp_path / "events.jsonl")
    start, _ = map(json.loads, (tmp_path / "events.jsonl").read_text().splitlines())
    assert (start["detector"], start["kind"], start["check"], start["ids"]) == ("bus", "attack", "flood", ["000"])


def test_the_panel_and_the_published_frame_show_the_alarm(bundle, tmp_path):
    watched, out = (LinkSettings(interface="virtual", channel=str(tmp_path / name)) for name in ("car", "out"))
    service, stop = Service(open_bundle(bundle), watched, publish=PublishOptions(link=out)), threading.Event()
    thread, console = threading.Thread(target=service.run, args=(stop,)), Console(record=True, file=io.StringIO())
    reset = can.Message(arbitration_id=0x7E0, is_extended_id=False, data=b"\2\x11\1")
    with can.Bus(watched.channel, "virtual") as car, can.Bus(out.channel, "virtual") as listener:

        def shown():
            car.send(reset)
            console.print(render(service))
            message = listener.recv(0.2)
            return message and unpack_verdict(bytes(message.data))[0].signal_alarm and service.alarms

        thread.start()
        try:
            wait_for(lambda: shown() and "bus: diagnostic: 7E0 asks for a reset" in console.export_text(), "the alarm")
        finally:
            stop.set()
            thread.join()


@pytest.mark.parametrize(("key", "finding"), [(0x300, "ok"), (0x301, "FAIL")])
def test_doctor_needs_the_learnt_bus_but_not_each_of_its_ids(key, finding, tmp_path):
    write_bundle(tmp_path / "bundle", {"bus": rules()}, {}, ())
    options = ["--bundle", tmp_path / "bundle", "-i", "virtual", "-c", tmp_path.name, "--seconds", 1]
    with can.Bus(tmp_path.name, "virtual") as car:
        car.send_periodic(can.Message(arbitration_id=key, is_extended_id=False, data=bytes(8)), 0.1)
        output = CliRunner().invoke(cli, ["doctor", *map(str, options)]).output
    assert [finding, "bundle"] in [line.split()[:2] for line in output.splitlines()], output


@pytest.mark.parametrize(
    ("clean", "attacked", "from_s", "named"),
    [
        ("road/clean-2", "road/coolant", 1700000019.979, "4E7"),
        ("truck/normal", "truck/tsc1", 1700001014.975, "0C00000B"),
        ("truck/normal", "truck/address-claim", 1700002015.498, "18EEFF00"),
    ],
)
def test_real_attacks(shared, clean, attacked, from_s, named):
    section = learn(read_log(shared / f"drives/{clean}.log.gz"))
    (alarm,) = alarms(read_log(shared / f"drives/{attacked}.log.gz"), section, in_order=True)
    assert from_s <= alarm.time < from_s + 1 and alarm.ids == (named,)
