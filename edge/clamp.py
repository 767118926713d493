"""Limiting a number on the per-frame path, where `min(max(...))` costs several times as much as this."""


def clamp(value: float, low: float, high: float) -> float:
    return low if value < low else high if value > high else value
