"""Frames in a CSV table. Any header that names a time, an id and the data will do, so no tool needs its own reader."""

import csv
import io
import re
from base64 import b64decode
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from ..frames import EXTENDED_FLAG
from .blocks import Unreadable, data_key
from .lines import HEX, Coding, LineFormat
from .time_column import CLOCK, NUMBER, clock_seconds, is_time_name, plain_name, time_unit

_DELIMITERS = ",;\t|"
_MOST_LINES_ABOVE_HEADER = 60
_SAMPLE_ROWS = 400
_MANY_IDS = 12  # in hex, so many would not all lack a letter

_BASE = "(?:hex|dec|decimal)?"
# The surer names come first: a bare "id" may number the rows, and "message" may hold a name.
_ID_NAMES = (
    f"(?:(?:can|arb|arbitration|msg|message|frame)(?:id|identifier)|addr|address){_BASE}",
    f"(?:id|identifier){_BASE}",
)
_DATA_NAMES = (f"(?:(?:can|raw|msg|frame|hex)?(?:data|payload)(?:field|bytes?)?|bytes|dat|daten){_BASE}", "message")
_BYTE_NAME = rf"(?:d|b|db|data|byte|databyte)(\d\d?){_BASE}"
_NO, _YES = r"(?i:0(?:\.0)?|f|false|no?)", r"(?i:1(?:\.0)?|t|true|y|yes)"
_STANDARD, _EXTENDED = "(?i:s|std|standard(?: frame)?)", "(?i:x|ext|xtd|extended(?: frame)?)"
# Columns that a table may have: the names in order of preference, and the cells. One whose cells differ is ignored.
_OPTIONAL = [
    (("(?:data|message|msg)?len(?:gth)?", "dlc"), r"(?P<size>\d\d?|[A-F])(?:\.0)?"),
    (("(?:is)?(?:extended|ext|xtd|ide)(?:id)?",), f"{_NO}|{_STANDARD}|(?P<extended>{_YES}|{_EXTENDED})"),
    (("(?:frame|id)?(?:type|format)",), f"{_STANDARD}|(?P<extended>{_EXTENDED})"),
    (("(?:can)?(?:bus|channel|buschannel)", "network|interface|iface|chn?"), r"(?P<channel>\w(?:[\w -]*\w)?)(?:\.0)?"),
]
_SKIP_NAME = "(?:is)?(?:remote|rtr|error|err?)(?:frame)?"  # a row that says yes here is not a data frame


def _split(lines: Sequence[str], delimiter: str) -> list[list[str]]:
    return [
        [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])]
        for line in lines
    ]


class CsvLayout:
    """A header and the first rows under it. `cells` collects, by column, what a row with a frame must hold there."""

    def __init__(self, above: Sequence[str], header: Sequence[str], below: Sequence[str], delimiter: str) -> None:
        self.above, self.header, self.delimiter = above, header, delimiter
        self.names = list(map(plain_name, header))
        self.rows = [row for row in _split(below, delimiter) if sum(map(bool, row)) > 1 and row != header]
        self.cells: dict[int, str] = {}
        self.guesses: list[str] = []
        self.any_cell = f'[^{delimiter}"]*(?:"[^"]*"[^{delimiter}"]*)*'
        self.mark = re.escape(delimiter)

    def find(self, *patterns: str) -> int | None:
        for pattern in patterns:
            if found := [at for at, name in enumerate(self.names) if re.fullmatch(pattern, name)]:
                if self.names.count(self.names[found[0]]) > 1:
                    raise Unreadable(f"two columns are named {self.names[found[0]]}; delete one")
                return found[0]
        return None

    def column(self, at: int) -> list[str]:
        return [row[at] for row in self.rows if at < len(row) and row[at]]

    def holds(self, at: int, pattern: str) -> bool:
        cells = self.column(at)
        return 2 * sum(bool(re.fullmatch(pattern, cell)) for cell in cells) >= len(cells) > 0

    def expect(self, at: int, pattern: str) -> None:
        self.cells[at] = f'[ "]*(?:{pattern})[ "]*'

    def expect_time(self, at: int, pattern: str) -> None:
        if self.delimiter == ",":  # a decimal comma is then in quotes
            pattern = re.sub(r"\[\.,(:?)\]", r'(?:[.\1]|,(?=\\d+"))', pattern)
        self.expect(at, f"(?P<time>{pattern})")

    def line_format(self, key: Callable[[str], int], coding: Coding, skipped: Sequence[int] = ()) -> LineFormat:
        cells = (self.cells.get(at, f"(?P<spare{at}>{self.any_cell})") for at in range(max(self.cells) + 1))
        flagged = (f'(?:{self.any_cell}{self.mark}){{{at}}}[ "]*{_YES}\\b' for at in skipped)
        return LineFormat(
            frame=self.mark.join(filter(None, cells)) + f"(?P<spare>{self.mark}.*)?",
            harmless="|".join(["# ", f'[ "{self.mark}]*$', *flagged, *(re.escape(line) + "$" for line in self.above)]),
            key=key,
            coding=coding,
            guesses=tuple(self.guesses),
        )


