"""Mending a forged frame's rolling counter and checksum, as a careful attacker does."""

from collections.abc import Mapping
from typing import Any

Rules = Mapping[int, Any]  # by key, for the messages that have a counter or a checksum


def mended(rules: Rules, key: int, forged: bytes, true: bytes, steps: int = 0) -> bytes:
    """`forged` with the counter of the frame that comes `steps` after `true`, and a right checksum."""
    if (rule := rules.get(key)) is None or len(forged) != len(true) or len(true) not in rule.lengths:
        return forged
    count = None
    if rule.counter:
        count = rule.counter.read(true)
        for _ in range(steps):
            count = rule.counter.after(count)
    return rule.mended(forged, count)
