"""Decoded speeds, from a file and from arrays, are judged as the frames that carried them."""

import csv
import re

import numpy as np
import pytest
from wheel_tools import cruise, wheel_frames

from canwarden import CanwardenError, Monitor, scan_speeds
from canwarden.bench.sim.drive import simulate_drive
from canwarden.edge.bundle import SHIPPED_PATH, open_bundle

WHEELS = ("fl", "fr", "rl", "rr")


@pytest.fixture(scope="module")
def drive():
    """Times, speeds with a lie on the front right wheel from row 250, and the frames' own verdicts."""
    verdicts = list(Monitor(SHIPPED_PATH).scan(wheel_frames(cruise(8))))[:400]
    times_s = np.array([verdict.time for verdict in verdicts])
    kph = np.array([(each.fl_kph, each.fr_kph, each.rl_kph, each.rr_kph) for each in verdicts])
    kph[250:, 1] += 15
    return times_s - times_s[0], kph, verdicts


@pytest.fixture(scope="module")
def expected(drive):
    return scan_speeds(drive[1], time=drive[0], unit="km/h")


@pytest.fixture
def scan(canwarden, tmp_path):
    def run(content, *options, exit_code=0):
        if isinstance(content, str):
            (tmp_path / "speeds").write_text(content, encoding="utf-8")
        path = tmp_path / "speeds" if isinstance(content, str) else content
        result = canwarden("scan", path, "--bundle", SHIPPED_PATH, "--csv", "-", *options, exit_code=exit_code)
        return result.stderr if exit_code else list(csv.DictReader(result.stdout.splitlines()))

    return run


def table(header, times, speeds, mark=","):
    rows = (mark.join(f"{number:.6f}" for number in row) for row in np.column_stack([times, speeds]))
    return "\n".join([header, *(row if mark == "," else row.replace(".", ",") for row in rows), ""])


def assert_judged_alike(rows, expected):
    assert [row["state"] for row in rows][50:] == list(expected["state"])[50:]
    assert [float(row["speed_kph"]) for row in rows[50:]] == pytest.approx(expected["speed_kph"][50:], abs=0.02)


def test_arrays_give_the_verdicts_of_the_frames_and_show_a_lie(drive, expected):
    true_kph = [verdict.speed_kph for verdict in drive[2]]
    assert expected["speed_kph"][50:250] == pytest.approx(true_kph[50:250], abs=1e-3)
    assert expected["speed_kph"][250:] == pytest.approx(true_kph[250:], abs=1)
    assert expected["state"][-1] == "attack" and "attack" not in expected["state"][:250]
    assert [expected[wheel][-1] for wheel in WHEELS] == [False, True, False, False]


def test_a_dataframe_comes_back_with_its_index(drive, expected):
    pandas = pytest.importorskip("pandas")
    times = pandas.Timestamp("2024-05-01", tz="CET") + pandas.to_timedelta(drive[0], "s")
    frame = pandas.DataFrame(drive[1] / 3.6, times, [f"v_{wheel} [m/s]" for wheel in WHEELS]).assign(driver="A")
    frame.iloc[-1, :4] = np.nan
    result = scan_speeds(frame.iloc[:, ::-1])
    assert result.index.equals(frame.index)
    assert result["speed_kph"].to_numpy()[50:-1] == pytest.approx(expected["speed_kph"][50:-1], abs=0.02)
    assert result["state"].iloc[-1] == "stale"


@pytest.mark.parametrize(
    ("header", "ticks_per_s", "kph_per_unit", "mark", "options"),
    [
        ("time,fl_kph,fr_kph,rl_kph,rr_kph", 1, 1, ",", ()),
        ("My drive\nZeit [ms];v_VL [mph];v_VR [mph];v_HL [mph];v_HR [mph]", 1000, 1.609344, ";", ()),
        ("t\tWhlFrtLft\tWhlFrtRgt\tWhlReLft\tWhlReRgt\nms\tm/s\tm/s\tm/s\tm/s", 1000, 3.6, "\t", ()),
        ("timestamp,a,b,c,d", 1, 3.6, ",", ("--wheels", *"abcd", "--unit", "m/s")),
    ],
)
def test_a_csv_gives_the_same(scan, drive, expected, header, ticks_per_s, kph_per_unit, mark, options):
    assert_judged_alike(scan(table(header, drive[0] * ticks_per_s, drive[1] / kph_per_unit, mark), *options), expected)


def test_axles_on_rows_of_their_own_make_one_update_and_a_hole_is_no_reading(scan, drive, expected):
    rows = (f"{t},{fl},{fr},,\n{t},,,{rl},{rr}\n" for t, (fl, fr, rl, rr) in zip(drive[0], drive[1]))
    assert_judged_alike(scan("time,fl_kph,fr_kph,rl_kph,rr_kph\n" + "".join(rows)), expected)
    holed = drive[1].copy()
    holed[100, 2] = np.nan
    result = scan_speeds(holed, time=drive[0], unit="km/h")
    assert result["rl"][100] and result["speed_kph"][100] == pytest.approx(expected["speed_kph"][100], abs=1)


