"""Seeded schedules of attacks: when each kind strikes, on which signals, and how hard."""

import random
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ...firmware_interface.errors import CanwardenError
from .lies import PAPER_LENGTH_S, PAPER_OFFSET_KPH, Attack, Target

LEAD_IN_S = 2.0  # left clean, so that a monitor has warmed up
REST_S = (2.0, 4.0)
PAPER_RATE_HZ = 0.1  # read as per wheel; the paper does not say
LEAST_SHARE = 0.1  # of a signal's seen range: the smallest lie that is planned


class Recipe(NamedTuple):
    lengths_s: tuple[float, float]
    sizes: tuple[float, float] = (0, 0)
    counts: tuple[int, int] = (1, 1)  # signals forged at once


PAPER_KINDS = ("additive", "random", "drift")
WHEEL_KINDS = {
    **dict.fromkeys(PAPER_KINDS, Recipe((PAPER_LENGTH_S, PAPER_LENGTH_S))),
    "offset": Recipe((0.5, 3), (4, 15), (1, 3)),
    "majority": Recipe((0.3, 2), (4, 15), (2, 3)),
    "held": Recipe((5, 10), (4, 15), (1, 3)),
    "small": Recipe((1, 2), (2, 3), (1, 2)),
    "zero": Recipe((0.5, 3), counts=(1, 3)),
    "freeze": Recipe((2, 5), counts=(1, 3)),
    "gain": Recipe((1, 4), (0.1, 0.25), (1, 3)),
    "creep": Recipe((6, 10), (0.8, 1.5)),
    "replay": Recipe((2, 5), (3, 15), (1, 3)),
    "all-four": Recipe((1, 3), (5, 15), (4, 4)),
}
# Sizes are shares of the range seen in the log, but seconds for playback.
SIGNAL_KINDS = {
    "full-noise": Recipe((1, 1)),
    "noise": Recipe((1, 4)),
    "plateau": Recipe((1, 4), (0, 1)),
    "drift": Recipe((1, 4), (LEAST_SHARE, 0.5)),
    "playback": Recipe((1, 4), (10, 120)),
    "suppress": Recipe((1, 4)),
    "flooding": Recipe((1, 4), (0, 1)),
    "offset": Recipe((1, 4), (LEAST_SHARE, 0.5)),
    "wave": Recipe((1, 4), (LEAST_SHARE, 0.5)),
}


def kinds_for(targets: Sequence[Target]) -> dict[str, Recipe]:
    """The kinds that suit these targets, as they are planned by default."""
    return SIGNAL_KINDS if targets[0].wheel is None else WHEEL_KINDS


def recipe_for(kind: str, targets: Sequence[Target]) -> Recipe:
    recipes = (SIGNAL_KINDS if targets[0].wheel is not None else {}) | kinds_for(targets)
    if kind not in recipes:
        raise CanwardenError(f"--kind {kind}: no such attack on these signals; choose from {', '.join(recipes)}")
    return recipes[kind]


def _sizes(kind: str, recipe: Recipe, targets: Sequence[Target], rng: random.Random) -> tuple[float, ...]:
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


Slot = tuple[str, float, float, Sequence[Target]]  # kind, start_s, end_s, targets


def _poisson(kind: str, targets: Sequence[Target], begin_s: float, end_s: float, rng: random.Random) -> Iterator[Slot]:
    """The published test: attacks arrive at random on each wheel and may overlap, but never on all four."""
    busy_until_s = dict.fromkeys(targets, -float("inf"))
    start_s = begin_s
    while (start_s := start_s + rng.expovariate(PAPER_RATE_HZ * len(targets))) + PAPER_LENGTH_S < end_s:
        target = rng.choice(targets)
        busy = [other for other, until_s in busy_until_s.items() if until_s >= start_s]
        if target not in busy and len(busy) < 3:
            busy_until_s[target] = start_s + PAPER_LENGTH_S
            yield kind, start_s, busy_until_s[target], [target]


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
    recipes = {kind: recipe_for(kind, targets) for kind in kinds}

    def in_turn() -> Iterator[Slot]:
        start_s = begin_s + LEAD_IN_S + rng.uniform(0, 1) if first_s is None else first_s
        misfits = turn = 0
        while misfits < len(kinds):
            kind = kinds[turn % len(kinds)]
            turn += 1
            stop_s = start_s + (length_s or rng.uniform(*recipes[kind].lengths_s))
            if stop_s > end_s:
                misfits += 1
                continue
            count = len(targets) if together else min(rng.randint(*recipes[kind].counts), len(targets))
            yield kind, start_s, stop_s, [targets[i] for i in sorted(rng.sample(range(len(targets)), count))]
            start_s = stop_s + rng.uniform(*REST_S)

    published = len(kinds) == 1 and kinds[0] in PAPER_KINDS and targets[0].wheel is not None
    as_paper = published and not together and first_s is None and length_s is None
    slots = _poisson(kinds[0], targets, begin_s + LEAD_IN_S, end_s, rng) if as_paper else in_turn()
    return [
        Attack(
            kind=kind,
            start_s=round(start_s, 6),  # as a labels file holds them
            end_s=round(stop_s, 6),
            targets=tuple(chosen),
            sizes=_sizes(kind, recipes[kind], chosen, rng) if size is None else (size,) * len(chosen),
            added=added,
            seed=rng.getrandbits(32),
        )
        for kind, start_s, stop_s, chosen in slots
    ]
