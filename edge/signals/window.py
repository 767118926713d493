"""The last ticks of each input, and which of them can be relied on while messages stop and come back."""

import math
from collections.abc import Sequence

import numpy as np

from .config import SignalConfig
from .features import PAPER_LIMITS
from .mixture import LONG_VIEW, VIEWS

WARMUP_S = 0.65  # after a gap, until the short changes are real ones
BRIDGE_S = 0.6  # a shorter gap is filled with a straight line, and costs no warm-up
Raws = Sequence[float] | np.ndarray


class Window:
    def __init__(self, config: SignalConfig, limits: tuple[float, float] = PAPER_LIMITS) -> None:
        count, length = len(config.inputs), max(config.lags) + 1
        self._gains = np.array([spec.scale for spec in config.inputs]) / config.spans
        self._offsets = (np.array([spec.offset for spec in config.inputs]) - config.origins) / config.spans
        self._low, self._high = (np.full(count, limit) for limit in limits)
        self._ring = np.zeros((length, count), np.float32)
        self._rows = list((np.arange(length)[:, None] - config.lags) % length)
        self._tick_s, self._ticks = config.tick_s, 0
        self._waits = np.full((VIEWS, 1), round(WARMUP_S / config.tick_s))
        self._waits[LONG_VIEW] = self._waits[0] if config.is_paper else length
        self._known_from = np.zeros((VIEWS, count))  # in ticks
        self.present = np.zeros(count, bool)
        self.changes_at = 0.0  # the next tick at which `known` may give another answer

    def scaled(self, raws: Raws) -> np.ndarray:
        return np.minimum(np.maximum(self._gains * raws + self._offsets, self._low), self._high)

    def push(self, raws: Raws) -> np.ndarray:
        """Add a tick. Returns [lags, inputs]."""
        self._ticks += 1
        at = self._ticks % len(self._ring)
        self._ring[at] = self.scaled(raws)
        return self._ring.take(self._rows[at], axis=0)

    @property
    def has_changed(self) -> bool:
        return self._ticks >= self.changes_at

    def known(self) -> np.ndarray:
        """[views, inputs]: those that rest on values that were received."""
        self.changes_at = self._known_from[self._known_from > self._ticks].min(initial=math.inf)
        return (self._known_from <= self._ticks) & self.present

    def lose(self, columns: slice) -> None:
        self.present[columns], self.changes_at = False, 0

    def regain(self, columns: slice, raws: Raws, gap_s: float) -> None:
        """These inputs are back, `gap_s` after their last values."""
        self.present[columns], self.changes_at = True, 0
        now = self.scaled(raws)[columns]
        if gap_s <= BRIDGE_S:
            rows = (self._ticks - np.arange(max(round(gap_s / self._tick_s), 1))) % len(self._ring)
            self._ring[rows, columns] = np.linspace(now, self._ring[rows[-1], columns], len(rows))
        else:
            self._ring[:, columns] = now
            self._known_from[:, columns] = self._ticks + self._waits

    def fill(self, past: np.ndarray) -> None:
        """Begin with these ticks behind, and every input known."""
        self._ring[:] = self.scaled(past[0])
        last = past[-len(self._ring) :]
        self._ring[(self._ticks - np.arange(len(last))) % len(self._ring)] = self.scaled(last[::-1])
        self.present[:], self._known_from[:], self.changes_at = True, 0, 0