def test_a_table_resampled_to_2_khz_is_no_flood_and_each_row_has_a_verdict(drive):
    times_s = np.arange(0, drive[0][-1], 0.0005)
    rows = np.searchsorted(drive[0], times_s, "right") - 1
    result = scan_speeds(drive[1][rows], time=times_s, unit="km/h")
    assert set(result["state"][rows < 250]) <= {"warmup", "ok", "suspect"} and result["state"][-1] == "attack"
    assert result["speed_kph"][rows > 50] == pytest.approx([drive[2][at].speed_kph for at in rows[rows > 50]], abs=1)


def test_a_decoded_mf4_gives_the_same(scan, drive, expected, tmp_path):
    asammdf = pytest.importorskip("asammdf")
    with asammdf.MDF() as mdf:
        mdf.append([asammdf.Signal(np.arange(3), [0.0, 1, 2], name="Gear")])
        rule = {"a": 0.001, "b": 0}
        raws = np.rint(drive[1].T / 3.6 * 1000).astype(np.int32)
        mdf.append([asammdf.Signal(raw, drive[0], "m/s", f"Whl{name}", rule) for name, raw in zip(WHEELS, raws)])
        mdf.save(tmp_path / "decoded.mf4")
    assert_judged_alike(scan(tmp_path / "decoded.mf4"), expected)


@pytest.mark.parametrize(
    ("header", "change", "cause"),
    [
        ("time,fl,fr,rl,rr", str, "unit of fl is not given; give --unit"),
        ("time,fl [mm],fr [mm],rl [mm],rr [mm]", str, "nor four wheel speeds|not that of a speed"),
        ("time,fl [mph],fr [kph],rl [kph],rr [kph]", str, "km/h and mph"),
        ("time_ms,fl_kph,fr_kph,rl_kph,rr_kph", lambda text: re.sub(r"(?m)^(\d\.\d{3})\d+", r"\1", text), "thousands"),
        ("time,a,b,c,d", str, "among a, b, c, d; name four with --wheels"),
        (
            "time,fl_kph,fr_kph,rl_kph,rr_kph",
            lambda text: text + "9,1,#VALUE!,1,1\n",
            ":402: '#VALUE!' is not a number",
        ),
        ("time,fl_kph,fr_kph,rl_kph,rr_kph", lambda text: text + "about 9,1,1,1,1\n", ":402: .* is not a time"),
    ],
)
def test_a_table_that_is_in_doubt_is_refused(scan, drive, header, change, cause):
    assert re.search(cause, scan(change(table(header, *drive[:2])), exit_code=1))


def test_arrays_that_are_in_doubt_are_refused(drive):
    times_s, kph, _ = drive
    for speeds, options, cause in [
        (kph, {"time": times_s}, "unit .* not given"),
        (kph, {"unit": "km/h"}, "no time column"),
        (kph.T, {"time": times_s, "unit": "km/h"}, "shape"),
        (kph, {"time": times_s[1:], "unit": "km/h"}, "shape"),
        (kph, {"time": times_s[::-1], "unit": "km/h"}, "order of time"),
        (kph, {"time": np.arange(400) * 10, "unit": "km/h"}, "in seconds"),
    ]:
        with pytest.raises(CanwardenError, match=cause):
            scan_speeds(speeds, **options)


def test_init_calibrates_on_a_table_and_its_context_is_then_used(canwarden, tmp_path):
    drive = simulate_drive(1, 40, "town")
    steps = np.ones(25) / 25
    yaw = np.convolve(drive.wheels_kph[:, 3] - drive.wheels_kph[:, 2], steps, "same") * 10
    columns = {f"{wheel} [m/s]": kph / 3.6 for wheel, kph in zip(WHEELS, drive.wheels_kph.T)} | {"YawRate": yaw}
    path, bundle = tmp_path / "town.csv", tmp_path / "bundle"
    np.savetxt(
        path, np.column_stack([drive.times_s, *columns.values()]), delimiter=",", header=f"t,{','.join(columns)}"
    )
    canwarden("init", path, "--out", bundle)
    ((detector, section),) = open_bundle(bundle).detectors.items()
    assert (detector, section["kph_per_unit"], list(section["context"])) == ("wheels", 3.6, ["yaw"])
    for left_out in ("", "YawRate"):
        notices, given = [], {name: values[:600] for name, values in columns.items() if name != left_out}
        result = scan_speeds(given, bundle, time=drive.times_s[:600], on_notice=notices.append)
        assert result["speed_kph"][-1] == pytest.approx(drive.wheels_kph[599].mean(), abs=1)
        assert ["YawRate" in notice for notice in notices] == [True] * bool(left_out)


def test_a_tables_events_name_no_frame_ids(drive, scan, tmp_path):
    events = []
    scan_speeds(drive[1], time=drive[0], unit="km/h", on_event=events.append)
    scan(table("time,fl_kph,fr_kph,rl_kph,rr_kph", *drive[:2]), "--events", tmp_path / "events.jsonl")
    assert [event.ids for event in events] == [(), ()]
    assert (tmp_path / "events.jsonl").read_text().count('"ids": []') == 2
