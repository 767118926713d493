"""The published training set, on simulated runs: 15 to train on and 5 to validate on, under additive attack."""

from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ...bench.attacks.lies import PAPER_LENGTH_S, PAPER_OFFSET_KPH
from ...bench.sim.drive import simulate_drive
from ...edge.wheels.config import CLASS_MASKS
from ...edge.wheels.paper_model import CLASSES, INPUT_LIMIT, WINDOW_STEPS, mix

RUN_S = 31.0  # one 400 m run, from standing to standing
VALIDATION_RUNS = 5
TRAINING_ATTACKS, VALIDATION_ATTACKS = 20, 10  # in each run


class Windows(NamedTuple):
    x: np.ndarray  # [count, 90, 4], as the model takes them
    classes: np.ndarray  # at each window's last step


def _attacked_run(rng: np.random.Generator, attack_classes: np.ndarray) -> Windows:
    drive = simulate_drive(int(rng.integers(2**32, 2**33)), RUN_S, "straight")  # seeds that no test run uses
    count = len(drive.times_s)
    length = round(PAPER_LENGTH_S * drive.sensors.rate_hz)
    # Random starts that never overlap: share out the rest, then put the attacks back in.
    rests = np.sort(rng.integers(WINDOW_STEPS, count - length * len(attack_classes), len(attack_classes)))
    classes = np.zeros(count, np.int32)
    for start, attack_class in zip(rests + length * np.arange(len(rests)), attack_classes):
        classes[start : start + length] = attack_class
    forged = np.array(CLASS_MASKS)[classes, None] >> np.arange(4) & 1
    steps = np.stack(mix(*(drive.wheels_kph + forged * PAPER_OFFSET_KPH).T), 1).clip(-INPUT_LIMIT, INPUT_LIMIT)
    windows = sliding_window_view(steps.astype(np.float32), WINDOW_STEPS, axis=0).transpose(0, 2, 1)
    return Windows(windows, classes[WINDOW_STEPS - 1 :])


def paper_windows(seed: int) -> tuple[Windows, Windows]:
    """The training windows, one class to a run, and the validation windows, attacked on random wheels."""
    rng = np.random.default_rng(seed)
    training = [_attacked_run(rng, np.full(TRAINING_ATTACKS, index)) for index in range(CLASSES)]
    validation = [_attacked_run(rng, rng.integers(1, CLASSES, VALIDATION_ATTACKS)) for _ in range(VALIDATION_RUNS)]
    return Windows(*map(np.concatenate, zip(*training))), Windows(*map(np.concatenate, zip(*validation)))
