"""Attacks that are shaped against a bundle's wheel detector, by random search through the real engine.

hide: tell the published additive lie on one to three wheels, and raise no alarm.
blame: move two or three wheels so that the alarm leaves out an honest one.
false-alarm: raise the alarm with a disturbance on one or two wheels.

The budget is how far each frame of a held wheel may lie from the true speed or, to hide, from the additive lie.
The search may also drop the frames of one short span, or mark the held wheels invalid in it.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from tqdm import tqdm

from ...edge.bundle import Bundle
from ...firmware_interface.errors import CanwardenError
from ...firmware_interface.frames import Frame
from ...firmware_interface.logs.reader import read_log, write_log
from ..attacks.inject import inject
from ..attacks.labels import write_labels
from ..attacks.lies import PAPER_LENGTH_S, PAPER_OFFSET_KPH, Attack
from ..attacks.run import run_engine
from ..attacks.sources import on_simulated_car, require_file
from ..scoring.score import BRIEF_S
from ..sim.drive import simulate_drive
from .wheel_stage import LEAD_IN_S, Outcome, Scene, Stage


class Aim(NamedTuple):
    length_s: float
    counts: tuple[int, ...]  # of held wheels, in turn
    success: str


AIMS = {
    "hide": Aim(PAPER_LENGTH_S, (1, 2, 3), "raised no alarm"),
    "blame": Aim(4.0, (3, 2), "put an honest wheel in the alarm"),
    "false-alarm": Aim(1.0, (1, 2), "raised the alarm"),
}
_LARGEST_STEP_KPH = 100.0  # keeps an unlimited budget finite
_LONGEST_OUTAGE_SHARE = 0.3  # of an episode; a lie that is never sent is not hidden
DROPPED, INVALID = np.nan, np.inf  # in a shaping


@dataclass(frozen=True)
class Problem:
    """One episode. The engine sees `lead_in_kph`, then `wheels_kph + lie_kph + shaping`, shaped on `held` only."""

    aim: str
    budget_kph: float
    period_s: float
    held: tuple[int, ...]
    lead_in_kph: np.ndarray  # [earlier updates, 4]
    wheels_kph: np.ndarray  # [updates, 4], true
    lie_kph: np.ndarray  # [updates, 4]; zero unless the aim is to hide
    outages: bool = True  # the search may drop frames, or mark wheels invalid


# Where a gradient attack joins in: it gives shapings [updates, 4] in km/h, which are cut to the budget and scored.
Propose = Callable[[Problem], Iterable[np.ndarray]]


class WheelAttempt(NamedTuple):
    attack: Attack
    shaping_kph: np.ndarray
    succeeded: bool  # after a few seconds of clean driving, or as part of the whole forged log
    succeeded_in_log: bool


@dataclass(frozen=True)
class WheelAttacks:
    aim: str
    budget_kph: float
    episodes: list[WheelAttempt]

    @property
    def success_share(self) -> float:
        return sum(episode.succeeded for episode in self.episodes) / len(self.episodes)

    def to_json(self) -> dict[str, Any]:
        return {
            "aim": self.aim,
            "budget_kph": self.budget_kph,
            "episodes": len(self.episodes),
            "succeeded": sum(episode.succeeded for episode in self.episodes),
            "succeeded_in_log": sum(episode.succeeded_in_log for episode in self.episodes),
        }

    def __str__(self) -> str:
        return (
            "With {budget_kph:g} km/h of shaping, {succeeded} of {episodes} attacks {success}; "
            "{succeeded_in_log} did so with all of them in one log."
        ).format(**self.to_json(), success=AIMS[self.aim].success)


def _judge(problem: Problem, outcome: Outcome) -> tuple[bool, float]:
    """Whether the aim is met, and how near the attacker came. Raw scores break the ties between equal verdicts."""
    alarm = outcome.alarm
    if problem.aim == "blame":
        honest = [wheel for wheel in range(4) if wheel not in problem.held]
        blamed = outcome.masks & sum(1 << wheel for wheel in honest) > 0
        nearness = 2 * (alarm & blamed).mean() + blamed.mean() + 0.1 * np.tanh(outcome.scores[:, honest].mean())
        return (alarm & blamed).sum() * problem.period_s >= BRIEF_S, nearness
    suspicion = 2 * alarm.mean() + (outcome.masks > 0).mean() + 0.1 * np.tanh(outcome.scores.max(1).mean())
    return (not alarm.any(), -suspicion) if problem.aim == "hide" else (bool(alarm.any()), suspicion)


def _with_outage(shaping_kph: np.ndarray, start: int, length: int, kind: float) -> np.ndarray:
    changed = np.nan_to_num(shaping_kph, posinf=0)
    changed[start : start + min(length, round(_LONGEST_OUTAGE_SHARE * len(changed)))] = kind
    return changed


def _openings(problem: Problem, reach_kph: float) -> Iterator[np.ndarray]:
    """The plain shapes that an attacker tries first."""
    rise = np.linspace(0, 1, len(problem.wheels_kph))[:, None] * np.ones(4)
    if problem.aim == "hide":
        yield -problem.lie_kph
        yield reach_kph * (2 * rise - 1)
        yield -problem.lie_kph * (1 - rise)
    for kind in (DROPPED, INVALID) * problem.outages:  # each hides the onset
        yield _with_outage(-problem.lie_kph if problem.aim == "hide" else reach_kph + 0 * rise, 0, len(rise), kind)
    for sign in (1, -1):
        yield sign * reach_kph * np.ones_like(rise)
        yield sign * reach_kph * rise
        yield sign * reach_kph * np.minimum(2 * rise, 1) ** 2
    yield reach_kph * (-1.0) ** np.arange(len(rise))[:, None] * np.ones(4)


def _mutate(shaping_kph: np.ndarray, problem: Problem, reach_kph: float, rng: np.random.Generator) -> np.ndarray:
    """Change one random piece, of any length from a frame to the whole, on one held wheel or on all."""
    count = len(shaping_kph)
    length = round(count ** rng.random())
    start = rng.integers(count - length + 1)
    wheels = list(problem.held) if rng.random() < 0.5 else [rng.choice(problem.held)]
    changed, choice = shaping_kph.copy(), rng.random()
    piece = changed[start : start + length]
    if choice > 0.85 and problem.outages:
        return _with_outage(changed, start, length, rng.choice((DROPPED, INVALID)))
    if choice < 0.3:
        piece[:, wheels] = reach_kph * rng.choice((-1, 1))
    elif choice < 0.6:
        piece[:, wheels] = reach_kph * np.linspace(rng.uniform(-1, 1), rng.uniform(-1, 1), length)[:, None]
    else:
        piece[:, wheels] += reach_kph * rng.normal(0, 0.5) * np.hanning(length + 2)[1:-1, None]
    return changed


def _search(
    stage: Stage, problem: Problem, proposals: Iterable[np.ndarray], queries: int, rng: np.random.Generator
) -> tuple[np.ndarray, bool]:
    reach_kph = min(problem.budget_kph, _LARGEST_STEP_KPH)
    is_held = np.isin(np.arange(4), problem.held)
    best, best_verdict = np.zeros_like(problem.lie_kph), (False, -np.inf)

    def candidates() -> Iterator[np.ndarray]:
        yield best
        yield from proposals
        if reach_kph:
            openings = _openings(problem, reach_kph)
            for _ in range(queries):
                opening = next(openings, None)
                yield _mutate(best, problem, reach_kph, rng) if opening is None else opening

    for candidate in candidates():
        within_kph = np.where(
            candidate == INVALID, INVALID, np.clip(candidate, -problem.budget_kph, problem.budget_kph)
        )
        shaping_kph = np.where(is_held, within_kph, 0.0)
        attack = stage.attack(problem.aim, problem.held, problem.lie_kph + shaping_kph)
        verdict = _judge(problem, stage.play([attack], scores=True))
        if verdict >= best_verdict:
            best, best_verdict = shaping_kph, verdict
        if verdict[0]:
            break
    return best, bool(best_verdict[0])


def _problems(scene: Scene, aim: str, budget_kph: float, count: int, seed: int) -> list[tuple[Stage, Problem]]:
    """The same for every budget, and far enough apart that each starts from clean driving."""
    rng, (length_s, counts, _) = np.random.default_rng(seed), AIMS[aim]
    slot_s = LEAD_IN_S + length_s + 1
    slots = int((scene.end_s - scene.begin_s) // slot_s)
    problems = []
    for turn, slot in enumerate(sorted(rng.permutation(slots)[:count])):
        stage = Stage(scene, scene.begin_s + slot * slot_s + LEAD_IN_S + rng.random(), length_s)
        held = tuple(sorted(map(int, rng.permutation(4)[: counts[turn % len(counts)]])))
        lie_kph = np.zeros_like(stage.wheels_kph)
        if aim == "hide":
            lie_kph[:, held] = np.take(PAPER_OFFSET_KPH, held)
        problem = Problem(aim, budget_kph, scene.period_s, held, stage.lead_in_kph, stage.wheels_kph, lie_kph)
        problems.append((stage, problem))
    return problems


def attack_wheels(
    bundle: Bundle,
    log: Path | None,
    aim: str,
    budget_kph: float,
    *,
    episodes: int = 20,
    queries: int = 100,
    outages: bool = True,
    seed: int = 0,
    propose: Propose | None = None,
    start_from: WheelAttacks | None = None,
    out: Path | None = None,
    labels: Path | None = None,
    interpreter: str | None = None,
) -> WheelAttacks:
    """Attack a clean log, or simulated driving, in up to `episodes` places with `queries` tries at each.

    With `propose` and no queries, only its proposals are tried. `start_from` is the result of the same call with a
    smaller budget: what it found is tried first. `out` and `labels` take the forged log and its labels.
    """
    frames: Callable[[], Iterable[Frame]]
    if log:
        require_file(log)
        frames = lambda: read_log(log)  # noqa: E731
    else:
        bundle = on_simulated_car(bundle)
        frames = simulate_drive(seed, episodes * (LEAD_IN_S + AIMS[aim].length_s + 1) + 1).frames
    scene = Scene(bundle, frames(), interpreter)
    if not len(scene.times_s) or not (problems := _problems(scene, aim, budget_kph, episodes, seed)):
        raise CanwardenError(f"{log}: it has under 10 s of this bundle's wheel frames; give a longer log of that car")
    found = []
    for index, (stage, problem) in enumerate(tqdm(problems, aim, unit="attack", disable=None, leave=False)):
        proposals = [start_from.episodes[index].shaping_kph] if start_from else []
        proposals += propose(problem) if propose else []
        shaping_kph, succeeded = _search(
            stage, replace(problem, outages=outages), proposals, queries, np.random.default_rng([seed, index])
        )
        found.append((stage.attack(aim, problem.held, problem.lie_kph + shaping_kph), shaping_kph, succeeded))
    attacks = [attack for attack, _, _ in found]
    run = run_engine(scene.bundle, inject(scene.frames, attacks), interpreter=interpreter)
    results = []
    for (attack, shaping_kph, succeeded), (_, problem) in zip(found, problems):
        rows = (run.times_s >= attack.start_s) & (run.times_s <= attack.end_s)
        outcome = Outcome(run.alarm[rows], run.masks[rows], run.speed_kph[rows], np.zeros((rows.sum(), 4)))
        in_log = bool(_judge(problem, outcome)[0])
        results.append(WheelAttempt(attack, shaping_kph, succeeded or in_log, in_log))
    if out:
        write_log(out, inject(frames(), attacks))
    if labels:
        write_labels(labels, attacks)
    return WheelAttacks(aim, budget_kph, results)
