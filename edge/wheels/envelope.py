"""How far four wheels on one rigid car can disagree, and for how long. Nothing here depends on the network.

Four speeds have three ways to differ. `twist` (one diagonal against the other) is zero for any rolling car. `axle`
(front against rear, beyond the turn's geometry) is slip, which needs a force. `side` (right against left) is a turn,
which needs grip. Each has a limit, and all share a budget of time above it.
"""

from collections.abc import Sequence
from math import dist, hypot, inf
from typing import NamedTuple

from ..clamp import clamp
from .config import FRONT, LEFT, REAR, RIGHT
from .features import front_excess
from .turn import widest_lateral_kph

LAG_S = 0.2
BUDGET_S = 1.0  # just above a limit; at twice the limit it lasts a quarter as long
SLIDING_BUDGET_S = 6.0  # the longest ABS stop or wheelspin that is excused
SLIDING_KPH_PER_S = 2.0
SLIDING_SHAKE_KPH = 0.7
FLOOR_KPH = 4.0  # some sensors read zero up to about here
PULLING_SLIP, BRAKING_SLIP = 0.003, 0.001  # shares of the speed, for each km/h a second
SKID_KPH = 0.8  # between the sides, beyond what grip allows
CIRCLES = 3.0  # in one direction, above the speed of a car park
GRAVITY_KPH_PER_S = 35.3
UNEXPLAINED_KPH = 6.0
REACH_KPH, REACH_S = 35.0, 0.5


class Breach(NamedTuple):
    check: str
    received_kph: float
    limit_kph: float
    suspects: tuple[int, ...]  # masks, any of which would explain it


def out_of_reach(now: Sequence[float], last: Sequence[float], good_kph: float, age_s: float) -> int:
    """The mask of wheels that no slip can have taken so far from the last good speed, which is `age_s` old."""
    if age_s < REACH_S:
        reach_kph = REACH_KPH + 1.2 * GRAVITY_KPH_PER_S * age_s
        if dist(now, (good_kph,) * 4) <= reach_kph:
            return 0
        far = [abs(kph - good_kph) > reach_kph for kph in now]
    else:
        far = [abs(new - old) > REACH_KPH for new, old in zip(now, last)]
    return far[0] | far[1] << 1 | far[2] << 2 | far[3] << 3


