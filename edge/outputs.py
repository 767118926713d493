"""Rows as CSV text."""

from .detector import Row

CSV_HEADER = "time,state,fl,fr,rl,rr,speed_kph,fl_kph,fr_kph,rl_kph,rr_kph\n"

_FLAGS = tuple(",".join(str(mask >> wheel & 1) for wheel in range(4)) for mask in range(16))


def _cell(kph: float | None) -> str:
    return "" if kph is None else f"{kph:.3f}"


def csv_line(row: Row) -> str:
    """One row as a line of the CSV, newline included."""
    time_s, state, untrusted, *speeds = row
    return f"{time_s:.6f},{state},{_FLAGS[untrusted]},{','.join(map(_cell, speeds))}\n"
