"""Logs as other tools write them: tables under any header, captures, and clocks that wrap."""

import gzip
import random
import struct
from datetime import datetime, timezone

import dpkt
import pytest
from log_writers import WRITERS, can_packet

from canwarden.firmware_interface.errors import CanwardenError
from canwarden.firmware_interface.frames import EXTENDED_FLAG
from canwarden.firmware_interface.logs import line_parser, reader
from canwarden.firmware_interface.logs.reader import candump_line, read_log

RNG = random.Random(0)
FRAMES = [(round(at * 0.005, 3), (0x0AA, 0x123)[at % 2], RNG.randbytes(8)) for at in range(200)]


@pytest.fixture
def read(tmp_path):
    def run(content, **options):
        path, warnings = tmp_path / "log", []
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return list(read_log(path, notice=warnings.append, **options)), warnings

    return run


def assert_same(frames, expected):
    assert [frame[1:] for frame in frames] == [frame[1:] for frame in expected]
    times_s = [frame[0] - frames[0][0] + expected[0][0] for frame in frames]
    assert times_s == pytest.approx([frame[0] for frame in expected], abs=2e-6)


def date(time_s, layout):
    return datetime.fromtimestamp(1701388799.5 + time_s, timezone.utc).strftime(layout)  # over the end of a month


def decimals(data, gap):
    return gap.join(map(str, data))


ASC = "base hex  timestamps absolute\n   0.000000 CANFD   Start of measurement"
FORMS = {
    "timestamp,arbitration_id,data_field,attack": lambda t, i, d: f"{t},{i:03X},{d.hex()},0",
    "Time,Bus,MessageID,Message,MessageLength": lambda t, i, d: f"{t},0,{i},{d.hex()},8",
    "TimestampEpoch;BusChannel;ID;IDE;DLC;DataLength;DataBytes": lambda t, i, d: f"{t};1;{i:X};0;8;8;{d.hex()}",
    "Time (ms),CAN ID,DLC,Data": lambda t, i, d: f"{t * 1000:.0f},{i:#x},8,{d.hex(' ')}",
    "time [µs]\tid_dec\tpayload": lambda t, i, d: f"{t * 1e6:.0f}\t{i}\t{d.hex(':')}",
    "timestamp,id,data": lambda t, i, d: f'{1700000000_000 + round(t * 1000)},{i:X}h,"{list(d)}"',
    "id,date time,can_id,message,data": lambda t, i, d: f"7,{date(t, '%Y-%m-%d %H:%M:%S.%f')},{i:#x},BAD,{d.hex()}",
    "time,id,dlc,data": lambda t, i, d: f"{date(t, '%H:%M:%S.%f')},{i:04x},8,{d.hex(',')},R",
    "t,id," + ",".join(f"byte{at}" for at in range(8)): lambda t, i, d: f"{t},{i:#x},{decimals(d, ',')}",
    "D7,D6,D5,D4,D3,D2,D1,D0,ID,Time": lambda t, i, d: f"{d[::-1].hex(',')},{i:03X},{t}",
    "Title\n\nTime,ID,B1-256\nAbs Time(Sec),Rel Time (Sec),Er,Network,Arb ID,Xtd,B1,B2,B3,B4,B5,B6,B7,B8,Note": (
        lambda t, i, d: f'{t},0.005,F,HS CAN,{i:X},F,{d.hex(",")},"a, b"\n{t},0,T,HS CAN,,F'
    ),
    "# Logger type: CL2000\nTimestamp;Type;ID;Data": lambda t, i, d: f"{date(t, '%dT%H%M%S%f')[:-3]};0;{i:x};{d.hex()}",
    "***BUSMASTER Ver 3.2.0***": lambda t, i, d: f"{date(t, '%H:%M:%S:%f')[:-3]} Rx 1 {i:#x} s 8 {d.hex(' ')}",
    ASC: lambda t, i, d: (
        f" {t - 0.5:.6f} 1  {'EEC1' if i == 0xAA else 'ABS_1'}  Rx   d 8 {d.hex(' ')}  Length = 2 ID = {i}"
    ),
    "Chn Identifier Flg   DLC": lambda t, i, d: f" 0  {i:9}   8  {decimals(d, '  ')}  {t:.6f} R",
}


@pytest.mark.parametrize("header", FORMS, ids=lambda header: header[:30])
def test_each_form_gives_the_frames(read, header):
    frames, warnings = read("\n".join([header, *(FORMS[header](*frame) for frame in FRAMES), ""]))
    assert_same(frames, FRAMES)
    assert not warnings


def test_what_a_table_leaves_open_is_told_or_refused(read):
    def table(ticks_per_s):
        return "time,id,data\n" + "".join(f"{round(t * ticks_per_s)},{i},{d.hex()}\n" for t, i, d in FRAMES)

    frames, warnings = read(table(1e6))
    assert_same(frames, FRAMES)
    assert "taken as us" in warnings[0] and "taken as decimal" in warnings[1]
    with pytest.raises(CanwardenError, match="no unit.*time_ms"):
        read(table(1e4))


