"""The four wheels' speeds as one table, and what follows from it: the car's speed, its turns and its acceleration."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..bench.series import Series, held, to_values
from ..firmware_interface.signals import SignalSpec

GAP_S = 0.25  # six frames at the slowest rate in use, so more than jitter or a lost frame
Raws = Mapping[str, Series]  # raw values, by MESSAGE.SIGNAL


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

    def scaled(self, factors: float | Sequence[float] | np.ndarray) -> "Updates":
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

    def seconds(self, rows: np.ndarray | np.bool_ | slice = slice(None)) -> float:
        return float(self.steps_s[rows].sum())

    @cached_property
    def steps_s(self) -> np.ndarray:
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
    def top_kph(self) -> float:
        """The highest speed, by the second slowest wheel: one may lock, and two may spin."""
        return float(np.sort(self.smooth_kph, axis=1)[:, 1].max(initial=0))

    @cached_property
    def lateral_kph(self) -> np.ndarray:
        """By how much the right rear wheel outruns the left."""
        return self.smooth_kph[:, 3] - self.smooth_kph[:, 2]

    @cached_property
    def acceleration_kph_s(self) -> np.ndarray:
        return self.slope(np.minimum(self.kph[:, :2].mean(1), self.kph[:, 2:].mean(1)))


def wheel_updates(raws: Raws, wheels: Sequence[SignalSpec]) -> Updates:
    """The wheels in the DBC's own unit."""
    return joined([signal_values(spec, raws) for spec in wheels])


def signal_values(spec: SignalSpec, raws: Raws) -> Series:
    times_s, raw = raws[spec.name]
    return times_s, to_values(spec, raw)


def joined(series: Sequence[Series]) -> Updates:
    """Wheels in several messages are read when the last of them has come."""
    if not all(len(times_s) for times_s, _ in series):
        return Updates(np.empty(0), np.empty((0, 4)))

    def lag_s(at_s: np.ndarray) -> float:
        return sum(float(np.median(np.nan_to_num(at_s - held((own, own), at_s), nan=GAP_S))) for own, _ in series)

    times_s = min((times_s for times_s, _ in series), key=lag_s)
    # Frames that share a timestamp are still separate updates.
    values = np.column_stack(
        [own if np.array_equal(at_s, times_s) else sampled((at_s, own), times_s) for at_s, own in series]
    )
    return Updates(times_s, values).where(~np.isnan(values).any(1))
