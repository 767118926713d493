"""The formats that have a frame on each line. Each function gives its format, if the file's first lines allow it."""

import re
from collections.abc import Callable, Iterable
from dataclasses import replace
from datetime import datetime, timezone
from functools import partial

from .blocks import Unreadable, data_key
from .lines import FD_SIZES, HEX, Coding, LineFormat

_BYTE = HEX * 2
_DECIMAL_BYTE = r"\d{1,3}"
_NUMBER = r"-?\d{1,12}\.\d{1,12}"
_DAY_S = 86_400
_UNIX_EPOCH_DAYS = 25_569  # on PCAN's calendar, which starts at 1899-12-30

# Pairs of (how a length is written, that many bytes). A classic frame's length code may pass 8 and still mean 8.
_CLASSIC = [(f"0?{size}", size) for size in range(8, -1, -1)]
_LENGTHS = [*_CLASSIC, *((str(size), size) for size in FD_SIZES)]
_CODES = [*_CLASSIC, *((str(code), size) for code, size in enumerate(FD_SIZES, 9)), ("(?:9|1[0-5])", 8)]


def _counted(lengths: Iterable[tuple[str, int]], byte: str = _BYTE, after: str = "") -> str:
    """The data group: a length, and then just that many bytes."""
    return "(?P<data>" + "|".join(f"{label}{after}(?: +{byte}){{{size}}}" for label, size in lengths) + ")"


_COUNTED_HEX = Coding(lambda counted: bytes.fromhex(counted.partition(" ")[2]), f"(?<= ){_BYTE}", 16)
_COUNTED_DECIMAL = Coding(lambda counted: bytes(map(int, counted.split()[1:])), r"(?<= )\d+", 10)


def _key_by_width(text: str) -> int:
    return data_key(int(text, 16), len(text) > 4)


def _running_total(time: str, seconds: Callable[[str], float]) -> Callable[[str], str]:
    """Rewrites times that are the gap since the line before as seconds since the start."""
    pattern, total_s = re.compile(rf"^ *({time})(?= )", re.ASCII | re.MULTILINE), 0.0

    def add(match: re.Match[str]) -> str:
        nonlocal total_s
        total_s += seconds(match[1])
        return f"{total_s:.6f}"

    return lambda text: pattern.sub(add, text)


def candump_log(head: str) -> LineFormat | None:
    if "#" not in head:
        return None
    start = rf"\((?P<time>{_NUMBER})\) +(?P<channel>[!-~]+) "
    return LineFormat(
        frame=rf"{start}(?P<id>{HEX}{{3}}|{HEX}{{8}})#(?:#{HEX})?(?P<data>{HEX}{{0,128}})"
        rf"(?:|_{HEX}|(?:_{HEX})? +[RT]?)",  # a raw length code, and the direction
        harmless=rf"#|\({_NUMBER}\) +\S+ (?:{HEX}+#[Rr]|{HEX}{{5}}#{_BYTE}:)",  # remote and CAN XL frames
        key=_key_by_width,
    )


def _date_seconds(text: str) -> float:
    return datetime.fromisoformat(text[:26]).replace(tzinfo=timezone.utc).timestamp()


def candump_screen(head: str) -> LineFormat | None:
    if "]" not in head and "}" not in head:
        return None
    if re.match(rf"\s*\w+ +(?:[RT]X \S \S +)?{HEX}+ +\[\d+\] ", head):
        raise Unreadable("this candump output has no timestamps; record with `candump -l` or `canwarden record`")
    # -td and -tz look alike, but only the gaps of -td keep going down.
    times_s = list(map(float, re.findall(r"^ *\((\d{3}\.\d+)\)", head, re.MULTILINE)))
    if 5 * sum(later < time_s for time_s, later in zip(times_s, times_s[1:])) > len(times_s) > 10:
        raise Unreadable("its times are gaps between frames (candump -td); record with `candump -l`")
    data = _counted([*_LENGTHS, ("[9A-F]", 8)], after=r"[\]}]")
    date = r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d\.\d{6,9}"
    dated = re.search(rf"\({date}\)", head)
    return LineFormat(
        frame=rf" *\((?P<time>{date if dated else _NUMBER})\) +(?P<channel>\S+) +"
        rf"(?:[RT]X \S \S +)?(?P<id>{HEX}{{3}}|{HEX}{{8}}) +[\[{{]{data} *(?: '.*| ERRORFRAME)?",
        harmless=r"\t|#|.*remote request\n",  # -e explains an error frame on indented lines
        key=_key_by_width,
        coding=_COUNTED_HEX,
        clock=_date_seconds if dated else None,
    )


