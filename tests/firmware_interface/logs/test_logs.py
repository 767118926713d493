import gzip
import os
import random
import re
import struct
import threading
from itertools import count
from pathlib import Path

import can
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from log_writers import WRITERS

from canwarden.firmware_interface.errors import CanwardenError
from canwarden.firmware_interface.frames import EXTENDED_FLAG
from canwarden.firmware_interface.logs.reader import read_log, write_log
from canwarden.firmware_interface.logs.text import MAX_LINE_CHARACTERS

SIZES = {0x0AA: 8, 0x0A: 3, 0xAA0 | EXTENDED_FLAG: 8, 0x7FF: 0, 0x18FEF100 | EXTENDED_FLAG: 5}
LINE = "(1.000000) can0 0AA#0011223344556677\n"


def ticking(text):
    """Lines like LINE, a millisecond apart."""
    times = (f"({at / 1000:.6f})" for at in count())
    return re.sub(r"\(1\.000000\)", lambda _: next(times), text)


def some_frames(count=300):
    rng, keys = random.Random(0), list(SIZES)
    return [(round(1.7e9 + at * 0.0011, 6), keys[at % 5], rng.randbytes(SIZES[keys[at % 5]])) for at in range(count)]


@pytest.fixture
def read(tmp_path):
    """The frames and the warnings that this content gives."""

    def run(content, *arguments, **options):
        path, warnings = tmp_path / "log", []
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return list(read_log(path, *arguments, notice=warnings.append, **options)), warnings

    return run


@pytest.fixture(params=WRITERS)
def content(request, tmp_path):
    """`some_frames` in each format."""
    if request.param.endswith(".mf4"):
        pytest.importorskip("asammdf")
    WRITERS[request.param](tmp_path / request.param, some_frames())
    return (tmp_path / request.param).read_bytes()


@pytest.mark.parametrize("keys", [None, {0x0A, 0xAA0 | EXTENDED_FLAG}])
def test_every_format_gives_the_frames_whatever_the_file_is_called(read, content, keys):
    frames, warnings = read(content, keys)
    expected = [frame for frame in some_frames() if keys is None or frame[1] in keys]
    assert [frame[1:] for frame in frames] == [frame[1:] for frame in expected]
    offset_s = frames[0][0] - expected[0][0]
    assert [frame[0] - offset_s for frame in frames] == pytest.approx([frame[0] for frame in expected], abs=2e-6)
    assert not warnings


def test_a_cut_file_gives_a_prefix_or_an_error(read, content):
    whole, _ = read(content)
    for cut in random.Random(1).sample(range(len(content)), 25):
        try:
            frames, _ = read(content[:cut])
        except CanwardenError:
            continue
        assert frames == whole[: len(frames)], cut


def test_any_damage_gives_frames_or_one_clear_line(read, content, capfd):
    rng = random.Random(2)
    for _ in range(int(os.environ.get("FUZZ_ROUNDS", 30))):
        damaged = bytearray(content)
        for _ in range(rng.choice((1, 3, 30))):
            at = rng.randrange(rng.choice((200, len(damaged))))
            damaged[at : at + rng.choice((0, 1, 1, 20))] = rng.choice(
                [rng.randbytes(1), bytes(4), b"9" * 400, b"", *(bytes([mark]) for mark in b'\n\r",;.- #e')]
            )
        try:
            frames, lines = read(damaged, rng.choice([None, {0x0AA}]))
        except CanwardenError as error:
            frames, lines = [], [str(error)]
        assert all(line.isprintable() for line in lines)
        assert all(abs(time_s) < float("inf") and type(payload) is bytes for time_s, _, payload in frames)
    assert capfd.readouterr() == ("", "")


frame_lists = st.lists(
    st.tuples(
        st.integers(-(10**9), 2 * 10**15).map(lambda us: us / 1e6),
        st.integers(0, 0x7FF) | st.integers(0, 0x1FFFFFFF).map(EXTENDED_FLAG.__or__),
        st.binary(max_size=64),
    ),
    min_size=1,
)


@settings(derandomize=True, deadline=None, max_examples=60, database=None)
@given(frame_lists, st.sampled_from(["log", "log.gz"]))
def test_written_logs_read_back(tmp_path_factory, frames, name):
    frames.sort()
    write_log(path := tmp_path_factory.getbasetemp() / name, frames)
    assert list(read_log(path)) == frames
    assert list(read_log(path, {frames[0][1]})) == [frame for frame in frames if frame[1] == frames[0][1]]


@pytest.mark.parametrize("suffix", ["log", "asc", "blf", "csv"])
def test_only_data_frames_are_read_and_fd_frames_are_whole(read, tmp_path, suffix):
    with can.Logger(path := tmp_path / f"mixed.{suffix}") as write:
        for more in (
            {"data": b"\1\2"},
            {"is_remote_frame": True, "dlc": 8},
            {"is_error_frame": True},
            {"is_fd": True, "data": bytes(range(48))},
        ):
            write(can.Message(1.7e9, 0x123, False, channel=0, **more))
    frames, warnings = read(path.read_bytes())
    assert [frame[1:] for frame in frames] == [(0x123, b"\1\2"), (0x123, bytes(range(48)))]
    assert not warnings


