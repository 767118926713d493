"""The words of a wheel alarm: which check fired, and what was received and expected."""

from collections.abc import Sequence

from .config import ALL_FOUR, WHEELS_IN, WheelConfig
from .trust import Trust

_GAPS = {
    "twist": "between the diagonals",
    "axle": "between the axles",
    "side": "between the sides",
    "yaw": "between the sides, beyond the yaw rate",
    "tether": "between a wheel and the speed, beyond slip",
}


def describe_attack(
    config: WheelConfig, trust: Trust, forged: int, wheels_kph: Sequence[float], expected_kph: float
) -> tuple[list[str], str]:
    """The signals to name, and the reason."""
    if trust.check == "frames" and trust.added_frames:
        carried, reason = trust.added_frames
        forged = forged or carried
    elif trust.check == "envelope" and trust.breach:
        check, received_kph, limit_kph, _ = trust.breach
        reason = f"envelope: received {abs(received_kph):.2f} km/h {_GAPS[check]}, expected up to {abs(limit_kph):.2f}"
    else:
        received = ", ".join(f"{wheels_kph[wheel]:.2f}" for wheel in WHEELS_IN[forged or ALL_FOUR])
        if trust.all_four.held:
            expected_kph = (sum(wheels_kph) - sum(trust.all_four.offsets_kph)) / 4
        reason = f"{trust.check}: received {received} km/h, expected about {expected_kph:.2f}"
    return [config.wheels[wheel].name for wheel in WHEELS_IN[forged or ALL_FOUR]], reason
