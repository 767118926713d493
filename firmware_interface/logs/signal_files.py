"""Decoded signals in a CSV or an MF4 file: a time, and a column for each signal."""

import math
import re
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import CanwardenError
from ..user_csv import CsvRows
from .blocks import Block, Notice, Unreadable, merged, until_damage
from .signal_table import (
    Messages,
    SignalTable,
    at_a_cars_pace,
    corner_columns,
    message_block,
    named_column,
    row_frames,
    with_beats,
)
from .tables import find_table
from .text import UnknownFormat
from .time_column import CLOCK, NUMBER, clock_seconds, is_time_name, time_unit

_ROWS_PER_BLOCK = 1000
_MF4_RECORDS_PER_READ = 20_000
_SAMPLE_ROWS = 400
_WORDS = {"true": 1.0, "false": 0.0} | dict.fromkeys(("", "nan", "na", "n/a", "#n/a", "null", "none"), math.nan)
_IS_NUMBER = re.compile(r"[-+]?[\d.,]+(?:[eE][-+]?\d+)?").fullmatch
# numpy and MATLAB write exponents. If that has rounded the times, the check of the clock refuses them.
_IS_TIME = re.compile(rf"(?:{NUMBER})(?:[eE][-+]?\d\d?)?").fullmatch
_IS_CLOCK = re.compile(CLOCK).fullmatch
_IS_GROUPED = re.compile(r"\d{1,3}[.,]\d{3}").fullmatch


def _names_signals(header: list[str]) -> bool:
    """Three wheels are too few, but the message then says what is missing."""
    return sum(map(bool, header)) >= 4 and any(map(is_time_name, header))


class _CsvSignals:
    def __init__(self, path: Path, lines: Iterator[str], warn: Notice) -> None:
        self.table = CsvRows(path, lines, _names_signals, "give a time column and the four wheel speeds")
        self.rows: Iterator[tuple[list[str], int]] = ((row, self.table.line) for row in self.table)
        header, opening = self.table.header, list(islice(self.rows, _SAMPLE_ROWS))
        times = [at for at, name in enumerate(header) if is_time_name(name)]
        units = [""] * len(header)
        if opening and not any(re.search(r"\d\d|^\d", cell) for cell in opening[0][0]):  # a row of units
            units = opening.pop(0)[0]
        sample, self.rows = [row for row, _ in opening], chain(opening, self.rows)
        if not sample:
            raise Unreadable("it has a header but no rows; export it again")
        self.time_at = next((at for at in times if _IS_TIME(sample[0][at])), times[0])
        if header.count(header[self.time_at]) > 1:
            raise Unreadable(f"two columns are named {header[self.time_at]}; delete one")

        columns = list(map(named_column, header, units))
        corners = {at for four in corner_columns(columns) for at in four}
        self.places = [at for at in range(len(header)) if at not in times and header[at]]
        self.places = [at for at in self.places if at in corners or self._is_numeric(row[at] for row in sample)]
        present = np.array([[bool(row[at]) for at in self.places] for row in sample])
        self.columns = with_beats([columns[at] for at in self.places], present)

        self.is_clock, self.ticks_per_s = bool(_IS_CLOCK(sample[0][self.time_at])), 1.0
        if not self.is_clock:
            busiest = max(corners or self.places or times, key=lambda at: sum(bool(row[at]) for row in sample))
            ticks = [self._seconds(row[self.time_at], line) for row, line in opening if row[busiest]]
            name = header[self.time_at]
            self.ticks_per_s, guess = time_unit(max(name, name + units[self.time_at], key=_states_unit), ticks)
            if guess:
                warn(guess)

    @staticmethod
    def _is_numeric(cells: Iterable[str]) -> bool:
        return all(_IS_NUMBER(cell) or cell.lower() in _WORDS for cell in cells)

    def _seconds(self, cell: str, line: int) -> float:
        try:
            if self.is_clock and _IS_CLOCK(cell):
                return clock_seconds(cell)
            if not self.is_clock and _IS_TIME(cell):
                return float(cell.replace(",", ".")) / self.ticks_per_s
        except ValueError:
            pass
        raise CanwardenError(f"{self.table.path}:{line}: {cell[:30]!r} is not a time; write seconds, such as 12.505")

    def _number(self, cell: str, line: int) -> float:
        try:
            return _WORDS[cell.lower()] if cell.lower() in _WORDS else float(self.table.with_point(cell))
        except ValueError:
            remedy = "write plain numbers, such as 12.5, and leave a missing value empty"
            raise CanwardenError(f"{self.table.path}:{line}: {cell[:30]!r} is not a number; {remedy}") from None

    def _numbers(self, cells: tuple[str, ...], lines: tuple[int, ...]) -> np.ndarray:
        try:
            return np.fromiter(map(float, cells), float, len(cells))
        except ValueError:
            return np.fromiter(map(self._number, cells, lines), float, len(cells))

    def _times_s(self, cells: tuple[str, ...], lines: tuple[int, ...]) -> np.ndarray:
        try:
            times_s = np.fromiter(map(float, cells), float, len(cells)) / self.ticks_per_s
        except ValueError:
            times_s = np.array([np.nan])
        if self.is_clock or not (abs(times_s) < 1e19).all():
            times_s = np.fromiter(map(self._seconds, cells, lines), float, len(cells))
        steps_s = np.diff(times_s)
        if np.count_nonzero(steps_s < 0) > 1 + len(cells) // 10:
            raise Unreadable("its rows are not in the order of time; sort them by the time column")
        # 1,005 ms may be a second, or a thousandth of one. Only the first gives rows at a car's pace.
        if self.ticks_per_s > 1 and _IS_GROUPED(cells[-1]) and len(steps_s) and 0 < np.median(steps_s) < 2e-4:
            raise Unreadable(f"its time {cells[-1]!r} seems to have a thousands separator; write times without one")
        return times_s

    def read(self, messages: Messages) -> Iterator[Block]:
        while batch := list(islice(self.rows, _ROWS_PER_BLOCK)):
            rows, lines = zip(*batch)
            cells = list(zip(*rows))
            times_s = self._times_s(cells[self.time_at], lines)
            values = {at: self._numbers(cells[self.places[at]], lines) for at in chain(*messages.values())}
            yield row_frames(messages, times_s, values)[0]


