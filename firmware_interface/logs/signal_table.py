"""A table of decoded signals, presented as frames and a DBC, so that the one engine and every verb can take it.

Columns that differ only in the corner of the car share a message, and every other column has one of its own. A
message's id comes from its columns' names and units, so a bundle made from one table fits the next of its kind.
"""

import re
import zlib
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..dbc import Dbc
from ..errors import CanwardenError
from ..frames import EXTENDED_FLAG
from ..signals import SignalSpec
from ..units import unit_name
from ..wheel_names import corner_sets
from .blocks import Block, Keys

MAX_COLUMNS = 10_000
_WHEELS, _CORNERS = "TABLE_WHEEL_SPEEDS", "TABLE_CORNERS"  # names of messages; a lone set of four is the wheels
_FASTEST_PERIOD_S, _THINNED_PERIOD_S = 0.003, 0.01
_STEP = 1e-5  # of a 32-bit field, which then holds about ±21,000
_NO_READING = 2**31 - 1
_FIRST_ID = 0x1E00_0000  # no J1939 message lies from here on


class Column(NamedTuple):
    name: str
    unit: str = ""
    beat: Hashable = None  # columns with the same beat have their values at the same times


def named_column(header: str, unit: str = "") -> Column:
    """The unit may be in brackets, or be the end of the name: FL [km/h], fl_kph, v_fl_m_s."""
    if bracketed := re.fullmatch(r"(.{1,200}?)[\[(](?!\d+[\])])([^\[(]*)[\])]", header):
        return Column(bracketed[1].strip(), bracketed[2].strip())
    parts = re.split(r"[ _]+|(?<=[a-z])(?=[A-Z])", header)
    endings = ("/".join(parts[-2:]), "".join(parts[-3:]), parts[-1]) if len(parts) > 1 else ()
    return Column(header, unit.strip(" []()") or next(filter(None, map(unit_name, endings)), ""))


def identifier(name: str) -> str:
    """A column's name as a DBC may hold it."""
    return re.sub(r"^(?=\d|$)", "_", re.sub(r"\W+", "_", name, flags=re.ASCII).strip("_"))


def is_table_wheel(name: str) -> bool:
    """Whether this MESSAGE.SIGNAL is a table's column for one corner of the car."""
    return bool(re.match(rf"(?:{_WHEELS}|{_CORNERS})\w*\.", name))


def signal_name(header: str) -> str:
    """What the column with this header is called in the table's DBC. A full MESSAGE.SIGNAL stays as it is."""
    return header if is_table_wheel(header) else identifier(named_column(header).name)


def _identifiers(columns: Sequence[Column]) -> list[str]:
    names = [identifier(column.name) for column in columns]
    for ending in (lambda at: identifier(columns[at].unit), lambda at: f"column{at + 1}"):
        counts = Counter(names)
        names = [f"{name}_{ending(at)}" if counts[name] > 1 else name for at, name in enumerate(names)]
    return names


def corner_columns(columns: Sequence[Column]) -> list[list[int]]:
    """The places of each set of four columns that have one name, but for the corner."""
    places = {
        SignalSpec(name=f".{name}", key=0, message_bytes=4, start_bit=0, bits=32, byte_order="little"): at
        for at, name in enumerate(_identifiers(columns))
    }
    return [[places[spec] for spec in four] for four in corner_sets(places)]


def _specs(message: str, key: int, signals: Sequence[tuple[str, str]]) -> Iterator[SignalSpec]:
    for place, (name, unit) in enumerate(signals):
        yield SignalSpec(
            name=f"{message}.{name}",
            key=key,
            message_bytes=4 * len(signals),
            start_bit=32 * place,
            bits=32,
            byte_order="little",
            signed=True,
            scale=_STEP,
            unit=re.sub(r'["\\\s]', "", unit),
            invalid_raws=(_NO_READING,),
        )


Messages = dict[int, list[int]]  # by key: the places of its columns


