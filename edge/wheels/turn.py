"""Turns: what they do to each wheel, and how much of one the other sensors let us believe.

A turn's size is its `lateral` speed: the km/h by which the right rear wheel outruns the left.
"""

from collections.abc import Sequence
from math import hypot
from typing import Any

from ..clamp import clamp
from .config import FRONT, REAR

TRACK_M = 1.6
REVERSING_UP_TO_KPH = 25.0
# The least and the most of the turn that a signal shows, that the wheels may show.
_SHARES = {"yaw": (0.85, 1.15), "rough_yaw": (0.4, 2.2), "steering": (0.6, 1.3)}
TURN_ROLES = tuple(_SHARES)  # the best first
# Lateral speed times the car's, at 1.1 g and at 0.3 g.
_GRIP_KPH2 = 3.6**2 * TRACK_M * 10.8
_GENTLE_KPH2 = 60.0  # beyond it a car may plough on, whatever the steering


def to_centre(wheel: int, kph: Any, lateral_kph: Any, wheelbase_per_track: float) -> Any:
    """The speed at the middle of the rear axle, from one wheel's."""
    if wheel < 2:
        squared = kph * kph - (wheelbase_per_track * lateral_kph) ** 2
        kph = ((squared + abs(squared)) / 2) ** 0.5
    return kph - lateral_kph / 2 if wheel & 1 else kph + lateral_kph / 2


def from_centre(speed_kph: float, lateral_kph: float, wheelbase_per_track: float) -> tuple[float, float, float, float]:
    """The four wheels' speeds, from that at the middle of the rear axle."""
    left, right, sideways = speed_kph - lateral_kph / 2, speed_kph + lateral_kph / 2, lateral_kph * wheelbase_per_track
    return hypot(left, sideways), hypot(right, sideways), left, right


def stand_in_kph(wheel: int, wheels_kph: Sequence[float]) -> float:
    """One wheel's speed from the other three. In any turn, the squares of the two diagonals have the same sum."""
    return max(wheels_kph[wheel ^ 1] ** 2 + wheels_kph[wheel ^ 2] ** 2 - wheels_kph[wheel ^ 3] ** 2, 0.0) ** 0.5


def seen_lateral_kph(wheels_kph: Sequence[float], left_out: int, speed_kph: float) -> float:
    """The turn that the wheels show, up to full lock when slow and to the tyres' grip when fast."""
    fl, fr, rl, rr = wheels_kph
    # Both axles give the same difference of squares. Slip mostly adds to it, so take the smaller.
    front, rear = fr * fr - fl * fl, rr * rr - rl * rl
    if left_out & FRONT:
        squares = 0.0 if left_out & REAR else rear
    elif left_out & REAR:
        squares = front
    else:
        squares = 0.0 if front * rear < 0 else front if abs(front) < abs(rear) else rear
    widest_kph = 0.5 * speed_kph if speed_kph**2 < 2 * _GRIP_KPH2 else _GRIP_KPH2 / speed_kph
    return clamp(squares / (2 * speed_kph + 0.2), -widest_kph, widest_kph)


def sensed_lateral_kph(context: dict[str, float], speed_kph: float) -> float | None:
    """The turn as sensors other than the wheels give it, where they give it well."""
    if "yaw" in context:
        # In reverse the yaw rate has the other sign. The steering and the wheels keep theirs.
        steering = context.get("steering", 0.0)
        reversing = speed_kph < REVERSING_UP_TO_KPH and abs(steering) > 0.02 and steering * context["yaw"] < 0
        return -context["yaw"] if reversing else context["yaw"]
    return context["steering"] * speed_kph if "steering" in context and speed_kph < 40 else None


def believed_lateral_kph(seen_kph: float, context: dict[str, float], speed_kph: float) -> float:
    """The turn nearest to the one seen in the wheels that the best other sensor allows."""
    for role in _SHARES:
        if role in context:
            break
    else:
        return seen_kph
    sensed_kph, (least, most) = context[role], _SHARES[role]
    if role == "steering":
        sensed_kph *= speed_kph
        least *= min(1.0, _GENTLE_KPH2 / (abs(sensed_kph) * speed_kph + 1e-9))
    elif speed_kph < REVERSING_UP_TO_KPH and sensed_kph * seen_kph < 0 <= context.get("steering", 0.0) * seen_kph:
        sensed_kph = -sensed_kph
    if sensed_kph < 0:
        least, most = most, least
    slack_kph = 0.2 + 0.002 * speed_kph
    return clamp(seen_kph, least * sensed_kph - slack_kph, most * sensed_kph + slack_kph)
