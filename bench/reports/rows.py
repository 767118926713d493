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
                time, state, *flags, speed, fl, fr, rl, rr = line.rstrip().split(b",")
                speeds_kph = [float(cell) if cell else None for cell in (speed, fl, fr, rl, rr)]
                verdict = (float(time), STATES[state], MASKS[tuple(flags)])
            except (ValueError, KeyError):
                continue
            if isfinite(verdict[0]):
                yield cast(Row, (*verdict, *speeds_kph))
