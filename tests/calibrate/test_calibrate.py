import sys
from dataclasses import replace

import numpy as np
import pytest

from canwarden import CanwardenError
from canwarden.bench.attacks.inject import inject, plan_attacks, wheel_targets
from canwarden.bench.sim.chassis import Chassis
from canwarden.bench.sim.drive import DBC_PATH, WHEEL_SIGNALS, simulate_drive
from canwarden.bench.sim.sensors import Sensors
from canwarden.calibrate.reference import read_reference_csv
from canwarden.calibrate.wheel_bundle import calibrate_wheels
from canwarden.edge.wheels.config import CLASS_MASKS
from canwarden.firmware_interface.dbc import load_dbc
from canwarden.firmware_interface.logs.reader import write_log

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

CHASSIS = Chassis(wheelbase_m=3.0, track_m=1.5, driven="rear", tyre_ratios=(1.01, 1.0, 0.995, 1.0))
SIGNALS = load_dbc(DBC_PATH).signals
CORNERS = ("FL", "FR", "RL", "RR")


@pytest.fixture(scope="module")
def drive():
    return simulate_drive(3, 120, "town", CHASSIS)


@pytest.fixture(scope="module")
def log(drive, tmp_path_factory):
    write_log(path := tmp_path_factory.mktemp("drive") / "drive.log", drive.frames())
    return path


@pytest.fixture(scope="module")
def config(log):
    return calibrate_wheels(DBC_PATH, [log])


def edited(tmp_path, *changes):
    text = DBC_PATH.read_text()
    for old, new in changes:
        assert old in text
        text = text.replace(old, new)
    (tmp_path / "car.dbc").write_text(text)
    return tmp_path / "car.dbc"


def database(tmp_path, *messages, unit="km/h"):
    """Each message is its name and its signals' names. Names that start with `!` are one bit wide."""
    lines = []
    for number, (message, *names) in enumerate(map(str.split, messages), 1):
        lines.append(f"BO_ {number} {message}: 16 X")
        for at, name in enumerate(names):
            bits = 1 if name[0] == "!" else 14
            lines.append(f' SG_ {name.lstrip("!")} : {14 * at}|{bits}@1+ (0.05,0) [0|0] "{unit}" X')
    (tmp_path / "names.dbc").write_text("\n".join(lines))
    return tmp_path / "names.dbc"


def names(config):
    return [spec.name for spec in config.wheels]


def rewritten(tmp_path, drive, name, value_at):
    spec = SIGNALS[name]
    frames = (
        (time_s, key, spec.with_raw(payload, spec.to_raw(value_at(time_s))) if key == spec.key else payload)
        for time_s, key, payload in drive.frames()
    )
    write_log(tmp_path / "rewritten.log", frames)
    return tmp_path / "rewritten.log"


@pytest.mark.parametrize(
    "messages",
    [
        ["ABS WhlSpdFrL WhlSpdFrR WhlSpdReL WhlSpdReR"],
        ["ABS WhlSpdFrntLe WhlSpdFrntRi WhlSpdReLe WhlSpdReRi"],
        ["ABS vwlf vwrf vwlr vwrr"],
        ["ABS Front_Wheel_Left Front_Wheel_Right Rear_Wheel_Left Rear_Wheel_Right"],
        ["WHEELS_FRONT LEFT_SPEED RIGHT_SPEED", "WHEELS_REAR LEFT_SPEED RIGHT_SPEED"],
        ["Wheel_FL Speed", "Wheel_FR Speed", "Wheel_RL Speed", "Wheel_RR Speed"],
        ["Bremse v_Rad_VL v_Rad_VR v_Rad_HL v_Rad_HR"],
        ["ABS VITESSE_ROUE_AVG VITESSE_ROUE_AVD VITESSE_ROUE_ARG VITESSE_ROUE_ARD"],
    ],
)
def test_wheels_are_found_across_naming_habits(tmp_path, messages):
    decoys = [
        "TICKS " + " ".join(f"WHEEL_PULSE_{c}" for c in CORNERS),
        "RADAR " + " ".join(f"REL_V_{c}" for c in CORNERS),
    ]
    expected = [f"{message}.{name}" for message, *own in map(str.split, messages) for name in own]
    assert names(calibrate_wheels(database(tmp_path, *decoys, *messages))) == expected


