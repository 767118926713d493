"""The wheel model: a small gated recurrent cell, trained on stretches and deployed one step at a time.

Each wheel has its own share of the units, and all four use the same weights, seen from their own corner: for
themselves, their axle mate, their side mate and their diagonal. What is learnt about one wheel is then known of all,
which makes training several times shorter. The shared weights unfold into plain dense layers for TFLite.
"""

from collections.abc import Callable
from math import gcd
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from ...edge.wheels import features

# Per wheel.
STATE_UNITS, FIRST_UNITS, SECOND_UNITS = 20, 48, 32
STATE_SIZE = 4 * STATE_UNITS
LOGIT_LIMIT = 16.0
UNROLLED = 8  # updates in each turn of the compiled loop, which halves the time of a training step

# (values, low, high) -> the values as INT8 would hold them over that range
Snap = Callable[[tf.Tensor, float, float], tf.Tensor]


class _Indexed:
    """Lets a curve stand where the runtime has a table."""

    def __init__(self, curve: Callable[[Any], Any]) -> None:
        self.curve = curve

    def __getitem__(self, ticks: Any) -> Any:
        return tf.clip_by_value(self.curve(ticks), -127 / 128, 127 / 128)


def feature_sequence(ticks: tf.Tensor, periods_s: tf.Tensor, cars: tf.Tensor) -> tf.Tensor:
    """[drive, WINDOW + update, wheel] to [update, drive, feature], with gradients. Each drive has a row in `cars`."""
    wheelbase_per_track, *drive_line = tf.unstack(cars, axis=1)
    wheels, window = tf.transpose(ticks, (2, 1, 0)), features.WINDOW
    now, last, old = map(tf.unstack, (wheels[:, window:], wheels[:, window - 1 : -1], wheels[:, :-window]))
    left, right = features.front_excess(
        lambda a, b: tf.sqrt(a * a + b * b + 1e-3), tf.identity, now, wheelbase_per_track
    )
    gap, change, stir, level = map(_Indexed, features.curves(keras.ops))
    period = features.period_feature(keras.ops, tf.transpose(periods_s))
    *of_wheels, _ = features.features(gap, change, stir, level, now, last, old, left, right, None)
    return tf.stack([*of_wheels, period, *(each * tf.ones_like(period) for each in drive_line)], -1)


def _unfold(shared: tf.Tensor) -> tf.Tensor:
    """Rows for (self, axle mate, side mate, diagonal) to a kernel from all four wheels to all four."""
    blocks = tf.split(shared, 4)
    return tf.concat([tf.concat([blocks[wheel ^ source] for source in range(4)], 0) for wheel in range(4)], 1)


def _int8_kernel(kernel: tf.Tensor) -> tf.Tensor:
    step = tf.reduce_max(abs(kernel)) / 127
    return kernel + tf.stop_gradient(tf.round(kernel / step) * step - kernel)


def _cell(layers: dict[str, Any], x: tf.Tensor, state: tf.Tensor, snap: Snap) -> tuple[tf.Tensor, tf.Tensor]:
    def dense(name: str, inputs: tf.Tensor) -> tf.Tensor:
        kernel, bias = layers[name]
        return tf.nn.bias_add(inputs @ kernel, bias)

    hidden = snap(tf.nn.relu6(dense("first", tf.concat([x, state], -1))), 0, 6)
    hidden = snap(tf.nn.relu6(dense("second", hidden)), 0, 6)
    each = tf.reshape(hidden, (-1, SECOND_UNITS))
    gate, proposal = (tf.reshape(dense(name, each), (-1, STATE_SIZE)) for name in ("gate", "proposal"))
    gate, proposal = snap(tf.sigmoid(snap(gate, -8, 8)), 0, 1), snap(tf.tanh(snap(proposal, -4, 4)), -1, 1)
    # In this form the state is rounded only once a step, and stays exactly as it is while its gate is shut.
    towards = snap(tf.clip_by_value(proposal - state, -1, 1), -1, 1)
    return hidden, snap(state + snap(gate * towards, -1, 1), -1, 1)


def _int8_step(low: float, high: float) -> float:
    return (high - low) / (255 if high == 6 else 256)  # the range of ReLU6 includes its top