def find_table(head: str, is_header: Callable[[list[str]], object]) -> CsvLayout | None:
    """Of several headers in a row, the last counts: Vehicle Spy writes one for each kind of bus."""
    lines = head.replace("\0", "?").split("\n", _MOST_LINES_ABOVE_HEADER + _SAMPLE_ROWS)[:-1]
    found = None
    for number, line in enumerate(lines[:_MOST_LINES_ABOVE_HEADER]):
        delimiter = max(_DELIMITERS, key=line.count)
        if is_header(header := _split([line.removeprefix("#")], delimiter)[0]):
            found = lines[: number + 1], header, lines[number + 1 :], delimiter
        elif found:
            break
    return CsvLayout(*found) if found else None


def names_frames(header: list[str]) -> bool:
    names = list(map(plain_name, header))
    wanted = ("|".join(_ID_NAMES), "|".join([*_DATA_NAMES, _BYTE_NAME]))
    return any(map(is_time_name, header)) and all(any(re.fullmatch(each, name) for name in names) for each in wanted)


def _looks_hex(cell: str) -> bool:
    return bool(re.fullmatch(rf"(?:0[xX]{HEX}+|0\d+|\d*[A-Fa-f]{HEX}*)[hx]?|\d+h", cell))


def _id_base(table: CsvLayout, at: int) -> int:
    """Of the ids that do not start with 0x."""
    name, ids = table.names[at], [cell for cell in table.column(at) if not cell.lower().startswith("0x")]
    if "dec" in name or any(cell.endswith(".0") for cell in ids):
        return 10
    # SavvyCAN, CANedge and the can-train-and-test data set write hex with no sign of it.
    known = {"extended", "len", "d1"} <= set(table.names) or {"databytes", "datafield"} & set(table.names)
    if "hex" in name or known or sum(map(_looks_hex, ids)) > len(ids) // 50:  # more than damage would give
        return 16
    if 0 < len(set(ids)) < _MANY_IDS and not {"addr", "address", "messagelength"} & set(table.names):
        table.guesses.append("its ids are taken as decimal; name that column id_dec if so, or else id_hex")
    return 10


def _key(base: int, text: str) -> int:
    number = int(text.rstrip("hx"), 16 if text[:2].lower() == "0x" else base)
    return data_key(number & ~EXTENDED_FLAG, text[-1] == "x" or number >= EXTENDED_FLAG)


def _listed_bytes(separator: str, base: int, text: str) -> bytes:
    cells = re.split(separator, text.strip("[]").replace('"', "").rstrip(f" {_DELIMITERS}").lstrip())
    return bytes(int(cell.strip().removesuffix(".0"), base) for cell in cells) if cells != [""] else b""


def _listed_coding(table: CsvLayout, name: str, cells: list[str], separator: str) -> Coding:
    """For bytes that are written one by one, in hex or in decimal."""
    decimals = sum(bool(re.fullmatch(r"\d{3}(?:\.0)?", cell)) for cell in cells)
    hexes = sum(_looks_hex(cell) for cell in cells if not re.fullmatch(r"\d{3}", cell))
    if "dec" in name or decimals > hexes:
        return Coding(partial(_listed_bytes, separator, 10), r"\d+", 10)
    if not hexes and "hex" not in name and any(len(cell) == 2 for cell in cells):
        table.guesses.append(f"its bytes are taken as hex; end the name of column {name} in _hex if so, or else _dec")
    return Coding(partial(_listed_bytes, separator, 16), HEX * 2, 16)


