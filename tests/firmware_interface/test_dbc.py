import random

import cantools
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from canwarden import CanwardenError
from canwarden.bench.series import read_series
from canwarden.bench.sim.drive import DBC_PATH
from canwarden.firmware_interface import dbc as dbc_module
from canwarden.firmware_interface.dbc import load_dbc, load_dbcs
from canwarden.firmware_interface.frames import EXTENDED_FLAG, PGN_MASK, key_masks, same_pgn

FLAWED = """
BO_ 1 GOOD: 8 ECU
 SG_ Speed : 7|16@0+ (0.01,-1) [0|300] "km/h" X
 SG_ Angle : 16|8@1- (1,0) [0|0] "deg" X
 SG_ Beyond : 60|16@1+ (1,0) [0|0] "" X
 SG_ Broken : 3|@1+ (1,0) [0|0] "" X
 SG_ Flat : 24|4@1+ (0,0) [0|0] "" X

BO_ 104857600 NO_FLAG: 2 ECU
 SG_ Page M : 0|4@1+ (1,0) [0|0] "" X
 SG_ Speed m2 : 8|8@1+ (1,0) [0|0] "" X

BO_ 1075054137 NO_SUCH_ID: 8 ECU
 SG_ Lost : 0|8@1+ (1,0) [0|0] "" X

CM_ SG_ 1 Speed "never closed;
VAL_ 1 Gone 0 "Off";
VAL_ 1 Speed 65535 "Fault" 0 "No_Fault" 1 "Default"
  65534 "NoDataExists";
VAL_ 1 Angle 128 "SNA"
VAL_ 104857600 Speed 255 "Fehler";
"""


@pytest.fixture
def flawed(tmp_path):
    (tmp_path / "car.dbc").write_text(FLAWED)
    return load_dbc(tmp_path / "car.dbc")


def test_a_flaw_costs_only_its_own_signal_or_message(flawed):
    assert set(flawed.signals) == {"GOOD.Speed", "GOOD.Angle", "NO_FLAG.Page", "NO_FLAG.Speed"}
    assert flawed.keys == {1, 104857600 | EXTENDED_FLAG}


def test_value_tables_give_the_invalid_values(flawed):
    invalid = [flawed.find(name).invalid_raws for name in ("GOOD.Speed", "Angle", "NO_FLAG.Speed")]
    assert invalid == [(65534, 65535), (-128,), (255,)]


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("Speed", "several messages; give one of GOOD.Speed, NO_FLAG.Speed"),
        ("angel", "nearest names are GOOD.Angle"),
        ("Beyond", "do not lie within"),
        ("GOOD.Broken", "SG_ line is not valid"),
        ("NO_SUCH_ID.Lost", "its id"),
    ],
)
def test_find_says_what_is_wrong(flawed, name, message):
    with pytest.raises(CanwardenError, match=message):
        flawed.find(name)


def test_a_subset_loads_to_the_same_signals(flawed, tmp_path):
    (tmp_path / "part.dbc").write_text(flawed.subset_text(["NO_FLAG.Speed"]))
    assert load_dbc(tmp_path / "part.dbc").signals == {n: s for n, s in flawed.signals.items() if "NO_FLAG" in n}


def test_series_skip_invalid_values_short_frames_and_other_pages(flawed):
    key = 104857600 | EXTENDED_FLAG
    frames = [
        (0, 1, bytes([0, 200, *[0] * 6])),
        (1, 1, b"\xff" * 8),
        (2, 1, b"\0"),
        (3, key, b"\1\7"),
        (4, key, b"\2\x09"),
    ]
    series = read_series(frames, map(flawed.find, ("GOOD.Speed", "NO_FLAG.Speed")))
    assert {name: (list(times), list(values)) for name, (times, values) in series.items()} == {
        "GOOD.Speed": ([0], [1]),
        "NO_FLAG.Speed": ([4], [9]),
    }


