"""The published ways to recover the speed from the wheels that are still trusted. None corrects for turns or tyres."""

from collections.abc import Callable
from itertools import combinations

from .config import ALL_FOUR, CLASS_MASKS

# (mask of untrusted wheels, braking, fl, fr, rl, rr in km/h) -> km/h, or None if no wheel is trusted
Recovery = Callable[[int, bool, float, float, float, float], float | None]

# By class: the weight of one healthy wheel (traction front, traction rear, braking front, braking rear).
_AXLE_WEIGHTS = {
    (0,): (0, 0.5, 0.44, 0.06),
    (1, 2): (0, 0.5, 0.9, 0.05),
    (3, 4): (0, 1, 0.45, 0.1),
    (5,): (0, 0.5, 0, 0.5),
    (6, 7, 8, 9): (0, 1, 0.9, 0.1),
    (10,): (0.5, 0, 0.5, 0),
    (11, 12): (0, 1, 0, 1),
    (13, 14): (1, 0, 1, 0),  # the printed table puts the braking weight on the attacked axle; this follows its text
}
_PAIRS = tuple(combinations(range(4), 2))
# The largest gap between each pair in the paper's clean runs, in traction and in braking.
_LARGEST_GAPS_KPH = (
    dict(zip(_PAIRS, (0.625, 1.125, 1, 1.125, 1.25, 0.75))),
    dict(zip(_PAIRS, (12.125, 9.5, 10.625, 12.25, 11.875, 7.25))),
)
_HEALTHY = [tuple(wheel for wheel in range(4) if not mask >> wheel & 1) for mask in range(16)]
_FILTER_MEMORY = 0.2


def _weighted() -> Recovery:
    weights = {
        (CLASS_MASKS[index], braking): [
            row[2 * braking + wheel // 2] * (wheel in _HEALTHY[CLASS_MASKS[index]]) for wheel in range(4)
        ]
        for classes, row in _AXLE_WEIGHTS.items()
        for index in classes
        for braking in (False, True)
    }

    def recover(mask: int, braking: bool, fl: float, fr: float, rl: float, rr: float) -> float | None:
        if mask == ALL_FOUR:
            return None
        w = weights[mask, braking]
        return w[0] * fl + w[1] * fr + w[2] * rl + w[3] * rr

    return recover


def _mean(speeds_kph: tuple[float, ...], wheels: tuple[int, ...]) -> float:
    return sum(speeds_kph[wheel] for wheel in wheels) / len(wheels)


def _recursive() -> Recovery:
    last_kph: float | None = None

    def recover(mask: int, braking: bool, *speeds_kph: float) -> float | None:
        nonlocal last_kph
        if mask == ALL_FOUR:
            last_kph = None
        else:
            mean_kph = _mean(speeds_kph, _HEALTHY[mask])
            last_kph = mean_kph if last_kph is None else _FILTER_MEMORY * last_kph + (1 - _FILTER_MEMORY) * mean_kph
        return last_kph

    return recover


def _voting() -> Recovery:
    def recover(mask: int, braking: bool, *speeds_kph: float) -> float | None:
        """The mean of the largest group that agrees pair by pair; of all healthy wheels if no two agree."""
        healthy, gaps_kph = _HEALTHY[mask], _LARGEST_GAPS_KPH[braking]
        for size in range(len(healthy), 1, -1):
            for group in combinations(healthy, size):
                if all(abs(speeds_kph[a] - speeds_kph[b]) <= gaps_kph[a, b] for a, b in combinations(group, 2)):
                    return _mean(speeds_kph, group)
        return _mean(speeds_kph, healthy) if healthy else None

    return recover


RECOVERIES = {"paper": _weighted, "recursive": _recursive, "voting": _voting}


def make_recovery(name: str) -> Recovery:
    """A fresh recovery rule: the weight table (`paper`), the `recursive` filter or threshold `voting`."""
    if name not in RECOVERIES:
        raise ValueError(f"`recovery` must be weighted, {', '.join(RECOVERIES)}, not {name!r}")
    return RECOVERIES[name]()
