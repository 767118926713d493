"""The checks on a message's rate and rolling counter, which all the detectors share."""

from collections.abc import Collection, Iterable
from itertools import accumulate
from math import gcd

RATE_SLACK = 1.25  # a second sender doubles the rate; an honest clock is off by a few percent
MOST_CREDIT_S = 1.0
UNSEEN_LOSSES = 2  # a logger that stamps frames in batches can lose this many with no gap in time to show for it


def frames_ahead(ahead: float, elapsed_s: float, period_s: float, frames: float = 1, saved: float = 0) -> float:
    """How far a message has run ahead of its rate, after so many more frames. One that is on time stays at 1.

    An adapter that stalls then delivers its backlog at once, so a long wait earns credit for as many frames.
    The frames that follow use the credit up, whether they are early or not. Where the period is only an average over
    a logger that loses frames, `saved` lets a message keep up to that many frames of credit for as long as it likes.
    """
    before_last = ahead + frames - 1
    if saved:
        least = -saved - 1
    elif elapsed_s > (frames + 1) * period_s:
        least = -min(elapsed_s - (frames - 1) * period_s, MOST_CREDIT_S) / period_s
    else:
        least = before_last if before_last < 0 else 0.0
    if elapsed_s > 0:
        before_last -= RATE_SLACK * elapsed_s / period_s
    return (before_last if before_last > least else least) + 1


def most_ahead(gaps_s: Iterable[float], period_s: float) -> float:
    return max(accumulate(gaps_s, lambda ahead, gap_s: frames_ahead(ahead, gap_s, period_s), initial=0.0))


class CountingRule:
    """Which steps of a rolling counter are honest. `steps` are those that it takes when no frame is lost."""

    def __init__(self, modulus: int, steps: Collection[int]) -> None:
        self.modulus, step = modulus, max(steps)
        cycle = modulus // gcd(step, modulus)
        # By step, the frames that it takes. Standing still takes a whole cycle.
        self._turns = {step * turns % modulus: turns for turns in range(1, cycle + 1)} | dict.fromkeys(steps, 1)
        self._unseen = min(1 + UNSEEN_LOSSES, cycle - 1)
        self._jitter = 1.5 if cycle > 2 else 0.6  # in periods; a bit that toggles leaves room for little
        # Only standing still and stepping back. In a short cycle, one step back is also a few lost frames.
        self._untimed = max(cycle - 2, self._unseen)

    def broken(self, before: int, after: int, periods: float | None = None) -> bool:
        """Whether lost frames cannot explain this step. `periods` is the time between the two, if it is known."""
        turns = self._turns.get((after - before) % self.modulus)
        return turns is None or turns > (
            self._untimed if periods is None else max(self._unseen, periods + self._jitter)
        )


class Strikes:
    """Counts wrong frames, and forgets them as right ones follow. A bus error damages one frame; an attack, many."""

    __slots__ = ("count", "forgiven", "limit")

    def __init__(self, limit: float, forgiven: float = 0.2) -> None:
        self.count, self.limit, self.forgiven = 0.0, limit, forgiven

    @property
    def too_many(self) -> bool:
        return self.count >= self.limit

    def add(self, wrong: bool) -> bool:
        """Take a frame's verdict. True if it is wrong, and one of too many."""
        if wrong:
            self.count = min(self.count + 1, self.limit + 1.5)
            return self.count >= self.limit
        if self.count:
            self.count = max(self.count - self.forgiven, 0.0)
        return False
