"""Mending a forged frame's rolling counter and checksum, as a careful attacker does."""

from collections.abc import Mapping

from ...edge.bus.config import BusConfig, MessageRule

Rules = Mapping[int, MessageRule]  # by key, for the messages that have a counter or a checksum


def rules_of(config: BusConfig) -> Rules:
    return {key: rule for key, rule in config.messages.items() if rule.counter or rule.checksum}


def mended(rules: Rules, key: int, forged: bytes, true: bytes, steps: int = 0) -> bytes:
    """`forged` with the counter of the frame that comes `steps` after `true`, and a right checksum."""
    if (rule := rules.get(key)) is None or len(forged) != len(true) or len(true) not in rule.lengths:
        return forged
    if rule.counter:
        count = rule.counter.read(true)
        for _ in range(steps):
            count = rule.counter.following(count)
        forged = rule.counter.written(forged, count)
    return rule.checksum.mended(forged) if rule.checksum else forged
