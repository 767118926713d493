"""The default signal model: linear forecasts, fitted in closed form, under a small network that names the liar."""

from typing import Any

import keras
import numpy as np
import tensorflow as tf

from ...edge.signals.features import FEATURE_LIMIT, LAGS, WINDOW_LIMITS, FeatureMap, with_motion
from ...edge.signals.scorer import SCORE_LIMIT
from ..gradient_attacks import differentiate, run_attack
from ..hardening import Batch, Recipe, retrain
from ..progress import progress
from .data import Ticks
from .examples import Examples, draw_evenly

BATCH = 256
CHUNK_STEPS = 50
BUDGET = 0.02  # of a signal's span, for each frame
# Each forecast reads the other signals, and the signal's own past from this row of the window on.
_OWN_PAST_ROWS = (len(LAGS), 3, 6)
_FINEST = 0.004  # of the span: where the companding turns from linear to logarithmic
_RIDGE, _LEVEL_GAIN = 3e-4, 3.0
TRUNK_UNITS, BRANCH_UNITS = 96, 32
RATE, HARDENING_RATE, WEIGHT_DECAY, SPARSITY = 4e-3, 4e-4, 0.2, 1e-4


class Arrays:
    """TensorFlow under the names that the features use."""

    concatenate, reshape, arcsinh = staticmethod(tf.concat), staticmethod(tf.reshape), staticmethod(tf.asinh)
    max, maximum, minimum, log = map(staticmethod, (tf.reduce_max, tf.maximum, tf.minimum, tf.math.log))


def fit_feature_map(ticks: Ticks, at: np.ndarray) -> tuple[FeatureMap, np.ndarray]:
    """The map, and for each signal the typical error of its forecast from the other signals alone."""
    count = ticks.values.shape[1]
    inputs = with_motion(np, ticks.windows(draw_evenly(ticks, at, 20_000, np.random.default_rng(0)), LAGS)).astype(
        float
    )
    covariance = np.cov(inputs.T) + _RIDGE * np.eye(inputs.shape[1])
    rows, signals = np.divmod(np.arange(inputs.shape[1]), count)
    columns, biases, slack = [], [], []
    for signal in range(count):
        own = np.eye(inputs.shape[1])[signals == signal]
        finest = max(np.diff(np.unique(inputs[:, signal])).min(initial=1), _FINEST)
        columns.append(_LEVEL_GAIN * own[0])
        biases.append(-_LEVEL_GAIN * np.median(inputs[:, signal]))
        for row in range(1, len(LAGS)):
            columns.append((own[row - 1 if row < 4 else 0] - own[row]) / max(finest, _FINEST * (LAGS[row] / 4) ** 0.5))
            biases.append(0.0)
        for first_row in _OWN_PAST_ROWS:
            used = (signals != signal) | (rows >= first_row) & (rows < len(LAGS))
            column = own[0].copy()
            column[used] = -np.linalg.solve(covariance[np.ix_(used, used)], covariance[used, signal])
            errors = inputs @ column
            scale = max(finest, 2 * np.median(abs(errors - np.median(errors))))
            columns.append(column / scale)
            biases.append(-np.median(errors) / scale)
            slack.append(errors.std())
    matrix = np.array(columns, np.float32).T.copy()
    resting = np.median(ticks.values[at], axis=0)
    usual = np.percentile(abs(ticks.windows(at[::5], LAGS) - resting).max(axis=1), 95, axis=0)
    others = (1 - np.eye(count, dtype=np.float32)) / np.maximum(usual, 0.02, dtype=np.float32)
    return FeatureMap(matrix, np.array(biases, np.float32), resting, others), np.array(slack[:: len(_OWN_PAST_ROWS)])


