"""Clean logs as the ticks that the signals detector would see, and the timing of their messages."""

import io
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ...bench.series import Series, held, read_series
from ...edge.frame_checks import most_ahead
from ...edge.signals.config import SPEED, MessageRate
from ...edge.signals.detector import CLOCK_STEP_S
from ...firmware_interface.errors import CanwardenError
from ...firmware_interface.frames import Frame
from .choice import Choice

Logs = Callable[[Collection[int] | None], Iterable[Iterable[Frame]]]  # from the wanted keys to each log's frames
DRIVING_FILE = "signals.driving.weights.npz"  # the clean ticks, which training needs again and a board does not
WEIGHTS_FILE = "signals.weights.npz"
MAX_HOURS = 10
ADVISED_S = 600.0
TIMEOUT_PERIODS, LEAST_TIMEOUT_S = 5, 0.1
_BREAK_S = 1000.0  # put between logs, and where a clock steps, so that no timeout spans it
_LONGEST_ROUTINE_GAP_S = 0.5  # for a fast message; a longer one is a break in the recording


class Ticks(NamedTuple):
    values: np.ndarray  # [ticks, signals]
    starts: np.ndarray  # for each tick, the first of its unbroken stretch

    def windows(self, at: np.ndarray, lags: Sequence[int] | np.ndarray) -> np.ndarray:
        """[len(at), lags, signals]. Before a stretch began its first value holds, as in the detector."""
        return self.values[np.maximum(at[:, None] - lags, self.starts[at, None])]

    @property
    def ages(self) -> np.ndarray:
        return np.arange(len(self.starts)) - self.starts

    def steps(self) -> np.ndarray:
        """Each signal's resolution."""
        return np.array([np.diff(np.unique(each)).min(initial=1) for each in self.values.T], np.float32)

    def pack(self) -> bytes:
        out = io.BytesIO()
        np.savez_compressed(out, values=self.values.T.copy(), starts=self.starts)
        return out.getvalue()

    @classmethod
    def unpack(cls, content: bytes) -> "Ticks":
        with np.load(io.BytesIO(content)) as stored:
            return cls(stored["values"].T.copy(), stored["starts"])


def draw_evenly(ticks: Ticks, at: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Ticks from `at`, drawn so that brief manoeuvres, such as parking, are not lost among idling and cruising."""
    now, before = ticks.windows(at, (0, 16)).transpose(1, 2, 0)
    cells = (now.clip(0, 1) * 7.99).astype(int) * 20 + np.rint(np.arcsinh((now - before) / 0.02)).astype(int) + 10
    weights = [(np.bincount(each)[each] + 20.0) ** -0.7 for each in cells]
    return rng.choice(at, count, p=np.mean([each / each.sum() for each in weights], axis=0))


class Driving(NamedTuple):
    ticks: Ticks  # in the DBC's units
    timeouts_s: tuple[float, ...]
    rates: tuple[MessageRate, ...]


def _one_clock(logs: Iterable[Iterable[Frame]], arrivals_s: dict[int, list[float]]) -> Iterator[Frame]:
    clock_s = driven_s = 0.0
    for frames in logs:
        last_s = np.inf
        for time_s, key, payload in frames:
            if not -CLOCK_STEP_S < time_s - last_s < _BREAK_S:
                clock_s, last_s = clock_s + _BREAK_S, time_s
            elif time_s > last_s:
                clock_s, driven_s, last_s = clock_s + (time_s - last_s), driven_s + min(time_s - last_s, 1), time_s
                if driven_s > 3600 * MAX_HOURS:
                    raise CanwardenError(f"the logs hold more than the limit of {MAX_HOURS} hours; give fewer")
            if key in arrivals_s:
                arrivals_s[key].append(clock_s)
                yield clock_s, key, payload


def _routine_gaps_s(times_s: np.ndarray) -> np.ndarray:
    gaps_s = np.diff(times_s)
    if not gaps_s.any():
        return np.ones(1)
    return gaps_s[gaps_s <= max(_LONGEST_ROUTINE_GAP_S, TIMEOUT_PERIODS * np.median(gaps_s))]


def _timeout_s(times_s: np.ndarray) -> float:
    gaps_s = _routine_gaps_s(times_s)
    return round(float(max(TIMEOUT_PERIODS * gaps_s.mean(), LEAST_TIMEOUT_S, 1.5 * gaps_s.max())), 4)


def _rate(key: int, times_s: np.ndarray) -> MessageRate:
    gaps_s = _routine_gaps_s(times_s)
    # Some messages speed up when the car moves, so the rate is that of the busiest stretch.
    period_s = max(float(min(part.mean() for part in np.array_split(gaps_s, max(len(gaps_s) // 500, 1)))), 1e-4)
    ahead = most_ahead(np.diff(times_s).tolist(), period_s)
    return MessageRate(key=key, period_s=round(period_s, 6), burst_frames=round(1.5 * ahead + 6, 1))


def _ticks(series: Sequence[Series], timeouts_s: Sequence[float], tick_s: float) -> tuple[np.ndarray, np.ndarray]:
    """The times at which every signal is fresh, and which of them begin a stretch."""
    times_s = series[0][0]
    pieces = np.split(times_s, np.flatnonzero(np.diff(times_s) > timeouts_s[0]) + 1) if len(times_s) else []
    at_s = np.concatenate([np.empty(0), *(np.arange(piece[0], piece[-1], tick_s) for piece in pieces)])
    for (times_s, _), timeout_s in zip(series, timeouts_s):
        at_s = at_s[at_s - held((times_s, times_s), at_s) <= timeout_s]
    return at_s, np.diff(at_s, prepend=-np.inf) > 1.5 * tick_s


def read_driving(logs: Iterable[Iterable[Frame]], choice: Choice, tick_s: float) -> Driving:
    arrivals_s: dict[int, list[float]] = {spec.key: [] for spec in choice.signals}
    specs = dict.fromkeys([*choice.signals, *filter(None, [choice.ignition])])
    by_name = read_series(_one_clock(logs, arrivals_s), specs)
    series = [by_name[spec.name] for spec in choice.signals]
    timeouts_s = tuple(_timeout_s(times_s) for times_s, _ in series)
    at_s, begins = _ticks(series, timeouts_s, tick_s)
    if switch := choice.ignition:
        on = held(by_name[switch.name], at_s) == choice.ignition_on * switch.scale + switch.offset
        at_s, begins = at_s[on], (begins | ~np.roll(on, 1))[on]
    values = np.stack([held(each, at_s) for each in series], axis=1)
    starts = np.maximum.accumulate(np.arange(len(at_s)) * begins).astype(np.int32)
    rates = tuple(_rate(key, np.array(times_s)) for key, times_s in arrivals_s.items() if key != SPEED.key)
    return Driving(Ticks(values, starts), timeouts_s, rates)