@pytest.mark.parametrize("name", ["candump.log", "python-can.asc", "1.3.trc", "savvycan.csv", "python-can.csv"])
def test_lines_read_together_give_what_they_give_one_by_one(read, tmp_path, monkeypatch, name):
    rng = random.Random(name)
    keys = [0x00A, 0x0AA, 0x7FF, 0x18FEF100 | EXTENDED_FLAG]
    frames = [(1.7e9 + at / 997, rng.choice(keys), rng.randbytes(rng.choice((3, 8)))) for at in range(1500)]
    WRITERS[name](tmp_path / name, frames)
    content = bytearray((tmp_path / name).read_bytes())
    for at in rng.sample(range(9000, len(content)), 200):
        content[at] = rng.choice(b"09aFxZ ,.#\t\1\xe9")
    together = read(content)
    monkeypatch.setattr(line_parser, "_FEW_LINES", 10**9)
    assert together == read(content)
    assert 1200 < len(together[0]) < 1500


@pytest.mark.parametrize(
    ("period_s", "lowest_s"), [(1, 0), (1, 1.7e9), (60, 0), (65.536, 0), (2**32 / 1e6, -(2**31) / 1e6)]
)
def test_a_clock_that_wraps_is_counted_on(read, period_s, lowest_s):
    true = [(at * 0.013, 0x0AA if at % 100 else 0x555, b"\1") for at in range(400)]
    text = "".join(candump_line(((t - 0.7) % period_s + lowest_s, *rest)) for t, *rest in true)
    frames, (warning,) = read(text)
    assert_same(frames, true)
    assert f"starts again every {period_s:g} s" in warning
    assert_same(read(text, keys={0x555})[0], true[::100])  # it comes less often than the shortest clock wraps


def test_a_clock_that_is_set_back_is_left_alone(read):
    twice = [(t * 7, *rest) for t, *rest in FRAMES] * 2
    frames, warnings = read("".join(map(candump_line, twice)))
    assert_same(frames, twice)
    assert not warnings


@pytest.mark.parametrize(("tick_s", "cause"), [(0.032, None), (0.1, "too coarse.*0.1 s"), (100, "never advances")])
def test_a_clock_must_be_fine_enough(read, tick_s, cause):
    text = "".join(candump_line((t // tick_s * tick_s, *rest)) for t, *rest in FRAMES)
    if cause:
        with pytest.raises(CanwardenError, match=cause):
            read(text)
    else:
        assert len(read(text)[0]) == len(FRAMES)


def test_a_cooked_capture_gives_each_data_frame_once(read, tmp_path):
    with (path := tmp_path / "any.pcap").open("wb") as file:
        writer = dpkt.pcap.Writer(file, linktype=113)
        for key, outgoing in ((0x0AA, True), (0x0AA, False), (0x4000_00AA, False), (0x2000_0004, False)):
            writer.writepkt(can_packet(key, b"\1\2", 113, outgoing), 1.5)
        writer.writepkt(struct.pack(">14xH", 0x0800) + bytes(40), 1.6)
    assert read(path.read_bytes()) == ([(1.5, 0x0AA, b"\1\2")], [])


def test_the_interfaces_of_a_capture_are_channels(read):
    ng = dpkt.pcapng
    nanoseconds = [ng.PcapngOptionLE(code=ng.PCAPNG_OPT_IF_TSRESOL, data=b"\x09"), ng.PcapngOptionLE()]
    blocks = [ng.SectionHeaderBlockLE(), ng.InterfaceDescriptionBlockLE(linktype=1)]
    blocks += [ng.InterfaceDescriptionBlockLE(linktype=227, opts=options) for options in ([], nanoseconds)]
    with pytest.raises(CanwardenError, match="no SocketCAN frames"):
        read(b"".join(map(bytes, blocks)))
    blocks += [
        ng.EnhancedPacketBlockLE(iface_id=at, ts_low=2 * 10**9, pkt_data=can_packet(1, bytes([at]))) for at in range(3)
    ]
    content = b"".join(map(bytes, blocks))
    assert read(content, channel="2") == ([(2.0, 1, b"\2")], [])
    with pytest.raises(CanwardenError, match="several channels"):
        read(content)


def test_a_packed_mf4_is_read_up_to_a_limit(read, tmp_path, monkeypatch):
    pytest.importorskip("asammdf")
    WRITERS["python-can.mf4"](path := tmp_path / "log.mf4", [(1.7e9 + t, *rest) for t, *rest in FRAMES])
    monkeypatch.setattr(reader, "MAX_UNPACKED_MF4_BYTES", 2_000_000)
    assert_same(read(gzip.compress(path.read_bytes()))[0], FRAMES)
    with pytest.raises(CanwardenError, match="2 MB at most"):
        read(gzip.compress(path.read_bytes()) + gzip.compress(bytes(10**6)) * 50_000)
