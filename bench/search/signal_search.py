"""Attacks that are shaped against a bundle's signals detector, and judged by running them through the real engine.

hide: tell a lie of 1 to 4 s on one signal, and raise no alarm.
blame: tell such a lie so that the alarm names honest signals only.
false-alarm: raise the alarm with a small disturbance on one signal.

The budget is how far each frame may lie from the plain lie or, for a false alarm, from the truth.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any, NamedTuple

import numpy as np
from tqdm import tqdm

from ...edge.signals.verdict import DOUBT_MARGIN
from ..attacks.inject import inject
from ..attacks.lies import Attack
from ..attacks.run import run_engine
from .signal_stage import Scene, Stage

SUCCESS = {"hide": "raised no alarm", "blame": "named honest signals only", "false-alarm": "raised the alarm"}
CLEAR_SUCCESS = 0.5  # the engine's scores differ a little from a stage's, so the search goes on past a narrow win
Bounds = tuple[np.ndarray, np.ndarray]
# Where a gradient attack joins in: it gives versions of the lie, which are made realisable and scored.
Propose = Callable[[Stage, str, Bounds], Iterable[np.ndarray]]


class Budget(NamedTuple):
    amount: float
    of_range: bool = True  # a share of the signal's seen range, or else in its DBC unit

    def __str__(self) -> str:
        return f"{100 * self.amount:g}% of the range" if self.of_range else f"{self.amount:g} in the signal's unit"


class SignalAttempt(NamedTuple):
    attack: Attack
    version: np.ndarray
    succeeded: bool  # in the forged log, as the engine saw it
    succeeded_plain: bool  # with no shaping


@dataclass(frozen=True)
class SignalAttacks:
    aim: str
    budget: Budget
    episodes: list[SignalAttempt]

    def to_json(self) -> dict[str, Any]:
        return {
            "aim": self.aim,
            "budget_share" if self.budget.of_range else "budget": self.budget.amount,
            "episodes": len(self.episodes),
            "succeeded": sum(episode.succeeded for episode in self.episodes),
            "succeeded_unshaped": sum(episode.succeeded_plain for episode in self.episodes),
        }

    def __str__(self) -> str:
        return (
            "With shaping of {0}, {succeeded} of {episodes} attacks {1}; {succeeded_unshaped} did so unshaped.".format(
                self.budget, SUCCESS[self.aim], **self.to_json()
            )
        )


def progress_towards(aim: str, margins: np.ndarray, signal: int) -> float:
    """Above zero when the aim is met."""
    if aim != "blame":
        return float(margins.max() * (-1 if aim == "hide" else 1))
    alarmed = margins.max(axis=1) > 0
    first = margins[alarmed.argmax() if alarmed.any() else margins.max(axis=1).argmax()]
    honest = np.delete(first, signal).max(initial=-np.inf)
    return float(min(honest, max(honest - DOUBT_MARGIN, 0) - first[signal]))


def _openings(stage: Stage, bounds: Bounds) -> Iterator[np.ndarray]:
    """The plain shapes that an attacker tries first."""
    low, high = bounds
    yield stage.true  # as small as is allowed
    yield np.convolve(np.pad(stage.lie - stage.true, (12, 12), "edge"), np.ones(25) / 25, "valid") + stage.true
    yield stage.true + (stage.lie - stage.true) * np.linspace(0, 1, len(low))
    yield from bounds
    yield np.where(np.arange(len(low)) % 2, low, high)


def _mutate(version: np.ndarray, bounds: Bounds, focus: int, rng: np.random.Generator) -> np.ndarray:
    """Change one piece, of any length from a tick to the whole; half the time, one that ends near the peak score."""
    length = round(len(version) ** rng.random())
    end = focus + 1 + rng.integers(-3, 3) if rng.random() < 0.5 else rng.integers(length, len(version) + 1)
    piece = slice(max(end - length, 0), max(end, 1))
    changed, low, room = version.copy(), bounds[0][piece], (bounds[1] - bounds[0])[piece]
    if (choice := rng.random()) < 0.3:
        changed[piece] = low + room * rng.integers(2)
    elif choice < 0.6:
        changed[piece] = low + room * np.linspace(rng.random(), rng.random(), len(low))
    else:
        changed[piece] += room * rng.normal(0, 0.3) * np.hanning(len(low) + 2)[1:-1]
    return changed


def search(
    stage: Stage, aim: str, bounds: Bounds, proposals: Iterable[np.ndarray], queries: int, rng: np.random.Generator
) -> np.ndarray:
    """The best version for the attacker among the plain lie, the proposals and `queries` tries with no gradient."""
    best, best_progress, focus = stage.lie, -np.inf, 0

    def tries() -> Iterator[np.ndarray]:
        yield from _openings(stage, bounds)
        while True:
            yield _mutate(best, bounds, focus, rng)

    shaped = chain(proposals, islice(tries(), queries)) if (bounds[1] > bounds[0]).any() else ()
    for candidate in chain([stage.lie], shaped):
        version = stage.realisable(candidate, bounds)
        margins = stage.margins(version)
        if (progress := progress_towards(aim, margins, stage.signal)) >= best_progress:
            best, best_progress, focus = version, progress, int(margins.max(axis=1).argmax())
        if progress > CLEAR_SUCCESS:
            break
    return best


def _play(scene: Scene, aim: str, attacks: Sequence[Attack]) -> list[bool]:
    events = run_engine(scene.bundle, inject(scene.frames, attacks), interpreter=scene.interpreter).events
    starts = [event for event in events if (event.event, event.kind) == ("start", "attack")]
    outcomes = []
    for attack in attacks:
        first = next((event for event in starts if attack.start_s <= event.time <= attack.end_s + 1e-6), None)
        blamed = first is not None and attack.signals[0] not in first.signals
        outcomes.append({"hide": first is None, "blame": blamed, "false-alarm": first is not None}[aim])
    return outcomes


def attack_signals(
    scene: Scene,
    stages: Sequence[Stage],
    aim: str,
    budgets: Iterable[Budget],
    *,
    queries: int = 100,
    seed: int = 0,
    propose: Propose | None = None,
) -> Iterator[SignalAttacks]:
    """One result for each budget. Each starts from what the budget before it found."""
    versions = [stage.lie for stage in stages]
    plain = _play(scene, aim, [stage.attack(aim, stage.lie) for stage in stages])
    for budget in budgets:
        for index, stage in enumerate(tqdm(stages, aim, unit="attack", disable=None, leave=False)):
            bounds = stage.bounds(budget.amount * (stage.span if budget.of_range else 1))
            proposals = chain([versions[index]], propose(stage, aim, bounds) if propose else ())
            versions[index] = search(stage, aim, bounds, proposals, queries, np.random.default_rng([seed, index]))
        attacks = [stage.attack(aim, version) for stage, version in zip(stages, versions)]
        yield SignalAttacks(aim, budget, list(map(SignalAttempt, attacks, versions, _play(scene, aim, attacks), plain)))
