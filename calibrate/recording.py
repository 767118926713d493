"""The user's logs as one recording on one clock, and the wheels' updates in it."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from tqdm import tqdm

from ..bench.series import Series, held, read_raw_series, to_values
from ..firmware_interface.frames import Frame
from ..firmware_interface.logs.reader import read_log
from ..firmware_interface.signals import SignalSpec

MAX_FRAMES = 1_200_000  # of the messages that we read, in all logs: about half an hour, in 400 MB
GAP_S = 0.25  # six frames at the slowest rate in use, so more than jitter or a lost frame
SEAM_S = 10.0  # left between logs, so that no window reaches from one into the next


@dataclass(frozen=True)
class Recording:
    frames: list[Frame]
    shifts_s: Series  # from each time on, what was added to the log's own clock
    keys_by_log: dict[Path, set[int]]

    def log_times_s(self, times_s: np.ndarray) -> np.ndarray:
        return times_s - held(self.shifts_s, times_s)

    def raws(self, specs: Sequence[SignalSpec]) -> dict[str, Series]:
        return read_raw_series(self.frames, dict.fromkeys(specs))


def read_recording(
    logs: Sequence[Path], keys: Collection[int], channel: str | None, notice: Callable[[str], object]
) -> Recording:
    """Join the logs end to end, on a clock that never runs backwards."""
    frames: list[Frame] = []
    starts_s, shifts_s, keys_by_log = [], [], {}
    now_s = 0.0
    for path in logs:
        first, shift_s = len(frames), None
        stream = read_log(path, keys, channel=channel, notice=notice)
        for time_s, key, payload in tqdm(stream, path.name, unit=" frames", leave=False, delay=1, disable=None):
            if shift_s is None or not -GAP_S < time_s + shift_s - now_s < SEAM_S:
                now_s += SEAM_S
                shift_s = now_s - time_s
                starts_s.append(now_s)
                shifts_s.append(shift_s)
            now_s = max(now_s, time_s + shift_s)
            frames.append((now_s, key, payload))
            if len(frames) - first >= MAX_FRAMES // len(logs):
                notice(f"{path}: using its first {(now_s - frames[first][0]) / 60:.0f} minutes")
                break
        keys_by_log[path] = {frame[1] for frame in frames[first:]}
    return Recording(frames, (np.array(starts_s), np.array(shifts_s)), keys_by_log)


def window_mean(times_s: np.ndarray, values: np.ndarray, before_s: float, after_s: float) -> np.ndarray:
    """The mean of the samples round each time, along the first axis."""
    sums = np.concatenate([np.zeros((1, *values.shape[1:])), values.cumsum(0)])
    low, high = np.searchsorted(times_s, times_s - before_s), np.searchsorted(times_s, times_s + after_s, "right")
    return ((sums[high] - sums[low]).T / (high - low)).T


def sampled(series: Series, at_s: np.ndarray, max_age_s: float = GAP_S) -> np.ndarray:
    """The latest value at each time; NaN where that is too old."""
    return np.where(at_s - held((series[0], series[0]), at_s) <= max_age_s, held(series, at_s), np.nan)


@dataclass(frozen=True)
class Updates:
    """One row for each update in which all four wheels have a reading."""

    times_s: np.ndarray
    kph: np.ndarray  # [row, wheel]

    def where(self, rows: np.ndarray) -> "Updates":
        return Updates(self.times_s[rows], self.kph[rows])

    def scaled(self, factors: float | Sequence[float]) -> "Updates":
        return Updates(self.times_s, self.kph * np.asarray(factors))

    def smoothed(self, values: np.ndarray, width_s: float = 0.3) -> np.ndarray:
        return window_mean(self.times_s, values, width_s / 2, width_s / 2)

    def slope(self, values: np.ndarray, width_s: float = 0.6) -> np.ndarray:
        """Change per second, centred on each row."""
        later, earlier = (
            window_mean(self.times_s, np.column_stack([self.times_s, values]), *reach)
            for reach in ((0, width_s / 2), (width_s / 2, 0))
        )
        span_s, change = (later - earlier).T
        return change / np.maximum(span_s, width_s / 8)

    def seconds(self, rows: np.ndarray | slice = slice(None)) -> float:
        return float(self._steps_s[rows].sum())

    @cached_property
    def _steps_s(self) -> np.ndarray:
        steps_s = np.diff(self.times_s, prepend=self.times_s[:1])
        return np.where(steps_s > GAP_S, 0, steps_s)

    @cached_property
    def smooth_kph(self) -> np.ndarray:
        return self.smoothed(self.kph)

    @cached_property
    def speed_kph(self) -> np.ndarray:
        """A rough, smooth speed: the slower axle's, as a driven axle may spin."""
        return np.minimum(self.smooth_kph[:, :2].mean(1), self.smooth_kph[:, 2:].mean(1))

    @cached_property
    def lateral_kph(self) -> np.ndarray:
        """By how much the right rear wheel outruns the left."""
        return self.smooth_kph[:, 3] - self.smooth_kph[:, 2]

    @cached_property
    def acceleration_kph_s(self) -> np.ndarray:
        return self.slope(np.minimum(self.kph[:, :2].mean(1), self.kph[:, 2:].mean(1)))


def wheel_updates(raws: dict[str, Series], wheels: Sequence[SignalSpec]) -> Updates:
    """The wheels in the DBC's own unit. Wheels in several messages are read when the last of them has come."""
    series = [(raws[spec.name][0], to_values(spec, raws[spec.name][1])) for spec in wheels]
    if not all(len(times_s) for times_s, _ in series):
        return Updates(np.empty(0), np.empty((0, 4)))

    def lag_s(at_s: np.ndarray) -> float:
        return sum(float(np.median(np.nan_to_num(at_s - held((own, own), at_s), nan=GAP_S))) for own, _ in series)

    times_s = min((times_s for times_s, _ in series), key=lag_s)
    # Frames that share a timestamp are still separate updates.
    values = np.column_stack([own if at_s is times_s else sampled((at_s, own), times_s) for at_s, own in series])
    return Updates(times_s, values).where(~np.isnan(values).any(1))
