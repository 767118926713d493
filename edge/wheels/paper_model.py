"""The published wheel classifier at run time: a window of 90 x 4 speeds in, one of 15 classes out."""

from array import array
from collections.abc import Callable
from typing import TypeVar

import numpy as np

from ..interpreter import Int8Model
from .config import CLASS_MASKS, WheelConfig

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


def make_classifier(model: Int8Model, config: WheelConfig) -> Callable[[float, float, float, float], int]:
    """A function from each update's speeds in km/h to the mask of untrusted wheels. It starts with no past."""
    if model.x.array.shape != (1, WINDOW_STEPS, 4) or model.y.array.size != CLASSES:
        raise ValueError(f"the {config.model['kind']} model must take {WINDOW_STEPS} x 4 and give {CLASSES} classes")
    x, invoke, best_class = model.x.buffer, model.invoke, model.y.array.argmax
    steps_per_unit, zero_point = 1 / model.x.scale, model.x.zero_point
    window = array("b")  # kept here, because the interpreter may reuse an input's memory once it has read it

    def classify(fl: float, fr: float, rl: float, rr: float) -> int:
        step = [min(max(round(value * steps_per_unit) + zero_point, -128), 127) for value in mix(fl, fr, rl, rr)]
        window.extend(step if window else step * (WINDOW_STEPS + 1))
        del window[:4]
        x[:] = window
        invoke()
        return CLASS_MASKS[best_class()]

    return classify
