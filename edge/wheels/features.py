"""What the wheel model sees, defined once for the runtime, numpy and TensorFlow.

Raw speeds suit INT8 badly: a byte cannot hold 250 km/h and a gap of 0.1 km/h at once. So the model sees differences,
each companded by a curve. `features` indexes the curves: the runtime passes tables, and training passes functions.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

TICKS_PER_KPH = 100
TOP_TICKS = 400 * TICKS_PER_KPH
WINDOW = 12  # updates
FEATURE_SCALE = 1 / 128  # every feature lies between -1 and 1
FEATURE_COUNT, SETTING_COUNT = 28, 3
PAUSE_PERIODS = 3.5  # a longer step is a pause, and the model is told its length
LONGEST_PAUSE_S = 2.0  # after a longer one, the model starts afresh


class Curves(NamedTuple):
    gap: Any
    change: Any
    stir: Any
    level: Any


def curves(xp: Any) -> Curves:
    """Functions from ticks to features, over an array namespace."""
    return Curves(
        gap=lambda ticks: xp.arcsinh(ticks / 40) / 6,
        change=lambda ticks: xp.arcsinh(ticks / 30) / 6,
        # The step at zero lets the model tell a frozen value from a nearly steady one.
        stir=lambda ticks: xp.arcsinh(xp.abs(ticks) / 10) / 6 + 0.6 * xp.clip(xp.abs(ticks), 0, 1) - 0.9,
        level=lambda ticks: xp.arcsinh(ticks / 100) / 3.5 - 0.95 + xp.clip(ticks, 0, 1) / 14,
    )


def period_feature(xp: Any, period_s: Any) -> Any:
    """Of the usual time between updates or, just after a pause, of the pause. Most of its range is for 25 to 100 Hz."""
    return xp.log(xp.clip(period_s, 0.01, 0.04) / 0.02) + xp.log(xp.clip(period_s, 0.04, 1.4) / 0.04) / 12


def drive_line_features(driven: str, open_axles: bool) -> tuple[float, float]:
    """Only a driven wheel can spin, and only a locked axle can miss a turn. Zero stands for not known."""
    return {"front": 0.5, "rear": -0.5}.get(driven, 0.0), 0.5 * open_axles


def features(
    gap: Any,
    change: Any,
    stir: Any,
    level: Any,
    now: Sequence[Any],
    last: Sequence[Any],
    old: Sequence[Any],
    excess_left: Any,
    excess_right: Any,
    setting: Any,
) -> tuple[Any, ...]:
    """`now`, `last` and `old` are the four wheels in ticks: at this update, the one before and WINDOW before.

    `setting` holds the last features: of the period, and then of the drive line.
    """
    fl, fr, rl, rr = now
    last_fl, last_fr, last_rl, last_rr = last
    old_fl, old_fr, old_rl, old_rr = old
    d_fl, d_fr, d_rl, d_rr = fl - last_fl, fr - last_fr, rl - last_rl, rr - last_rr
    return (
        gap[fl - fr], gap[rl - rr], gap[fl - rl], gap[fr - rr], gap[fl - rr], gap[fr - rl],
        gap[excess_left], gap[excess_right], gap[excess_left - excess_right],
        change[d_fl], change[d_fr], change[d_rl], change[d_rr],
        stir[d_fl], stir[d_fr], stir[d_rl], stir[d_rr],
        gap[fl - old_fl], gap[fr - old_fr], gap[rl - old_rl], gap[rr - old_rr],
        level[fl], level[fr], level[rl], level[rr], setting,
    )  # fmt: skip


def view_from(wheel: int) -> np.ndarray:
    """A matrix that picks out the features that concern one wheel, signed so that they rise with its speed."""
    pairs = [(0, 1), (2, 3), (0, 2), (1, 3), (0, 3), (1, 2)]
    others = (wheel ^ 1, wheel ^ 2, wheel ^ 3)
    picks = [(pairs.index((min(wheel, other), max(wheel, other))), 1 if wheel < other else -1) for other in others]
    picks += [(6 + wheel % 2, 1 if wheel < 2 else -1), (8, 1 if wheel in (0, 3) else -1)]
    picks += [(first + wheel, 1) for first in (9, 13, 17, 21)] + [(25, 1), (26, 1 if wheel < 2 else -1), (27, 1)]
    return np.stack([sign * np.eye(FEATURE_COUNT, dtype=np.float32)[index] for index, sign in picks], 1)


def front_excess(
    hypot: Callable[..., Any], whole: Callable[..., Any], now: Sequence[Any], wheelbase_per_track: Any
) -> Any:
    """How much faster each front wheel is than a rigid, rolling car allows, given the rear ones. Zero in any turn."""
    fl, fr, rl, rr = now
    sideways = wheelbase_per_track * (rr - rl)
    return fl - whole(hypot(rl, sideways)), fr - whole(hypot(rr, sideways))


def to_int8(values: np.ndarray) -> np.ndarray:
    return np.rint(values / FEATURE_SCALE).clip(-127, 127).astype(np.int8)


def tables() -> Curves:
    """Each curve as bytes, indexed by ticks. A negative index counts from the end, so no offset is needed."""
    # Every curve has reached the end of the int8 range well within TOP_TICKS, but differences go far beyond it.
    padding = 6 * TOP_TICKS
    ticks = np.arange(-TOP_TICKS, TOP_TICKS, dtype=np.float32)
    coded = (to_int8(curve(ticks)).tobytes() for curve in curves(np))
    return Curves(*(code[TOP_TICKS:] + code[-1:] * padding + code[:1] * padding + code[:TOP_TICKS] for code in coded))