@pytest.mark.parametrize(
    ("messages", "unit", "question"),
    [
        (["A FL FR RL RR", "B FL FR RL RR"], "km/h", "--wheels A.FL A.FR A.RL A.RR or --wheels B.FL"),
        (["A SPEED_FL SPEED_FR"], "km/h", "--wheels FL FR RL RR.*A.SPEED_FL"),
        (["A WHEEL_FL WHEEL_FR WHEEL_RL WHEEL_RR"], "", "cannot be sure"),
        (["A SPEED_FL SPEED_FR SPEED_RL SPEED_RR"], "", "no unit; give --unit"),
        (["WHEELS FL FR RL RR"], "rad/s", "--wheel-radius"),
    ],
)
def test_doubt_is_a_question(tmp_path, messages, unit, question):
    with pytest.raises(CanwardenError, match=question):
        calibrate_wheels(database(tmp_path, *messages, unit=unit))


def test_real_databases_give_the_right_wheels_or_a_fair_question(shared):
    folder = shared / "samples" / "dbc"
    for name, expected in tomllib.loads((folder / "expected.toml").read_text()).items():
        options = {}
        if question := {"": "--unit", "rad/s": "--wheel-radius", "km / h": "--wheels"}.get(expected["unit"]):
            with pytest.raises(CanwardenError, match=question):
                calibrate_wheels(folder / name)
            wheels = expected["any_of"][0] if question == "--wheels" else None
            options = {"unit": expected["unit"] or "km/h", "wheel_radius_m": 0.3, "wheels": wheels}
        assert names(calibrate_wheels(folder / name, **options)) in expected.get("any_of", [expected.get("wheels")])


@pytest.mark.parametrize(
    ("car", "driven"), [("giulia", "rear"), ("mustang", "rear"), ("rav4", "front"), ("v40", "front")]
)
def test_real_cars(shared, car, driven):
    folder = shared / "drives" / car
    expected = tomllib.loads((folder / "car.toml").read_text())
    config = calibrate_wheels(folder / "car.dbc", [folder / "second.log.gz"])
    assert (names(config), config.driven) == (expected["wheels"], driven)
    assert config.kph_per_unit == pytest.approx(expected["kph_per_unit"], rel=0.02)
    assert not config.made["warnings"]


@pytest.mark.parametrize(("scenario", "lock", "seen"), [("town", 0, True), ("town", 1, False), ("straight", 0, False)])
def test_axles_are_open_once_both_have_followed_a_turn(tmp_path, scenario, lock, seen):
    write_log(log := tmp_path / "drive.log", simulate_drive(2, 90, scenario, Chassis(axle_lock=lock)).frames(False))
    assert calibrate_wheels(DBC_PATH, [log]).open_axles is seen


def test_the_simulated_car_is_recovered(config):
    assert np.ptp(np.multiply(config.ratios, CHASSIS.tyre_ratios)) < 0.003
    assert config.wheelbase_per_track == pytest.approx(2.0, abs=0.1)
    assert (config.driven, config.period_s) == ("rear", pytest.approx(1 / Sensors().rate_hz, rel=0.01))
    assert [(c.spec.name, c.step, c.modulus) for c in config.counters] == [("WHEEL_SPEEDS.COUNTER", 1, 16)]
    assert config.context["yaw"].gain == pytest.approx(np.radians(1) * CHASSIS.track_m * 3.6, rel=0.05)
    assert config.context["acceleration"].gain == pytest.approx(3.6, rel=0.1)
    assert set(config.context) == {"brake", "steering", "yaw", "acceleration"}


def test_weights_are_shares_of_the_trusted_wheels(config):
    for table in config.weights.values():
        for mask, weights in zip(CLASS_MASKS[:15], table):
            assert min(weights) >= 0 and sum(weights) == pytest.approx(1)
            assert not any(weights[wheel] for wheel in range(4) if mask >> wheel & 1)


