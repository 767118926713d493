"""A DBC that the logs contradict, odd cars and loggers, and trucks."""

import struct
from dataclasses import replace

import numpy as np
import pytest

from canwarden import CanwardenError
from canwarden.bench.sim.drive import DBC_PATH, simulate_drive
from canwarden.calibrate import trucks
from canwarden.calibrate.wheel_bundle import Calibration
from canwarden.edge.bundle import open_bundle
from canwarden.edge.wheels.config import WheelConfig
from canwarden.firmware_interface.dbc import load_dbc
from canwarden.firmware_interface.logs.reader import write_log
from canwarden.firmware_interface.signals import compile_decoder

WHEELS_ID, SPEED_ID = 416, 0x300
OWN_SPEED = f'\nBO_ {SPEED_ID} DASH: 2 CAR\n SG_ SPEED : 0|16@1+ (0.01,0) [0|0] "km/h" X\n'


@pytest.fixture(scope="module")
def drive():
    return simulate_drive(3, 60, "town")


@pytest.fixture
def calibrate(tmp_path, drive):
    def run(*changes, drive=drive, rows=slice(None), own_speed=False, edit=None, **options):
        text = DBC_PATH.read_text() + OWN_SPEED * own_speed
        for old, new in changes:
            assert old in text
            text = text.replace(old, new)
        (tmp_path / "car.dbc").write_text(text)
        frames = [frame for frame in drive.frames() if frame[1] == WHEELS_ID]
        frames = [frames[row] for row in np.arange(len(frames))[rows]]
        speeds = zip(drive.times_s[rows], drive.speed_kph[rows])
        dash = [(at_s, SPEED_ID, struct.pack("<H", round(100 * kph))) for at_s, kph in speeds]
        write_log(tmp_path / "drive.log", sorted([*(edit(frames) if edit else frames), *dash]))
        return Calibration(tmp_path / "car.dbc", [tmp_path / "drive.log"], **options)

    return run


@pytest.fixture
def gps(tmp_path, drive):
    rows = (f"{at_s:.3f},{kph:.3f}\n" for at_s, kph in zip(drive.times_s[::10], drive.speed_kph[::10]))
    (tmp_path / "gps.csv").write_text("time,speed_kph\n" + "".join(rows))
    return str(tmp_path / "gps.csv")


def top_kph(car):
    return car.clean.scaled(car.config.ratios).top_kph


def wheels_as(conversion):
    return "15@1+ (0.01,0)", f"15@1+ ({conversion})"


def test_a_wrong_offset_is_corrected_with_no_stop_in_the_log(calibrate, drive, gps):
    for witness in ({"own_speed": True}, {"reference": gps}):
        car = calibrate(wheels_as("0.01,-20"), rows=drive.speed_kph > 4, **witness)
        assert top_kph(car) == pytest.approx(drive.speed_kph.max(), rel=0.02)
        assert "offset of -20" in car.config.made["warnings"][0]


def test_a_wrong_offset_with_nothing_to_correct_it_is_refused(calibrate, drive):
    with pytest.raises(CanwardenError, match="with no stop"):
        calibrate(wheels_as("0.01,-20"), rows=drive.speed_kph > 4)


def test_wheels_that_rest_above_zero_are_corrected(calibrate):
    assert calibrate(wheels_as("0.01,12")).config.wheels[0].offset == 0


def test_a_wrong_factor_is_corrected_from_outside_and_refused_from_within(calibrate, drive, gps):
    true_kph = drive.speed_kph.max()
    for witness in ({"reference": gps}, {"top_speed_kph": true_kph}):
        assert top_kph(calibrate(wheels_as("0.0075,0"), **witness)) == pytest.approx(true_kph, rel=0.02)
    with pytest.raises(CanwardenError, match="give --unit 1.33"):
        calibrate(wheels_as("0.0075,0"), own_speed=True)


def test_a_reference_of_another_drive_is_refused(calibrate, gps):
    with pytest.raises(CanwardenError, match="does not rise and fall"):
        calibrate(drive=simulate_drive(8, 60, "town"), reference=gps)


def test_wheels_that_stand_while_the_car_drives_are_refused(calibrate, drive):
    with pytest.raises(CanwardenError, match="stay near zero while DASH.SPEED"):
        calibrate(drive=replace(drive, wheels_kph=0 * drive.wheels_kph), own_speed=True)


def test_a_database_whose_wheels_are_idle_bytes_of_this_car_is_refused(canwarden, tmp_path, drive):
    (tmp_path / "other.dbc").write_text(DBC_PATH.read_text().replace(f"BO_ {WHEELS_ID}", "BO_ 99"))
    idle = [(at_s, 99, bytes(8)) for at_s in drive.times_s]
    write_log(tmp_path / "drive.log", sorted([*idle, *(frame for frame in drive.frames() if frame[1] == WHEELS_ID)]))
    init = ("init", tmp_path / "drive.log", "--dbc", tmp_path / "other.dbc", "--out", tmp_path / "car")
    assert "id 1A0 move as wheels do" in canwarden(*init, exit_code=1).stderr


