"""What is remembered of a lie once its start has left the window, so that the alarm lasts as long as the lie."""

from typing import NamedTuple

import numpy as np

LEAST_GAP = 0.05  # of the span; honest signals lie as far from their forecasts
HELD_SHARE = 0.15  # of the way that it moved: a signal that stays this close is still being held
STEP_ROW = 3  # of the window: a lie that ends jumps back within these few ticks


class _Lie(NamedTuple):
    level: float  # what was received
    moved: float  # how far the signal had come to get there
    gap: float  # that level less the one which the other signals implied


class LieMemory:
    def __init__(self) -> None:
        self._lies: dict[int, _Lie] = {}

    def remember(self, signal: int, window: np.ndarray, errors: np.ndarray) -> None:
        """`window` is [lags, signals], and `errors` are the levels less their forecasts, both in spans."""
        values = window[:, signal]
        self._lies[signal] = _Lie(float(values[0]), float(abs(values - values[0]).max()), float(errors[signal]))

    def forget(self) -> None:
        self._lies.clear()

    def goes_on(self, window: np.ndarray, errors: np.ndarray, judged: np.ndarray) -> bool:
        """Whether an accused signal is still at its false level, or still as far from what the others imply."""
        for signal, lie in list(self._lies.items()):
            now, before = window[0, signal], window[STEP_ROW, signal]
            held = lie.moved >= LEAST_GAP and abs(now - lie.level) < HELD_SHARE * lie.moved
            apart = abs(lie.gap) >= LEAST_GAP and errors[signal] / lie.gap > 0.5 > (before - now) / lie.gap
            if not (judged[signal] and (held or apart)):
                del self._lies[signal]
        return bool(self._lies)
