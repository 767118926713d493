"""`init` with no DBC."""

import json
import re
from dataclasses import replace

import cantools
import numpy as np
import pytest
from random_layouts import random_layout

from canwarden.bench.sim.drive import simulate_drive
from canwarden.calibrate import recording as recordings
from canwarden.calibrate.corners import order_by_bumps, order_by_turns
from canwarden.calibrate.discover.car import find_car
from canwarden.calibrate.discover.scale import Ruler, Unsettled
from canwarden.calibrate.recording import read_recording
from canwarden.calibrate.updates import Updates, wheel_updates
from canwarden.calibrate.witnesses import Reference
from canwarden.edge.bundle import open_bundle
from canwarden.firmware_interface.dbc import load_dbc
from canwarden.firmware_interface.logs.reader import write_log

CORNERS = ("FL", "FR", "RL", "RR")
WHEELS_ID = 416


def record(folder, *logs):
    paths = [folder / f"{at}.log" for at in range(len(logs))]
    for path, frames in zip(paths, logs):
        write_log(path, frames)
    return read_recording(paths, None, None, print)


def wheels_of(dbc):
    return [dbc.find(f"WHEEL_SPEED_{corner}") for corner in CORNERS]


def decodes_alike(recording, found, true):
    got, wanted = (wheel_updates(recording.raws(wheels), wheels).kph for wheels in (found, true))
    return any(np.allclose(got[:, order], wanted, rtol=0.03, atol=0.5) for order in ([0, 1, 2, 3], [1, 0, 3, 2]))


@pytest.fixture(scope="module")
def drive():
    return simulate_drive(10, 60, "town")


@pytest.fixture(scope="module")
def log(drive, tmp_path_factory):
    write_log(path := tmp_path_factory.mktemp("drive") / "drive.log", drive.frames())
    return path


def test_wheels_laid_out_at_random_are_found_or_doubted(tmp_path):
    found = 0
    for seed in range(10, 18):
        layout = random_layout(seed)
        recording = record(tmp_path, layout.frames)
        try:
            wheels = wheels_of(find_car(recording, Ruler(top_speed_kph=layout.drive.speed_kph.max())).dbc)
        except Unsettled:
            continue
        found += 1
        assert decodes_alike(recording, wheels, layout.wheels), seed
        assert wheels[0].raw_range[1] * wheels[0].scale + wheels[0].offset > 250, seed  # it holds a faster drive
    assert found >= 3


def test_a_bare_log_gives_a_bundle_a_database_and_a_page(canwarden, drive, log, tmp_path):
    out = tmp_path / "car"
    output = canwarden("init", log, "--top-speed", round(drive.speed_kph.max()), "--out", out).stdout
    assert "mirror image" in output and "unforged: 0" in output
    assert set(open_bundle(out).detectors) == {"wheels", "bus"}
    signals = {s.name: s for m in cantools.database.load_file(out / "wheels.dbc").messages for s in m.signals}
    wheels = [signals[f"WHEEL_SPEED_{corner}"] for corner in CORNERS]
    assert [(wheel.start, wheel.length) for wheel in wheels] == [(0, 15), (15, 15), (30, 15), (45, 15)]
    assert wheels[0].scale == pytest.approx(0.01, rel=0.03)
    assert (signals["YAW_RATE"].start, signals["YAW_RATE"].scale) == (0, pytest.approx(0.01, rel=0.1))
    assert (signals["LONG_ACCEL"].start, signals["LONG_ACCEL"].scale) == (16, pytest.approx(0.001, rel=0.15))
    assert "front left" in (out / "found.html").read_text("utf-8")

    # With no unit the wheels are left out, and so is the page that showed them.
    assert "--top-speed" in canwarden("init", log, "--out", out, "--force").stdout
    assert set(open_bundle(out).detectors) == {"bus"} and not (out / "found.html").exists()


def test_mirror_swaps_the_sides(log):
    found = find_car(read_recording([log], None, None, print), Ruler(kph_per_step=0.01), mirror=True)
    assert [wheel.start_bit for wheel in wheels_of(found.dbc)] == [15, 0, 45, 30]


def test_obd_replies_give_the_unit(tmp_path, drive):
    asked = zip(drive.times_s[::150], drive.speed_kph[::150])
    replies = [(at_s + 0.05, 0x7E8, bytes([3, 0x41, 0x0D, round(kph), 0, 0, 0, 0])) for at_s, kph in asked]
    found = find_car(record(tmp_path, sorted([*drive.frames(), *replies])), Ruler())
    assert "OBD" in found.unit and wheels_of(found.dbc)[0].scale == pytest.approx(0.01, rel=0.02)


def test_with_no_stop_only_a_reference_shows_the_offset(tmp_path, drive):
    lifted = replace(drive, wheels_kph=drive.wheels_kph + 60)
    moving_s = set(drive.times_s[drive.speed_kph > 4].tolist())
    frames = [frame for frame in lifted.frames() if frame[1] == WHEELS_ID and frame[0] in moving_s]
    recording = record(tmp_path, frames)
    with pytest.raises(Unsettled, match="never stops"):
        find_car(recording, Ruler(top_speed_kph=drive.speed_kph.max()))
    found = find_car(recording, Ruler(reference=Reference("gps", (drive.times_s, drive.speed_kph))))
    assert wheels_of(found.dbc)[0].offset == pytest.approx(-60, abs=1.5)


