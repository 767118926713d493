"""The formats that have a frame on each line. Each function gives its format, if the file's first lines allow it."""

import re
from collections.abc import Callable, Iterable
from datetime import datetime, timezone

from .blocks import Unreadable, data_key
from .lines import LineFormat

_HEX = "[0-9A-Fa-f]"
_BYTE = _HEX * 2
_DECIMAL_BYTE = r"\d{1,3}"
_NUMBER = r"\d{1,12}\.\d{1,12}"
_NO_CHANNEL = "(?P<channel>)"
_DAY_S = 86_400
_UNIX_EPOCH_DAYS = 25_569  # on PCAN's calendar, which starts at 1899-12-30

# Pairs of (how a length is written, that many bytes). A classic frame's length code may pass 8 and still mean 8.
_FD_SIZES = (12, 16, 20, 24, 32, 48, 64)
_CLASSIC = [(f"0?{size}", size) for size in range(8, -1, -1)]
_LENGTHS = [*_CLASSIC, *((str(size), size) for size in _FD_SIZES)]
_CODES = [*_CLASSIC, *((str(code), size) for code, size in enumerate(_FD_SIZES, 9)), ("(?:9|1[0-5])", 8)]


def _counted(lengths: Iterable[tuple[str, int]], byte: str = _BYTE, after: str = "") -> str:
    """The data group: a length, and then just that many bytes."""
    return "(?P<data>" + "|".join(f"{label}{after}(?: +{byte}){{{size}}}" for label, size in lengths) + ")"


def _hex_bytes(counted: str) -> bytes:
    return bytes.fromhex(counted.partition(" ")[2])


def _decimal_bytes(counted: str) -> bytes:
    return bytes(map(int, counted.split()[1:]))


def _key_by_width(text: str) -> int | None:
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
        frame=rf"{start}(?P<id>{_HEX}{{3}}|{_HEX}{{8}})#(?:#{_HEX})?(?P<data>{_HEX}{{0,128}})"
        rf"(?:|_{_HEX}|(?:_{_HEX})? +[RT]?)",  # a raw length code, and the direction
        harmless=rf"#|\({_NUMBER}\) +\S+ (?:{_HEX}+#[Rr]|{_HEX}{{5}}#{_BYTE}:)",  # remote and CAN XL frames
        key=_key_by_width,
    )


def _date_or_seconds(text: str) -> float:
    if "-" in text:
        return datetime.fromisoformat(text[:26]).replace(tzinfo=timezone.utc).timestamp()
    return float(text)


def candump_screen(head: str) -> LineFormat | None:
    if "]" not in head and "}" not in head:
        return None
    if re.match(rf"\s*\w+ +(?:[RT]X \S \S +)?{_HEX}+ +\[\d+\] ", head):
        raise Unreadable("this candump output has no timestamps; record with `candump -l` or `canwarden record`")
    # -td and -tz look alike, but only the gaps of -td keep going down.
    times_s = list(map(float, re.findall(r"^ *\((\d{3}\.\d+)\)", head, re.MULTILINE)))
    if 5 * sum(later < time_s for time_s, later in zip(times_s, times_s[1:])) > len(times_s) > 10:
        raise Unreadable("its times are gaps between frames (candump -td); record with `candump -l`")
    data = _counted([*_LENGTHS, ("[9A-F]", 8)], after=r"[\]}]")
    return LineFormat(
        frame=rf" *\((?P<time>{_NUMBER}|\d{{4}}-\d\d-\d\d \d\d:\d\d:\d\d\.\d{{6,9}})\) +(?P<channel>\S+) +"
        rf"(?:[RT]X \S \S +)?(?P<id>{_HEX}{{3}}|{_HEX}{{8}}) +[\[{{]{data} *(?: '.*| ERRORFRAME)?",
        harmless=r"\t|#|.*remote request\n",  # -e explains an error frame on indented lines
        key=_key_by_width,
        payload=_hex_bytes,
        seconds=_date_or_seconds,
    )