def _byte_columns(table: CsvLayout, first: int, count: int) -> Coding:
    cell = rf'[ "]*(?:(?:0[xX])?{HEX}{{1,3}}(?:\.0)?[ "]*)?'
    last = max(table.cells) < first
    # With a length to go by, a row may end early, even with HCRL's R or T, and a CAN FD row may run on past the header.
    sized = last and any("<size>" in pattern for pattern in table.cells.values())
    more = f"0,{63 if first + count == len(table.names) else count - 1}" if sized else f"{count - 1}"
    ending = f"|{cell}(?:{table.mark}{cell})*$" if last and not sized else ""
    table.cells |= dict.fromkeys(range(first, first + count), "")
    table.cells[first] = f"(?P<data>{cell}(?:{table.mark}{cell}){{{more}}}{ending})" + '(?:[RT]"?)?' * sized
    cells = [cell for at in range(first, first + count) for cell in table.column(at)]
    return _listed_coding(table, table.names[first], cells, table.mark)


def _data_column(table: CsvLayout, at: int) -> Coding:
    inner = rf"(?:[\w+/=\[\]][\w+/=\[\] :{',' * (table.delimiter != ',')}-]*)?"
    table.cells[at] = f' *"?(?P<data>(?<=")[^"]*|{inner})(?:" *)?'
    if {"arbitrationid", "remote", "error"} <= set(table.names) and not table.holds(at, f"(?:{HEX * 2} ?)+"):
        return Coding(lambda text: b64decode(text.strip(), validate=True), r"[\w+/]", 256)  # python-can's
    separator = "[,:-] *| +"
    if table.holds(at, rf"\[.*|(?:0[xX])?\w{{1,3}}(?:(?:{separator})(?:0[xX])?\w{{1,3}})+"):
        cells = [byte for cell in table.column(at) for byte in re.split(separator, cell.strip("[]"))]
        return _listed_coding(table, table.names[at], cells, separator)
    return Coding(lambda text: bytes.fromhex(text.strip().lower().removeprefix("0x")), HEX * 2, 16)


def _expect_data(table: CsvLayout) -> Coding:
    numbered = sorted(
        (int(match[1]), at) for at, name in enumerate(table.names) if (match := re.fullmatch(_BYTE_NAME, name))
    )
    if numbered:
        return _byte_columns(table, numbered[0][1], len(numbered))
    at = table.find(*_DATA_NAMES) or 0
    runs_on = any(len(row) > len(table.names) + 1 and row[len(table.names) + 1] for row in table.rows)
    if runs_on and table.holds(at, f"{HEX}{{1,3}}"):  # one name for the bytes, and a cell for each
        table.names[at:] = [table.names[at]] * 8
        return _byte_columns(table, at, 8)
    return _data_column(table, at)


def _bytes_in_order(table: CsvLayout) -> Callable[[str], str] | None:
    """If the byte columns have been moved about, a function that puts them side by side again, at the end."""
    numbers = [int(match[1]) if (match := re.fullmatch(_BYTE_NAME, name)) else -1 for name in table.names]
    order = sorted(range(len(numbers)), key=numbers.__getitem__)
    places = [at for at in order if numbers[at] >= 0]
    if not places or places == list(range(places[0], places[0] + len(places))):
        return None

    def reorder(text: str) -> str:
        rows, out = _split(text.replace("\0", "?").split("\n")[:-1], table.delimiter), io.StringIO()
        rows = [[row[at] if at < len(row) else "" for at in order] for row in rows]
        csv.writer(out, delimiter=table.delimiter, lineterminator="\n").writerows(rows)
        return out.getvalue()

    return reorder


