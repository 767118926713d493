"""The training loop of the wheel model, with checkpoints to resume from."""

from collections.abc import Sequence
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from tqdm import tqdm

from ...firmware_interface.errors import CanwardenError
from ...firmware_interface.files import replacing
from .data import Batch, Clean, Lanes, forged_drives
from .model import STATE_SIZE, WheelModel, feature_sequence, wheel_loss

BATCH_DRIVES = 40
STRETCH_UPDATES = 128
LANES = 512
CHECKPOINT_STEPS = 1000


class Trainer:
    """A model with its optimiser and its supply of drives."""

    def __init__(
        self,
        model: WheelModel,
        rng: np.random.Generator,
        steps: int,
        rate: float,
        own: Sequence[Clean] = (),
        least_lanes: int = 0,
    ) -> None:
        self.model = model
        self.lanes = Lanes(rng, forged_drives(rng, own), max(LANES, least_lanes), STATE_SIZE)
        schedule = keras.optimizers.schedules.PolynomialDecay(rate, steps, rate / 200)
        self.optimizer = keras.optimizers.Muon(
            schedule, global_clipnorm=1.0, weight_decay=0.02, exclude_layers=["head"]
        )
        self.optimizer.build(model.trainable_variables)
        self.learn = tf.function(self._learn, jit_compile=True)
        self.run = tf.function(
            lambda batch, states: model.sequence(feature_sequence(batch.ticks, batch.constants), states),
            jit_compile=True,
        )

    def _learn(self, batch: Batch, states: tf.Tensor, shares: tf.Tensor | float = 1.0) -> tuple[tf.Tensor, tf.Tensor]:
        # Most drives run with INT8's rounding. The rest keep the model from leaning on it.
        rounded = tf.cast(tf.range(states.shape[0]) % 3 > 0, tf.float32)[:, None]
        x = feature_sequence(batch.ticks, batch.constants)
        with tf.GradientTape() as tape:
            logits, states = self.model.sequence(x, states, rounded)
            loss = tf.reduce_mean(shares * wheel_loss(logits, batch.forged, batch.weights))
        gradients = tape.gradient(loss, self.model.trainable_variables)
        # Now and then the gradient through a stretch overflows. One such step would ruin every weight.
        finite = tf.math.is_finite(tf.linalg.global_norm(gradients))
        self.optimizer.apply([tf.where(finite, part, 0.0) for part in gradients], self.model.trainable_variables)
        return loss, states

    def step(self) -> float:
        lanes, batch = self.lanes.take(BATCH_DRIVES, STRETCH_UPDATES)
        loss, self.lanes.states[lanes] = self.learn(batch, self.lanes.states[lanes])
        return float(loss)


def fit(
    model: WheelModel, seed: int, steps: int, rate: float, checkpoint: Path | None, own: Sequence[Clean] = ()
) -> float:
    """Train in place, from the checkpoint if there is one, and return the final loss."""
    stored = list(np.load(checkpoint).values()) if checkpoint and checkpoint.exists() else [0, np.nan]
    done, loss = int(stored[0]), float(stored[1])
    trainer = Trainer(model, np.random.default_rng([seed, done]), steps, rate, own)
    variables = [*model.variables, *trainer.optimizer.variables]
    for variable, value in zip(variables, stored[2:]):
        variable.assign(value)
    with tqdm(desc="training", initial=done, total=steps, unit="step", disable=None) as progress:
        while done < steps:
            losses = []
            for _ in range(min(CHECKPOINT_STEPS, steps - done)):
                losses.append(trainer.step())
                progress.update()
            done, loss = done + len(losses), float(np.mean(losses))
            if not np.isfinite(loss):
                raise CanwardenError(
                    f"training diverged before step {done}; run the same command again with another --seed"
                )
            progress.set_postfix(loss=f"{loss:.3f}")
            if checkpoint:
                with replacing(checkpoint, "wb") as file:
                    np.savez(file, done, loss, *(variable.numpy() for variable in variables))
    return loss
