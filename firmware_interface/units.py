"""Units of speed, as DBC files and users spell them."""

import math
import re

from .errors import CanwardenError

KPH_PER_MPS = 3.6
LINEAR_KPH = {"km/h": 1.0, "mph": 1.609344, "m/s": KPH_PER_MPS}
ANGULAR_RAD_S = {"rad/s": 1.0, "rpm": math.tau / 60, "deg/s": math.tau / 360}
RADIUS_RANGE_M = (0.1, 1.0)

_SPELLINGS = {
    "km/h": r"kph|kmph|(km|kilomet(er|re)s?)(/|per)?(h|hr|hour|std)(-1)?",
    "mph": r"mph|(mi|miles?)(/|per)(h|hr|hour)",
    "m/s": r"mps|(m|met(er|re)s?)(/|per)(s|sec|secon|second)",
    "rad/s": r"(rad|radians?)(/|per|p)(s|sec|secon|second)",
    "rpm": r"rpm|minutinver|(1|u|r|rev)/min",
    "deg/s": r"(°|deg|degrees?|grad|degreofarc)(/|per)(s|sec|secon|second)",
}


def unit_name(text: str) -> str | None:
    """Our name for a unit of speed or of rotation; None for any other text."""
    plain = re.sub(r"^unit_|[\s_\[\]()^*.]", "", text.lower())
    return next((name for name, pattern in _SPELLINGS.items() if re.fullmatch(pattern, plain)), None)


def kph_per_unit(unit: str, radius_m: float | None) -> float | None:
    """The factor for a unit's name, or for a number that is itself the factor. None for a rotation with no radius."""
    name = unit_name(unit)
    if name in LINEAR_KPH:
        return LINEAR_KPH[name]
    if name in ANGULAR_RAD_S:
        return radius_m and ANGULAR_RAD_S[name] * radius_m * KPH_PER_MPS
    try:
        factor = float(unit)
    except ValueError:
        factor = math.nan
    if not 1e-6 < factor < 1e4:
        raise CanwardenError(
            f"--unit {unit!r} is not known; give one of {', '.join(_SPELLINGS)}, or the km/h in one unit as a number"
        )
    return factor


def check_options(unit: str | None, radius_m: float | None) -> None:
    low_m, high_m = RADIUS_RANGE_M
    if radius_m is not None and not low_m <= radius_m <= high_m:
        raise CanwardenError(f"--wheel-radius {radius_m:g} is no tyre's; give metres, from {low_m:g} to {high_m:g}")
    if unit is not None:
        kph_per_unit(unit, radius_m)
