"""The published signal detector: an LSTM of 128 units on windows of 10 s, with its data set and its retraining."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf

from ...edge.signals.features import PAPER_LAGS, PAPER_LIMITS, PAPER_TICK_S
from ...edge.signals.scorer import SCORE_LIMIT
from ...quantize.convert import lstm_start
from ..gradient_attacks import Budget, differentiate, run_attack
from ..hardening import Batch, Recipe, retrain
from ..progress import progress
from ..signals.data import Ticks
from .int8_lstm import Int8Trainer

UNITS, EPOCHS, BATCH = 128, 50, 32
RETRAINING_RATE = 5e-3  # at Adam's default, the paper's 100 rounds are too few to recover from BIM
SECOND_TICKS = round(1 / PAPER_TICK_S)


class Windows(NamedTuple):
    x: np.ndarray  # [windows, steps, signals], in order of time
    forged: np.ndarray  # 1 or 0
    signal: np.ndarray  # which one, where forged
    second: np.ndarray  # where in the driving the window begins

    def take(self, which: np.ndarray | slice) -> "Windows":
        return Windows(*(part[which] for part in self))


def make_windows(ticks: Ticks, limits: np.ndarray, victims: Sequence[int], rng: np.random.Generator) -> Windows:
    """One window a second. In half of them, a second of one of `victims` is uniform over its `limits` [signals, 2]."""
    ages = ticks.ages - PAPER_LAGS[0]
    ends = np.flatnonzero((ages >= 0) & (ages % SECOND_TICKS == 0))
    x = ticks.windows(ends, PAPER_LAGS).astype(np.float32)
    forged, signal = rng.permutation(len(x)) % 2, rng.choice(victims, len(x))
    for at in np.flatnonzero(forged):
        first = rng.integers(len(PAPER_LAGS) - SECOND_TICKS + 1)
        low, high = limits[signal[at]]
        x[at, first : first + SECOND_TICKS, signal[at]] = rng.uniform(low, high, SECOND_TICKS)
    return Windows(x.clip(*PAPER_LIMITS), forged.astype(np.float32), signal, (ends - PAPER_LAGS[0]) // SECOND_TICKS)


def split(windows: Windows, rng: np.random.Generator | None) -> list[Windows]:
    """Training, validation and test, 80/10/10: shuffled, or with no `rng` by time, less the windows that overlap."""
    count, overlap = len(windows.x), 0 if rng else len(PAPER_LAGS) // SECOND_TICKS - 1
    training, *others = np.split(
        rng.permutation(count) if rng else np.arange(count), [count * 8 // 10, count * 9 // 10]
    )
    return [windows.take(part) for part in (training, *(other[overlap:] for other in others))]


def _network(signals: int, unroll: bool = False) -> Any:
    x = keras.Input((len(PAPER_LAGS), signals))
    hidden = keras.layers.LSTM(UNITS, unroll=unroll)(x, initial_state=lstm_start(UNITS) if unroll else None)
    return keras.Model(x, keras.layers.Dense(1)(hidden))


class PaperModel:
    """The sigmoid is left to the loss, so that the output is a logit like the default model's."""

    def __init__(self, signals: int, optimiser: str = "adam", for_int8: bool = False) -> None:
        """The paper trains in float. A model that is to go into a bundle needs `for_int8`."""
        self.network = _network(signals)
        self._trainer = Int8Trainer(self.network) if for_int8 else self.network
        self._use(optimiser)
        self._predict = tf.function(self.logits, reduce_retracing=True)
        # The logit, not the cross entropy: the gradient has the same signs, and does not vanish when the model is sure.
        self._objective = differentiate(lambda x, forged: (1 - 2 * forged) * self.logits(x)[:, 0])

    def _use(self, optimiser: Any) -> None:
        self._trainer.compile(optimiser, keras.losses.BinaryCrossentropy(from_logits=True), jit_compile=False)

    def features(self, windows: np.ndarray) -> np.ndarray:
        return windows.clip(*PAPER_LIMITS)

    def logits(self, windows: Any) -> Any:
        return self.network(tf.clip_by_value(windows, *PAPER_LIMITS))

    scores = logits

    def deployed(self) -> Any:
        """The part that becomes the INT8 file. The converter needs the steps unrolled."""
        unrolled = _network(self.network.input_shape[2], unroll=True)
        unrolled.set_weights(self.network.get_weights())
        x = keras.Input(self.network.input_shape[1:], name="x")
        return keras.Model({"x": x}, {"y": keras.ops.clip(unrolled(x), -SCORE_LIMIT, SCORE_LIMIT)})

    def flags(self, x: np.ndarray) -> np.ndarray:
        return self._predict(x).numpy()[:, 0] > 0

    def accuracy(self, x: np.ndarray, forged: np.ndarray) -> float:
        return float(np.mean(self.flags(x) == forged))

    def fit(self, training: Windows, validation: Windows, epochs: int = EPOCHS) -> None:
        """Keeps the epoch that did best on `validation`."""
        best = (-1.0, self.network.get_weights())
        with progress("training", epochs, "epoch") as bar:
            for _ in range(epochs):
                self._trainer.fit(training.x, training.forged, BATCH, verbose=0)
                if (accuracy := self.accuracy(validation.x, validation.forged)) >= best[0]:
                    best = (accuracy, self.network.get_weights())
                bar.update()
        self.network.set_weights(best[1])

    def attack(
        self, method: str, x: np.ndarray, forged: np.ndarray, epsilon: Budget, rng: np.random.Generator, **effort: Any
    ) -> np.ndarray:
        """The paper's attack: every input may move, by `epsilon` standard deviations."""
        return run_attack(method, lambda moved: self._objective(moved, forged), x, epsilon, rng=rng, **effort)

    def harden(
        self, training: Windows, validation: Windows, recipe: Recipe, epsilon: Budget, method: str = "bim"
    ) -> list[float]:
        """Returns the accuracy on attacked validation windows, round by round."""
        rng = np.random.default_rng(recipe.seed)
        self._use(keras.optimizers.Adam(RETRAINING_RATE, global_clipnorm=1.0))

        def attack(batch: Batch) -> Batch:
            name = "pgd" if recipe.name == "pgd" else method
            return self.attack(name, batch[0], batch[1], epsilon, rng, steps=5, restarts=1), batch[1]

        def train(batch: Batch) -> None:
            for part in np.array_split(rng.permutation(len(batch[0])), -(-len(batch[0]) // BATCH)):
                self._trainer.train_on_batch(batch[0][part].clip(*PAPER_LIMITS), batch[1][part])

        return retrain(
            recipe,
            lambda count: training.take(rng.choice(len(training.x), count, replace=count > len(training.x)))[:2],
            attack,
            train,
            lambda: self.accuracy(*attack(validation[:2])),
        )
