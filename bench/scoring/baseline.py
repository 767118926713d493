"""The plain rules that an engineer would write first. They show what a detector adds."""

from array import array
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from ...firmware_interface.frames import Frame
from ..attacks.victims import Guarded
from ..series import Series, held, read_series

HOLD_S = 0.5
APART_KPH = 3.0  # what an honest wheel reaches in a tight turn
WINDOW_S, RATE_MARGIN = 0.25, 1.5
IsClean = Callable[[np.ndarray], np.ndarray]  # which of these times are free of attacks
_LEARNT = "It takes its limits from the unforged frames of this very driving, so it can raise no false alarm here."


class PlainRule:
    """`read` takes what it needs from frames. `learn` is given such readings before `alarm` is."""

    text: str

    def __init__(self, guarded: Guarded) -> None:
        self.guarded = guarded

    def read(self, frames: Iterable[Frame]) -> Any:
        return read_series(frames, self.guarded.specs)

    def learn(self, readings: Any, is_clean: IsClean) -> None:
        """Set the limits, if it has any to set."""

    def _broken_s(self, readings: Any) -> Iterable[np.ndarray]:
        raise NotImplementedError

    def alarm(self, readings: Any, steps_s: np.ndarray) -> np.ndarray:
        broken_s = np.sort(np.concatenate([np.empty(0), *self._broken_s(readings)]))
        return steps_s - held((broken_s, broken_s), steps_s) <= HOLD_S


class _Median(PlainRule):
    text = f"A wheel is more than {APART_KPH:g} km/h from the median of the four."

    def _broken_s(self, readings: dict[str, Series]) -> Iterable[np.ndarray]:
        times_s = next(iter(readings.values()))[0]
        wheels = np.stack([held(series, times_s) for series in readings.values()])
        kph_per_unit = self.guarded.wheels.kph_per_unit if self.guarded.wheels else 1.0
        yield times_s[abs(wheels - np.median(wheels, 0)).max(0) * kph_per_unit > APART_KPH]


class _RangeAndStep(PlainRule):
    text = f"A signal leaves its range, or steps further between two frames than it ever does. {_LEARNT}"

    def learn(self, readings: dict[str, Series], is_clean: IsClean) -> None:
        self.limits = {}
        for name, (times_s, values) in readings.items():
            if (clean := is_clean(times_s)).any():
                steps = abs(np.diff(values))[clean[1:] & clean[:-1]]
                self.limits[name] = values[clean].min(), values[clean].max(), steps.max(initial=0)

    def _broken_s(self, readings: dict[str, Series]) -> Iterable[np.ndarray]:
        for name, (low, high, step) in self.limits.items():
            times_s, values = readings[name]
            yield times_s[(values < low) | (values > high) | (abs(np.diff(values, prepend=values[:1])) > step)]


def _recent_frames(times_s: np.ndarray) -> np.ndarray:
    return np.arange(1, len(times_s) + 1) - np.searchsorted(times_s, times_s - WINDOW_S)


class _AllowList(PlainRule):
    text = f"An id or a length is new, or an id has {RATE_MARGIN:g} times its most frames in {WINDOW_S:g} s. {_LEARNT}"

    def read(self, frames: Iterable[Frame]) -> dict[tuple[int, int], np.ndarray]:
        times_s: dict[tuple[int, int], array] = defaultdict(lambda: array("d"))
        for time_s, key, payload in frames:
            times_s[key, len(payload)].append(time_s)
        return {sort: np.sort(each) for sort, each in times_s.items()}

    def learn(self, readings: dict[tuple[int, int], np.ndarray], is_clean: IsClean) -> None:
        self.most = {sort: _recent_frames(at_s)[is_clean(at_s)].max(initial=0) for sort, at_s in readings.items()}

    def _broken_s(self, readings: dict[tuple[int, int], np.ndarray]) -> Iterable[np.ndarray]:
        for sort, times_s in readings.items():
            yield times_s[_recent_frames(times_s) > RATE_MARGIN * self.most.get(sort, 0)]


def plain_rule(guarded: Guarded) -> PlainRule:
    return (_Median if guarded.wheels else _RangeAndStep if guarded.specs else _AllowList)(guarded)