def _frames_format(table: CsvLayout) -> LineFormat:
    """All but the time, which the caller has dealt with."""
    for names, pattern in _OPTIONAL:
        taken = "<extended>" in pattern and any("<extended>" in other for other in table.cells.values())
        if not taken and (at := table.find(*names)) is not None and table.holds(at, pattern):
            table.expect(at, pattern)
    flags = [at for at, name in enumerate(table.names) if re.fullmatch(_SKIP_NAME, name)]
    flags = [at for at in flags if table.holds(at, f"{_NO}|{_YES}")]
    for at in flags:
        table.expect(at, _NO)
    id_at = table.find(*_ID_NAMES) or 0
    table.expect(id_at, rf"(?P<id>(?:0[xX])?{HEX}{{1,10}}[hx]?)(?:\.0)?")
    key = partial(_key, _id_base(table, id_at))
    return table.line_format(key, _expect_data(table), flags)


def _busiest_times(table: CsvLayout, time_at: int) -> list[float]:
    id_at = table.find(*_ID_NAMES) or 0
    rows = [row for row in table.rows if max(time_at, id_at) < len(row) and re.fullmatch(NUMBER, row[time_at])]
    busiest = Counter(row[id_at] for row in rows).most_common(1)
    return [float(row[time_at].replace(",", ".")) for row in rows if row[id_at] == busiest[0][0]]


def frame_table(head: str) -> LineFormat | None:
    if not (table := find_table(head, names_frames)):
        return None
    if reorder := _bytes_in_order(table):
        form = frame_table(reorder(head))
        return form and replace(form, prepare=reorder)
    times = [at for at, name in enumerate(table.header) if is_time_name(name)]
    at = next((at for at in times if table.holds(at, NUMBER)), times[0])
    table.find(table.names[at])
    if table.holds(at, CLOCK):
        table.expect_time(at, CLOCK)
        return replace(_frames_format(table), clock=clock_seconds)
    if {"timestamp", "extended", "len", "d1"} <= set(table.names) and not table.holds(at, r"\d+[.,]\d*[1-9]\d*"):
        table.expect(at, r"(?P<time>-?\d{1,19})(?:\.0)?")  # SavvyCAN's, in microseconds
        return replace(_frames_format(table), ticks_per_s=1e6)
    ticks_per_s, guess = time_unit(table.header[at], _busiest_times(table, at))
    table.guesses += [guess] if guess else []
    table.expect_time(at, NUMBER)
    return replace(_frames_format(table), ticks_per_s=ticks_per_s)


def _clx000_seconds(text: str) -> float:
    """YYYYMMDDhhmmsskkk, from any of these fields on, with any separators."""
    digits = re.sub(r"\D", "", text).zfill(11)[-11:]
    day, hours, minutes, milliseconds = int(digits[:2]), int(digits[2:4]), int(digits[4:6]), int(digits[6:])
    return ((max(day - 1, 0) * 24 + hours) * 60 + minutes) * 60 + milliseconds / 1000


def clx000(head: str) -> LineFormat | None:
    if not head.lstrip().startswith("# Logger type") or not (table := find_table(head, names_frames)):
        return None
    table.expect(table.find("timestamp") or 0, rf"(?P<time>\d(?:[^{table.mark}]{{0,30}}\d))")
    if (at := table.find("type")) is not None:
        table.expect(at, "[08]|(?P<extended>[19])")  # received or sent
    table.names = [name + "hex" * (name == "id") for name in table.names]
    return replace(_frames_format(table), clock=_clx000_seconds)


def hcrl_csv(head: str) -> LineFormat | None:
    """It has no header: time, id, length, the bytes, and R or T."""
    # A row must show the whole layout, down to its closing letter, so that no other table is taken for this one.
    row = rf'^"?\d+[.,]\d+"?([,;\t|]) ?"?{HEX}{{1,8}}"?\1 ?"?[0-8]"?(?:\1 ?"?{HEX}{{1,2}}"?){{0,8}}\1 ?"?[RT]\b'
    if not (match := re.search(row, head, re.ASCII | re.MULTILINE)):
        return None
    table = CsvLayout((), ["time", "id_hex", "dlc", *(f"b{at}_hex" for at in range(8))], [match[0]], match[1])
    table.expect_time(0, NUMBER)
    return replace(_frames_format(table), key=lambda text: data_key(int(text, 16), len(text) > 4))
