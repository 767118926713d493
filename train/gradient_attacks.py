"""FGSM, BIM and PGD, for any detector.

An attack climbs an `Objective`, which gives each example's loss and its gradient. `budget` is how far each element
may move and broadcasts against `x`: zero where the attacker holds nothing. `project` applies what else must hold,
such as a signal's range and resolution.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

Objective = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]
Projection = Callable[[np.ndarray], np.ndarray]
Budget = float | np.ndarray
METHODS = ("fgsm", "bim", "pgd")


def differentiate(loss: Callable[..., Any], jit_compile: bool = False) -> Callable[..., tuple[np.ndarray, np.ndarray]]:
    """Compile a TensorFlow `loss(x, *rest) -> [batch]`. Bind `rest` in the result to get an `Objective`."""
    import tensorflow as tf

    @tf.function(reduce_retracing=True, jit_compile=jit_compile)
    def traced(x: Any, *rest: Any) -> Any:
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(x)
            losses = loss(x, *rest)
        return losses, tf.convert_to_tensor(tape.gradient(losses, x))

    def objective(x: np.ndarray, *rest: Any) -> tuple[np.ndarray, np.ndarray]:
        losses, gradient = traced(np.asarray(x, np.float32), *rest)
        return losses.numpy(), gradient.numpy()

    return objective


def _confine(moved: np.ndarray, x: np.ndarray, budget: Budget, project: Projection | None) -> np.ndarray:
    moved = np.clip(moved, x - budget, x + budget)
    return (project(moved) if project else moved).astype(x.dtype)


def bim(
    objective: Objective,
    x: np.ndarray,
    budget: Budget,
    project: Projection | None = None,
    *,
    steps: int = 5,
    start: np.ndarray | None = None,
    step_share: float | None = None,
) -> np.ndarray:
    """`steps` signed steps of `step_share` of the budget each; by default they just add up to it."""
    moved = x if start is None else _confine(start, x, budget, project)
    for _ in range(steps):
        step = (step_share or 1 / steps) * budget * np.sign(objective(moved)[1])
        moved = _confine(moved + step, x, budget, project)
    return moved


def fgsm(objective: Objective, x: np.ndarray, budget: Budget, project: Projection | None = None) -> np.ndarray:
    """One signed step of the whole budget."""
    return bim(objective, x, budget, project, steps=1)


def pgd(
    objective: Objective,
    x: np.ndarray,
    budget: Budget,
    project: Projection | None = None,
    *,
    rng: np.random.Generator,
    steps: int = 20,
    restarts: int = 3,
    start: np.ndarray | None = None,
) -> np.ndarray:
    """For each example, the best point seen on climbs from `start` (or `x`) and then from random points.

    The result is never worse for the attacker than `start`, so a sweep can pass on what a smaller budget found.
    """
    best, best_loss = x.copy(), np.full(len(x), -np.inf)
    for restart in range(restarts):
        origin = x + budget * rng.uniform(-1, 1, x.shape) if restart else x if start is None else start
        moved = _confine(origin, x, budget, project)
        for step in range(steps + 1):
            loss, gradient = objective(moved)
            better = loss > best_loss
            best[better], best_loss[better] = moved[better], loss[better]
            # Long steps cross the box, and the short ones at the end settle inside it.
            share = 5 / steps * (1 - step / (steps + 1))
            moved = _confine(moved + share * budget * np.sign(gradient), x, budget, project)
    return best


def run_attack(
    method: str,
    objective: Objective,
    x: np.ndarray,
    budget: Budget,
    project: Projection | None = None,
    *,
    rng: np.random.Generator,
    **effort: Any,
) -> np.ndarray:
    """The attack of that name in METHODS. `effort` goes to PGD."""
    if method == "pgd":
        return pgd(objective, x, budget, project, rng=rng, **effort)
    return {"fgsm": fgsm, "bim": bim}[method](objective, x, budget, project)
