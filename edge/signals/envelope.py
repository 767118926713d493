"""Limits on how a signal moves that need no network: the largest step in one tick, and the most restlessness."""

import numpy as np

ACTIVITY_KEPT = 0.96  # activity is the sum of the steps' sizes over about 25 ticks


class SlewLimits:
    def __init__(self, most_steps: tuple[float, ...], most_activity: tuple[float, ...]) -> None:
        self._limits = np.array([most_steps, most_activity], np.float32)
        self._ceiling = 1.2 * self._limits[1]  # so that an episode ends soon after the noise
        self.state = np.zeros_like(self._limits)
        self._step, self._activity = self.state

    def broken(self, now: np.ndarray, before: np.ndarray) -> np.ndarray | None:
        """[step or activity, signal]: which limits this tick breaks, if any."""
        np.abs(now - before, out=self._step)
        self._activity *= ACTIVITY_KEPT
        self._activity += self._step
        over = self.state > self._limits
        if not np.count_nonzero(over):
            return None
        np.minimum(self._activity, self._ceiling, out=self._activity)
        return over
