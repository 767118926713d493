"""Adversarial retraining, for any detector: the published recipe and PGD training."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np

from .progress import progress

# Arrays that share their first axis, such as inputs and labels.
Batch = tuple[np.ndarray, ...]


@dataclass(frozen=True, kw_only=True)
class Recipe:
    name: Literal["pgd", "repository"] = "pgd"
    examples: int = 200  # the paper's N
    rounds: int = 100
    # The stopping rule: the validation figure has stayed within `stable_within` for `stable_rounds` rounds.
    stable_rounds: int = 0  # 0 runs every round
    stable_within: float = 0.005
    budget: float | None = None  # in the detector's own measure; None for its default
    seed: int = 0


def _is_stable(history: list[float], recipe: Recipe) -> bool:
    recent = history[-recipe.stable_rounds - 1 :]
    return 0 < recipe.stable_rounds < len(recent) and max(recent) - min(recent) <= recipe.stable_within


def _draw(repository: list[Batch], count: int, rng: np.random.Generator) -> Batch:
    size = len(repository[0][0])
    picks = [divmod(pick, size) for pick in rng.choice(len(repository) * size, min(count, size), replace=False)]
    return tuple(np.stack([repository[at][part][row] for at, row in picks]) for part in range(len(repository[0])))


def retrain(
    recipe: Recipe,
    sample: Callable[[int], Batch],
    attack: Callable[[Batch], Batch],
    train: Callable[[Batch], object],
    validate: Callable[[], float],
    *,
    steps_per_round: int = 1,
) -> list[float]:
    """Harden a model in place, and return the validation figure before the first round and after each.

    A step draws N examples, attacks the current model with them, and trains on them and on N adversarial ones. PGD
    training takes the ones just made. The published recipe adds those to a repository and draws from all of it; its
    round is one step.
    """
    rng = np.random.default_rng(recipe.seed)
    repository: list[Batch] = []
    history = [validate()]
    with progress("hardening", recipe.rounds, "round") as bar:
        for _ in range(recipe.rounds):
            for _ in range(steps_per_round):
                clean = sample(recipe.examples)
                adversarial = attack(clean)
                if recipe.name == "repository":
                    repository.append(adversarial)
                    adversarial = _draw(repository, recipe.examples, rng)
                train(tuple(np.concatenate(pair) for pair in zip(clean, adversarial)))
            history.append(validate())
            bar.update()
            if _is_stable(history, recipe):
                break
    return history
