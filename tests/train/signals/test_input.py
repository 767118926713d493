"""What `train signals` makes of its input before any training. None of this needs TensorFlow."""

import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from canwarden.bench.series import read_series
from canwarden.bench.sim.drive import DBC_PATH, simulate_drive
from canwarden.edge.frame_checks import frames_ahead
from canwarden.edge.signals.rules import RuleWatch
from canwarden.firmware_interface.dbc import load_dbc
from canwarden.firmware_interface.logs.decoded_csv import decoded_signals
from canwarden.firmware_interface.logs.reader import read_log, write_log
from canwarden.train.signals.request import prepare, prepare_files

DBC = """BO_ 1 A: 8 X
 SG_ LEVEL : 0|16@1+ (1,0) [0|0] "" X
 SG_ TWIN : 16|16@1+ (1,0) [0|0] "" X
 SG_ STILL : 32|8@1+ (1,0) [0|0] "" X
 SG_ IGN_ON : 40|1@1+ (1,0) [0|0] "" X
 SG_ P : 48|4@1+ (1,0) [0|0] "" X
 SG_ Q : 56|8@1+ (1,0) [0|0] "" X

BO_ 2 B: 1 X
 SG_ NEVER : 0|8@1+ (1,0) [0|0] "" X
"""


def frames(count=4000):
    """P counts to 14 and Q sums the bytes, and neither name says so."""
    for index in range(count):
        level = round(20_000 + 15_000 * math.sin(index / 150))
        rest = level.to_bytes(2, "little") + (level // 2).to_bytes(2, "little") + bytes([7, 1, index % 15])
        yield index / 100, 1, rest + bytes([(sum(rest) + 9) % 256])


@pytest.fixture
def dbc(tmp_path):
    (tmp_path / "a.dbc").write_text(DBC)
    return load_dbc(tmp_path / "a.dbc")


def test_what_is_no_measurement_is_skipped_with_a_note(dbc):
    notes = []
    config = prepare(dbc, lambda _: [frames()], ["LEVEL", "STILL", "P", "Q", "NEVER"], "default", notes.append).config
    assert config.names == ("A.LEVEL",)
    causes = ["A.STILL is constant", "A.P is a counter", "A.Q is a checksum", "B.NEVER is absent from the logs"]
    assert [note.partition(":")[0] for note in notes] == causes
    assert config.ignition.name == "A.IGN_ON"


def test_the_proposal_is_the_signals_that_predict_each_other(dbc):
    assert prepare(dbc, lambda _: [frames()], [], "default", print).config.names == ("A.LEVEL", "A.TWIN")


def test_counters_and_checksums_are_held_to_their_rules(dbc):
    rules = prepare(dbc, lambda _: [frames()], ["LEVEL", "P", "Q"], "default", print).config.rules
    assert [(rule.modulus, rule.fold) for rule in rules] == [(15, ""), (0, "sum of bytes")]
    for rule in rules:
        watch, payloads = RuleWatch(rule, 0.01), [payload for _, _, payload in frames(100)]
        assert not any(watch.broken(payload, 0.01) for payload in payloads)
        assert not any(watch.broken(payload, 0.02) for payload in payloads[::2])  # lost frames
        assert any(watch.broken(rule.spec.with_raw(payload, 3), 0.01) for payload in payloads)


def test_no_window_reaches_across_two_logs_or_a_gap(dbc):
    broken = [(time_s + 5 * (time_s > 10), key, payload) for time_s, key, payload in frames(2000)]
    ticks = prepare(dbc, lambda _: [broken, frames(2000)], ["LEVEL"], "default", print).ticks
    assert sorted(set(ticks.starts)) == pytest.approx([0, 500, 1000], abs=3)


def test_a_log_of_just_the_least_length_is_enough(dbc):
    assert prepare(dbc, lambda _: [frames(3000)], ["LEVEL"], "default", print).config.made["clean_seconds"] == 30


def test_a_backlog_after_a_stall_is_no_flood():
    def most_ahead(gaps_s):
        ahead = 0.0
        return max(ahead := frames_ahead(ahead, gap_s, 0.01) for gap_s in gaps_s)

    assert most_ahead([0.01] * 50 + [0.5] + [0.0001] * 49 + [0.01] * 50) < 3
    assert most_ahead([0.01] * 50 + [0.005] * 50) > 15


@pytest.mark.parametrize(
    ("seconds", "names", "words"),
    [
        (40, ["ENGINE_SPEDE"], "nearest names are ENGINE.ENGINE_SPEED"),
        (10, ["ENGINE_SPEED", "THROTTLE"], "too little data"),
        (40, ["COUNTER"], "none of the named signals"),
    ],
)
def test_bad_input_is_refused_before_training(canwarden, tmp_path, seconds, names, words):
    write_log(log := tmp_path / "a.log", simulate_drive(0, seconds).frames())
    arguments = ["train", "signals", "--dbc", DBC_PATH, log, "--out", tmp_path / "b", "--signals", *names]
    assert words in canwarden(*arguments, exit_code=1).output
    assert not (tmp_path / "b").exists()


def test_a_log_of_frames_needs_a_dbc(canwarden, tmp_path):
    write_log(log := tmp_path / "a.log", frames(10))
    assert "--dbc" in canwarden("train", "signals", log, "--out", tmp_path / "b", exit_code=1).output


def test_a_name_in_two_messages_asks_for_the_message(canwarden, shared, tmp_path):
    kia = shared / "drives" / "kia"
    arguments = ["--dbc", kia / "car.dbc", kia / "drive.log.gz", "--signals", "TQI", "--out", tmp_path / "b"]
    output = canwarden("train", "signals", *arguments, exit_code=1).output
    assert "EMS11.TQI" in output and "EMS16.TQI" in output


def test_a_real_car_gets_a_proposal_with_no_counter_or_checksum(shared):
    giulia = shared / "drives" / "giulia"
    names = prepare_files(giulia / "car.dbc", [giulia / "first.log.gz"], [], "default", None, print).config.names
    assert {"EPS_1.STEERING_ANGLE", "ABS_2.YAW_RATE", "ABS_6.VEHICLE_SPEED"} <= set(names)
    assert not [name for name in names if "COUNTER" in name or "CHECKSUM" in name or "IMPULSE" in name]


@settings(max_examples=25, derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.floats(-2000, 2000), st.floats(0, 1)), min_size=1, max_size=5))
def test_decoded_values_survive_being_frames(tmp_path_factory, rows):
    path = tmp_path_factory.mktemp("csv") / "a.csv"
    lines = (f"0,{15 * index},id7,{first!r},{second!r},,\n" for index, (first, second) in enumerate(rows))
    path.write_text("Label,Time,ID,Signal1_of_ID,Signal2_of_ID,Signal3_of_ID,Signal4_of_ID\n" + "".join(lines))
    series = read_series(read_log(path), decoded_signals(path, read_log(path)).signals.values())
    assert list(series) == ["id7.Signal1", "id7.Signal2"]
    for (times_s, values), column in zip(series.values(), zip(*rows)):
        assert times_s == pytest.approx([0.015 * index for index in range(len(rows))])
        assert values == pytest.approx(column, abs=1e-6)