class WheelModel(keras.Model):
    def __init__(self) -> None:
        super().__init__()
        self.views = np.concatenate([features.view_from(wheel) for wheel in range(4)], 1)
        shapes = {
            "sight": (self.views.shape[1], FIRST_UNITS),
            "memory": (STATE_SIZE, FIRST_UNITS),
            "second": (4 * FIRST_UNITS, SECOND_UNITS),
            "gate": (SECOND_UNITS, STATE_UNITS),
            "proposal": (SECOND_UNITS, STATE_UNITS),
            "head": (4 * SECOND_UNITS, 2),
        }
        self.kernels = {name: self.add_weight(shape, "glorot_uniform", name=name) for name, shape in shapes.items()}
        starts = {
            "first": np.zeros(2 * FIRST_UNITS),  # one set for each axle, which is all that tells front from rear
            "second": np.zeros(SECOND_UNITS),
            "gate": np.linspace(1, -3.5, STATE_UNITS),  # some of the state starts out quick and some slow
            "proposal": np.zeros(STATE_UNITS),
            "head": np.array([-2.0, -3.0]),
        }
        self.biases = {
            name: self.add_weight(start.shape, keras.initializers.Constant(start), name=f"{name}_bias")
            for name, start in starts.items()
        }
        self.built = True

    def unfolded(self) -> dict[str, tuple[tf.Tensor, tf.Tensor]]:
        """Plain dense layers, whose kernels INT8 holds exactly."""
        kernels, biases = (
            {name: tf.convert_to_tensor(v) for name, v in part.items()} for part in (self.kernels, self.biases)
        )
        first = tf.concat([self.views @ _unfold(kernels["sight"]), _unfold(kernels["memory"])], 0)
        head = _unfold(kernels["head"])
        layers = {
            "first": (first, tf.reshape(tf.repeat(tf.reshape(biases["first"], (2, -1)), 2, 0), [-1])),
            "second": (_unfold(kernels["second"]), tf.tile(biases["second"], [4])),
            "gate": (kernels["gate"], biases["gate"]),
            "proposal": (kernels["proposal"], biases["proposal"]),
            # A logit for each wheel that it is forged, then one that any is.
            "head": (
                tf.concat([head[:, ::2], tf.reduce_mean(head[:, 1::2], 1, keepdims=True)], 1),
                tf.gather(biases["head"], [0, 0, 0, 0, 1]),
            ),
        }
        return {name: (_int8_kernel(kernel), bias) for name, (kernel, bias) in layers.items()}

    def sequence(self, x: tf.Tensor, state: tf.Tensor, rounded: tf.Tensor | float = 1.0) -> tuple[tf.Tensor, tf.Tensor]:
        """Logits for [update, drive, feature], and the last state. Where `rounded` is 1, values round as in INT8."""

        def snap(values: tf.Tensor, low: float, high: float) -> tf.Tensor:
            step = _int8_step(low, high)
            held = tf.clip_by_value(values, low, low + 255 * step)
            return values + tf.stop_gradient(held + rounded * (tf.round(held * (1 / step)) * step - held) - values)

        def advance(carried: tuple[tf.Tensor, tf.Tensor], updates: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            hiddens, state = [], carried[1]
            for update in tf.unstack(updates):
                hidden, state = _cell(layers, update, state, snap)
                hiddens.append(hidden)
            return tf.stack(hiddens), state

        layers, drives, unrolled = self.unfolded(), tf.shape(state)[0], gcd(x.shape[0] or 1, UNROLLED)
        turns = tf.reshape(snap(x, -1, 1), (-1, unrolled, drives, features.FEATURE_COUNT))
        hidden, states = tf.scan(advance, turns, (tf.zeros((unrolled, drives, 4 * SECOND_UNITS)), state))
        return tf.reshape(hidden, (-1, drives, 4 * SECOND_UNITS)) @ layers["head"][0] + layers["head"][1], states[-1]


class WheelStep(keras.Model):
    """One step of a trained model, with every tensor's INT8 range fixed for the converter."""

    def __init__(self, model: WheelModel) -> None:
        super().__init__()
        self.constants = {name: (kernel.numpy(), bias.numpy()) for name, (kernel, bias) in model.unfolded().items()}
        self.built = True

    def call(self, inputs: dict[str, tf.Tensor]) -> dict[str, tf.Tensor]:
        def snap(values: tf.Tensor, low: float, high: float) -> tf.Tensor:
            return tf.quantization.fake_quant_with_min_max_args(values, low, low + 255 * _int8_step(low, high))

        hidden, state = _cell(self.constants, snap(inputs["x"], -1, 1), snap(inputs["state"], -1, 1), snap)
        kernel, bias = self.constants["head"]
        return {"y": snap(tf.nn.bias_add(hidden @ kernel, bias), -LOGIT_LIMIT, LOGIT_LIMIT), "state": state}


def wheel_loss(logits: tf.Tensor, forged: tf.Tensor, weights: tf.Tensor) -> tf.Tensor:
    """Per drive. `logits` is [update, drive, output]; the labels are [drive, update, wheel]."""
    logits = tf.transpose(logits, (1, 0, 2))
    per_wheel = weights[..., :4] * tf.nn.sigmoid_cross_entropy_with_logits(forged, logits[..., :4])
    attacked, alarm_logits = tf.reduce_max(forged, -1), logits[..., 4]
    # A false alarm is what people switch a monitor off for. The square makes a confident one cost most.
    suspicion = (1 - attacked) * tf.nn.softplus(alarm_logits)
    alarm = attacked * tf.nn.softplus(-alarm_logits) + 4 * suspicion + 4 * suspicion**2
    return tf.reduce_mean(tf.reduce_sum(per_wheel, -1) + weights[..., 4] * alarm, -1)
