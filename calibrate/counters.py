"""Telling a rolling counter from the values that a field takes."""

from typing import NamedTuple

import numpy as np

MAX_LOST_FRAMES = 8
MAX_MODULUS = 1 << 16


class Cycle(NamedTuple):
    lowest: int
    modulus: int
    step: int  # the commonest, apart from standing still
    shares: np.ndarray  # of each step from 0 up to the modulus

    @property
    def counts_every_frame(self) -> bool:
        """Whether it never stands still, and its other steps can be put down to lost frames."""
        after_losses = {self.step * frames % self.modulus for frames in range(1, MAX_LOST_FRAMES + 2)} - {0}
        usual, still, explained = (self.shares[steps].sum() for steps in (self.step, 0, list(after_losses)))
        return bool(usual >= 0.6 and still <= 0.001 and explained >= 0.995)

    @property
    def usual_steps(self) -> tuple[int, ...]:
        """The one or two steps that it nearly always takes, if there are such."""
        steps = np.flatnonzero(self.shares > 0.05)
        return tuple(map(int, steps)) if len(steps) <= 2 and self.shares[steps].sum() >= 0.98 else ()


def find_cycle(raws: np.ndarray, pairs: np.ndarray | slice = slice(None), least_wraps: int = 1) -> Cycle | None:
    """How a field counts, if it only ever goes round one way. `pairs` picks the steps to judge by."""
    values = raws.astype(np.int64)
    changes = np.diff(values)[pairs]
    moves = changes[changes != 0]
    if len(moves) < 10:
        return None
    # From the values and not the field's width, since some counters skip their top value, which means "invalid".
    lowest = int(values.min())
    modulus = int(np.ptp(values) + np.gcd.reduce(values - lowest))
    if modulus > MAX_MODULUS or min(np.count_nonzero(moves < 0), np.count_nonzero(moves > 0)) < least_wraps:
        return None
    counts = np.bincount(changes % modulus, minlength=modulus)
    step = int(counts[1:].argmax()) + 1
    forwards = np.mean(moves % modulus < modulus / 2) > 0.97
    # A measurement that hovers takes its commonest step back as often as forth.
    one_step = counts[step] >= 0.6 * len(moves) and counts[-step] * (2 * step != modulus) <= 0.1 * counts[step]
    wraps = np.count_nonzero(moves == step - modulus) + np.count_nonzero(moves < -modulus / 2) * forwards
    if not (forwards or one_step) or wraps < least_wraps:
        return None
    return Cycle(lowest, modulus, step, counts / len(changes))
