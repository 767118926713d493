"""The shapes of lies. `inject` applies them a frame at a time, and training to whole arrays."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np


class Moment(NamedTuple):
    """What a liar knows. Each is a number, or an array of them."""

    true: Any
    age_s: Any  # of the lie
    first: Any  # the true value as the lie began
    earlier: Any  # the true value that a replay repeats
    chance: Any  # uniform from 0 to 1, and new each time


# (moment, size, the seconds in which a ramp or a wave runs its course) -> the value to send
SHAPES: dict[str, Callable[[Moment, Any, Any], Any]] = {
    "offset": lambda at, size, _: at.true + size,
    "noisy offset": lambda at, size, _: at.true + size * at.chance,
    "ramp": lambda at, size, span_s: at.true + size * np.minimum(at.age_s / span_s, 1),
    "creep": lambda at, per_s, _: at.true + per_s * at.age_s,
    "wave": lambda at, size, span_s: at.true + size * np.sin(2 * np.pi * at.age_s / span_s),
    "gain": lambda at, share, _: at.true * (1 + share),
    "constant": lambda at, level, _: 0 * at.true + level,
    "freeze": lambda at, _, __: 0 * at.true + at.first,
    "replay": lambda at, _, __: at.earlier,
}
