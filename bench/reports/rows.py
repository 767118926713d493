"""Reading back the CSV of rows that `scan` and `run` write."""

from collections.abc import Iterator
from math import isfinite
from pathlib import Path
from typing import cast

from ...edge.detector import Row

STATES = {state.encode(): state for state in ("ok", "suspect", "attack", "warmup", "stale")}
MASKS = {tuple(b"%d" % (mask >> wheel & 1) for wheel in range(4)): mask for mask in range(16)}


def read_rows(path: Path) -> Iterator[Row]:
    """Every whole row. The header, and whatever a power cut tore, are passed over."""
    with path.open("rb") as file:
        for line in file:
            if not line.endswith(b"\n"):
                break
            try:
                time, state, *cells = line.rstrip().split(b",")
                flags, speeds_kph = cells[:4], [float(cell) if cell else None for cell in cells[4:]]
                verdict = (float(time), STATES[state], MASKS[tuple(flags)])
            except (ValueError, KeyError):
                continue
            if isfinite(verdict[0]) and len(speeds_kph) in (5, 7):  # a board's older trips have no range
                yield cast(Row, (*verdict, *speeds_kph, None, None)[:10])
