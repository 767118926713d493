"""`harden`, with one budget put into each detector's own measure."""

from dataclasses import replace
from pathlib import Path

from ..edge.bundle import open_bundle
from ..firmware_interface.errors import CanwardenError
from .attack_request import WHEEL_RANGE_KPH, parse_budget, pick_detector
from .hardening import Recipe
from .rework import rework


def harden(path: Path, out: Path, force: bool, recipe: Recipe, detector: str | None, budget: str | None) -> list[str]:
    if budget is not None:
        detector, (amount, of_range) = pick_detector(open_bundle(path), detector), parse_budget(budget)
        if detector == "signals" and not of_range:
            raise CanwardenError(f"--budget {budget}: signals have many units; give a share of the range, such as 2%")
        if amount > (1 if of_range else WHEEL_RANGE_KPH):
            raise CanwardenError(f"--budget {budget}: that is more than the whole range; give less")
        recipe = replace(recipe, budget=amount * (WHEEL_RANGE_KPH if of_range and detector == "wheels" else 1))
    return rework(path, out, force, recipe, [detector] if detector else ())
