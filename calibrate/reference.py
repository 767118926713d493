"""A speed that does not come from the DBC's wheels: from a CSV file, a signal or OBD-II replies."""

import re
from array import array
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..bench.series import Series
from ..firmware_interface.errors import CanwardenError
from ..firmware_interface.frames import frame_key
from ..firmware_interface.units import LINEAR_KPH
from ..firmware_interface.user_csv import CsvRows, open_lines
from ..firmware_interface.wheel_names import phrase
from .context import robust_line
from .recording import Recording
from .updates import Updates

MAX_GAP_S = 1.5  # a satellite receiver may report only once a second
OBD_GAP_S = 5.0  # a dongle asks for one value after another
MAX_LAG_S = 1.0
MIN_SECONDS = 5.0
MAX_BIAS_KPH = 6.0  # a dashboard reads up to this much high, on purpose
OBD = "the OBD-II replies"
OBD_KEYS = frozenset([*range(0x7E8, 0x7F0), *(frame_key(0x18DAF100 + unit, True) for unit in range(256))])
_OBD_SPEED = (3, 0x41, 0x0D)  # three bytes: a reply of service 01, PID 0D, and the speed in km/h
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
    rows = CsvRows(path, lines, _columns, f"{_LAYOUT}, each once")
    time_at, speed_at, kph_per_unit = _columns(rows.header) or (0, 0, 0)
    for row in rows:
        if row[speed_at].lower() in ("", "nan", "na", "n/a", "null"):  # no fix
            continue
        time_s, kph = rows.number(row[time_at]), abs(rows.number(row[speed_at])) * kph_per_unit
        if not (abs(time_s) < 1e12 and kph < 1000):
            raise CanwardenError(f"{rows.where}: {time_s:g} s and {kph:g} km/h are no time and speed; mend the line")
        yield time_s, kph


def read_reference_csv(path: Path) -> Series:
    """Times in seconds and speeds in km/h, in order of time."""
    numbers = array("d")
    with open_lines(path, "give --reference a CSV file or a signal's name") as lines:
        for sample in _samples(path, lines):
            numbers.extend(sample)
    if not numbers:
        raise CanwardenError(f"{path}: it has no speeds under its header; give a file that covers the logs")
    times_s, first = np.unique(np.asarray(numbers)[::2], return_index=True)
    return times_s, np.asarray(numbers)[1::2][first]


def obd_kph(recording: Recording, updates: Updates) -> np.ndarray:
    """At each update, the speed that a control unit told a scan tool or a dongle. NaN where none asked."""
    replies: list[Series] = [(np.empty(0), np.empty(0))]
    for key in sorted(OBD_KEYS & recording.frames_by_key.keys()):
        times_s, payloads = recording.message(key, 4)
        rows = (payloads[:, :3] == _OBD_SPEED).all(1) & (payloads[:, 3] < 0xFF)
        replies.append((times_s[rows], payloads[rows, 3].astype(float)))
    return aligned(max(replies, key=lambda reply: len(reply[0])), updates.times_s, updates, OBD_GAP_S)[0]


def file_kph(reference: Series, recording: Recording, updates: Updates) -> tuple[np.ndarray, float]:
    """A reference that is on the logs' own clock at each update, and its delay."""
    at_s = recording.log_times_s(updates.times_s)
    kph, lag_s = aligned(reference, at_s, updates)
    if np.isnan(kph).all():
        raise CanwardenError(
            f"--reference: its times run from {reference[0][0]:.0f} to {reference[0][-1]:.0f} and the logs' from "
            f"{at_s.min():.0f} to {at_s.max():.0f}; give seconds on the logs' clock, with a speed at least every 1.5 s"
        )
    return kph, lag_s


def interpolated(series: Series, at_s: np.ndarray, max_gap_s: float = MAX_GAP_S) -> np.ndarray:
    """The series between its samples; NaN outside it and in its gaps."""
    times_s, values = series
    if len(times_s) < 2:
        return np.full(len(at_s), np.nan)
    after = np.searchsorted(times_s, at_s).clip(1, len(times_s) - 1)
    between = np.interp(at_s, times_s, values, left=np.nan, right=np.nan)
    return np.where(times_s[after] - times_s[after - 1] <= max_gap_s, between, np.nan)


def speed_ratio(updates: Updates, kph: np.ndarray, min_seconds: float = MIN_SECONDS) -> float | None:
    """The factor from the wheels' speed to `kph`, if the two rise and fall together."""
    rows = (kph > 3) & (updates.speed_kph > 0)
    if updates.seconds(rows) < min_seconds:
        return None
    rows &= kph >= 0.5 * np.quantile(kph[rows], 0.9)  # resolution and lag matter least at speed
    ratios = kph[rows] / updates.speed_kph[rows]
    ratio = float(np.median(ratios))
    return ratio if np.median(abs(ratios / ratio - 1)) < 0.04 else None


class SpeedFit(NamedTuple):
    """km/h = gain * (what the wheels read - zero)"""

    gain: float
    zero: float = 0.0


def speed_line(updates: Updates, kph: np.ndarray, max_bias_kph: float = MAX_BIAS_KPH) -> SpeedFit | None:
    """How `kph` follows from the wheels, if it does. It goes through zero unless it misses by `max_bias_kph`."""
    rows = kph > 3
    if updates.seconds(rows) >= MIN_SECONDS and kph[rows].std() > 3:
        gain, bias, kept = robust_line(updates.speed_kph[rows], kph[rows])
        errors = (kph - gain * updates.speed_kph - bias)[rows][kept]
        if gain > 0 and abs(bias) >= max_bias_kph and errors.std() < 0.15 * kph[rows].std():
            return SpeedFit(gain, -bias / gain)
    ratio = speed_ratio(updates, kph, min_seconds=2)
    return SpeedFit(ratio) if ratio else None


def aligned(
    reference: Series, at_s: np.ndarray, updates: Updates, max_gap_s: float = MAX_GAP_S
) -> tuple[np.ndarray, float]:
    """The reference at each update, moved by the delay that fits best, and that delay."""

    def misfit(lag_s: float) -> float:
        kph = np.interp(at_s[rows] + lag_s, *reference)
        errors = kph - wheels @ np.linalg.lstsq(wheels, kph, rcond=None)[0]
        return float(abs(errors).mean()) * (1 + 0.1 * abs(lag_s))  # steady driving shows no delay: prefer none

    around = sum(interpolated(reference, at_s + lag_s, max_gap_s) for lag_s in (-MAX_LAG_S, 0, MAX_LAG_S))
    rows = np.flatnonzero(~np.isnan(around))
    rows = rows[:: len(rows) // 5000 + 1]
    wheels = np.column_stack([updates.speed_kph[rows], np.ones(len(rows))])
    lag_s = min(np.linspace(-MAX_LAG_S, MAX_LAG_S, 101).tolist(), key=misfit) if len(rows) > 50 else 0.0
    return interpolated(reference, at_s + lag_s, max_gap_s), lag_s
