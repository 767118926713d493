"""The wheel model: a small gated recurrent cell, trained on stretches and deployed one step at a time."""

from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf

from ..edge import features

STATE_SIZE = 48
OUTPUTS = 5  # a logit for each wheel that it is forged, then one that any is
LOGIT_LIMIT = 16.0
ACTIVATION_LIMIT = 6.0


class _Indexed:
    """Lets a curve stand where the runtime has a table."""

    def __init__(self, curve: Callable[[Any], Any]) -> None:
        self.curve = curve

    def __getitem__(self, ticks: Any) -> Any:
        return tf.clip_by_value(self.curve(ticks), -127 / 128, 127 / 128)


def feature_sequence(ticks: tf.Tensor, constants: tf.Tensor) -> tf.Tensor:
    """[drive, WINDOW + update, wheel] to [update, drive, feature], with gradients."""
    wheels = tf.transpose(ticks, (2, 1, 0))
    window = features.WINDOW
    now, last, old = (
        tf.unstack(part) for part in (wheels[:, window:], wheels[:, window - 1 : -1], wheels[:, :-window])
    )
    excess = features.front_excess(
        lambda a, b: tf.sqrt(a * a + b * b + 1e-3), lambda value: value, now, constants[:, 1]
    )
    columns = features.features(*map(_Indexed, features.curves(keras.ops)), now, last, old, *excess)
    period = tf.broadcast_to(features.period_feature(keras.ops, constants[:, 0]), tf.shape(now[0]))
    return tf.stack([*columns, period], -1)


def _on_int8_grid(values: tf.Tensor, low: float, high: float) -> tf.Tensor:
    """Fix a tensor's INT8 range for the converter."""
    return tf.quantization.fake_quant_with_min_max_args(values, low, high - (high - low) / 256)


class WheelModel(keras.Model):
    def __init__(self) -> None:
        super().__init__()
        sizes = {"first": (features.FEATURE_COUNT + STATE_SIZE, 96), "second": (96, 64)}
        sizes |= {"gate": (64, STATE_SIZE), "proposal": (64, STATE_SIZE), "head": (64, OUTPUTS)}
        for name, (inputs, outputs) in sizes.items():
            layer = keras.layers.Dense(outputs, name=name)
            layer.build((None, inputs))
            setattr(self, name, layer)
        # Some of the state starts out quick and some slow.
        self.gate.bias.assign(tf.linspace(1.0, -3.5, STATE_SIZE))
        self.built = True

    def _cell(
        self, x: tf.Tensor, state: tf.Tensor, snap: Callable[[tf.Tensor], tf.Tensor]
    ) -> tuple[tf.Tensor, tf.Tensor]:
        hidden = tf.nn.relu6(self.second(tf.nn.relu6(self.first(tf.concat([x, state], -1)))))
        gate = tf.sigmoid(self.gate(hidden))
        return hidden, snap(snap(gate * tf.tanh(self.proposal(hidden))) + snap((1 - gate) * state))

    def sequence(self, x: tf.Tensor, state: tf.Tensor, rounded: tf.Tensor | float = 0.0) -> tuple[tf.Tensor, tf.Tensor]:
        """Logits for [update, drive, feature], and the last state. Where `rounded` is 1, values snap as in INT8."""

        def snap(values: tf.Tensor) -> tf.Tensor:
            return values + tf.stop_gradient(rounded * (tf.round(values * 128) / 128 - values))

        start = (tf.zeros((tf.shape(state)[0], self.second.units)), state)
        hidden, states = tf.scan(lambda carried, step: self._cell(step, carried[1], snap), snap(x), start)
        return self.head(hidden), states[-1]

    def call(self, inputs: dict[str, tf.Tensor]) -> dict[str, tf.Tensor]:
        """One step, as it is converted."""

        def unit(values: tf.Tensor) -> tf.Tensor:
            return _on_int8_grid(values, -1, 1)

        hidden, state = self._cell(unit(inputs["x"]), unit(inputs["state"]), unit)
        return {"y": _on_int8_grid(self.head(hidden), -LOGIT_LIMIT, LOGIT_LIMIT), "state": state}


def wheel_loss(logits: tf.Tensor, forged: tf.Tensor, weights: tf.Tensor) -> tf.Tensor:
    """Per drive. `logits` is [update, drive, output]; the labels are [drive, update, wheel]."""
    logits = tf.transpose(logits, (1, 0, 2))
    per_wheel = weights * tf.nn.sigmoid_cross_entropy_with_logits(forged, logits[..., :4])
    # The alarm is what people switch a monitor off for, so clean driving counts for more there.
    attacked = tf.reduce_max(forged, -1)
    alarm_weights = tf.reduce_max(forged * weights, -1) * 0.5 + (1 - attacked) * 6
    alarm = alarm_weights * tf.nn.sigmoid_cross_entropy_with_logits(attacked, logits[..., 4])
    return tf.reduce_mean(tf.reduce_sum(per_wheel, -1) + alarm, -1)
