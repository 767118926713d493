"""The default signal model: a small network that reads the errors of the forecasts, and names the liar."""

from typing import Any

import keras
import numpy as np
import tensorflow as tf

from ...edge.signals.features import FEATURE_LIMIT, LAGS, FeatureMap, all_known
from ...edge.signals.linear import LinearMap
from ...edge.signals.scorer import SCORE_LIMIT
from ..gradient_attacks import differentiate, run_attack
from ..hardening import Batch, Recipe, retrain
from ..progress import progress
from .examples import Examples
from .lessons import Lessons

BATCH = 256
CHUNK_STEPS = 100
BUDGET = 0.02  # of a signal's span, for each frame
TRUNK_UNITS, BRANCH_UNITS = 48, 32
RATE, HARDENING_RATE, WEIGHT_DECAY, SPARSITY = 4e-3, 4e-4, 0.2, 1.5e-4
PGD_STEPS_PER_ROUND = 2
SHAPED_WEIGHT = 4.0  # shaped lies are a tenth of a batch, and finding them is most of its cost


class Arrays:
    """TensorFlow under the names that the features use."""

    concatenate, reshape, arcsinh = map(staticmethod, (tf.concat, tf.reshape, tf.asinh))
    sum, max, maximum, minimum = map(staticmethod, (tf.reduce_sum, tf.reduce_max, tf.maximum, tf.minimum))
    exp, log, log1p, sqrt = map(staticmethod, (tf.exp, tf.math.log, tf.math.log1p, tf.sqrt))
    transpose = staticmethod(tf.transpose)


