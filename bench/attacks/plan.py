"""Seeded schedules of attacks: when each kind strikes, on which signals, and how hard."""

import random
from collections.abc import Iterator, Sequence
from itertools import cycle
from typing import NamedTuple

from ...firmware_interface.errors import CanwardenError
from .lies import PAPER_LENGTH_S, PAPER_OFFSET_KPH, Attack, Target

LEAD_IN_S = 2.0  # left clean, so that a monitor has warmed up
REST_S = (2.0, 4.0)
PAPER_RATE_HZ = 0.1  # read as per wheel; the paper does not say
LEAST_SHARE = 0.1  # of a signal's seen range: the smallest lie that is planned


class AttackRanges(NamedTuple):
    lengths_s: tuple[float, float]
    sizes: tuple[float, float] = (0, 0)
    counts: tuple[int, int] = (1, 1)  # signals forged at once


PAPER_KINDS = ("additive", "random", "drift")
WHEEL_KINDS = {
    **dict.fromkeys(PAPER_KINDS, AttackRanges((PAPER_LENGTH_S, PAPER_LENGTH_S))),
    "offset": AttackRanges((0.5, 3), (4, 15), (1, 3)),
    "majority": AttackRanges((0.3, 2), (4, 15), (2, 3)),
    "held": AttackRanges((5, 10), (4, 15), (1, 3)),
    "small": AttackRanges((1, 2), (2, 3), (1, 2)),
    "zero": AttackRanges((0.5, 3), counts=(1, 3)),
    "freeze": AttackRanges((2, 5), counts=(1, 3)),
    "gain": AttackRanges((1, 4), (0.1, 0.25), (1, 3)),
    "creep": AttackRanges((6, 10), (0.8, 1.5)),
    "replay": AttackRanges((2, 5), (3, 15), (1, 3)),
    "all-four": AttackRanges((1, 3), (5, 15), (4, 4)),
}
# Sizes are shares of the range seen in the log, but seconds for playback.
SIGNAL_KINDS = {
    "full-noise": AttackRanges((1, 1)),
    "noise": AttackRanges((1, 4)),
    "plateau": AttackRanges((1, 4), (0, 1)),
    "drift": AttackRanges((1, 4), (LEAST_SHARE, 0.5)),
    "playback": AttackRanges((1, 4), (10, 120)),
    "suppress": AttackRanges((1, 4)),
    "flooding": AttackRanges((1, 4), (0, 1)),
    "offset": AttackRanges((1, 4), (LEAST_SHARE, 0.5)),
    "wave": AttackRanges((1, 4), (LEAST_SHARE, 0.5)),
}


def recipe_for(kind: str, targets: Sequence[Target]) -> AttackRanges:
    recipes = SIGNAL_KINDS if targets[0].wheel is None else SIGNAL_KINDS | WHEEL_KINDS
    if kind not in recipes:
        raise CanwardenError(f"--kind {kind}: no such attack on these signals; choose from {', '.join(recipes)}")
    return recipes[kind]


def _sizes(kind: str, recipe: AttackRanges, targets: Sequence[Target], rng: random.Random) -> tuple[float, ...]:
    drawn, sign = rng.uniform(*recipe.sizes), rng.choice((-1, 1))

    def size(target: Target) -> float:
        low, high = target.seen
        if kind in ("replay", "playback"):
            return drawn
        if kind in ("plateau", "flooding"):
            return low + drawn * (high - low)
        if target.wheel is None or kind not in WHEEL_KINDS:
            return sign * drawn * (high - low)
        return PAPER_OFFSET_KPH[target.wheel] if kind in PAPER_KINDS else sign * drawn

    return tuple(map(size, targets))


def draw_attack(
    kind: str,
    targets: Sequence[Target],
    start_s: float,
    end_s: float,
    rng: random.Random,
    *,
    added: bool = False,
    together: bool = False,
    size: float | None = None,
) -> Attack:
    """A lie on a random choice of `targets`, or on all of them if `together`."""
    recipe = recipe_for(kind, targets)
    if not together:
        count = min(rng.randint(*recipe.counts), len(targets))
        targets = [targets[i] for i in sorted(rng.sample(range(len(targets)), count))]
    sizes = _sizes(kind, recipe, targets, rng) if size is None else (size,) * len(targets)
    return Attack(
        kind=kind,
        start_s=start_s,
        end_s=end_s,
        targets=tuple(targets),
        sizes=sizes,
        added=added,
        seed=rng.getrandbits(32),
    )


def take_turns(
    recipes: Sequence[tuple[str, AttackRanges]],
    begin_s: float,
    end_s: float,
    rng: random.Random,
    first_s: float | None = None,
    length_s: float | None = None,
) -> Iterator[tuple[str, float, float]]:
    """Each kind's start and end, with a rest between, rounded as a labels file holds them."""
    start_s = begin_s + LEAD_IN_S + rng.uniform(0, 1) if first_s is None else first_s
    misfits = 0
    for kind, recipe in cycle(recipes):
        if (stop_s := start_s + (length_s or rng.uniform(*recipe.lengths_s))) <= end_s:
            yield kind, round(start_s, 6), round(stop_s, 6)
            start_s = stop_s + rng.uniform(*REST_S)
        elif (misfits := misfits + 1) == len(recipes):
            return


def _poisson(
    targets: Sequence[Target], begin_s: float, end_s: float, rng: random.Random
) -> Iterator[tuple[list[Target], float, float]]:
    """The published test: attacks arrive at random on each wheel and may overlap, but never on all four."""
    busy_until_s = dict.fromkeys(targets, -float("inf"))
    start_s = begin_s
    while (start_s := start_s + rng.expovariate(PAPER_RATE_HZ * len(targets))) + PAPER_LENGTH_S < end_s:
        target = rng.choice(targets)
        busy = [other for other, until_s in busy_until_s.items() if until_s >= start_s]
        if target not in busy and len(busy) < 3:
            busy_until_s[target] = start_s + PAPER_LENGTH_S
            yield [target], round(start_s, 6), round(busy_until_s[target], 6)


def plan_attacks(
    targets: Sequence[Target],
    kinds: Sequence[str],
    begin_s: float,
    end_s: float,
    seed: int | str = 0,
    *,
    added: bool = False,
    together: bool = False,
    first_s: float | None = None,
    length_s: float | None = None,
    size: float | None = None,
) -> list[Attack]:
    """Attacks on driving that lasts from `begin_s` to `end_s`, in order of their start.

    The kinds take turns, with a rest between, each on a random choice of `targets`, or on all of them if `together`.
    One published wheel kind alone follows the paper's schedule. `first_s`, `length_s` and `size` replace random draws.
    """
    rng = random.Random(f"{seed} {' '.join(kinds)}")
    recipes = [(kind, recipe_for(kind, targets)) for kind in kinds]
    published = len(kinds) == 1 and kinds[0] in PAPER_KINDS and targets[0].wheel is not None
    if published and not together and first_s is None and length_s is None:
        return [
            draw_attack(kinds[0], chosen, start_s, stop_s, rng, added=added, together=True, size=size)
            for chosen, start_s, stop_s in _poisson(targets, begin_s + LEAD_IN_S, end_s, rng)
        ]
    return [
        draw_attack(kind, targets, start_s, stop_s, rng, added=added, together=together, size=size)
        for kind, start_s, stop_s in take_turns(recipes, begin_s, end_s, rng, first_s, length_s)
    ]