def test_logs_whose_clocks_restart_are_joined(log, config):
    twice = calibrate_wheels(DBC_PATH, [log, log])
    assert twice.made["seconds"] == pytest.approx(2 * config.made["seconds"], abs=0.2)
    assert twice.period_s == pytest.approx(config.period_s)


def test_a_sensor_of_the_other_sign_and_scale_is_fitted(tmp_path, log, config):
    flipped = calibrate_wheels(edited(tmp_path, ("0|16@1- (0.01,0)", "0|16@1- (-0.02,0)")), [log])
    assert flipped.context["yaw"].gain == pytest.approx(-config.context["yaw"].gain / 2)


def test_a_yaw_rate_made_from_the_wheels_is_not_context(tmp_path, drive):
    lateral_kph = drive.wheels_kph[:, 3] - drive.wheels_kph[:, 2]
    log = rewritten(tmp_path, drive, "INERTIAL.YAW_RATE", lambda at_s: 10 * np.interp(at_s, drive.times_s, lateral_kph))
    assert set(calibrate_wheels(DBC_PATH, [log]).context) == {"brake", "steering", "acceleration"}


@pytest.mark.parametrize(("scale", "gain"), [("0.01", 0.1), ("-0.01", -0.1), ("0.001", None), ("0.1", None)])
def test_a_log_with_no_turn_takes_the_yaw_rate_by_its_unit_if_the_wheels_agree(tmp_path, scale, gain):
    drive = simulate_drive(1, 60, "straight")
    wander_kph = 0.06 * np.sin(drive.times_s) * (drive.speed_kph > 3)
    drive = replace(drive, wheels_kph=drive.wheels_kph + np.outer(wander_kph, [-0.5, 0.5, -0.5, 0.5]))
    log = rewritten(tmp_path, drive, "INERTIAL.YAW_RATE", lambda at_s: 0.6 * np.sin(at_s))
    context = calibrate_wheels(edited(tmp_path, ("0|16@1- (0.01,0)", f"0|16@1- ({scale},0)")), [log]).context
    assert "yaw" not in context
    assert context["rough_yaw"].gain == pytest.approx(gain, rel=0.01) if gain else "rough_yaw" not in context


def test_a_pulse_count_is_no_counter(tmp_path, drive):
    pulses = np.cumsum(drive.speed_kph / 10).astype(int) % 16
    log = rewritten(tmp_path, drive, "WHEEL_SPEEDS.COUNTER", lambda at_s: pulses[np.searchsorted(drive.times_s, at_s)])
    assert calibrate_wheels(DBC_PATH, [log]).counters == ()


def test_fault_flags_follow_their_wheels(tmp_path):
    dbc = database(tmp_path, "ABS VXFL VXFR VXRL VXRR !VXRREF !VXFLEF !VXFREF !VXRLEF")
    faults = calibrate_wheels(dbc, wheels=["VXRL", "VXRR", "VXFL", "VXFR"]).faults
    assert [flag.name for flag in faults] == [f"ABS.VX{corner}EF" for corner in ("RL", "RR", "FL", "FR")]


def test_the_cars_own_speed_checks_the_unit_and_gives_the_radius(tmp_path, drive):
    log = rewritten(
        tmp_path, drive, "ENGINE.ENGINE_SPEED", lambda at_s: 25 * np.interp(at_s, drive.times_s, drive.speed_kph)
    )
    speed = ('ENGINE_SPEED : 0|16@1+ (0.25,0) [0|16383.75] "rpm"', 'VEHICLE_SPEED : 0|16@1+ (0.01,0) [0|0] "kph"')
    with pytest.raises(CanwardenError, match="give --unit km/h"):
        calibrate_wheels(edited(tmp_path, speed, ('"km/h"', '"mph"')), [log])
    angular = calibrate_wheels(edited(tmp_path, speed, ('"km/h"', '"rad/s"')), [log])
    assert angular.kph_per_unit == pytest.approx(1, rel=0.02)