def build_network(signals: int, features: int) -> Any:
    """A trunk reads every feature. One branch, shared by all signals, reads the trunk and one signal's own block."""
    dense, reshape, width = keras.layers.Dense, keras.layers.Reshape, BRANCH_UNITS
    x = keras.Input((features,))
    trunk = dense(TRUNK_UNITS, "relu", name="trunk")(x)
    context = reshape((signals, width))(dense(signals * width, kernel_initializer="zeros", name="context")(trunk))
    own = dense(width, name="own")(reshape((signals, features // signals))(x))
    branch = dense(width, "relu", name="branch")(keras.ops.relu(context + own))
    logits = dense(1, bias_initializer=keras.initializers.Constant(-3), name="head")(branch)
    return keras.Model(x, reshape((signals,))(logits))


class DefaultModel:
    def __init__(self, feature_map: FeatureMap, signals: int) -> None:
        self.feature_map = feature_map
        self.network = build_network(signals, len(feature_map.bias))

    def features(self, windows: Any) -> Any:
        features = self.feature_map(Arrays, tf.clip_by_value(windows, *WINDOW_LIMITS))
        return tf.clip_by_value(features, -FEATURE_LIMIT, FEATURE_LIMIT)

    def logits(self, windows: Any) -> Any:
        return self.network(self.features(windows))

    def scores(self, windows: Any) -> Any:
        """As in the detector, before smoothing."""
        return self.logits(windows) - self.feature_map.caution(Arrays, tf.clip_by_value(windows, *WINDOW_LIMITS))

    def deployed(self) -> Any:
        """The part that becomes the INT8 file."""
        x = keras.Input(self.network.input_shape[1:], name="x")
        return keras.Model({"x": x}, {"y": keras.ops.clip(self.network(x), -SCORE_LIMIT, SCORE_LIMIT)})

    def losses(self, windows: Any, labels: Any, weights: Any) -> Any:
        """Each logit is the log odds of that signal lying against none lying.

        Where two signals disagree and either could be the liar, both logits are then high, and the alarm is sure.
        """
        logits = self.logits(windows)
        total = tf.reduce_logsumexp(tf.pad(logits, [[0, 0], [1, 0]]), axis=1)
        overflow = tf.reduce_mean(tf.nn.relu(abs(logits) - 0.8 * SCORE_LIMIT) ** 2, axis=1)  # keeps INT8's steps fine
        return weights * (total - tf.reduce_sum(labels * logits, axis=1)) + 0.01 * overflow

    def _learner(self, rate: float, steps: int) -> Any:
        """A function that takes one step for each batch in a stack of batches."""
        variables = self.network.trainable_variables
        schedule = keras.optimizers.schedules.CosineDecay(rate, steps)
        optimizer = keras.optimizers.AdamW(schedule, weight_decay=WEIGHT_DECAY)
        optimizer.build(variables)

        @tf.function
        def learn(windows: Any, labels: Any, weights: Any) -> None:
            for step in tf.range(tf.shape(windows)[0]):
                with tf.GradientTape() as tape:
                    loss = tf.reduce_mean(self.losses(windows[step], labels[step], weights[step]))
                    loss += SPARSITY * tf.reduce_sum(abs(self.network.get_layer("trunk").kernel))
                optimizer.apply(tape.gradient(loss, variables), variables)

        return learn

    def fit(self, examples: Examples, steps: int) -> None:
        learn = self._learner(RATE, steps)
        with progress("training", steps, "step") as bar:
            for _ in range(-(-steps // CHUNK_STEPS)):
                batch = examples.sample(CHUNK_STEPS * BATCH)[:3]
                learn(*(part.reshape(CHUNK_STEPS, BATCH, *part.shape[1:]) for part in batch))
                bar.update(CHUNK_STEPS)

    def harden(self, examples: Examples, held_out: Examples, recipe: Recipe) -> list[float]:
        """Returns the share of shaped lies in held-out windows that get a positive logit, round by round."""
        steps_per_round = 15 if recipe.name == "pgd" else 1
        learn = self._learner(HARDENING_RATE, recipe.rounds * steps_per_round)
        objective = differentiate(lambda windows, labels: -tf.reduce_sum(labels * self.logits(windows), axis=1))
        budget = np.float32(BUDGET if recipe.budget is None else recipe.budget)
        method = "pgd" if recipe.name == "pgd" else "bim"

        def attack(batch: Batch) -> Batch:
            windows, labels, weights, holds = batch
            shaped, lying = windows.copy(), holds.any(axis=(1, 2))
            reach = budget * holds[lying]
            start = windows[lying] + reach * examples.rng.uniform(-1, 1, reach.shape)
            shaped[lying] = run_attack(
                method,
                lambda moved: objective(moved, labels[lying]),
                windows[lying],
                reach,
                rng=examples.rng,
                steps=5,
                restarts=1,
                start=start,
            )
            return shaped, labels, weights, holds

        trial = held_out.sample(1000)
        trial = tuple(part[trial[3].any(axis=(1, 2))] for part in trial)
        return retrain(
            recipe,
            examples.sample,
            attack,
            lambda batch: learn(*(part[None] for part in batch[:3])),
            lambda: float(np.mean(objective(*attack(trial)[:2])[0] < 0)),
            steps_per_round=steps_per_round,
        )
