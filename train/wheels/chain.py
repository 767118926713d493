"""From simulated driving to the wheel detector of a bundle: train, harden, quantize."""

import hashlib
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import keras
import numpy as np

from ...edge.bundle import Bundle
from ..hardening import Recipe
from .attacks import float_twin, harden_model
from .data import Clean
from .export import export
from .model import WheelModel
from .training import FalseAlarms, Trainer, fit

STEPS, RATE = 260_000, 6e-3
FINE_TUNING_STEPS, FINE_TUNING_RATE = 2000, 3e-4
HARDENING_RATE = 1.5e-4
HARDENING_STEPS_PER_ROUND = 6

# The manifest's `model` record, and the model's files.
Trained = tuple[dict[str, Any], dict[str, bytes]]


def _harden(
    model: WheelModel, recipe: Recipe, own: Sequence[Clean] = (), mined: FalseAlarms | None = None
) -> dict[str, Any]:
    steps_per_round = HARDENING_STEPS_PER_ROUND if recipe.name == "pgd" else 1
    rng = np.random.default_rng([recipe.seed, 1, 0])
    history = harden_model(
        Trainer(model, rng, 3 * recipe.rounds * steps_per_round, HARDENING_RATE, own, recipe.examples, mined),
        recipe,
        steps_per_round,
    )
    return asdict(recipe) | {"rounds": len(history) - 1, "seen_before": history[0], "seen_after": history[-1]}


def train(
    seed: int,
    steps: int | None,
    recipe: Recipe | None,
    checkpoints: Path,
    start: Bundle | None = None,
    own: Sequence[Clean] = (),
) -> Trained:
    """Train from nothing or, given `start` and a user's `own` drives, fine-tune."""
    keras.utils.set_random_seed(seed)
    model = float_twin(start) if start else WheelModel()
    steps, rate = (steps or FINE_TUNING_STEPS, FINE_TUNING_RATE) if start else (steps or STEPS, RATE)
    # A checkpoint resumes only the run that wrote it.
    run = hashlib.sha256(
        repr((seed, steps, start and start.digest, [drive.wheels_kph.sum() for drive in own])).encode()
    )
    loss, mined = fit(model, seed, steps, rate, checkpoints / f"wheels-{run.hexdigest()[:12]}.npz", own)
    record = {
        "kind": "default",
        "trained_on": "the simulator and the user's logs" if own else "the simulator alone",
        "seed": seed,
        "steps": steps,
        "loss": round(loss, 4),
        "hardening": _harden(model, recipe, own, mined) if recipe else None,
    }
    return record, export(model)


def _parts(bundle: Bundle, changes: dict[str, Any], files: dict[str, bytes]) -> tuple[dict[str, Any], dict[str, bytes]]:
    section = bundle.section("wheels")
    kept = {name: content for name, content in bundle.files.items() if name.startswith("wheels.")}
    return section | {"model": section["model"] | changes}, kept | files


def harden(bundle: Bundle, recipe: Recipe) -> tuple[dict[str, Any], dict[str, bytes]]:
    """The bundle's `wheels` section and files, with the model retrained."""
    model = float_twin(bundle)
    return _parts(bundle, {"hardening": _harden(model, recipe)}, export(model))


def requantize(bundle: Bundle) -> tuple[dict[str, Any], dict[str, bytes]]:
    if bundle.section("wheels")["model"]["kind"] == "paper":
        from ..paper import wheels as paper_wheels

        return _parts(bundle, {}, paper_wheels.requantize(bundle))
    return _parts(bundle, {}, export(float_twin(bundle)))
