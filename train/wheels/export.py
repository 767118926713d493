"""A trained wheel model as the files of a bundle."""

from itertools import islice

import numpy as np
import tensorflow as tf

from ...edge.self_check import pack_reference
from ...edge.wheels.features import FEATURE_SCALE, to_int8
from ...quantize import convert
from ...quantize.weights import pack_weights
from .data import forged_drives, stack, stretch
from .model import LOGIT_LIMIT, STATE_SIZE, WheelModel, WheelStep, feature_sequence

SAMPLE_DRIVES, SAMPLE_UPDATES = 48, 2304
REFERENCE_DRIVES = 2
TOLERANCE_LOGITS = 0.6


def export(model: WheelModel) -> dict[str, bytes]:
    drives = (drive for drive in forged_drives(np.random.default_rng(0)) if len(drive.forged) >= SAMPLE_UPDATES)
    batch = stack([stretch(drive, 0, SAMPLE_UPDATES) for drive in islice(drives, 0, 3 * SAMPLE_DRIVES, 3)])
    x = to_int8(feature_sequence(batch.ticks, batch.periods_s, batch.cars).numpy())
    real_x = x.astype(np.float32) * FEATURE_SCALE
    sequence = tf.function(model.sequence)
    samples, state = [], tf.zeros((SAMPLE_DRIVES, STATE_SIZE))
    for part in np.split(real_x, 32):
        samples.append((part[0], state.numpy()))
        _, state = sequence(part, state)
    content = convert.to_int8(WheelStep(model), dict(zip(("x", "state"), map(np.concatenate, zip(*samples)))))

    # The references are the drives with the most changes of class, one after the other.
    busiest = np.argsort(abs(np.diff(batch.forged, axis=1)).sum((1, 2)))[-REFERENCE_DRIVES:]
    reference_x = np.concatenate([x[:, drive] for drive in busiest])
    logits, _ = sequence(reference_x[:, None].astype(np.float32) * FEATURE_SCALE, tf.zeros((1, STATE_SIZE)))
    reference = pack_reference(reference_x, logits[:, 0].numpy().clip(-LOGIT_LIMIT, LOGIT_LIMIT), 0.0, TOLERANCE_LOGITS)
    return {"wheels.tflite": content, "wheels.reference.npz": reference, "wheels.weights.npz": pack_weights(model)}
