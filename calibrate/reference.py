"""A reference speed, from a CSV file or a signal, lined up with the wheels."""

import csv
import math
import re
from array import array
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import numpy as np

from ..bench.series import Series
from ..firmware_interface.errors import CanwardenError
from ..firmware_interface.units import LINEAR_KPH
from ..firmware_interface.wheel_names import phrase
from .recording import Updates

MAX_BYTES = 200_000_000
MAX_GAP_S = 1.5  # a satellite receiver may report only once a second
MAX_LAG_S = 1.0
MIN_SECONDS = 5.0
_TITLE_LINES = 20
_SPEED_HEADERS = {"km/h": r"kph|kmph|kmh|km h", "mph": r"mph", "m/s": r"mps|m s"}
_LAYOUT = "it needs a header with the columns `time` (seconds, on the log's clock) and `speed_kph`"


def _columns(header: list[str]) -> tuple[int, int, float] | None:
    """Where the time and the speed are, and the km/h in one unit of that speed."""
    names = [phrase(cell) for cell in header]
    times = [at for at, name in enumerate(names) if re.fullmatch(r"(time|timestamp|time stamp|t)( s| sec)?", name)]
    speeds = [
        (at, LINEAR_KPH[unit])
        for at, name in enumerate(names)
        for unit, pattern in _SPEED_HEADERS.items()
        if re.fullmatch(f"speed ({pattern})", name)
    ]
    return (times[0], *speeds[0]) if len(times) == len(speeds) == 1 else None


def _samples(path: Path, lines: Iterator[str]) -> Iterator[tuple[float, float]]:
    header_line = 0
    for line in islice(lines, _TITLE_LINES):
        header_line += 1
        headers = {delimiter: next(csv.reader([line], delimiter=delimiter), []) for delimiter in ",;\t|"}
        delimiter, header = max(headers.items(), key=lambda item: len(item[1]))
        if columns := _columns(header):
            break
    else:
        raise CanwardenError(f"{path}: {_LAYOUT}, each once, saved as UTF-8")
    time_at, speed_at, kph_per_unit = columns
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    for row in reader:
        if not any(map(str.strip, row)) or row[0].startswith("#") or row == header:
            continue
        where = f"{path}:{header_line + reader.line_num}"
        if len(row) <= max(time_at, speed_at) or any(map(str.strip, row[len(header) :])):
            raise CanwardenError(f"{where}: {len(row)} cells under a header of {len(header)}; mend or delete the line")
        cells = [row[at].strip() for at in (time_at, speed_at)]
        if cells[1].lower() in ("", "nan", "na", "n/a", "null"):  # no fix
            continue
        try:  # where commas do not part the cells, one in a number is its decimal mark
            time_s, speed = (float(cell if delimiter == "," else cell.replace(",", ".")) for cell in cells)
        except ValueError:
            time_s = speed = math.nan
        if not (math.isfinite(time_s) and abs(speed * kph_per_unit) < 1000):
            raise CanwardenError(
                f"{where}: {cells[0][:30]!r} and {cells[1][:30]!r} are not a time and a speed; "
                "write plain numbers, such as 12.5"
            )
        yield time_s, abs(speed) * kph_per_unit


def read_reference_csv(path: Path) -> Series:
    """Times in seconds and speeds in km/h, in order of time."""
    numbers = array("d")
    try:
        if path.stat().st_size > MAX_BYTES:
            raise CanwardenError(f"{path}: it is over the limit of {MAX_BYTES // 10**6} MB; keep only the logs' span")
        with path.open(encoding="utf-8-sig", errors="replace", newline="") as file:
            for sample in _samples(path, file):
                numbers.extend(sample)
    except OSError as error:
        raise CanwardenError(f"{path}: {error.strerror}; give --reference a CSV file or a signal's name") from error
    except csv.Error as error:
        raise CanwardenError(f"{path}: not valid CSV ({error}); {_LAYOUT}") from error
    if not numbers:
        raise CanwardenError(f"{path}: it has no speeds under its header; give a file that covers the logs")
    times_s, first = np.unique(np.asarray(numbers)[::2], return_index=True)
    return times_s, np.asarray(numbers)[1::2][first]


def interpolated(series: Series, at_s: np.ndarray) -> np.ndarray:
    """The series between its samples; NaN outside it and in its gaps."""
    times_s, values = series
    if len(times_s) < 2:
        return np.full(len(at_s), np.nan)
    after = np.searchsorted(times_s, at_s).clip(1, len(times_s) - 1)
    between = np.interp(at_s, times_s, values, left=np.nan, right=np.nan)
    return np.where(times_s[after] - times_s[after - 1] <= MAX_GAP_S, between, np.nan)


def speed_ratio(updates: Updates, kph: np.ndarray, min_seconds: float = MIN_SECONDS) -> float | None:
    """The factor from the wheels' speed to `kph`, if the two rise and fall together."""
    rows = (kph > 3) & (updates.speed_kph > 0)
    if updates.seconds(rows) < min_seconds:
        return None
    rows &= kph >= 0.5 * np.quantile(kph[rows], 0.9)  # resolution and lag matter least at speed
    ratios = kph[rows] / updates.speed_kph[rows]
    ratio = float(np.median(ratios))
    return ratio if np.median(abs(ratios / ratio - 1)) < 0.04 else None


def aligned(reference: Series, at_s: np.ndarray, updates: Updates) -> tuple[np.ndarray, float]:
    """The reference at each update, moved by the delay that fits best, and that delay."""

    def misfit(lag_s: float) -> float:
        kph = interpolated(reference, at_s[rows] + lag_s)
        errors = kph - speed_kph * (np.nansum(kph) / max(speed_kph[~np.isnan(kph)].sum(), 1e-9))
        return float(np.nanmean(abs(errors))) * (1 + 0.1 * abs(lag_s))  # steady driving shows no delay: prefer none

    inside = ~np.isnan(interpolated(reference, at_s - MAX_LAG_S) + interpolated(reference, at_s + MAX_LAG_S))
    rows = np.flatnonzero(inside & ~np.isnan(interpolated(reference, at_s)))
    rows = rows[:: len(rows) // 5000 + 1]
    speed_kph = updates.speed_kph[rows]
    lag_s = min(np.linspace(-MAX_LAG_S, MAX_LAG_S, 101).tolist(), key=misfit) if len(rows) > 50 else 0.0
    return interpolated(reference, at_s + lag_s), lag_s