def test_turns_correct_the_names_of_the_corners(calibrate):
    car = calibrate(("SPEED_F", "SPEED_X"), ("SPEED_R", "SPEED_F"), ("SPEED_X", "SPEED_R"))
    assert [spec.start_bit for spec in car.config.wheels] == [0, 15, 30, 45]


@pytest.mark.parametrize("rear", [0.85, 1.15])
def test_staggered_tyres_are_fitted(calibrate, drive, rear):
    sizes = np.array([1, 1, rear, rear])
    config = calibrate(drive=replace(drive, wheels_kph=drive.wheels_kph * sizes)).config
    assert np.ptp(sizes * config.ratios) < 0.006 and "tyre ratios" in config.made["fitted"]


def test_a_lossy_logger_does_not_slow_the_period(calibrate, drive):
    bursts = np.arange(len(drive.times_s)) % 25 < 10
    assert calibrate(rows=bursts).config.period_s == pytest.approx(0.01, rel=0.03)


def test_a_start_up_pattern_is_no_reading(calibrate, drive):
    signed = ("15@1+", "15@1-")
    pattern = sum(1 << 15 * wheel + 14 for wheel in range(4)).to_bytes(8, "little")

    def starting(frames):
        return [(frames[0][0] - 0.01 * at, WHEELS_ID, pattern) for at in range(1, 300)] + frames

    config, plain = calibrate(signed, edit=starting).config, calibrate(signed).config
    assert config.wheels == tuple(replace(spec, invalid_raws=(-(1 << 14),)) for spec in plain.wheels)
    assert config.ratios == pytest.approx(plain.ratios, abs=1e-4)


def test_many_messages_with_wheels_names_cost_one_look_each(tmp_path):
    message = DBC_PATH.read_text().split("BO_ 416 WHEEL_SPEEDS")[1].split("BO_")[0]
    (tmp_path / "many.dbc").write_text("".join(f"BO_ {at} WHEELS_{at}{message}" for at in range(1, 41)))
    write_log(tmp_path / "drive.log", [(at / 100, 7, bytes(8)) for at in range(100)])
    dbc, looks = load_dbc(tmp_path / "many.dbc"), []

    class Counted(dict):
        def values(self):
            looks.append(1)
            return super().values()

    dbc.signals = Counted(dbc.signals)
    assert Calibration(dbc, [tmp_path / "drive.log"]).config.wheels[0].key == 7
    assert len(looks) < 20


def ebc2(kph):
    axle = kph[:2].mean()
    return struct.pack("<H4BH", round(256 * axle), *np.rint(16 * (kph - axle) + 125).astype(int), 0xFFFF)


def hrw(kph):
    return struct.pack("<4H", *np.rint(256 * kph).astype(int))


@pytest.mark.parametrize(("key", "encode"), [(0x98FEBF0B, ebc2), (0x88FE6E21, hrw)])
def test_a_truck_needs_no_database(canwarden, tmp_path, drive, key, encode):
    rows = list(zip(drive.times_s[:3000:10], drive.wheels_kph[:3000:10]))
    unfitted = [(at_s, 0x88FE6E0B, b"\xff" * 8) for at_s, _ in rows if encode is ebc2]
    write_log(tmp_path / "truck.log", sorted([*((at_s, key, encode(kph)) for at_s, kph in rows), *unfitted]))
    canwarden("init", tmp_path / "truck.log", "--out", tmp_path / "truck")
    wheels = WheelConfig.from_json(open_bundle(tmp_path / "truck").section("wheels")).wheels
    kph = max((kph for _, kph in rows), key=min)
    assert kph.min() > 10 and np.array(compile_decoder(wheels)(encode(kph))) / 256 == pytest.approx(kph, abs=0.05)


def test_ebc2_offsets_that_the_user_names_are_whole_speeds_too():
    names = [f"EBC2.WheelSpeed{axle}{side}" for axle in ("Front", "Rear") for side in ("Left", "Right")]
    wheels = Calibration(trucks.standard_dbc(), wheels=names).config.wheels
    assert compile_decoder(wheels)(bytes.fromhex("00327d7e7cffffff")) == (12800, 12816, 12784, 0xFFFF)


def test_a_real_truck_and_a_borrowed_database_give_the_true_speed(shared):
    truck = Calibration(shared / "drives/truck/car.dbc", [shared / "drives/truck/normal.log.gz"])
    assert truck.clean.top_kph == pytest.approx(55, abs=1)
    prius = Calibration(shared / "samples/dbc/toyota_prius_2010_pt.dbc", [shared / "drives/rav4/first.log.gz"])
    assert prius.clean.top_kph == pytest.approx(71.3, rel=0.03)
