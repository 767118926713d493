"""The training loop of the wheel model, with checkpoints to resume from."""

from collections import deque
from collections.abc import Sequence
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

from ...firmware_interface.errors import CanwardenError
from ...firmware_interface.files import replacing
from ..progress import progress
from .data import Batch, Clean, Lanes, forged_drives, stack
from .model import STATE_SIZE, WheelModel, feature_sequence, wheel_loss

BATCH_DRIVES = 40
STRETCH_UPDATES = 128
LANES = 512
MINED_DRIVES, MINED_KEPT = 3, 4000  # in each batch, and in store
MINED_LOGIT_S = 0.1
CHECKPOINT_STEPS = 1000

FalseAlarms = deque[tuple[Batch, np.ndarray]]  # clean stretches, with the states before them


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
        false_alarms: FalseAlarms | None = None,
    ) -> None:
        self.model, self.rng = model, rng
        self.false_alarms: FalseAlarms = deque(false_alarms or (), MINED_KEPT)
        self.lanes = Lanes(rng, forged_drives(rng, own), max(LANES, least_lanes), STATE_SIZE)
        schedule = keras.optimizers.schedules.PolynomialDecay(rate, steps, rate / 200)
        self.optimizer = keras.optimizers.Muon(
            schedule, global_clipnorm=1.0, weight_decay=0.02, exclude_layers=["head"]
        )
        self.optimizer.build(model.trainable_variables)
        self.learn = tf.function(self._learn, jit_compile=True)
        self.run = tf.function(
            lambda batch, states: model.sequence(feature_sequence(batch.ticks, batch.periods_s, batch.cars), states),
            jit_compile=True,
        )

    def _learn(self, batch: Batch, states: tf.Tensor, shares: tf.Tensor | float = 1.0) -> tuple[tf.Tensor, ...]:
        """The loss, the states at the end, and how near each clean drive came to an alarm."""
        # Most drives run with INT8's rounding. The rest keep the model from leaning on it.
        rounded = tf.cast(tf.range(states.shape[0]) % 3 > 0, tf.float32)[:, None]
        x = feature_sequence(batch.ticks, batch.periods_s, batch.cars)
        with tf.GradientTape() as tape:
            logits, states = self.model.sequence(x, states, rounded)
            loss = tf.reduce_mean(shares * wheel_loss(logits, batch.forged, batch.weights))
        gradients = tape.gradient(loss, self.model.trainable_variables)
        # Now and then the gradient through a stretch overflows. One such step would ruin every weight.
        finite = tf.math.is_finite(tf.linalg.global_norm(gradients))
        self.optimizer.apply([tf.where(finite, part, 0.0) for part in gradients], self.model.trainable_variables)
        # A stretch with a lie in it does not count: the alarm lingers after every lie, and that would fill the store.
        suspicion = tf.nn.relu(tf.transpose(logits[..., 4]) + 1) * batch.weights[..., 4]
        evidence_logit_s = tf.reduce_sum(suspicion * batch.periods_s, -1)
        return loss, states, evidence_logit_s * (1 - tf.reduce_max(batch.forged, (1, 2)))

    def step(self) -> float:
        """Learn from fresh stretches, and from a few of those in which the model has lately raised a false alarm."""
        count = MINED_DRIVES * (len(self.false_alarms) > 50 * MINED_DRIVES)
        mined = [self.false_alarms[at] for at in self.rng.integers(len(self.false_alarms) or 1, size=count)]
        lanes, stretches = self.lanes.take(BATCH_DRIVES - count, STRETCH_UPDATES)
        fresh = list(zip(stretches, self.lanes.states[lanes]))
        stretches, states = zip(*fresh, *mined)
        loss, ends, evidence = self.learn(stack(stretches), np.stack(states))
        self.lanes.states[lanes] = ends.numpy()[: len(lanes)]
        self.false_alarms += [one for one, logit_s in zip(fresh, evidence.numpy()) if logit_s > MINED_LOGIT_S]
        return float(loss)


def fit(
    model: WheelModel, seed: int, steps: int, rate: float, checkpoint: Path | None, own: Sequence[Clean] = ()
) -> tuple[float, FalseAlarms]:
    """Train in place, from the checkpoint if there is one. Returns the final loss, and the false alarms on the way."""
    stored = list(np.load(checkpoint).values()) if checkpoint and checkpoint.exists() else [0, np.nan]
    done, loss = int(stored[0]), float(stored[1])
    trainer = Trainer(model, np.random.default_rng([seed, done]), steps, rate, own)
    variables = [*model.variables, *trainer.optimizer.variables]
    for variable, value in zip(variables, stored[2:]):
        variable.assign(value)
    with progress("training", steps, "step", done) as bar:
        while done < steps:
            losses = []
            for _ in range(min(CHECKPOINT_STEPS, steps - done)):
                losses.append(trainer.step())
                bar.update()
            done, loss = done + len(losses), float(np.mean(losses))
            if not np.isfinite(loss):
                raise CanwardenError(
                    f"training diverged before step {done}; run the same command again with another --seed"
                )
            bar.set_postfix(loss=f"{loss:.3f}", refresh=False)
            if checkpoint:
                with replacing(checkpoint, "wb") as file:
                    np.savez(file, done, loss, *(variable.numpy() for variable in variables))
    return loss, trainer.false_alarms