# With a database attached, CANoe writes a classic frame's name in place of its id, and the id in decimal at the end.
_NAMED_FRAME = re.compile(
    r"^( *[-\d.]+ +\d+ +)([A-Za-z_][\w:]*)( +[RT]x .* ID = )(\d+)([xX]?)", re.ASCII | re.MULTILINE
)


def _ids_for_names(head: str, decimal: bool) -> Callable[[str], str]:
    def id_of(named: re.Match[str]) -> str:
        return format(int(named[4][:10]), "d" if decimal else "X") + named[5]

    # A name such as EEC1 would pass for a number in hex.
    if all(named[2].upper() == id_of(named).upper() for named in _NAMED_FRAME.finditer(head)):
        return str
    return partial(_NAMED_FRAME.sub, lambda named: named[1] + id_of(named) + named[3])


def vector_asc(head: str) -> LineFormat | None:
    header = re.search(r"^base +(hex|dec)(?: +timestamps +(\w+))?", head, re.IGNORECASE | re.MULTILINE)
    if not header:
        return None
    decimal = header[1].lower() == "dec"
    digit, base = (r"\d", 10) if decimal else (HEX, 16)
    data = _counted([*_LENGTHS, ("[9A-Fa-f]", 8)], _DECIMAL_BYTE if decimal else _BYTE)
    numbered = _ids_for_names(head, decimal)
    summed = _running_total(_NUMBER, float) if (header[2] or "").lower() == "relative" else str
    return LineFormat(
        # A CAN FD line has the direction before the id, and an optional name, two flags and a length code after it.
        frame=rf" *(?P<time>{_NUMBER}) +(?:CANFD +)?(?P<channel>\d+) +(?:[RT]x +)?(?P<id>{digit}{{1,10}}[xX]?) +"
        rf"(?:[RT]x +[dD]|(?:[A-Za-z_]\w* +)?[01] +[01] +\w\w?) +{data}(?P<spare> .*)?",
        # Any other event: a timed line that does not start as a data frame does.
        harmless=rf"(?i:date|base|no internal|internal|begin|end|//)| *{_NUMBER} +(?:\S.*(?i:ErrorFrame|TxRq)"
        r"|\d+ +(?:Statist|\S+ +[RT]x +r|\S+ +(?![RT]x?\s)\S)|(?!CANFD +\d)[A-Za-z])",
        key=lambda text: data_key(int(text.rstrip("xX"), base), text[-1] in "xX"),
        coding=_COUNTED_DECIMAL if decimal else _COUNTED_HEX,
        prepare=lambda text: summed(numbered(text)),
    )


# Version 2 and later name their columns in the header, by these letters.
_PCAN_COLUMNS = {"1.0": "NOIlD", "1.1": "NOdIlD", "1.2": "NOBdIlD", "1.3": "NOBdIRlD", "2.0": "NOTIdlD"}
_PCAN_FIELDS = {
    "N": r"(?P<spare>\d+)\)?",
    "O": r"(?P<time>-?\d{1,15}(?:[.,]\d{1,9})?)",
    "T": "(?:DT|FD|FB|FE|BI)",
    "B": r"(?P<channel>\d+)",
    "I": rf"(?P<id>{HEX}{{3,8}})",
    "d": "[RT]x",
}


def pcan_trace(head: str) -> LineFormat | None:
    header = dict(re.findall(r"^;\$(\w+)=(\S*)", head, re.MULTILINE))
    if "FILEVERSION" not in header and not re.search(r"^;.*Time Offset", head, re.IGNORECASE | re.MULTILINE):
        return None
    version = header.get("FILEVERSION", "1.0")
    columns = header.get("COLUMNS", "").replace(",", "") or _PCAN_COLUMNS.get(version, "")
    start_days = header.get("STARTTIME", str(_UNIX_EPOCH_DAYS)).replace(",", ".")
    if not (
        re.fullmatch(r"[A-Za-z]{2,20}[lL]D", columns)
        and len(set(columns)) == len(columns)
        and {"O", "I"} <= set(columns)
        and re.fullmatch(r"\d{1,6}(\.\d+)?", start_days, re.ASCII)
    ):
        raise Unreadable("the header of this PCAN trace is not one that we know; save it as version 2.1")
    start_s = round((float(start_days) - _UNIX_EPOCH_DAYS) * _DAY_S, 3)
    fields = [_PCAN_FIELDS.get(column, r"\S+") for column in columns[:-2]]
    data = _counted(_CODES if columns[-2] == "L" else _LENGTHS)
    return LineFormat(
        frame=f" *{' +'.join(fields)} +{data} *",
        harmless=r";|.* (?:RTR|RR|ST|EC|ER|EV|XL|PE|OF|EN|Warng|Error|ERROR|FFFFFFFF)\s",
        key=_key_by_width,
        coding=_COUNTED_HEX,
        ticks_per_s=1000,
        start_s=start_s,
    )


