"""The one reader for formats that have a frame on each line.

A log's lines come in a few layouts. One line of each goes through the format's regular expression, which shows where
its fields lie. All lines that differ from it only in those fields' digits are then read at once, as a matrix of
characters. The few that remain are read one by one.
"""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ..memo import Memo
from .blocks import Block, Keys, Record
from .lines import HEX, LineFormat

_FEW_LINES = 24  # for fewer, setting up the matrix costs more than it saves
_MOST_MISSES = 8  # layouts of one line length that turn out to be rare
_PLAIN_NUMBER = re.compile(r"(-?)\d+(?:[.,](\d*))?")
# A hex digit becomes its value, so that "is a digit" is a comparison. Every other character stays apart from these.
_VALUES = bytes(
    int(chr(code), 16) if re.fullmatch(HEX, chr(code)) else code | 128 if code < 16 else code for code in range(256)
)


def _places(match: re.Match[str], group: str, pattern: str) -> list[int]:
    """Where in the line the characters lie that `pattern` finds within a group."""
    start = match.start(group)
    return [start + at for found in re.finditer(pattern, match[group] or "") for at in range(*found.span())]


class _Layout:
    """What lines must have in common with one that the format's expression has matched."""

    def __init__(self, form: LineFormat, match: re.Match[str]) -> None:
        self.match, self.fields = match, match.groupdict()
        self.time, self.id = _places(match, "time", r"\d"), _places(match, "id", HEX)
        self.data = _places(match, "data", form.coding.digits)
        spare = [at for name in self.fields if name.startswith("spare") for at in _places(match, name, r"\d")]
        self.low = np.frombuffer(bytearray(match.string.encode("ascii").translate(_VALUES)), np.uint8)
        self.reach = np.zeros_like(self.low)
        for places, base in ((self.time + spare, 10), (self.id, 16), (self.data, form.coding.base)):
            self.low[places], self.reach[places] = 0, base - 1

    def fits(self, values: np.ndarray) -> np.ndarray:
        strays = values - self.low > self.reach  # a value below `low` wraps round to a large one
        return ~strays.any(1) if strays.any() else np.ones(len(values), bool)


class LineParser:
    def __init__(self, form: LineFormat, keys: Keys) -> None:
        self.form, self.keys = form, keys
        self.lines = 0  # parsed so far
        self.key_of = Memo(lambda texts: form.frame_key(*texts))

    def parse(self, text: str) -> Block:
        """`text` is whole lines."""
        text = self.form.prepare(text)
        codes = text.encode("ascii", "replace")  # a byte for each character
        ends = np.flatnonzero(np.frombuffer(codes, np.uint8) == ord("\n"))
        starts = np.concatenate([[0], ends + 1])[:-1]
        block = Block.blank(len(ends))
        self.lines += len(ends)
        for layout, rows, values in self._layouts(codes, starts, ends - starts):
            with suppress(ValueError):  # some line is damaged, and reading them one by one will show which
                self._read_alike(layout, values, text, starts[rows], block, rows)

        rows, records, bad_lines = np.flatnonzero(np.isnan(block.times_s)), {}, []
        for row, start, end in zip(rows.tolist(), starts[rows].tolist(), ends[rows].tolist()):
            try:
                records[row] = self._read_one(text[start:end])
            except ValueError:
                if not self.form.is_harmless(text[start : end + 1]):
                    bad_lines.append(row)
        block.put(list(records), list(records.values()))
        return block.where(~np.isnan(block.times_s))._replace(bad_lines=bad_lines) if len(rows) else block

    def _read_one(self, line: str) -> Record:
        if not (match := self.form.match_frame(line)):
            raise ValueError
        field = match.groupdict().get
        key = self.key_of[match["id"], field("extended")]
        payload = self.form.payload(match["data"], field("size"))
        return self.form.seconds(match["time"]), key, payload, field("channel") or ""

    def _layouts(self, codes: bytes, starts: np.ndarray, lengths: np.ndarray) -> Iterator[tuple[_Layout, Any, Any]]:
        """Each common layout, the numbers of its lines, and their characters as _VALUES."""
        all_values = np.frombuffer(codes.translate(_VALUES), np.uint8)
        for length in np.flatnonzero(np.bincount(lengths) >= _FEW_LINES).tolist():
            rows, misses = np.flatnonzero(lengths == length), 0
            values = sliding_window_view(all_values, length)[starts[rows]]
            while len(rows) >= _FEW_LINES and misses < _MOST_MISSES:
                start = starts[rows[0]]
                if match := self.form.match_frame(codes[start : start + length].decode()):
                    layout = _Layout(self.form, match)
                    fits = layout.fits(values)
                    if fits.all():
                        yield layout, rows, values
                        break
                    yield layout, rows[fits], values[fits]
                else:
                    fits = rows == rows[0]
                misses += int(fits.sum() < _FEW_LINES)
                rows, values = rows[~fits], values[~fits]

    def _read_alike(
        self, layout: _Layout, values: np.ndarray, text: str, starts: np.ndarray, block: Block, rows: np.ndarray
    ) -> None:
        def texts(group: str, which: Any = slice(None)) -> list[str]:
            first, last = layout.match.span(group)
            return [text[start + first : start + last] for start in starts[which].tolist()]

        ids = values[:, layout.id] @ 16.0 ** np.arange(len(layout.id))
        ids = ids.astype(np.uint16) if len(layout.id) <= 4 else ids  # which numpy sorts several times as fast
        _, examples, kinds = np.unique(ids, return_index=True, return_inverse=True)
        keys = [self.key_of[id_text, layout.fields.get("extended")] for id_text in texts("id", examples)]
        wanted = np.array([self.keys is None or key in self.keys for key in keys])
        which = slice(None) if wanted.all() else wanted[kinds]
        block.payloads[rows[which]] = self._payloads(layout, values[which], lambda: texts("data", which))
        block.keys[rows] = np.array(keys)[kinds]
        block.channels[rows] = np.array(layout.fields.get("channel") or "", object)
        block.times_s[rows] = self._times_s(layout, values, lambda: texts("time"))  # last, as it marks them as read

    def _payloads(self, layout: _Layout, values: np.ndarray, texts: Callable[[], list[str]]) -> np.ndarray:
        form, data, size_text = self.form, layout.fields["data"], layout.fields.get("size")
        size = len(form.payload(data, size_text))
        if size and form.coding.base == 16 and 2 * len(form.coding.parse(data)) == len(layout.data):
            digits = values[:, layout.data[: 2 * size]]
            return np.ascontiguousarray(digits[:, ::2] << 4 | digits[:, 1::2]).view(f"V{size}")[:, 0].astype(object)
        return np.fromiter((form.payload(data, size_text) for data in texts()), object, len(values))

    def _times_s(self, layout: _Layout, values: np.ndarray, texts: Callable[[], list[str]]) -> Any:
        if self.form.field_ticks:
            fields = zip(layout.fields["time"].split(":"), self.form.field_ticks)
            weights = np.concatenate([ticks * 10.0 ** np.arange(len(field))[::-1] for field, ticks in fields])
            return values[:, layout.time] @ weights / self.form.ticks_per_s
        if not self.form.clock and (plain := _PLAIN_NUMBER.fullmatch(layout.fields["time"])):
            whole = values[:, layout.time] @ 10.0 ** np.arange(len(layout.time))[::-1]
            if whole.max() < 2**53:  # then it is exact, and one division rounds as `float` would
                number = whole / (-1.0 if plain[1] else 1.0) / 10.0 ** len(plain[2] or "")
                return self.form.start_s + number / self.form.ticks_per_s
        return list(map(self.form.seconds, texts()))
