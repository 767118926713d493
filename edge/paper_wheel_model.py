"""The published wheel classifier at run time: a window of 90 x 4 speeds in, one of 15 classes out."""

from array import array
from typing import TypeVar

import numpy as np

from .detector import ignore
from .features import TICKS_PER_KPH
from .interpreter import Int8Model
from .wheel_config import ALL_FOUR, CLASS_MASKS
from .wheel_scorer import STEPS_PER_LOGIT, Scorer, Ticks

WINDOW_STEPS = 90
CLASSES = 15
INPUT_LIMIT = 4.0  # 256 km/h of mean speed, or 16 km/h of difference

Speed = TypeVar("Speed", float, np.ndarray)


def mix(fl: Speed, fr: Speed, rl: Speed, rr: Speed) -> tuple[Speed, Speed, Speed, Speed]:
    """The four speeds as their mean and three differences.

    Eight bits cannot hold a road speed and a 1 km/h gap at once. This change of basis can be undone, and the network's
    first step is linear, so the model is still the published one.
    """
    return (fl + fr + rl + rr) / 256, (fl + fr - rl - rr) / 8, (fl - fr + rl - rr) / 8, (fl - fr - rl + rr) / 8


def make_paper_scorer(model: Int8Model) -> Scorer:
    """The classifier in the shape of our own model: the likeliest class gives the signs, and its odds the size."""
    if model.x.array.shape != (1, WINDOW_STEPS, 4) or model.y.array.size != CLASSES:
        raise ValueError("wheels.tflite is not a model of the kind that `model` names")
    x, y, invoke, likeliest = model.x.buffer, model.y.buffer, model.invoke, model.y.array.argmax
    steps_per_tick, zero_point = 1 / (model.x.scale * TICKS_PER_KPH), model.x.zero_point
    chances = ((np.arange(-128, 128) - model.y.zero_point) * model.y.scale).clip(1e-3, 1 - 1e-3)
    sizes = np.rint(STEPS_PER_LOGIT * np.log(chances / (1 - chances))).clip(1).astype(int).tolist()
    signs = [[1 if mask & bits else -1 for bits in (1, 2, 4, 8, ALL_FOUR)] for mask in CLASS_MASKS]
    window = array("b")  # kept here, because the interpreter may reuse an input's memory once it has read it

    def step(now: Ticks) -> list[int]:
        return [min(max(round(value * steps_per_tick) + zero_point, -128), 127) for value in mix(*map(float, now))]

    def observe(now: Ticks) -> None:
        window.extend(step(now))
        del window[:4]
        x[:] = window

    def infer() -> tuple[int, ...]:
        invoke()
        best = int(likeliest())
        size = sizes[y[best] + 128]
        return tuple([sign * size for sign in signs[best]])

    def restart(now: Ticks, _: bool) -> None:
        window[:] = array("b", step(now) * WINDOW_STEPS)

    return Scorer(observe, infer, restart, ignore)
