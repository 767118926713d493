"""Training a stock Keras LSTM so that it survives conversion to INT8.

Left alone, an LSTM counts in its cell state. The state grows, INT8's steps grow with it, and a hundred roundings in a
row change the verdict. So training keeps the state small, and adds errors of the size that rounding makes.
"""

from typing import Any

import keras
import tensorflow as tf

CELL_LIMIT = 3.0  # tanh hardly tells larger states apart
GATE_LIMIT = 6.0  # nor does a sigmoid larger inputs
OVERFLOW_COST = 1.0


class Int8Trainer(keras.Model):
    """Runs the weights of `network`, an LSTM layer and a dense one, as INT8 might. Fitting it trains `network`."""

    def __init__(self, network: Any) -> None:
        super().__init__()
        self.network, self.built = network, True

    def call(self, x: Any) -> Any:
        kernel, recurrent, bias, head, head_bias = (variable.value for variable in self.network.weights)
        start = tf.zeros((tf.shape(x)[0], recurrent.shape[0]))

        def rounding(limit: float, width: int) -> Any:
            # One draw for the whole window: a steady input rounds the same way at each step, so the errors add up.
            return tf.random.uniform((tf.shape(x)[0], width), -limit / 128, limit / 128)

        gate_error, cell_error = rounding(2 * GATE_LIMIT, bias.shape[0]), rounding(CELL_LIMIT, head.shape[0])

        def step(state: tuple[Any, Any], drive: Any) -> tuple[Any, Any]:
            hidden, cell = state
            admit, keep, news, show = tf.split(drive + hidden @ recurrent, 4, axis=1)
            cell = tf.sigmoid(keep) * cell + tf.sigmoid(admit) * tf.tanh(news) + cell_error
            return tf.sigmoid(show) * tf.tanh(cell), cell

        drives = tf.einsum("bts,sg->tbg", x, kernel) + (bias + gate_error)
        hiddens, cells = tf.scan(step, drives, (start, start))
        self.add_loss(OVERFLOW_COST * tf.reduce_mean(tf.nn.relu(abs(cells) - CELL_LIMIT) ** 2))
        return hiddens[-1] @ head + head_bias