class SignalTable:
    def __init__(self, path: Path, columns: Sequence[Column], read: Callable[[Messages], Iterator[Block]]) -> None:
        if len(columns) > MAX_COLUMNS:
            raise CanwardenError(f"{path}: it has over {MAX_COLUMNS:,} signals; export only those that are needed")
        self.names, self._read = _identifiers(columns), read
        fours, groups = corner_columns(columns), defaultdict(list)
        homes = {at: (number, corner) for number, four in enumerate(fours) for corner, at in enumerate(four)}
        # The wheels come last, so that the context of the same moment is known when they are judged.
        for at in sorted(range(len(columns)), key=lambda at: homes.get(at, (-1, 0))):
            groups[(homes[at][0], columns[at].beat) if at in homes else at].append(at)
        self._messages: Messages = {}
        specs: dict[str, list[SignalSpec]] = {}  # by the name of their message
        for places in groups.values():
            signals = [(self.names[at], columns[at].unit) for at in places]
            key = EXTENDED_FLAG | _FIRST_ID | zlib.crc32(ascii(signals).encode()) >> 8
            while key in self._messages:
                key += 1
            self._messages[key] = places
            name = (_WHEELS if len(fours) == 1 else _CORNERS) if places[0] in homes else signals[0][0]
            if name in specs:  # the id tells them apart
                name = f"{name}_{key ^ EXTENDED_FLAG:X}"
            specs[name] = list(_specs(name, key, signals))
        self.dbc = Dbc(path, {spec.name: spec for own in specs.values() for spec in own}, frozenset(self._messages))

    def blocks(self, keys: Keys) -> Iterator[Block]:
        return self._read({key: places for key, places in self._messages.items() if keys is None or key in keys})


def at_a_cars_pace(times_s: np.ndarray) -> np.ndarray:
    """Which samples to keep. Measuring tools resample to 1 kHz or more, which from a car would be a flood of frames."""
    if not 0 < np.diff(times_s).clip(0, 0.25).sum() < _FASTEST_PERIOD_S * (len(times_s) - 1):
        return np.arange(len(times_s))
    return np.flatnonzero(np.diff(np.floor(times_s / _THINNED_PERIOD_S + 0.01), prepend=np.nan))


def message_block(key: int, times_s: np.ndarray, values: np.ndarray) -> Block:
    """A frame for each row of `values`. NaN, and a number that the field cannot hold, become "no reading"."""
    with np.errstate(over="ignore"):
        steps = np.rint(values / _STEP)
    raws = np.ascontiguousarray(np.where(abs(steps) < _NO_READING - 1, steps, _NO_READING), "<i4")
    payloads = raws.view(f"V{4 * raws.shape[1]}")[:, 0].astype(object)
    return Block(times_s, np.full(len(raws), key), payloads, np.full(len(raws), "", object))


def row_frames(messages: Messages, times_s: np.ndarray, values: dict[int, np.ndarray]) -> tuple[Block, np.ndarray]:
    """The frames of a table's rows, and the row of each. A row has no frame of a message for which it has no value."""
    blocks, rows = [Block.blank(0)], [np.empty(0, int)]
    for key, places in messages.items():
        matrix = np.column_stack([values[at] for at in places])
        filled = np.flatnonzero(~np.isnan(matrix).all(1))
        rows.append(filled[at_a_cars_pace(times_s[filled])])
        blocks.append(message_block(key, times_s[rows[-1]], matrix[rows[-1]]))
    order = np.argsort(all_rows := np.concatenate(rows), kind="stable")
    return Block.joined(blocks).where(order), all_rows[order]


def with_beats(columns: Sequence[Column], present: np.ndarray) -> list[Column]:
    """Tools leave a cell empty where a row belongs to another message. `present` is [row, column], of a sample."""
    beaten = list(columns)
    for four in corner_columns(columns):
        together = present[:, four].T.astype(float) @ present[:, four]
        for corner, at in enumerate(four):
            often = 2 * together[corner] >= np.minimum(together.diagonal(), together[corner, corner])
            beaten[at] = columns[at]._replace(beat=int(often.argmax()))
    return beaten
