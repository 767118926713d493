"""Training examples for the default signal model: varied clean windows, most with a signal made to lie."""

from typing import NamedTuple

import numpy as np

from ...bench.attacks.plan import LEAST_SHARE
from ...edge.signals.features import LAGS, FeatureMap, all_known
from ..hardening import Batch
from .data import Ticks, draw_evenly

VISIBLE = 0.04  # of the span; a smaller lie is neither a yes nor a no
SECOND_LIAR_SHARE = 0.1
_LAGS = np.array(LAGS)
# A forecast's level drifts with what is not watched, such as the load on the engine, by more than training shows.
_SHIFT_SLACKS, _MOST_SHIFT = 2.0, 0.2
# Clean driving is varied the more, the less of it there is: (share with a gain, its largest log, share with a shift).
_VARIETY_AT_TICKS = {3000: (0.7, 1.3, 0.6), 30_000: (0.15, 0.5, 0.45)}
_LOOSE_SHARE = 0.6  # of windows, in which what nothing else pins down is varied, however long the driving
_GROWING_SHARE = 0.015  # of the shifts. They look like drifts, so many more would hide those.
_MOST_PACE = 0.4  # the largest log of the factor by which half of the windows are played faster or slower


class Layout(NamedTuple):
    messages: np.ndarray  # for each input, the number of its message
    signals: int  # how many inputs can lie; the recovered speed, which comes last, cannot


class Slack(NamedTuple):
    """How loosely each signal is pinned down, as the spread of its forecast's error."""

    by_signals: np.ndarray
    by_other_messages: np.ndarray


def measure_slack(feature_map: FeatureMap, windows: np.ndarray, layout: Layout) -> Slack:
    def spread(known: np.ndarray) -> np.ndarray:
        return feature_map.reader(all_known(len(known)) & known)(np, windows).errors.std(axis=0)

    inputs = np.arange(len(layout.messages))
    alone = [spread((layout.messages != message) | (inputs == at))[at] for at, message in enumerate(layout.messages)]
    return Slack(spread(inputs >= 0), np.array(alone))