def test_a_top_bit_that_changes_only_between_logs_is_kept(tmp_path, drive):
    assert drive.wheels_kph.max() < 81
    steady = simulate_drive(1, 20, "town")
    motorway = replace(steady, wheels_kph=100 + steady.wheels_kph / 4)
    recording = record(tmp_path, drive.frames(), motorway.frames())
    found = find_car(recording, Ruler(top_speed_kph=motorway.wheels_kph.mean(1).max()))
    assert decodes_alike(recording, wheels_of(found.dbc), wheels_of(load_dbc(drive.dbc_path)))


def test_long_logs_are_thinned_and_the_top_speed_is_still_that_of_the_whole(monkeypatch, tmp_path, drive):
    monkeypatch.setattr(recordings, "STRETCH_S", 75.0)
    faster = replace(drive, wheels_kph=2 * drive.wheels_kph)
    write_log(tmp_path / "slow.log", drive.frames())
    write_log(tmp_path / "fast.log", faster.frames())
    recording = read_recording([tmp_path / "slow.log", tmp_path / "fast.log"], None, None, print, max_s=100)
    assert recording.thinned and recording.columns.times_s.max() < 75
    found = find_car(recording, Ruler(top_speed_kph=2 * drive.speed_kph.max()))
    assert wheels_of(found.dbc)[0].scale == pytest.approx(0.01, rel=0.03)


def test_corners_come_from_turns_and_from_bumps(drive):
    assert order_by_turns(Updates(drive.times_s, drive.wheels_kph[:, [2, 0, 3, 1]])) == (1, 3, 0, 2)
    rng = np.random.default_rng(0)
    times_s = np.arange(4000) / 100
    kph = 30 + 10 * np.sin(times_s / 4)
    along_m, road = np.cumsum(kph) / 360, rng.normal(0, 0.1, (2, 5000))
    wheels = [kph + np.interp(along_m - 2.7 * (at // 2), np.arange(5000) / 10, road[at % 2]) for at in (3, 0, 2, 1)]
    straight = Updates(times_s, np.column_stack(wheels) + rng.normal(0, 0.05, (4000, 4)))
    assert order_by_turns(straight) is None and order_by_bumps(straight) == (1, 3, 2, 0)
    assert order_by_bumps(Updates(times_s, kph[:, None] + rng.normal(0, 0.1, (4000, 4)))) is None


def test_a_drive_that_is_mostly_one_turn_does_not_pass_for_odd_tyres():
    times_s = np.arange(2000) / 100
    kph = np.where(times_s < 13, 12.0, 5.5)
    lateral = np.where(times_s < 13, 0.12, np.where(times_s < 16, 0.3, 0)) * kph
    rear = kph[:, None] + np.outer(lateral, (-0.5, 0.5))
    wheels = np.column_stack([np.hypot(rear, 1.75 * lateral[:, None]), rear])
    assert order_by_turns(Updates(times_s, wheels)) in ((0, 1, 2, 3), None)


def test_more_logs_are_added_to_the_bus_detector_alone(canwarden, tmp_path):
    short = simulate_drive(5, 10, "town")
    write_log(tmp_path / "one.log", short.frames())
    write_log(tmp_path / "two.log", sorted([*short.frames(), *((at_s, 0x555, b"\1") for at_s in short.times_s)]))
    canwarden("init", tmp_path / "one.log", "--dbc", short.dbc_path, "--out", tmp_path / "car")
    before = open_bundle(tmp_path / "car")
    canwarden("init", tmp_path / "two.log", "--out", tmp_path / "car", "--add")
    after = open_bundle(tmp_path / "car")
    assert after.car_keys - before.car_keys == {0x555} and after.section("bus") != before.section("bus")
    assert (after.section("wheels"), after.files) == (before.section("wheels"), before.files)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "give a log"),
        (["a.log", "--unit", "mph"], "one step"),
        (["a.log", "--wheels", "A", "B", "C", "D"], "give --dbc"),
        (["a.log", "--reference", "/dev/zero"], "/dev/zero"),
        (["a.log", "--add", "--top-speed", "80"], "--add takes"),
    ],
)
def test_options_that_cannot_work_are_refused(canwarden, tmp_path, arguments, message):
    assert message in canwarden("init", "--out", tmp_path / "car", *arguments, exit_code=1).stderr
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(("car", "top_kph"), [("mustang", 53), ("v40", 48)])
def test_real_cars(shared, car, top_kph):
    folder = shared / "drives" / car
    text, dbc = (folder / "car.toml").read_text(), load_dbc(folder / "car.dbc")
    unit = float(re.search(r"kph_per_unit = (.*)", text)[1])
    true = [dbc.find(name) for name in json.loads(re.search(r"wheels = (.*)", text)[1])]
    recording = read_recording([folder / "second.log.gz"], None, None, print)
    found = wheels_of(find_car(recording, Ruler(top_speed_kph=top_kph)).dbc)
    assert decodes_alike(recording, found, [replace(spec, scale=spec.scale * unit) for spec in true])


def test_a_parked_car_has_no_wheels(shared):
    with pytest.raises(Unsettled, match="no four fields"):
        find_car(read_recording([shared / "drives/bmw/parked.log.gz"], None, None, print), Ruler(top_speed_kph=50))
