"""Rows as CSV text."""

from ..firmware_interface.memo import Memo
from .detector import Row

CSV_HEADER = "time,state,fl,fr,rl,rr,speed_kph,fl_kph,fr_kph,rl_kph,rr_kph\n"

_FLAGS = tuple(",".join(str(mask >> wheel & 1) for wheel in range(4)) for mask in range(16))
# A sensor has only so many values, and looking one up takes a quarter of the time of formatting it.
_CELLS = Memo(lambda kph: "" if kph is None else f"{kph + 0.0:.3f}")


def csv_line(row: Row) -> str:
    """One row as a line of the CSV, newline included."""
    time_s, state, untrusted, kph, fl, fr, rl, rr = row
    speed = "" if kph is None else f"{kph:.3f}"
    return f"{time_s:.6f},{state},{_FLAGS[untrusted]},{speed},{_CELLS[fl]},{_CELLS[fr]},{_CELLS[rl]},{_CELLS[rr]}\n"
