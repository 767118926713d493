"""How far four wheels on one rigid car can disagree, and for how long. Nothing here depends on the network.

Four speeds have three ways to differ. `twist` (one diagonal against the other) is zero for any rolling car. `axle`
(front against rear, beyond the turn's geometry) is slip, which needs a force. `side` (right against left) is a turn,
which needs grip. Each has a limit, and a budget of seconds above it.
"""

from collections.abc import Sequence
from math import hypot
from typing import NamedTuple

from .features import front_excess
from .recovery import widest_lateral_kph
from .wheel_config import FRONT, LEFT, REAR, RIGHT

LAG_S = 0.25
BUDGET_S = 1.0
SLIDING_BUDGET_S = 6.0  # the longest ABS stop or wheelspin that is excused
SLIDING_KPH_PER_S = 3.0
CIRCLING_TURNS = 3.0  # whole circles in one direction, above the speed of a car park
GRAVITY_KPH_PER_S = 35.3
UNEXPLAINED_KPH = 6.0

SUSPECTS = {"twist": (1, 2, 4, 8), "axle": (FRONT, REAR), "side": (LEFT, RIGHT)}


class Breach(NamedTuple):
    check: str
    received_kph: float
    limit_kph: float


class Envelope:
    def __init__(self, wheelbase_per_track: float, yaw_error_kph: float) -> None:
        self.wheelbase_per_track, self.yaw_error_kph = wheelbase_per_track, yaw_error_kph
        self.twist_kph = self.axle_kph = self.side_kph = self.yaw_kph = 0.0
        self.effort_kph_per_s = 0.0
        self.shake_kph = 0.0
        self.over_s = 0.0
        self.turns = 0.0
        self.unexplained_kph = self.creep_kph = 0.0

    def check(
        self,
        step_s: float,
        wheels_kph: Sequence[float],
        speed_kph: float,
        acceleration: float,
        yaw_kph: float | None,
        alarm: bool,
    ) -> Breach | None:
        left, right = front_excess(hypot, float, wheels_kph, self.wheelbase_per_track)
        blend = step_s / (step_s + LAG_S)
        twist, axle, side = (
            left - right - self.twist_kph,
            (left + right) / 2 - self.axle_kph,
            wheels_kph[3] - wheels_kph[2],
        )
        if alarm and abs(left) + abs(right) + abs(side) < 0.6 * (
            abs(self.twist_kph) + 2 * abs(self.axle_kph) + abs(self.side_kph)
        ):
            blend = 1.0  # a lie has ended: trust must not wait for the filter
        self.twist_kph += blend * twist
        self.axle_kph += blend * axle
        self.side_kph += blend * (side - self.side_kph)
        self.shake_kph += blend * (abs(twist) * (blend < 1) - self.shake_kph)
        self.effort_kph_per_s = max(abs(acceleration), self.effort_kph_per_s * (1 - step_s))
        self.turns = (
            self.turns + step_s * self.side_kph / 36
            if speed_kph > 35 and abs(self.side_kph) > 1.5 + 0.01 * speed_kph
            else 0.0
        )
        if yaw_kph is not None:
            self.yaw_kph += blend * (yaw_kph - self.yaw_kph)

        # Tyres differ by a share of the speed, and slip grows with the force on them.
        turning_kph = abs(self.side_kph)
        slip_kph = 0.003 * speed_kph * self.effort_kph_per_s
        twist_limit = 1.5 + 0.008 * speed_kph + 0.5 * slip_kph + 0.15 * turning_kph
        axle_limit = 1.8 + 0.022 * speed_kph + slip_kph + 0.25 * turning_kph
        side_limit = 1.0 + 0.01 * speed_kph + widest_lateral_kph(speed_kph)
        if abs(self.twist_kph) > twist_limit:
            breach = Breach("twist", self.twist_kph, twist_limit)
        elif abs(self.axle_kph) > axle_limit:
            breach = Breach("axle", self.axle_kph, axle_limit)
        elif turning_kph > side_limit or abs(self.turns) > CIRCLING_TURNS:
            breach = Breach("side", self.side_kph, side_limit if turning_kph > side_limit else 1.5 + 0.01 * speed_kph)
        elif (
            yaw_kph is not None
            and speed_kph > 20
            and abs(self.side_kph - self.yaw_kph) > twist_limit + 3 * self.yaw_error_kph
        ):
            breach = Breach("side", self.side_kph, self.yaw_kph)
        else:
            self.over_s = max(0.0, min(self.over_s, BUDGET_S) - 2 * step_s)
            return None
        # Wheels that slide do so under force and never smoothly.
        sliding = self.effort_kph_per_s > SLIDING_KPH_PER_S and self.shake_kph > 0.4
        self.over_s += step_s * (BUDGET_S / SLIDING_BUDGET_S if sliding else 1)
        return breach if self.over_s > BUDGET_S else None

    def creep(self, step_s: float, speed_kph: float, wheels_kph_per_s: float, felt_kph_per_s: float) -> float | None:
        """By how much the wheels have outrun the accelerometer, if no hill can account for it."""
        # An accelerometer also feels the slope. Steep roads are slow ones; and below this speed the car may be reversing.
        steepest = min(max(7.5 / (speed_kph + 1), 0.08), 0.3)
        gap = wheels_kph_per_s - felt_kph_per_s
        excess = abs(gap) - GRAVITY_KPH_PER_S * steepest - 0.3 * abs(felt_kph_per_s)
        self.unexplained_kph = max(0.0, self.unexplained_kph + excess * step_s) if speed_kph > 25 else 0.0
        self.creep_kph = self.creep_kph + gap * step_s if self.unexplained_kph else 0.0
        return self.creep_kph if self.unexplained_kph > UNEXPLAINED_KPH else None