@pytest.mark.parametrize("kind", ["kcd", "sym"])
def test_other_formats_are_known_by_their_content(tmp_path, kind):
    cantools.database.dump_file(cantools.database.load_file(DBC_PATH), tmp_path / "car", database_format=kind)
    other, name = load_dbc(tmp_path / "car"), "WHEEL_SPEEDS.WHEEL_SPEED_RL"
    assert (other.find(name).start_bit, other.find(name).scale, other.find(name).unit) == (30, 0.01, "km/h")
    assert "WHEEL_SPEED_RL" in other.subset_text([name])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "no usable signal"),
        (bytes(range(256)), "no usable signal"),
        (b"BO_ 1 A: 8 X\n" * (dbc_module.MAX_MESSAGES + 1), "limit is 10,000"),
        (b"BO_ 1 A: 8 X\n" + b"SG_ a\n" * (dbc_module.MAX_SIGNALS + 1), "limit is 50,000"),
        (b" " * (dbc_module.MAX_BYTES + 1), "limit of 32 MB"),
    ],
    ids=["empty", "binary", "messages", "signals", "size"],
)
def test_what_is_no_database_or_too_large_is_refused(tmp_path, content, message):
    (tmp_path / "car.dbc").write_bytes(content)
    with pytest.raises(CanwardenError, match=message):
        load_dbc(tmp_path / "car.dbc")


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(st.integers())
def test_a_damaged_file_gives_signals_that_decode_or_a_clear_error(tmp_path_factory, seed):
    rng, text = random.Random(seed), list(FLAWED + DBC_PATH.read_text())
    for _ in range(rng.randint(1, 30)):
        text[rng.randrange(len(text))] = rng.choice(["", "\n", "-", "9999", "0", "e999", '"', " m1 ", " M ", ":", "é"])
    path = tmp_path_factory.getbasetemp() / "damaged.dbc"
    path.write_text("".join(text), encoding="utf-8")
    dbc = load_dbc(path)
    series = read_series([(0.0, key, bytes(64)) for key in dbc.keys], dbc.signals.values())
    assert all(
        len(series[name][0]) for name, spec in dbc.signals.items() if not (spec.multiplexer or spec.invalid_raws)
    )
    assert "BO_" in dbc.subset_text(dbc.signals)


def test_floats_and_nested_multiplexers_decode_as_in_cantools(tmp_path):
    (tmp_path / "car.dbc").write_text(
        """BO_ 1 A: 16 X
 SG_ Service M : 0|2@1+ (1,0) [0|0] "" X
 SG_ Page m1M : 2|2@1+ (1,0) [0|0] "" X
 SG_ Other m2M : 4|2@1+ (1,0) [0|0] "" X
 SG_ Single m2 : 15|32@0- (2,1) [0|0] "" X
 SG_ Double m2 : 64|64@1- (1,0) [0|0] "" X
SIG_VALTYPE_ 1 Single : 1;
SIG_VALTYPE_ 1 Double : 2;
SG_MUL_VAL_ 1 Page Service 1-1;
SG_MUL_VAL_ 1 Other Service 2-2;
SG_MUL_VAL_ 1 Single Page 2-3;
SG_MUL_VAL_ 1 Double Other 2-3;
"""
    )
    dbc, rng, frames = load_dbc(tmp_path / "car.dbc"), random.Random(0), []
    specs = [dbc.find("Single"), dbc.find("Double")]
    for at in range(40):
        payload = bytes([rng.choice((0b101001, 0b101010))]) + bytes(15)
        for spec in specs:
            payload = spec.with_raw(payload, spec.to_raw(rng.uniform(-300, 300)))
        frames.append((at, 1, payload))
    theirs = [cantools.database.load_file(tmp_path / "car.dbc").decode_message(1, frame[2]) for frame in frames]
    for name, (_, values) in read_series(frames, specs).items():
        expected = [signals[name[2:]] for signals in theirs if name[2:] in signals]
        assert len(expected) > 5 and list(values) == pytest.approx(expected, abs=1e-5)
    not_a_number = (0, 1, b"\x09" + b"\xff" * 15)
    assert not len(read_series([not_a_number], specs)["A.Single"][0])


def test_several_files_are_one_database_and_the_later_wins(tmp_path):
    texts = {"a.dbc": ((1, "A", "x"), (2, "B", "y")), "b.dbc": ((2, "B", "z"), (3, "A", "w"))}
    for name, messages in texts.items():
        lines = (f'BO_ {key} {m}: 1 X\n SG_ {signal} : 0|8@1+ (1,0) [0|0] "" X\n' for key, m, signal in messages)
        (tmp_path / name).write_text("".join(lines))
    dbc = load_dbcs([tmp_path / name for name in texts], (notices := []).append)
    assert set(dbc.signals) == {"A.x", "B.z", "A_3.w"} and "B.y" in notices[0]


@pytest.mark.parametrize("encoding", ["cp1252", "utf-8"])
def test_a_degree_sign_is_read_in_either_encoding(tmp_path, encoding):
    (path := tmp_path / "car.dbc").write_text('BO_ 1 A: 8 X\n SG_ Yaw : 0|8@1+ (1,0) [0|0] "°/s" X\n', encoding)
    assert load_dbc(path).find("Yaw").unit == "°/s"


def test_a_j1939_broadcast_is_open_to_any_sender_unless_the_file_tells_senders_apart(tmp_path):
    ids = {0x18FE6EFE: True, 0x18FEF100: False, 0x18FEF117: False, 0x0C00000B: False, 0x18FF010B: False}
    lines = (f'BO_ {each | EXTENDED_FLAG} M{each}: 8 X\n SG_ S : 0|8@1+ (1,0) [0|0] "" X\n' for each in ids)
    (path := tmp_path / "truck.dbc").write_text("".join(lines))
    assert [spec.any_source for spec in load_dbc(path).signals.values()] == list(ids.values())
    assert key_masks({0xAA, *same_pgn(0x98FE6EFE)}) == [(0xAA, 0x9FFF_FFFF), (0x80FE6E00, PGN_MASK)]
