"""Gradient attacks on a whole episode, through the window, the features and the smoothing of the float twin."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf

from ...bench.search.signal_search import Bounds, Propose
from ...bench.search.signal_stage import Stage
from ...edge.bundle import Bundle
from ...edge.signals.config import SignalConfig
from ...edge.signals.scorer import RESTING_SCORE
from ..gradient_attacks import differentiate, run_attack
from .chain import float_twin

_SHARPNESS = 2.0  # of the soft maximum, which lets every tick near the peak give a gradient


def proposer(bundle: Bundle, methods: Sequence[str], seed: int = 0, **effort: int) -> Propose:
    """Versions of a lie by FGSM, BIM or PGD, for `attack_signals` to write out and score in the real engine."""
    config, twin = SignalConfig.from_json(bundle.section("signals")), float_twin(bundle)
    rng, past = np.random.default_rng(seed), max(config.lags) + 1

    outputs = len(config.thresholds)

    def peak(values: Any) -> Any:
        return tf.reduce_logsumexp(_SHARPNESS * values)[None] / _SHARPNESS

    def gain(aim: str, shaping: Any, values: Any, held: Any) -> Any:
        ticks = tf.range(tf.shape(shaping)[1])
        forged = values + tf.pad(shaping[0], [[past, 0]])[:, None] * held
        logits = twin.scores(tf.gather(forged, past + ticks[:, None] - tf.constant(config.lags)))[:, :outputs]
        ago = tf.cast(ticks[:, None] - ticks, tf.float32)
        weights = tf.where(ago >= 0, config.smoothing * (1 - config.smoothing) ** tf.abs(ago), 0.0)
        margins = weights @ (logits - RESTING_SCORE) + RESTING_SCORE - tf.constant(config.thresholds, tf.float32)
        if aim == "blame":
            honest = peak(margins - 1e3 * held[: len(config.signals)])
            return tf.minimum(honest, honest - peak(margins - 1e3 * (1 - held[: len(config.signals)])))
        return -peak(margins) if aim == "hide" else peak(margins)

    gains = {aim: differentiate(partial(gain, aim)) for aim in ("hide", "blame", "false-alarm")}

    def propose(stage: Stage, aim: str, bounds: Bounds) -> Iterator[np.ndarray]:
        values, span = np.concatenate([stage.past[-past:], stage.values]), config.spans[stage.signal]
        values[past:, stage.signal] = stage.lie
        held = np.float32(np.arange(values.shape[1]) == stage.signal)
        scaled = np.float32((values - config.origins) / config.spans)
        low, high = ((bound - stage.lie)[None] / span for bound in bounds)
        for method in methods:
            shaping = run_attack(
                method,
                lambda moved: gains[aim](moved, scaled, held),
                np.zeros(low.shape, np.float32),
                np.maximum(-low, high),
                lambda moved: moved.clip(low, high),
                rng=rng,
                **effort,
            )
            yield stage.lie + shaping[0] * span

    return propose
