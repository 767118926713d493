"""Whether to believe a bit that says the ignition is off. It is one bit of one message, and as easily forged."""

from collections.abc import Sequence

import numpy as np

from .config import SignalConfig

WIND_DOWN_S = 1.5  # an engine stops within this time
REARM_S = 10.0  # it must be on for this long to earn another wind-down, or a flickering bit would hide any lie
STILL_SHARE = 0.1  # of the seen range: a signal that moves less within SETTLING_S stands still
SETTLING_S = 10.0
ROLLING_KPH = 5.0


class Ignition:
    """A real switch-off makes signals fall or messages stop, raises none beside the bit, and leaves the bus still."""

    def __init__(self, config: SignalConfig, messages: Sequence[slice]) -> None:
        """`messages` gives the columns of each."""
        assert config.ignition
        self._tick_s, self._messages = config.tick_s, messages
        self._own = np.array([spec.key == config.ignition.key for spec in config.inputs])
        resolution = np.abs([spec.scale for spec in config.inputs])
        self._least_move = np.maximum(STILL_SHARE * np.ptp(config.seen, axis=1) / resolution, 2.5)  # in raw steps
        self._signs = np.sign([spec.scale for spec in config.inputs])
        self._on_s, self._off_s = REARM_S, 0.0
        self._last_on: np.ndarray | None = None
        self._still_at: np.ndarray | None = None
        self._still_s = 0.0
        self.doubted = False

    @property
    def confirmed(self) -> bool:
        return self._still_at is not None and not self.doubted

    def is_off(self, says_off: bool, raws: Sequence[float], present: np.ndarray, speed_kph: float | None) -> bool:
        """Call it at each tick."""
        if not says_off:
            self._on_s = 0.0 if self._off_s else self._on_s + self._tick_s
            self._off_s, self._still_at, self.doubted = 0.0, None, False
            # The bit may come a frame after the first signals have fallen, so the comparison is with an older tick.
            if self._last_on is None or round(self._on_s / self._tick_s) % 10 == 0:
                self._last_on = np.array(raws, float) if present.any() else None
            return False
        self._off_s += self._tick_s
        if self._on_s < REARM_S or (speed_kph or 0.0) > ROLLING_KPH:
            self.doubted = True
        elif self._off_s > WIND_DOWN_S and not self.doubted:
            self.doubted = not self._bus_agrees(np.array(raws, float), present)
        return not self.doubted

    def _bus_agrees(self, raws: np.ndarray, present: np.ndarray) -> bool:
        if self._last_on is not None:
            rise = (raws - self._last_on) * self._signs / self._least_move
            if (rise[self._own & present] > 1).any():
                return False
            stopped = sum(not present[each.start] for each in self._messages)
            if self._still_at is None and not (rise < -1).any() and 2 * stopped < max(len(self._messages) - 1, 1):
                return False
        if self._still_at is None or self._off_s > self._still_s + SETTLING_S:
            self._still_at, self._still_s = raws, self._off_s
        # One part may move in a parked car, such as a pedal. A message that has just woken has not moved.
        self._still_at[~present] = np.nan
        moved = abs(raws - self._still_at) > self._least_move
        return (sum(moved[each].any() for each in self._messages) if len(self._messages) > 1 else moved.sum()) < 2
