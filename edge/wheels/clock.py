"""How often the wheels update, measured over many frames because single gaps jitter widely."""

from math import inf

from ..clamp import clamp

SLOWEST_GUESS_S = 0.04
STALE_PERIODS, STALE_S = 5, 0.1
LEARN_S = 3.0


class WheelClock:
    def __init__(self, calibrated_period_s: float | None) -> None:
        self.usual_period_s = calibrated_period_s  # what the rate check expects
        self.period_s = calibrated_period_s or SLOWEST_GUESS_S
        self.updates, self.seconds = (8.0, 8 * self.period_s) if calibrated_period_s else (0.0, 0.0)
        self.moving_s = 0.0

    @property
    def timeout_s(self) -> float:
        return max(STALE_PERIODS * max(self.period_s, self.usual_period_s or 0), STALE_S)

    def measure(self, updates: int, elapsed_s: float, moving: bool) -> bool:
        """True if `period_s` changed."""
        self.updates, self.seconds = 0.98 * self.updates + updates, 0.98 * self.seconds + elapsed_s
        if not self.usual_period_s:
            # Some cars send slowly until they move, so with no calibration the usual rate is the one on the move.
            self.moving_s = self.moving_s + elapsed_s if moving else 0.0
            if self.moving_s > LEARN_S:
                self.usual_period_s = self.seconds / self.updates
        period_s = clamp(self.seconds / self.updates, 0.0005, inf)
        if self.seconds < 0.03 or abs(period_s / self.period_s - 1) < 0.08:
            return False
        self.period_s = period_s
        return True
