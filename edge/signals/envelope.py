"""Limits on how a signal moves that need no network and no other signal: its steps, restlessness, jitter and leaps."""

import numpy as np

from .config import Jitter, SignalConfig

ACTIVITY_KEPT = 0.96  # activity is the sum of the steps' sizes over about 25 ticks
# What a signal does when it breaks each limit.
BREACHES = (
    "jumped further than it can",
    "is more restless than it can be",
    "jumps back and forth like noise",
    "leapt from rest further than it can",
)
_NO_JITTER = Jitter(step=np.inf, kept=0.0, most=np.inf)


class Envelope:
    def __init__(self, config: SignalConfig) -> None:
        count = len(config.inputs)
        jitter = config.jitter or (_NO_JITTER,) * count
        limits = (config.most_steps, config.most_activity, [each.most for each in jitter], config.most_leaps)
        self._limits = np.array([each or (np.inf,) * count for each in limits], np.float32)
        self._ceiling = 1.2 * self._limits[1:3]  # so that an episode ends soon after the noise
        self._kept = np.array([[ACTIVITY_KEPT] * count, [each.kept for each in jitter]], np.float32)
        self._large = np.array([each.step for each in jitter], np.float32)
        self.state = np.zeros((5, count), np.float32)
        self._step, self._activity, self._turns, self._leap, self._last_large = self.state
        self._sums, self._measures = self.state[1:3], self.state[:4]

    def broken(self, now: np.ndarray, before: np.ndarray) -> np.ndarray | None:
        """[breach, signal]: which limits this tick breaks, if any."""
        change = now - before
        np.abs(change, out=self._step)
        self._sums *= self._kept
        # What has inertia gathers speed first, so lost frames excuse a large step only if it was moving already.
        np.subtract(self._step, self._activity, out=self._leap)
        self._activity += self._step
        # Jitter counts turns and not their size, so it holds in driving that is far harder than the training.
        large = change * (self._step > self._large)
        self._turns += large * self._last_large < 0
        np.copyto(self._last_large, large, where=change != 0)
        over = self._measures > self._limits
        if not np.count_nonzero(over):
            return None
        np.minimum(self._sums, self._ceiling, out=self._sums)
        return over