class Envelope:
    def __init__(self, wheelbase_per_track: float, yaw_error_kph: float) -> None:
        self.wheelbase_per_track, self.yaw_error_kph = wheelbase_per_track, yaw_error_kph
        self.restart()

    def restart(self) -> None:
        self.twist_kph = self.axle_kph = self.side_kph = self.yaw_kph = 0.0
        self.earlier_kph = (0.0,) * 4  # the two excesses, at the last look and the one before
        self.effort_kph_per_s = self.shake_kph = self.slip_kph = 0.0
        self.spent = self.circles = 0.0
        self.unexplained_kph = self.creep_kph = self.felt_kph_per_s = 0.0

    def check(
        self,
        step_s: float,
        wheels_kph: Sequence[float],
        speed_kph: float,
        acceleration_kph_per_s: float,
        yaw_kph: float | None,
        alarm: bool,
    ) -> Breach | None:
        left, right = front_excess(hypot, float, wheels_kph, self.wheelbase_per_track)
        front, rear = wheels_kph[1] - wheels_kph[0], wheels_kph[3] - wheels_kph[2]
        # One wheel that slips is no turn, so `side` is what both axles show.
        twist, axle, side = left - right, (left + right) / 2, rear if abs(rear) < 1.3 * abs(front) else front
        if speed_kph < FLOOR_KPH and 0.0 in wheels_kph and max(wheels_kph) < 1.5 * FLOOR_KPH:
            twist = axle = side = 0.0
        blend = step_s / (step_s + LAG_S)
        # A second difference, so that no smooth ramp counts as shaking.
        left_1, right_1, left_2, right_2 = self.earlier_kph
        self.earlier_kph = (left, right, left_1, right_1)
        shake = abs(left - 2 * left_1 + left_2) + abs(right - 2 * right_1 + right_2)
        self.shake_kph += blend * (clamp(shake, 0.0, 6.0) - self.shake_kph)
        if alarm and abs(twist) + abs(axle) + abs(side) < 0.6 * (
            abs(self.twist_kph) + abs(self.axle_kph) + abs(self.side_kph)
        ):
            blend, self.spent = 1.0, 0.0  # a lie has ended, and trust must not wait for the filter
        self.twist_kph = twist = self.twist_kph + blend * (twist - self.twist_kph)
        self.axle_kph = axle = self.axle_kph + blend * (axle - self.axle_kph)
        self.side_kph = side = self.side_kph + blend * (side - self.side_kph)
        self.effort_kph_per_s = effort = clamp(abs(acceleration_kph_per_s), self.effort_kph_per_s * (1 - step_s), inf)

        # Tyres differ by a share of the speed, and slip grows with the force on them.
        turning, slip, straight = abs(side), PULLING_SLIP * speed_kph * effort, 1.5 + 0.01 * speed_kph
        self.slip_kph = slip
        twist_limit = straight + 0.5 * slip + 0.15 * turning
        axle_limit = 1.8 + 0.022 * speed_kph + slip + 0.15 * turning
        side_limit = straight + SKID_KPH + widest_lateral_kph(speed_kph)
        self.circles = self.circles + step_s * side / 36 if speed_kph > 35 and turning > straight else 0.0
        if abs(self.circles) > CIRCLES:
            side_limit = straight
        off_yaw = 0.0
        if yaw_kph is not None:
            self.yaw_kph += blend * (yaw_kph - self.yaw_kph)
            # Below this speed the car may be reversing, which turns the yaw rate's sign.
            off_yaw = abs(side - self.yaw_kph) if speed_kph > 25 else abs(turning - abs(self.yaw_kph))
        yaw_limit = twist_limit + 3 * self.yaw_error_kph
        if (
            -twist_limit < twist < twist_limit
            and -axle_limit < axle < axle_limit
            and turning < side_limit
            and off_yaw < yaw_limit
        ):
            if self.spent:
                self.spent = max(0.0, min(self.spent, 1.0) - 2 * step_s)
            return None

        breaches = (
            Breach("twist", twist, twist_limit, (1, 2, 4, 8)),
            Breach("axle", axle, axle_limit, (FRONT, REAR)),
            Breach("side", side, side_limit, (LEFT, RIGHT)),
            Breach("yaw", off_yaw, yaw_limit, (LEFT, RIGHT)),
        )
        worst = max(breaches, key=lambda breach: abs(breach.received_kph) / breach.limit_kph)
        # Wheels that slide do so under force, and never smoothly.
        sliding = effort > SLIDING_KPH_PER_S and self.shake_kph > SLIDING_SHAKE_KPH
        if sliding and (worst.check != "side" or (acceleration_kph_per_s < 0 and self.shake_kph > turning / 2)):
            self.spent += step_s / SLIDING_BUDGET_S
        else:
            # In a skid the car briefly yaws faster than any grip could turn it.
            self.spent += (
                step_s / BUDGET_S * min((worst.received_kph / worst.limit_kph) ** 2, 2 if worst.check == "side" else 16)
            )
        return worst if self.spent > 1 else None

    def creep(self, step_s: float, speed_kph: float, wheels_kph_per_s: float, felt_kph_per_s: float) -> float | None:
        """By how much the wheels have outrun the accelerometer, if no hill can account for it."""
        # An accelerometer also feels the slope. Steep roads are slow ones.
        steepest = min(max(7.5 / (speed_kph + 1), 0.09), 0.3)
        gap = wheels_kph_per_s - felt_kph_per_s
        excess = abs(gap) - GRAVITY_KPH_PER_S * steepest - 0.3 * abs(felt_kph_per_s)
        # All four can spin or lock together, but only under a force that the accelerometer feels.
        self.felt_kph_per_s = max(abs(felt_kph_per_s), self.felt_kph_per_s * (1 - step_s))
        rolling = speed_kph > 25 and (self.felt_kph_per_s < 2 * SLIDING_KPH_PER_S or self.shake_kph < SLIDING_SHAKE_KPH)
        self.unexplained_kph = max(0.0, self.unexplained_kph + excess * step_s) if rolling else 0.0
        self.creep_kph = self.creep_kph + gap * step_s if self.unexplained_kph else 0.0
        if self.unexplained_kph <= UNEXPLAINED_KPH:
            return None
        self.unexplained_kph = 0.0
        return self.creep_kph
