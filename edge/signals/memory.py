"""What is remembered of a lie once its start has left the window, so that the alarm lasts as long as the lie."""

from dataclasses import dataclass

import numpy as np

LEAST_GAP = 0.05  # of the span; honest signals lie as far from their forecasts
HELD_SHARE = 0.15  # of the way that it moved: a signal that stays this close is still being held
STEP_ROW = 3  # of the window: a lie that ends jumps back within these few ticks
RETURN_ROW = 6  # and that jump raises the alarm within these
FROZEN_TICKS = 50  # a lie that has not changed for so long is a constant, and its first change is its end
LOWEST = 1e-6  # of the span. Honest pedals and speeds rest at the bottom of their range.


@dataclass
class _Lie:
    level: float  # what was received
    moved: float  # how far the signal had come to get there
    gap: float  # that level less the one which the other signals implied
    unchanged_ticks: int | None = 0  # None once it has changed

    def goes_on(self, now: float, before: float, error: float) -> bool:
        if self.unchanged_ticks is not None and now == self.level:
            self.unchanged_ticks += 1
        elif self.unchanged_ticks is not None:
            self.moved *= self.unchanged_ticks < FROZEN_TICKS
            self.unchanged_ticks = None
        frozen = self.unchanged_ticks is not None and abs(now) > LOWEST
        held = self.moved >= LEAST_GAP and abs(now - self.level) < HELD_SHARE * self.moved
        apart = abs(self.gap) >= LEAST_GAP and error / self.gap > 0.5 > (before - now) / self.gap
        return frozen or held or apart


class LieMemory:
    def __init__(self) -> None:
        self._lies: dict[int, _Lie] = {}

    def remember(self, signal: int, window: np.ndarray, errors: np.ndarray, by_envelope: bool = False) -> None:
        """`window` is [lags, signals], and `errors` are the levels less their forecasts, both in spans."""
        values, gap = window[:, signal], float(errors[signal])
        # A lie that went unseen may be seen as it ends. What has just come back to its forecast is the truth.
        earlier_gap = abs(values[: RETURN_ROW + 1] - values[0] + gap).max()
        has_returned = abs(gap) < min(LEAST_GAP, earlier_gap / 2)
        # The envelope sees leaps that are too small for a forecast to say which end is the truth.
        if not has_returned or (by_envelope and earlier_gap < 2 * LEAST_GAP):
            self._lies[signal] = _Lie(float(values[0]), float(abs(values - values[0]).max()), gap)

    def forget(self) -> None:
        self._lies.clear()

    def goes_on(self, window: np.ndarray, errors: np.ndarray, judged: np.ndarray) -> bool:
        """Whether an accused signal is still frozen, near its false level, or as far from what the others imply."""
        self._lies = {
            signal: lie
            for signal, lie in self._lies.items()
            if judged[signal] and lie.goes_on(window[0, signal], window[STEP_ROW, signal], errors[signal])
        }
        return bool(self._lies)
