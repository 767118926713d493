"""A log's clock: unwrapping one that starts again, and refusing one that cannot time a frame."""

import numpy as np

from .blocks import Block, Notice, Unreadable

_DAY_S = 86_400
# Where clocks start again: at a unit of the calendar, or when a counter of microseconds or milliseconds overflows.
_PERIODS_S = (
    *(1, 10, 60, 100, 1000, 3600, _DAY_S // 2, _DAY_S, *(days * _DAY_S for days in range(28, 32))),
    *(2**bits / ticks_per_s for bits in (16, 24, 31, 32) for ticks_per_s in (1e6, 1e5, 1e4, 1e3)),
)
_SHORTEST_PERIOD_S = 0.5  # a smaller step back may be frames out of order
_COARSE_S = 0.09  # with ticks of 0.1 s or more, a message that keeps coming seems to stop and to come in bursts
_FRAMES_TO_JUDGE, _FEWEST_FRAMES = 2000, 50


def _slack_s(period_s: float) -> float:
    """The longest step between two frames across which a wrap is still believed."""
    return max(0.15, period_s / 1000)


class LogClock:
    def __init__(self, warn: Notice) -> None:
        self.warn = warn
        self.period_s: float | None = None
        self.wraps = 0
        self.last_s = self.low_s = self.high_s = np.nan  # as logged
        self.opening: list[Block] | None = []  # until the clock has been judged

    def mend(self, block: Block) -> Block:
        if not len(block.times_s):
            return block
        if self.opening is not None:
            self.opening.append(block)
            if sum(len(each.times_s) for each in self.opening) >= _FRAMES_TO_JUDGE:
                self.judge()
        return block._replace(times_s=self.unwrapped(block.times_s))

    def unwrapped(self, times_s: np.ndarray) -> np.ndarray:
        steps_s, self.last_s = np.diff(times_s, prepend=self.last_s), times_s[-1]
        if self.period_s is None:
            self._look_for_wrap(times_s, steps_s)
        if self.period_s is None:
            return times_s
        late = steps_s > self.period_s - min(_slack_s(self.period_s), self.period_s / 50)  # from before the wrap
        wraps = self.wraps + np.cumsum((steps_s < -self.period_s / 2).astype(int) - late)
        self.wraps = wraps[-1]
        return times_s + wraps * self.period_s

    def _look_for_wrap(self, times_s: np.ndarray, steps_s: np.ndarray) -> None:
        """A wrap steps back by just under one period, to the counter's lowest value. A clock that is set does not."""
        if len(backwards := np.flatnonzero(steps_s < -_SHORTEST_PERIOD_S)):
            at = backwards[0]
            span_s = np.fmax(self.high_s, times_s[: at + 1].max()) - np.fmin(self.low_s, times_s[: at + 1].min())
            fitting = (each for each in _PERIODS_S if span_s <= each <= _slack_s(each) - steps_s[at])
            # A signed counter starts again at minus half its period. A wrap of one second may have a date added.
            lowest = (each for each in fitting if each == 1 or times_s[at] % (each / 2) <= _slack_s(each))
            if period_s := min(lowest, default=None):
                self.period_s = period_s
                if period_s < _DAY_S:
                    self.warn(f"its clock starts again every {period_s:g} s; the times are counted on")
        self.low_s, self.high_s = np.fmin(self.low_s, times_s.min()), np.fmax(self.high_s, times_s.max())

    def judge(self) -> None:
        """Frames of many ids may share a time, as USB delivers them in batches. Most frames of one id may not."""
        opening, self.opening = self.opening, None
        if not opening:
            return
        times_s, keys, *_ = Block.joined(opening)
        tick_s = np.diff(sorted(set(times_s.tolist()))).min(initial=np.inf)
        if tick_s < _COARSE_S or len(times_s) < _FEWEST_FRAMES or 2 * len(set(zip(times_s, keys))) > len(times_s):
            return
        cause = (
            f"its clock never advances: the first {len(times_s):,} frames all have the time {times_s[0]:.6f}"
            if np.isinf(tick_s)
            else f"its clock is too coarse: the times move in steps of {tick_s:.3g} s"
        )
        raise Unreadable(f"{cause}; record or export it again with timestamps of 10 ms or finer")
