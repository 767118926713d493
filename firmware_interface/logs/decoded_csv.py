"""A CSV of decoded signals in SynCAN's layout, presented as frames and signals, so that it needs no DBC.

    Label,Time,ID,Signal1,Signal2,Signal3,Signal4
    0,2088.41338746,id5,0.0,0.9587

Time is in milliseconds. A row becomes a frame whose id is the number in ID, with each value as a 32-bit count of
millionths, so values must lie within about ±2,147; SynCAN's lie between 0 and 1.
"""

import re
import struct
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from pathlib import Path

from ..dbc import Dbc
from ..frames import EXTENDED_FLAG, Frame
from ..signals import SignalSpec
from .blocks import data_key
from .lines import Coding, LineFormat
from .tables import CsvLayout
from .time_column import NUMBER

STEP = 1e-6
_HEADER = re.compile(r'\s*"?label"?([,;\t]) *"?time"?\1 *"?id"?\1 *"?signal', re.IGNORECASE)


def _payload(delimiter: str, text: str) -> bytes:
    cells = text.replace('"', "").rstrip(f" {delimiter}").split(delimiter)
    try:
        return struct.pack(f"<{len(cells)}i", *(round(float(cell.replace(",", ".")) / STEP) for cell in cells))
    except (struct.error, OverflowError) as error:
        raise ValueError from error


def _seconds(text: str) -> float:
    return round(float(text.replace(",", ".")) * 1000) / 1e6


def syncan(head: str) -> LineFormat | None:
    """The log format, if these first lines have its header."""
    if not (header := _HEADER.match(head)):
        return None
    table = CsvLayout([head.lstrip().partition("\n")[0]], (), (), header[1])
    table.expect_time(1, NUMBER)
    table.expect(2, r"(?i:id)?(?P<id>\d{1,10})")
    table.cells[3] = "(?P<data>.+)"
    form = table.line_format(lambda text: data_key(int(text)), Coding(partial(_payload, header[1]), r"\d", 10))
    return replace(form, clock=_seconds)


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