def _states_unit(name: str) -> int:
    return len(name) * is_time_name(name)


def csv_table(path: Path, head: str, stretches: Iterator[str], warn: Notice) -> SignalTable:
    if not find_table(head, _names_signals):
        raise UnknownFormat
    signals = _CsvSignals(path, _whole_lines(stretches, warn), warn)
    return SignalTable(path, signals.columns, signals.read)


def _whole_lines(stretches: Iterator[str], warn: Notice) -> Iterator[str]:
    last = ""
    for text in stretches:
        *lines, rest = text.split("\n")
        yield from lines
        last = lines[-1] if lines else last
        # Cut inside its last number, a row would still parse. Editors drop the final newline too, so compare lengths.
        if rest and _seems_cut(rest, last):
            warn(f"it is cut short in its last line ({rest[:80]!a}), which is left out")
        elif rest:
            yield rest


def _seems_cut(line: str, before: str) -> bool:
    cells, earlier = (re.split(r"[,;\t|]", each) for each in (line, before))
    return len(cells) < len(earlier) or len(cells[-1].partition(".")[0]) < len(earlier[-1].partition(".")[0])


def mf4_table(path: Path, mdf: Any, warn: Notice) -> SignalTable:
    places = [
        (group, index)
        for group, each in enumerate(mdf.groups)
        for index in range(len(each.channels))
        if each.channel_group.cycles_nr and index != mdf.masters_db.get(group)
    ]
    columns = []
    for group, index in places:
        unit = mdf.get_channel_unit(group=group, index=index)
        columns.append(named_column(mdf.groups[group].channels[index].name, unit)._replace(beat=group))
    if len(columns) < 4:
        raise Unreadable("it has no CAN_DataFrame records, and no decoded wheel speeds; export it again")
    start_s = mdf.header.start_time.timestamp()

    def read_message(key: int, members: list[int]) -> Iterator[Block]:
        group = places[members[0]][0]
        for offset in range(0, mdf.groups[group].channel_group.cycles_nr, _MF4_RECORDS_PER_READ):
            part = {"record_offset": offset, "record_count": _MF4_RECORDS_PER_READ, "ignore_invalidation_bits": True}
            signals = [mdf.get(None, *places[at], raw=True, **part) for at in members]
            values = np.column_stack([_physical(signal) for signal in signals])
            if not np.isfinite(signals[0].timestamps).all():
                raise ValueError("a time is not a number")
            kept = at_a_cars_pace(signals[0].timestamps)
            yield message_block(key, signals[0].timestamps[kept] + start_s, values[kept])

    def read(messages: Messages) -> Iterator[Block]:
        return until_damage(merged([read_message(*message) for message in messages.items()]), warn)

    return SignalTable(path, columns, read)


def _physical(signal: Any) -> np.ndarray:
    """NaN where a sample is marked invalid, or is no number."""
    samples = signal.physical(ignore_value2text_conversions=True).samples
    if samples.ndim != 1 or samples.dtype.kind not in "biuf":
        return np.full(len(samples), np.nan)
    return np.where(False if signal.invalidation_bits is None else signal.invalidation_bits, np.nan, samples)