@pytest.mark.parametrize("bad", ["(2.000000) can0 0AA#001", "(2.000000) can0 555#00ZZ", "(2.00", "\0" * 200_000])
def test_a_damaged_line_is_named_and_the_rest_is_read(read, bad):
    frames, (warning,) = read(ticking(LINE * 2000 + bad + "\n" + LINE), {0x0AA})
    assert len(frames) == 2001
    assert "line 2001 " in warning


@pytest.mark.parametrize("bad", ["#DIV/0!,0xaa,0,0x00", "nan,0xaa,0,0x00", "1,0xaa,,0x00", "1,0xaa,0,0x0", "1,aa,0,00"])
def test_a_damaged_table_row_is_named(read, bad):
    frames, (warning,) = read(f"time,addr,bus,data\n{bad}\n2.5,170.0,0.0,01\n")
    assert frames == [(2.5, 0xAA, b"\1")]
    assert "line 2 " in warning


def test_much_damage_is_summed_up(read):
    _, warnings = read(ticking((LINE * 3 + "junk\n") * 500))
    assert len(warnings) == 2
    assert "500 of its 2,000 lines" in warnings[1]


def test_a_last_line_with_no_newline_counts_only_if_it_is_whole(read):
    line = "(1.000000) can0 0AA#001122"
    assert read(f"{line}\n{line}") == ([(1.0, 0xAA, b"\0\x11\x22")] * 2, [])
    frames, (warning,) = read(f"{line}\n{line[:-2]}")
    assert len(frames) == 1
    assert "cut short" in warning


def test_a_cut_gzip_gives_its_start_and_a_warning(read):
    packed = gzip.compress("".join(f"({at}.000000) can0 0AA#00\n" for at in range(9000)).encode())
    frames, warnings = read(packed[: len(packed) // 2])
    assert 3000 < len(frames) < 9000
    assert "cut short" in warnings[0]


def test_a_blf_object_of_no_size_does_not_hang_the_reader(read, tmp_path):
    with can.BLFWriter(path := tmp_path / "plain.blf", compression_level=0) as write:
        for _ in range(3):
            write(can.Message(1.7e9, 1, data=b"\1"))
    content = bytearray(path.read_bytes())
    struct.pack_into("<II", content, content.rindex(b"LOBJ") + 8, 0, 999)
    frames, (warning,) = read(content)
    assert len(frames) == 2
    assert "no size" in warning


def test_busmaster_time_runs_on_past_midnight(read):
    lines = (f"{clock} Rx 1 0x0AA s 1 00\n" for clock in ("23:59:59:9900", "00:00:00:0000"))
    (first, second), _ = read("***BUSMASTER Ver 3.2.2***\n" + "".join(lines))
    assert second[0] - first[0] == pytest.approx(0.01)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "empty"),
        ("time,speed\n1,2\n", "format that we know.*Vector ASC"),
        ("notes\n" * 9 + LINE, "format that we know"),
        (LINE.encode("utf-16"), "UTF-8"),
        ("  can0  0AA   [1]  36\n", "no timestamps.*candump -l"),
        ("".join(f" (000.00{at % 3}000)  can0  0AA   [1]  36\n" for at in range(30)), "candump -td"),
        ("time,addr,bus,data\n1.70E+09,0xaa,0,0x00\n", "CSV .* header.*line 2"),
        ("base hex  timestamps absolute\n 0.1 1 WHEELS Rx d 1 00\n", "numeric ids"),
        (LINE + "x" * (MAX_LINE_CHARACTERS + 1) + "\n", "longer than the limit"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_refusals_name_the_cause(read, content, cause):
    with pytest.raises(CanwardenError, match=cause):
        read(content)


def test_an_endless_line_is_refused():
    with pytest.raises(CanwardenError, match="format that we know"):
        list(read_log(Path("/dev/zero")))


def test_channels_are_never_mixed(read):
    other = "(1.000000) can1 0AA#FF\n"
    frames, (warning,) = read(mostly := ticking((other + LINE * 9) * 300))
    assert {payload[0] for *_, payload in frames} == {0}
    assert "only can0" in warning
    assert read(mostly, channel="can1") == ([(at / 100, 0xAA, b"\xff") for at in range(300)], [])
    for unclear in ((other + LINE) * 9, other * 3000 + LINE * 3000):
        with pytest.raises(CanwardenError, match="can0, can1.*--channel"):
            read(ticking(unclear))
    with pytest.raises(CanwardenError, match="not on channel can2"):
        read(other + LINE, channel="can2")


def test_a_pipe_gives_each_frame_as_it_comes(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    taken, waited = threading.Semaphore(0), []

    def send():
        with pipe.open("w", buffering=1) as file:
            file.write("date Tue Nov 14 22:13:20 2023\n")
            file.write("base hex  timestamps absolute\n")
            for at in range(3):
                file.write(f" {at}.000000 1  AA  Rx   d 1 36\n")
                waited.append(taken.acquire(timeout=10))

    sender = threading.Thread(target=send)
    sender.start()
    for _ in read_log(pipe):
        taken.release()
    sender.join()
    assert waited == [True] * 3