def test_signals_that_do_not_behave_as_wheels_are_a_question(tmp_path, log):
    dbc = edited(tmp_path, *((f" {15 * wheel}|15@1+", f" {16 * wheel + 7}|15@0+") for wheel in range(4)))
    with pytest.raises(CanwardenError, match="do not look like wheel speeds"):
        calibrate_wheels(dbc, [log])


def test_a_wrong_offset_is_mended(tmp_path, log):
    mended = calibrate_wheels(edited(tmp_path, ("30|15@1+ (0.01,0)", "30|15@1+ (0.01,-2)")), [log])
    assert [spec.offset for spec in mended.wheels] == [0] * 4


def test_swapped_axles_are_pointed_out(log):
    swapped = calibrate_wheels(DBC_PATH, [log], wheels=WHEEL_SIGNALS[2:] + WHEEL_SIGNALS[:2])
    assert "axles may be swapped" in " ".join(swapped.made["warnings"])


@pytest.mark.parametrize("kind", ["additive", "held", "all-four"])
def test_an_attacked_log_keeps_the_defaults(tmp_path, drive, config, kind):
    attacks = plan_attacks(wheel_targets(config), [kind], drive.times_s[0], drive.times_s[-1])
    write_log(tmp_path / "forged.log", inject(drive.frames(), attacks))
    fitted = calibrate_wheels(DBC_PATH, [tmp_path / "forged.log"])
    assert (fitted.ratios, fitted.weights, fitted.context) == ((1,) * 4, None, {})
    assert "look attacked" in fitted.made["warnings"][0]


def test_wheels_in_two_messages(tmp_path):
    drive = simulate_drive(3, 30, "town", sensors=replace(Sensors(), split=True, rate_hz=50))
    write_log(tmp_path / "split.log", drive.frames())
    config = calibrate_wheels(drive.dbc_path, [tmp_path / "split.log"])
    assert (config.period_s, len(config.counters)) == (pytest.approx(0.02, rel=0.01), 2)


def test_a_late_reference_sets_the_scale(tmp_path, drive, log):
    rows = (f"{at_s + 0.4:.3f},{1.03 * kph:.3f}\n" for at_s, kph in zip(drive.times_s[::10], drive.speed_kph[::10]))
    (tmp_path / "gps.csv").write_text("time,speed_kph\n" + "".join(rows))
    config = calibrate_wheels(DBC_PATH, [log], reference=str(tmp_path / "gps.csv"))
    assert np.multiply(config.ratios, CHASSIS.tyre_ratios) == pytest.approx(1.03, abs=0.004)
    assert config.made["reference_lag_s"] == pytest.approx(0.4, abs=0.05)


@pytest.mark.parametrize(
    "text",
    [
        "time,speed_kph\n2,72\n1.5,36\n",
        "\ufeffExport\r\n\r\nSpeed (km/h);Time;\r\n36,0;1,5;\r\n;;\r\n72;2;\r\n",
        'time\tspeed_mps\tfix\n"1.5"\t10\t3\n1.7\t\t0\n2\t20\t3',
    ],
)
def test_reference_files_as_people_save_them(tmp_path, text):
    (tmp_path / "gps.csv").write_bytes(text.encode())
    assert np.array(read_reference_csv(tmp_path / "gps.csv")).tolist() == [[1.5, 2], [36, 72]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("time,speed\n1,2\n", "speed_kph"),
        ("time,speed_kph\n", "no speeds"),
        ("time,speed_kph\n1,5,36,0\n", "gps.csv:2: 4 cells"),
        ("time,speed_kph\n1,2\nnoon,3\n", "gps.csv:3: 'noon'"),
        ("time,speed_kph\n1,2\n2,3\n", "on the logs' clock"),
    ],
)
def test_a_bad_reference_is_refused(tmp_path, log, text, message):
    (tmp_path / "gps.csv").write_text(text)
    with pytest.raises(CanwardenError, match=message):
        calibrate_wheels(DBC_PATH, [log], reference=str(tmp_path / "gps.csv"))