def busmaster(head: str) -> LineFormat | None:
    if not head.lstrip().startswith("***BUSMASTER"):
        return None
    decimal, relative = "***DEC***" in head, "***RELATIVE MODE***" in head
    clock = r"\d{1,5}:\d\d?:\d\d?:\d{1,4}"
    # BusMaster ends a time in four digits of 0.1 ms. SavvyCAN, writing the same format, ends it in milliseconds.
    ticks = 10_000 if re.search(r"^\d+:\d+:\d+:\d{4} ", head, re.MULTILINE) else 1000
    number, base = (r"\d{1,10}", 10) if decimal else (f"0x{HEX}{{1,8}}", 16)
    data = _counted(_LENGTHS, _DECIMAL_BYTE if decimal else _BYTE)
    form = LineFormat(
        frame=rf"(?P<time>{clock}) +[RT]x +(?P<channel>\d+) +"
        rf"(?P<id>{number} +[sx])(?:-fd)? +{data} *",
        harmless=r"\*\*\*|.* [sx]r\s",
        key=lambda text: data_key(int(text[:-1], base), text[-1] == "x"),
        coding=_COUNTED_DECIMAL if decimal else _COUNTED_HEX,
        ticks_per_s=ticks,
        field_ticks=(3600 * ticks, 60 * ticks, ticks, 1),
    )
    if not relative:
        return form
    summed = _running_total(clock, form.seconds)
    return replace(form, frame=form.frame.replace(clock, _NUMBER), ticks_per_s=1, field_ticks=(), prepare=summed)


def hcrl_text(head: str) -> LineFormat | None:
    if "Timestamp:" not in head:
        return None
    return LineFormat(
        frame=rf"Timestamp: +(?P<time>{_NUMBER}) +ID: +(?P<id>{HEX}{{1,8}}) +0\d\d +DLC: +{_counted(_CLASSIC)} *",
        harmless=r"Timestamp: +\S+ +ID: +\w+ +100 ",  # a remote frame
        key=_key_by_width,
        coding=_COUNTED_HEX,
    )


def python_can_text(head: str) -> LineFormat | None:
    if "Timestamp:" not in head:
        return None
    return LineFormat(
        frame=rf"Timestamp: +(?P<time>{_NUMBER}) +ID: +(?P<id>{HEX}{{1,8}}) +(?:S|(?P<extended>X)) +(?:[RT]x +)?"
        rf"(?:F +)?(?:BS +)?(?:EI +)?DLC?: +{_counted(_LENGTHS)}(?: +'\w*')?"
        r"(?: +Channel: (?P<channel>\S+(?: \S+)*))? *",
        harmless=r"Connected to|Can Logger|Timestamp: +\S+ +ID: +\w+ +[SX] +(?:[RT]x +)?[ER] ",
        key=lambda text: data_key(int(text, 16)),
        coding=_COUNTED_HEX,
    )


def kvaser_text(head: str) -> LineFormat | None:
    if not re.search(r"^ *Chn +Identifier +Flg", head, re.MULTILINE):
        return None
    # The header is the same in hex and in decimal. Only decimal bytes have one digit or three.
    rows = re.findall(r"^ *\d+ +\w+ +(?:X +)?[1-8]((?: +\w+)+) +[-\d]+\.\d", head, re.MULTILINE)
    decimal = 2 * sum(any(len(byte) != 2 for byte in row.split()) for row in rows) > len(rows)
    return LineFormat(
        frame=rf" *(?P<channel>\d+) +(?P<id>{HEX}{{1,10}}) +(?:(?P<extended>X) +)?"
        rf"{_counted(_LENGTHS, _DECIMAL_BYTE if decimal else _BYTE)} +(?P<time>{_NUMBER}) +[RT] *",
        harmless=r" *(?:Chn |Logging |\d+ +\w+ +(?:[X ]*R|.*ErrorFrame))",
        key=lambda text: data_key(int(text, 10 if decimal else 16)),
        coding=_COUNTED_DECIMAL if decimal else _COUNTED_HEX,
    )
