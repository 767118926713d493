"""Rows as CSV text: one at a time for a live bus, and many at once for a log."""

from collections.abc import Sequence
from functools import cache
from itertools import chain

import numpy as np

from .detector import Row

CSV_HEADER = "time,state,fl,fr,rl,rr,speed_kph,fl_kph,fr_kph,rl_kph,rr_kph,low_kph,high_kph\n"

_FLAGS = tuple("".join(f",{mask >> wheel & 1}" for wheel in range(4)) for mask in range(16))  # by mask
# Filling in one of these is a good deal faster than an f-string.
_LINES = tuple(f"%.6f,%s{flags}" + ",%.3f" * 7 + "\n" for flags in _FLAGS)
_FEW_ROWS = 200  # for fewer, setting up the arrays costs more than it saves
_TOP_KPH = 999
_TOP_TIME_S = 2**52 / 1e6  # up to here, a float holds the microseconds and a half


def csv_line(row: Row) -> str:
    """One row as a line of the CSV, newline included."""
    time_s, state, untrusted, kph, fl, fr, rl, rr, low, high = row
    if kph is not None:
        return _LINES[untrusted] % (time_s, state, kph, fl, fr, rl, rr, low, high)
    cells = "".join("," if wheel is None else f",{wheel:.3f}" for wheel in (None, fl, fr, rl, rr, None, None))
    return f"{time_s:.6f},{state}{_FLAGS[untrusted]}{cells}\n"


@cache
def _texts(template: str, count: int = 1000) -> np.ndarray:
    """The numbers below `count` as text, to look up. An empty text follows them."""
    return np.array([*(template % number for number in range(count)), ""], "S")


def _rounded(values: np.ndarray, decimals: int) -> np.ndarray:
    """In units of the last decimal, rounded as printing rounds them."""
    scaled = values * 10.0**decimals
    units = np.rint(scaled)
    # The product is itself rounded, so one that ends in a half may have come from either side of it.
    if (halves := abs(scaled - units) == 0.5).any():
        distinct, which = np.unique(values[halves], return_inverse=True)
        units[halves] = np.array([int(f"{value:.{decimals}f}".replace(".", "")) for value in distinct.tolist()])[which]
    return units.astype(np.int64)


def _time_pieces(times_s: np.ndarray) -> list[np.ndarray]:
    seconds, micro = np.divmod(_rounded(times_s, 6), 1_000_000)
    distinct, which = np.unique(seconds, return_inverse=True)
    whole = np.array(list(map(str, distinct.tolist())), "S")[which]
    return [whole, _texts(".%03d")[micro // 1000], _texts("%03d")[micro % 1000]]


def _speed_pieces(kph: np.ndarray) -> list[np.ndarray]:
    absent = np.isnan(kph)
    whole, part = np.divmod(_rounded(np.where(absent, 0, abs(kph)), 3), 1000)
    whole[absent] = part[absent] = -1
    pieces = np.array([b",", b",-"]).take(np.signbit(kph)), _texts("%d").take(whole), _texts(".%03d").take(part)
    return [piece[:, column] for column in range(kph.shape[1]) for piece in pieces]


def csv_text(rows: Sequence[Row]) -> str:
    """The lines of many rows. Printing floats is slow, so their digits are looked up, a column at a time."""
    if len(rows) >= _FEW_ROWS:
        cells, width = list(chain.from_iterable(rows)), len(rows[0])
        states = np.array(cells[1::width], "S")
        del cells[1::width]
        numbers = np.fromiter(cells, float, len(cells)).reshape(len(rows), -1)  # None becomes NaN
        times_s, masks, kph = numbers[:, 0], numbers[:, 1].astype(int), numbers[:, 2:]
        if not (np.signbit(times_s).any() or times_s.max() > _TOP_TIME_S or (abs(kph) > _TOP_KPH).any()):
            comma, newline = (np.full(len(rows), mark) for mark in (b",", b"\n"))
            flags = np.array(_FLAGS, "S")[masks]
            lines = np.rec.fromarrays([*_time_pieces(times_s), comma, states, flags, *_speed_pieces(kph), newline])
            return lines.tobytes().translate(None, b"\0").decode()  # numpy pads short texts with zeros
    return "".join(map(csv_line, rows))