def vector_asc(head: str) -> LineFormat | None:
    header = re.search(r"^base +(hex|dec)(?: +timestamps +(\w+))?", head, re.IGNORECASE | re.MULTILINE)
    if not header:
        return None
    decimal = header[1].lower() == "dec"
    digit, base = (r"\d", 10) if decimal else (_HEX, 16)
    data = _counted([*_LENGTHS, ("[9A-Fa-f]", 8)], _DECIMAL_BYTE if decimal else _BYTE)
    return LineFormat(
        # A CAN FD line has the direction before the id, and an optional name, two flags and a length code after it.
        frame=rf" *(?P<time>{_NUMBER}) +(?:CANFD +)?(?P<channel>\d+) +(?:[RT]x +)?(?P<id>{digit}{{1,10}}[xX]?) +"
        rf"(?:[RT]x +[dD]|(?:[A-Za-z_]\w* +)?[01] +[01] +\w\w?) +{data}(?: .*)?",
        # Any other event: a timed line that does not start as a data frame does.
        harmless=rf"(?i:date|base|no internal|internal|begin|end|//)| *{_NUMBER} +(?:\S.*(?i:ErrorFrame|TxRq)"
        r"|\d+ +(?:Statist|\S+ +[RT]x +r|\S+ +(?![RT]x?\s)\S)|(?!CANFD )[A-Za-z])",
        key=lambda text: data_key(int(text.rstrip("xX"), base), text[-1] in "xX"),
        payload=_decimal_bytes if decimal else _hex_bytes,
        decimal_ids=decimal,
        prepare=_running_total(_NUMBER, float) if (header[2] or "").lower() == "relative" else str,
    )


# Version 2 and later name their columns in the header, by these letters.
_PCAN_COLUMNS = {"1.0": "NOIlD", "1.1": "NOdIlD", "1.2": "NOBdIlD", "1.3": "NOBdIRlD", "2.0": "NOTIdlD"}
_PCAN_FIELDS = {
    "N": r"\d+\)?",
    "O": r"(?P<time>\d{1,15}(?:\.\d{1,9})?)",
    "T": "(?:DT|FD|FB|FE|BI)",
    "B": r"(?P<channel>\d+)",
    "I": rf"(?P<id>{_HEX}{{3,8}})",
    "d": "[RT]x",
}


def pcan_trace(head: str) -> LineFormat | None:
    header = dict(re.findall(r"^;\$(\w+)=(\S*)", head, re.MULTILINE))
    if "FILEVERSION" not in header and not re.search(r"^;.*Time Offset", head, re.MULTILINE):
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
        frame=f" *{' +'.join(fields)} +{data} *{'' if 'B' in columns else _NO_CHANNEL}",
        harmless=r";|.* (?:RTR|RR|ST|EC|ER|EV|XL|PE|OF|EN|Warng|Error|ERROR|FFFFFFFF)\s",
        key=_key_by_width,
        payload=_hex_bytes,
        seconds=lambda text: start_s + float(text) / 1000,
    )


def _busmaster_seconds(text: str) -> float:
    hours, minutes, seconds, tenths_of_ms = text.split(":")
    return int(hours) * 3600 + int(minutes) * 60 + int(seconds) + int(tenths_of_ms) / 10_000


def _past_midnight(seconds: Callable[[str], float]) -> Callable[[str], float]:
    """Makes a time of day run on when the day changes."""
    last_s: float | None = None

    def run_on(text: str) -> float:
        nonlocal last_s
        time_s = seconds(text)
        last_s = time_s if last_s is None else time_s + _DAY_S * round((last_s - time_s) / _DAY_S)
        return last_s

    return run_on


def busmaster(head: str) -> LineFormat | None:
    if not head.lstrip().startswith("***BUSMASTER"):
        return None
    decimal, relative = "***DEC***" in head, "***RELATIVE MODE***" in head
    clock = r"\d{1,5}:\d\d?:\d\d?:\d{1,4}"
    number, base = (r"\d{1,10}", 10) if decimal else (f"0x{_HEX}{{1,8}}", 16)
    data = _counted(_LENGTHS, _DECIMAL_BYTE if decimal else _BYTE)
    return LineFormat(
        frame=rf"(?P<time>{_NUMBER if relative else clock}) +[RT]x +(?P<channel>\d+) +"
        rf"(?P<id>{number} +[sx])(?:-fd)? +{data} *",
        harmless=r"\*\*\*|.* [sx]r\s",
        key=lambda text: data_key(int(text[:-1], base), text[-1] == "x"),
        payload=_decimal_bytes if decimal else _hex_bytes,
        seconds=float if relative else _past_midnight(_busmaster_seconds),
        decimal_ids=decimal,
        prepare=_running_total(clock, _busmaster_seconds) if relative else str,
    )


def hcrl_text(head: str) -> LineFormat | None:
    if "Timestamp:" not in head:
        return None
    return LineFormat(
        frame=rf"Timestamp: +(?P<time>{_NUMBER}) +ID: +(?P<id>{_HEX}{{1,8}}) +0\d\d +DLC: +{_counted(_CLASSIC)} *"
        + _NO_CHANNEL,
        harmless=r"Timestamp: +\S+ +ID: +\w+ +100 ",  # a remote frame
        key=_key_by_width,
        payload=_hex_bytes,
    )
