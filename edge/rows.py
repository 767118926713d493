"""Rows as CSV text."""

from .detector import Row

CSV_HEADER = "time,state,fl,fr,rl,rr,speed_kph,fl_kph,fr_kph,rl_kph,rr_kph,low_kph,high_kph\n"

# By mask of untrusted wheels. Filling in one of these is a good deal faster than an f-string.
_STARTS = tuple("%.6f,%s," + ",".join(str(mask >> wheel & 1) for wheel in range(4)) for mask in range(16))
_LINES = tuple(start + ",%.3f" * 7 + "\n" for start in _STARTS)


def csv_line(row: Row) -> str:
    """One row as a line of the CSV, newline included."""
    time_s, state, untrusted, kph, fl, fr, rl, rr, low, high = row
    if kph is not None:
        return _LINES[untrusted] % (time_s, state, kph, fl, fr, rl, rr, low, high)
    cells = "".join("," if wheel is None else f",{wheel:.3f}" for wheel in (None, fl, fr, rl, rr, None, None))
    return f"{_STARTS[untrusted] % (time_s, state)}{cells}\n"