class Examples:
    def __init__(self, ticks: Ticks, at: np.ndarray, slack: Slack, layout: Layout, rng: np.random.Generator) -> None:
        """`at` are the ticks to draw from."""
        self.ticks, self.layout, self.rng = ticks, layout, rng
        self.shifts = np.minimum(_SHIFT_SLACKS * slack.by_signals, _MOST_SHIFT).astype(np.float32)
        spread = ticks.values.std(axis=0) + 1e-6
        # From 0 for what the others pin down to 1 for what they do not. New driving has about twice the slack.
        self.looseness, apart = (np.minimum(2 * each / spread, 1).astype(np.float32) ** 2 for each in slack)
        # One number for a whole message, so that its signals still agree with each other when it is varied.
        self.freedom = np.array([apart[layout.messages == message].min() for message in layout.messages])
        self.pool = draw_evenly(ticks, at, 1 << 17, rng)
        self.resting = np.median(ticks.values, axis=0)
        # A signal that swings both ways, and whose sign nothing else predicts, could as well have gone the other way.
        self.two_sided = (slack.by_signals > 0.6 * spread) & (abs(self.resting - 0.5) < 0.2)
        self.steps = ticks.steps()  # lies lie on the same grid as the truth
        self.varied_share, self.most_gain, self.shifted_share = (
            float(np.interp(np.log(len(ticks.values)), np.log(list(_VARIETY_AT_TICKS)), ends))
            for ends in zip(*_VARIETY_AT_TICKS.values())
        )

    def _uniform(self, count: int, low: float = 0, high: float = 1, width: int = 1) -> np.ndarray:
        return low + (high - low) * self.rng.random((count, width), np.float32)

    def _draw(self, count: int) -> np.ndarray:
        return self.pool[self.rng.integers(len(self.pool), size=count)]

    def _vary(self, windows: np.ndarray) -> np.ndarray:
        """The same driving, harder or gentler and with loose signals shifted: the next drive will not be this one.

        A message that the others say little about, such as steering beside an engine, also gets a gain of its own.
        """
        count, _, width = windows.shape
        harder, freed = self._uniform(count) < self.varied_share, self._uniform(count) < _LOOSE_SHARE
        shifted = self._uniform(count) < np.maximum(self.shifted_share, _LOOSE_SHARE * self.looseness)
        own = self._uniform(count, -1, 1.5, width)[:, self.layout.messages] * self.freedom * freed
        gain = np.exp(self.most_gain * self._uniform(count, -1, 1) * harder + own)
        gain[self.rng.random(gain.shape, np.float32) < 0.3 * self.two_sided] *= -1
        shift = self.rng.standard_normal(gain.shape, np.float32) * self.shifts * shifted
        # A hill or a load may also be coming on within the window.
        grown = 1 - (self._uniform(count) < _GROWING_SHARE) * (_LAGS / LAGS[-1]).astype(np.float32)
        varied = (windows - self.resting) * gain[:, None] + self.resting + shift[:, None] * grown[:, :, None]
        return np.rint(varied / self.steps) * self.steps

    def _lie(self, true: np.ndarray, at: np.ndarray, signal: np.ndarray) -> np.ndarray:
        """Blend from the truth, suddenly or slowly, to something else: shifted, constant, or from another time."""
        count, values, starts = len(true), self.ticks.values, self.ticks.starts

        def uniform(low: float = 0, high: float = 1) -> np.ndarray:
            return self._uniform(count, low, high)

        age = np.where(uniform() < 0.5, np.exp(uniform(1, 6)), uniform(0, 200))
        # Lies that began before the window teach the model to distrust unusual levels, so they are kept rare.
        age = np.where((age > LAGS[-1]) & (uniform() > 0.15), uniform(0, LAGS[-1]), age)
        kind, slow = uniform(), uniform() < 0.5
        # So do old jumps to another level, which look like the end of an honest manoeuvre. They are caught when new.
        age = np.where(~slow & (kind < 0.65) & (uniform() < 0.85), np.exp(uniform(0.5, 3.7)), age)
        rise = np.where(slow, age * np.exp(uniform(-0.3, 0.3)), 1e-3)
        blend = np.clip((age - _LAGS) / rise, 0, 1) ** np.exp(uniform(-0.4, 0.4))
        blend *= np.where(uniform() < 0.2, age * uniform(), 0) <= _LAGS  # some have ended
        # The pool favours manoeuvres, but what an attacker has recorded is as often idling or cruising.
        elsewhere = np.where(uniform() < 0.5, self.rng.integers(len(values), size=at.shape), self._draw(count)[:, None])
        choices = [
            true + np.exp(uniform(np.log(VISIBLE), np.log(0.5))) * np.sign(uniform(-1, 1)),
            uniform(),
            values[np.maximum(elsewhere - _LAGS, starts[elsewhere]), signal],
        ]
        began = values[np.maximum(at - age.astype(int), starts[at]), signal] - values[at, signal] + true[:, :1]
        target = np.select([kind < 0.5, kind < 0.65, kind < 0.85], choices, began)
        target += (uniform() < 0.15) * self._uniform(count, -1, 1, len(LAGS)) * np.exp(uniform(-4, 2))
        forged = true + blend * (target - true) * (uniform() < 0.75)
        forged = np.where(uniform() < 0.3, np.clip(forged, np.minimum(0, true), np.maximum(1, true)), forged)
        return true + np.rint((forged - true) / self.steps[signal]) * self.steps[signal]

    def sample(self, count: int) -> Batch:
        """Windows, labels for each signal, weights, and where in each window the attacker is at work."""
        at = self._draw(count)
        pace = np.exp(self._uniform(count, -_MOST_PACE, _MOST_PACE) * (self._uniform(count) < 0.5))
        true = self._vary(self.ticks.windows(at, np.rint(_LAGS * pace).astype(int)))
        windows = true.copy()
        for rows in (np.arange(count), np.arange(round(SECOND_LIAR_SHARE * count))):
            signal = self.rng.integers(self.layout.signals, size=len(rows))
            windows[rows, :, signal] = self._lie(true[rows, :, signal], at[rows, None], signal[:, None])
        lies = abs(windows - true)
        largest = lies[:, 0].max(axis=1)
        weights = np.where(largest > VISIBLE, np.minimum(largest / LEAST_SHARE, 1), ~lies[:, :3].any(axis=(1, 2)))
        holds = (lies > 0) & (lies[:, :1] >= LEAST_SHARE)
        return windows, (lies[:, 0] > VISIBLE).astype(np.float32), weights.astype(np.float32), holds
