"""A CSV of decoded signals in SynCAN's layout, presented as frames and signals, so that it needs no DBC.

    Label,Time,ID,Signal1,Signal2,Signal3,Signal4
    0,2088.41338746,id5,0.0,0.9587

Time is in milliseconds. A row becomes a frame whose id is the number in ID, with each value as a 32-bit count of
millionths, so values must lie within about ±2,147; SynCAN's lie between 0 and 1.
"""

import re
import struct
from collections.abc import Iterable
from pathlib import Path

from ..dbc import Dbc
from ..frames import EXTENDED_FLAG, Frame
from ..signals import SignalSpec
from .blocks import data_key
from .tables import Cells, TableFormat

STEP = 1e-6
MAX_COLUMNS = 16  # fills a 64-byte frame
_HEADER = re.compile(r'\s*"?label"?([,;\t]) *"?time"?\1 *"?id"?\1 *"?signal', re.IGNORECASE)


def _payload(cells: Cells) -> bytes:
    while not cells[-1].strip():
        cells = cells[:-1]
    if not 3 < len(cells) <= 3 + MAX_COLUMNS:
        raise ValueError
    try:
        return struct.pack(f"<{len(cells) - 3}i", *(round(float(cell) / STEP) for cell in cells[3:]))
    except struct.error as error:
        raise ValueError from error


def _seconds(cells: Cells) -> float:
    return round(float(cells[1]) * 1000) / 1e6  # rounding also refuses NaN and infinity


def syncan(head: str) -> TableFormat | None:
    """The log format, if these first lines have its header."""
    if not (header := _HEADER.match(head)):
        return None
    return TableFormat(
        delimiter=header[1],
        header=[head.lstrip().partition("\n")[0]],
        identity=lambda cells: cells[2],
        key=lambda name: data_key(int(name.strip().lower().removeprefix("id"))),
        seconds=_seconds,
        payload=_payload,
    )


def is_decoded_csv(path: Path) -> bool:
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        return syncan(file.read(200)) is not None


def decoded_signals(path: Path, frames: Iterable[Frame]) -> Dbc:
    """What a DBC would say of the frames of such a file: id5.Signal1 and so on."""
    sizes: dict[int, int] = {}
    for _, key, payload in frames:
        sizes.setdefault(key, len(payload))
    specs = (
        SignalSpec(
            name=f"id{key & ~EXTENDED_FLAG}.Signal{column + 1}",
            key=key,
            message_bytes=size,
            start_bit=32 * column,
            bits=32,
            byte_order="little",
            signed=True,
            scale=STEP,
            minimum=0.0,
            maximum=1.0,
        )
        for key, size in sorted(sizes.items())
        for column in range(size // 4)
    )
    return Dbc(path, {spec.name: spec for spec in specs}, frozenset(sizes))
