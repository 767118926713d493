"""When the model's suspicion amounts to an alarm: a short run of near certainty, or a long one of doubt."""

from collections.abc import Sequence
from math import hypot, inf

from ..clamp import clamp
from .config import ALL_FOUR, LEFT, RIGHT, WheelConfig
from .features import front_excess

CERTAIN_FROM_LOGIT, CERTAIN_LOGIT_S = 2.0, 0.12
DOUBT_FROM_LOGIT, DOUBT_S = 0.0, 1.2
HARMLESS_KPH = 1.0
AGREEING_KPH, AGREEING_SHARE = 0.45, 0.005
BEYOND_SLIP_LOGIT = 5.0
ROLLING_S = 0.7
DROPPED_S = 2.0


class Evidence:
    def __init__(self, config: WheelConfig) -> None:
        self.wheelbase_per_track = config.wheelbase_per_track
        self.certainty_logit_s = self.doubt_s = 0.0
        self.floor_kph = config.floor_kph  # below this the sensors read zero
        self.calm_side_kph = 0.0  # how the car was turning when the model last had no doubt
        self.rolling_s = self.agreeing_s = self.dropped_s = 0.0
        self.slip_kph = 0.0  # what the force on the tyres can explain

    def clear(self) -> None:
        self.certainty_logit_s = self.doubt_s = 0.0

    def observe(self, now: Sequence[float], calm: bool, slip_kph: float) -> None:
        """Call this now and then, whatever the model says."""
        if calm:
            self.calm_side_kph = now[3] - now[2]
        self.slip_kph = slip_kph
        if now[2] < self.floor_kph and all(now):
            self.floor_kph = min(now)

    def _at_the_floor(self, now: Sequence[float], last: Sequence[float], step_s: float) -> bool:
        """In a slow, tight turn the inner wheels drop to zero while the outer ones roll on."""
        if max(now) > 1.9 * self.floor_kph:
            return False
        rolling = any(new and old and new != old for new, old in zip(now, last))
        self.rolling_s = ROLLING_S if rolling else self.rolling_s - step_s
        return self.rolling_s > 0 and 0.0 in now and self.dropped_s <= 0

    def weigh(self, logit: float, mask: int, now: Sequence[float], last: Sequence[float], step_s: float) -> bool:
        """Take the model's logit that any wheel is forged. True while the evidence is enough."""
        fl, fr, rl, rr = now
        moving, slip_kph = fl or fr or rl or rr, self.slip_kph
        # A drop to zero from above the sensors' floor is no stop, though the car may have stopped a moment later.
        self.dropped_s = (
            DROPPED_S if not moving and min(last) > 1.15 * self.floor_kph + 0.3 else self.dropped_s - step_s
        )
        # How far the wheels are from any honest account of them.
        left, right = front_excess(hypot, float, now, self.wheelbase_per_track)
        gap_kph = apart_kph = abs(left if left * left > right * right else right)
        if mask in (LEFT, RIGHT):
            gap_kph = max(gap_kph, abs(rr - rl - self.calm_side_kph * (logit < BEYOND_SLIP_LOGIT)))
            apart_kph = max(apart_kph, abs(rr - rl))
        elif mask == ALL_FOUR and (moving or self.dropped_s > 0):
            gap_kph = apart_kph = inf
        apartness = apart_kph / (AGREEING_KPH + AGREEING_SHARE * rr)
        if apartness < 1.5:
            self.agreeing_s = clamp(self.agreeing_s + (step_s if apartness < 1 else -step_s), 0.0, 0.1)
        else:
            self.agreeing_s = 0.0
        if fl <= 1.9 * self.floor_kph and self._at_the_floor(now, last, step_s):
            gap_kph = 0.0
        # Near the limit of grip, honest wheels do things that look like a lie for a moment.
        from_logit = CERTAIN_FROM_LOGIT + clamp(slip_kph - 1.5, 0.0, 2.0)
        if logit < from_logit or gap_kph > (HARMLESS_KPH + slip_kph if logit < BEYOND_SLIP_LOGIT else HARMLESS_KPH):
            self.certainty_logit_s = clamp(self.certainty_logit_s + (logit - from_logit) * step_s, 0.0, CERTAIN_LOGIT_S)
        # A wheel left out moves the speed if it was the honest one, so that cannot go on for long with no alarm.
        if (mask or logit > DOUBT_FROM_LOGIT) and gap_kph > 2 * HARMLESS_KPH + 1.5 * slip_kph:
            more_s = step_s if logit > DOUBT_FROM_LOGIT else 0.6 * step_s
        else:
            more_s = -step_s / 2
        self.doubt_s = clamp(self.doubt_s + more_s, 0.0, DOUBT_S)
        return self.certainty_logit_s >= CERTAIN_LOGIT_S or self.doubt_s >= DOUBT_S
