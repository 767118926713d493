"""Logs that are CSV tables, as their tools write them and as spreadsheets save them again."""

import csv
import re
from base64 import b64decode
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from operator import itemgetter
from typing import Any

from ..memo import Memo
from .blocks import Block, Keys, Parser, Unreadable, data_key, if_wanted

_DELIMITERS = ",;\t|"
_MOST_LINES_ABOVE_HEADER = 30
_FLAGS = {"0": False, "false": False, "1": True, "true": True}
# An exponent or a thousands separator means that a spreadsheet has rounded the time, or made it ambiguous.
_TIME = re.compile(r"\s*-?\d{1,19}(?:[.,]\d*)?\s*|\s*\d(?:[.,]\d*)?e-\d\d\s*", re.ASCII)

Cells = list[str]


def _rows(lines: Sequence[str], delimiter: str) -> Any:
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True)


def _number(cell: str) -> float:
    if not _TIME.fullmatch(cell):
        raise ValueError
    return float(cell.replace(",", "."))


def _whole(cell: str) -> int:
    return int(cell.removesuffix(".0"))  # as pandas writes a column of whole numbers that has a gap


def _flag(cell: str) -> bool:
    return _FLAGS[cell.strip().lower().removesuffix(".0")]


def _byte_cells(cells: Cells, length: str, places: Sequence[int]) -> bytes:
    size = _whole(length)
    payload = bytes([int(cells[place], 16) for place in places[:size]])
    if len(payload) != size:
        raise ValueError
    return payload


@dataclass(frozen=True, kw_only=True)
class TableFormat:
    """Each function raises an error for a damaged row."""

    delimiter: str
    header: Sequence[str] = ()  # the lines down to the header
    identity: Callable[[Cells], Any]  # the cells that settle the key
    key: Callable[[Any], int | None]
    seconds: Callable[[Cells], float]
    payload: Callable[[Cells], bytes]
    channel: Callable[[Cells], str] = lambda _: ""

    def parser(self, keys: Keys) -> Parser:
        key_of = Memo(lambda identity: if_wanted(self.key(identity), keys))

        def parse(text: str) -> Block:
            lines = text.replace("\0", "?").split("\n")
            return self._parse(lines, key_of)._replace(traffic=lambda: self._parse(lines, Memo(self.key)).stamps())

        return parse

    def _parse(self, lines: list[str], key_of: Memo) -> Block:
        identity, seconds, payload, channel = self.identity, self.seconds, self.payload, self.channel
        rows, frames, bad_lines, done, last = _rows(lines, self.delimiter), [], list[int](), 0, None
        for cells in rows:
            try:
                key = key_of[identity(cells)]
                if key is not None:
                    frames.append((seconds(cells), key, payload(cells), channel(cells)))
                last = cells
            except (ValueError, LookupError, OverflowError):
                if "".join(cells).strip() and lines[done] not in self.header and not lines[done].startswith("# "):
                    bad_lines += range(done, min(rows.line_num, len(lines) - 1))
            done = rows.line_num
        try:
            reached_s = seconds(last) if last else None
        except (ValueError, LookupError, OverflowError):
            reached_s = None
        return Block.of(frames, reached_s, bad_lines)


def _bus(place: int) -> Callable[[Cells], str]:
    names = Memo(lambda cell: str(_whole(cell)))
    return lambda cells: names[cells[place]]


def _find_header(head: str, *needed: str) -> tuple[dict[str, int], dict[str, Any]]:
    """The place of each column and the table's layout, if a line near the top names these columns."""
    lines = head.replace("\0", "?").split("\n", _MOST_LINES_ABOVE_HEADER)[:-1]
    for number, line in enumerate(lines):
        for delimiter in filter(line.__contains__, _DELIMITERS):
            names = [re.sub(r"[\W_]", "", cell.lower()) for cell in next(_rows([line], delimiter))]
            if set(needed) <= set(names):
                if twice := [name for name in needed if names.count(name) > 1]:
                    raise Unreadable(f"two columns are named {twice[0]}; delete one")
                at = {name: place for place, name in enumerate(names)}
                channel = {"channel": _bus(at["bus"])} if "bus" in at else {}
                return at, {"delimiter": delimiter, "header": lines[: number + 1], **channel}
    return {}, {}


def cabana(head: str) -> TableFormat | None:
    at, layout = _find_header(head, "time", "addr", "data")
    if not at:
        return None
    return TableFormat(
        identity=itemgetter(at["addr"]),
        key=lambda cell: data_key(int(cell, 16) if "x" in cell.lower() else _whole(cell)),
        seconds=lambda cells: _number(cells[at["time"]]),
        payload=lambda cells: bytes.fromhex(cells[at["data"]].lower().removeprefix("0x")),
        **layout,
    )


def savvycan(head: str) -> TableFormat | None:
    at, layout = _find_header(head, "timestamp", "id", "extended", "len", "d1")
    if not at:
        return None
    places = [at.get(f"d{byte + 1}", at["d1"] + byte) for byte in range(64)]  # CAN FD rows run on past the header
    return TableFormat(
        identity=itemgetter(at["id"], at["extended"]),
        key=lambda cells: data_key(int(cells[0], 16), _flag(cells[1])),
        seconds=lambda cells: _whole(cells[at["timestamp"]]) / 1e6,
        payload=lambda cells: _byte_cells(cells, cells[at["len"]], places),
        **layout,
    )


def python_can_csv(head: str) -> TableFormat | None:
    at, layout = _find_header(head, "timestamp", "arbitrationid", "extended", "remote", "error", "dlc", "data")
    if not at:
        return None

    def key(cells: Cells) -> int | None:
        can_id, extended, remote, error = cells
        return None if _flag(remote) or _flag(error) else data_key(int(can_id, 16), _flag(extended))

    def payload(cells: Cells) -> bytes:
        data = b64decode(cells[at["data"]].strip(), validate=True)
        if len(data) < min(_whole(cells[at["dlc"]]), 8):
            raise ValueError
        return data

    return TableFormat(
        identity=itemgetter(at["arbitrationid"], at["extended"], at["remote"], at["error"]),
        key=key,
        seconds=lambda cells: _number(cells[at["timestamp"]]),
        payload=payload,
        **layout,
    )


def hcrl_csv(head: str) -> TableFormat | None:
    """It has no header: time, id, length, the bytes, and R or T."""
    # A row must show the whole layout, down to its closing letter, so that no other table is taken for this one.
    row = r'^"?\d+[.,]\d+"?([,;\t|]) ?"?[0-9A-Fa-f]{1,8}"?\1 ?"?[0-8]"?(?:\1 ?"?[0-9A-Fa-f]{1,2}"?){0,8}\1 ?"?[RT]\b'
    match = re.search(row, head, re.ASCII | re.MULTILINE)
    if not match:
        return None
    return TableFormat(
        delimiter=match[1],
        identity=itemgetter(1),
        key=lambda cell: data_key(int(cell, 16), len(cell.strip()) > 4),
        seconds=lambda cells: _number(cells[0]),
        payload=lambda cells: _byte_cells(cells, cells[2], range(3, 11)),
    )
