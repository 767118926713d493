"""The wheel model on the per-frame path: a window of speeds in, five logits out."""

from collections import deque
from collections.abc import Callable
from functools import lru_cache, partial
from math import floor, hypot
from struct import Struct
from typing import NamedTuple

import numpy as np

from ..interpreter import Int8Model
from .config import WheelConfig
from .features import (
    FEATURE_COUNT,
    SETTING_COUNT,
    TICKS_PER_KPH,
    WINDOW,
    drive_line_features,
    features,
    front_excess,
    period_feature,
    tables,
    to_int8,
)

Ticks = tuple[int, ...]
STEPS_PER_LOGIT = 8


class Scorer(NamedTuple):
    observe: Callable[[Ticks], None]  # write the features of an update
    infer: Callable[[], tuple[int, ...]]  # each wheel's logit that it is forged, then that any is, in INT8 steps
    restart: Callable[[Ticks], None]  # forget the past, and fill the window with these speeds
    set_period: Callable[[float], None]


@lru_cache(1024)
def _setting(period_s: float, driven: str, open_axles: bool) -> bytes:
    return to_int8(np.array([period_feature(np, period_s), *drive_line_features(driven, open_axles)])).tobytes()


def make_scorer(model: Int8Model, config: WheelConfig) -> Scorer:
    setting_bytes = len(model.x.buffer) - (FEATURE_COUNT - SETTING_COUNT)  # an older model takes only the period
    form = (setting_bytes in (1, SETTING_COUNT), len(model.y.buffer), model.y.scale)
    if not (model.state_in and model.state_out) or form != (True, 5, 1 / STEPS_PER_LOGIT):
        raise ValueError("wheels.tflite is not a model of the kind that `model` names")
    gap, change, stir, level = tables()
    wheelbase_per_track = config.wheelbase_per_track
    x, y, state_in, state_out = model.x.buffer, model.y.buffer, model.state_in.buffer, model.state_out.buffer
    invoke, unpack = model.invoke, Struct("5b").unpack
    pack = partial(Struct(f"{FEATURE_COUNT - SETTING_COUNT}B{setting_bytes}s").pack_into, x, 0)
    window: deque[Ticks] = deque(maxlen=WINDOW)
    setting = b""

    def observe(now: Ticks) -> None:
        left, right = front_excess(hypot, floor, now, wheelbase_per_track)
        pack(*features(gap, change, stir, level, now, window[-1], window[0], left, right, setting))
        window.append(now)

    def infer() -> tuple[int, ...]:
        invoke()
        state_in[:] = state_out
        return unpack(y)

    def restart(now: Ticks) -> None:
        window.extend([now] * WINDOW)
        model.reset()

    def set_period(period_s: float) -> None:
        nonlocal setting
        setting = _setting(round(period_s, 4), config.driven, config.open_axles)

    return Scorer(observe, infer, restart, set_period)


def make_paper_scorer(model: Int8Model, config: WheelConfig) -> Scorer:
    """The published classifier in the same form: its class becomes logits of plus or minus eight."""
    from .paper_model import make_classifier

    logits = [(*(64 if mask >> wheel & 1 else -64 for wheel in range(4)), 64 if mask else -64) for mask in range(16)]
    classify, wheels_kph = make_classifier(model, config), [0.0] * 4

    def observe(now: Ticks) -> None:
        wheels_kph[:] = (ticks / TICKS_PER_KPH for ticks in now)

    def restart(now: Ticks) -> None:
        nonlocal classify
        classify = make_classifier(model, config)

    return Scorer(observe, lambda: logits[classify(*wheels_kph)], restart, lambda _: None)
