"""Classic CAN frames written in each log format: by python-can where it has a writer, and else in the tool's layout."""

import bz2
import gzip
import lzma
import struct
from datetime import datetime, timezone

import can
import dpkt

from canwarden.firmware_interface.frames import EXTENDED_FLAG, key_text
from canwarden.firmware_interface.logs.reader import candump_line


def _python_can(writer_class):
    def write(path, frames):
        with writer_class(path) as writer:
            for time_s, key, data in frames:
                can_id, extended = key & ~EXTENDED_FLAG, bool(key & EXTENDED_FLAG)
                writer(
                    can.Message(time_s, can_id, extended, data=data, channel=0, is_fd=len(data) > 8, check=True),
                )

    return write


def _lines(line, header="", opener=open):
    """`line` gets the frame's number, time, time since the first, time since the last, id, whether 29-bit, and data."""

    def write(path, frames):
        first_s = last_s = None
        with opener(path, "wt") as file:
            file.write(header)
            for number, (time_s, key, data) in enumerate(frames, 1):
                first_s, last_s = first_s or time_s, last_s or time_s
                fields = {"n": number, "t": time_s, "since": time_s - first_s, "gap": time_s - last_s, "d": data}
                file.write(line(i=key & ~EXTENDED_FLAG, x=bool(key & EXTENDED_FLAG), k=key, **fields) + "\n")
                last_s = time_s

    return write


def _hex(data, gap=" "):
    return data.hex(gap).upper()


def _dec(data):
    return " ".join(f"{byte:03}" for byte in data)


def _id(i, x):
    return f"{i:08X}" if x else f"{i:04X}"


def _clock(seconds):
    ticks = round(seconds * 10_000)
    return f"{ticks // 36_000_000 % 24:02}:{ticks // 600_000 % 60:02}:{ticks // 10_000 % 60:02}:{ticks % 10_000:04}"


def _candump(t, k, d, **_):
    return candump_line((t, k, d))[:-1]


def _dated(t, k, d, **_):
    date = datetime.fromtimestamp(t, timezone.utc)
    return f" ({date:%Y-%m-%d %H:%M:%S.%f})  can0  RX - -  {key_text(k)}   [{len(d)}]  {_hex(d)}"


def _pcan(version, middle, columns=""):
    header = f";$FILEVERSION={version}\n;$STARTTIME=45244.5\n{columns}" if version != "1.0" else ";  Time Offset (ms)\n"
    return _lines(
        lambda n, since, i, x, d, **_: (
            f"{n:6}{')' * (version < '2')} {since * 1000:11.3f} {middle.format(_id(i, x))} {len(d)}  {_hex(d)} "
        ),
        header,
    )


def _busmaster(mode, decimal=False):
    def line(t, gap, i, x, d, **_):
        clock = _clock(gap if mode == "RELATIVE" else t)
        return f"{clock} Rx 1 {i if decimal else hex(i)} {'sx'[x]} {len(d)} {_dec(d) if decimal else _hex(d)} "

    return _lines(line, f"***BUSMASTER Ver 3.2.2***\n***{'DEC' if decimal else 'HEX'}***\n***{mode} MODE***\n")


def can_packet(key, data, link=227, outgoing=False):
    """As tcpdump.org's pages on the link types 227, 113 and 276 lay it out."""
    frame = struct.pack(">IB3x" if link == 227 else "=IB3x", key, len(data)) + data.ljust(8, b"\0")
    kind = 4 if outgoing else 1
    cooked = {113: struct.pack(">HHH8xH", kind, 280, 0, 12), 276: struct.pack(">H2xIHBB8x", 12, 3, 280, kind, 0)}
    return cooked.get(link, b"") + frame


def _capture(writer_class, link, **options):
    def write(path, frames):
        with path.open("wb") as file:
            writer = writer_class(file, linktype=link, **options)
            for time_s, key, data in frames:
                writer.writepkt(can_packet(key, data, link), time_s)

    return write


WRITERS = {
    "candump.log": _lines(_candump),
    "candump.log.gz": _lines(_candump, opener=gzip.open),
    "candump.log.bz2": _lines(_candump, opener=bz2.open),
    "candump.log.xz": _lines(_candump, opener=lzma.open),
    "python-can.log": _python_can(can.CanutilsLogWriter),
    "screen.txt": _lines(lambda t, k, d, **_: f" ({t:.6f})  can0  {key_text(k)}   [{len(d)}]  {_hex(d)}"),
    "screen-dated.txt": _lines(_dated),
    "python-can.asc": _python_can(can.ASCWriter),
    "relative-decimal.asc": _lines(
        lambda gap, i, x, d, **_: f"  {gap:.6f} 1  {i}{'x' * x}   Rx   d {len(d)} {_dec(d)}  Length = 1 ID = {i}",
        "date Tue Nov 14 22:13:20 2023\nbase dec  timestamps relative\n",
    ),
    "python-can.trc": _python_can(can.TRCWriter),
    "1.0.trc": _pcan("1.0", "{}"),
    "1.1.trc": _pcan("1.1", "Rx {}"),
    "1.2.trc": _pcan("1.2", "1 Rx {}"),
    "1.3.trc": _pcan("1.3", "1 Rx {} -"),
    "2.0.trc": _pcan("2.0", "DT {} Rx", ";$COLUMNS=N,O,T,I,d,l,D\n"),
    "busmaster.log": _busmaster("SYSTEM"),
    "busmaster-relative-decimal.log": _busmaster("RELATIVE", decimal=True),
    "hcrl.txt": _lines(
        lambda t, i, x, d, **_: f"Timestamp: {t:.6f}  ID: {_id(i, x)}  000  DLC: {len(d)}  {d.hex(' ')}"
    ),
    "hcrl.csv": _lines(lambda t, i, x, d, **_: f"{t:.6f},{_id(i, x)},{len(d)},{d.hex(',')}{',' * bool(d)}R"),
    "savvycan.csv": _lines(
        lambda t, i, x, d, **_: f"{round(t * 1e6)},{i:08X},{str(x).lower()},Rx,0,{len(d)},{_hex(d, ',')},",
        "Time Stamp,ID,Extended,Dir,Bus,LEN,D1,D2,D3,D4,D5,D6,D7,D8\n",
    ),
    "cabana.csv": _lines(lambda t, i, d, **_: f"{t:.6f},{i:#x},0,0x{d.hex().upper()}", "time,addr,bus,data\n"),
    "spreadsheet.csv": _lines(
        lambda t, i, d, **_: f'"{d.hex()}";{t:.6f};{i};0;'.replace(".", ","),
        "My drive;;;;\n;;;;\nData;Time ;ADDR;bus;\n",
    ),
    "python-can.csv": _python_can(can.CSVWriter),
    "python-can.txt": _python_can(can.Printer),
    "kvaser.txt": _lines(
        lambda t, i, x, d, **_: f" 0    {i:08X} {' X'[x]}       {len(d)}  {'  '.join(_hex(d).split()):32} {t:.6f} R",
        "Chn Identifier Flg   DLC  D0...1...2...3...4...5...6..D7       Time     Dir\n",
    ),
    "socketcan.pcap": _capture(dpkt.pcap.Writer, 227, nano=True),
    "cooked.pcapng": _capture(dpkt.pcapng.Writer, 276),
    "python-can.blf": _python_can(can.BLFWriter),
    "python-can.mf4": _python_can(can.MF4Writer),
}