def build_network(signals: int, features: int, trunk_units: int) -> Any:
    """A trunk reads every feature. One branch, shared by all signals, reads the trunk and one signal's own block."""
    dense, reshape, width = keras.layers.Dense, keras.layers.Reshape, BRANCH_UNITS
    x = keras.Input((features,))
    trunk = dense(trunk_units, "relu", name="trunk")(x)
    context = reshape((signals, width))(dense(signals * width, kernel_initializer="zeros", name="context")(trunk))
    own = dense(width, name="own")(reshape((signals, features // signals))(x))
    branch = dense(width, "relu", name="branch")(keras.ops.relu(context + own))
    logits = dense(1, bias_initializer=keras.initializers.Constant(-3), name="head")(branch)
    return keras.Model(x, reshape((signals,))(logits))


def _loss(logits: Any, labels: Any, weights: Any) -> Any:
    """Each logit is the log odds of that signal lying against none lying. Of two liars, either may be named.

    Where two signals disagree and either could be the liar, both logits are then high, and the alarm is sure.
    """
    choices = tf.pad(logits, [[0, 0], [1, 0]])
    right = tf.concat([1 - tf.reduce_max(labels, axis=1, keepdims=True), labels], axis=1)
    surprise = tf.reduce_logsumexp(choices, axis=1) - tf.reduce_logsumexp(choices - 1e3 * (1 - right), axis=1)
    overflow = tf.reduce_mean(tf.nn.relu(abs(logits) - 0.8 * SCORE_LIMIT) ** 2, axis=1)  # keeps INT8's steps fine
    return tf.reduce_mean(weights * surprise + 0.01 * overflow)


class DefaultModel:
    def __init__(self, feature_map: FeatureMap | LinearMap, inputs: int, trunk_units: int = TRUNK_UNITS) -> None:
        self.feature_map, self._read = feature_map, feature_map.reader(all_known(inputs))
        features = self._read(np, np.zeros((1, len(LAGS), inputs), np.float32)).features.shape[1]
        self.network = build_network(inputs, features, trunk_units)

    def _logits_and_caution(self, windows: Any) -> tuple[Any, Any]:
        reading = self._read(Arrays, tf.clip_by_value(windows, *self.feature_map.limits))
        return self.network(tf.clip_by_value(reading.features, -FEATURE_LIMIT, FEATURE_LIMIT)), reading.caution

    def features(self, windows: np.ndarray) -> np.ndarray:
        return self._read(np, windows.clip(*self.feature_map.limits)).features.clip(-FEATURE_LIMIT, FEATURE_LIMIT)

    def scores(self, windows: Any) -> Any:
        """As in the detector, before smoothing."""
        return tf.subtract(*self._logits_and_caution(windows))

    def deployed(self) -> Any:
        """The part that becomes the INT8 file."""
        x = keras.Input(self.network.input_shape[1:], name="x")
        return keras.Model({"x": x}, {"y": keras.ops.clip(self.network(x), -SCORE_LIMIT, SCORE_LIMIT)})

    def _learner(self, rate: float, steps: int) -> Any:
        """A function that takes one step for each batch in a stack of batches."""
        variables = self.network.trainable_variables
        schedule = keras.optimizers.schedules.CosineDecay(rate, steps)
        optimizer = keras.optimizers.AdamW(schedule, weight_decay=WEIGHT_DECAY)
        optimizer.build(variables)

        @tf.function
        def learn(features: Any, labels: Any, weights: Any) -> None:
            for step in tf.range(tf.shape(features)[0]):
                with tf.GradientTape() as tape:
                    loss = _loss(self.network(features[step]), labels[step], weights[step])
                    loss += SPARSITY * tf.reduce_sum(abs(self.network.get_layer("trunk").kernel))
                optimizer.apply(tape.gradient(loss, variables), variables)

        return learn

    def fit(self, lessons: Lessons, steps: int) -> None:
        learn = self._learner(RATE, steps)
        with progress("training", steps, "step") as bar:
            for done in range(0, steps, CHUNK_STEPS):
                chunk = min(CHUNK_STEPS, steps - done)
                learn(*(part.reshape(chunk, BATCH, *part.shape[1:]) for part in lessons.sample(chunk * BATCH)))
                bar.update(chunk)

    def harden(self, examples: Examples, held_out: Examples, lessons: Lessons, recipe: Recipe) -> list[float]:
        """Returns the share of shaped lies in held-out windows that get a positive logit, round by round."""
        steps_per_round = PGD_STEPS_PER_ROUND if recipe.name == "pgd" else 1
        learn = self._learner(HARDENING_RATE, recipe.rounds * steps_per_round)
        objective = differentiate(
            lambda windows, labels: -tf.reduce_max(self._logits_and_caution(windows)[0] - 1e3 * (1 - labels), axis=1)
        )
        budget = np.float32(BUDGET if recipe.budget is None else recipe.budget)
        method = "pgd" if recipe.name == "pgd" else "bim"

        def attack(batch: Batch, rng: np.random.Generator = examples.rng) -> Batch:
            windows, labels, weights, holds = batch
            shaped, lying = windows.copy(), holds.any(axis=(1, 2))
            reach = budget * holds[lying]
            start = windows[lying] + reach * rng.uniform(-1, 1, reach.shape)
            shaped[lying] = run_attack(
                method,
                lambda moved: objective(moved, labels[lying]),
                windows[lying],
                reach,
                rng=rng,
                steps=5,
                restarts=1,
                start=start,
            )
            return shaped, labels, np.where(lying, SHAPED_WEIGHT * weights, weights), holds

        def train(batch: Batch) -> None:
            # Plain lessons go with them, or the network would forget how to do without a message.
            pairs = zip((self.features(batch[0]), *batch[1:3]), lessons.sample(BATCH))
            learn(*(np.concatenate(pair)[None] for pair in pairs))

        trial = held_out.sample(400)
        trial = tuple(part[trial[3].any(axis=(1, 2))] for part in trial)
        return retrain(
            recipe,
            examples.sample,
            attack,
            train,
            lambda: float(np.mean(objective(*attack(trial, np.random.default_rng(0))[:2])[0] < 0)),
            steps_per_round=steps_per_round,
        )
