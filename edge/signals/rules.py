"""The checks on frames that need no model: how often a message comes, its counter and its checksum."""

from collections.abc import Callable
from functools import reduce
from operator import xor

from ...firmware_interface.signals import SignalSpec, compile_decoder
from .config import FrameRule

RATE_SLACK = 1.25  # a second sender doubles the rate; an honest clock is off by a few percent
MOST_CREDIT_S = 1.0
_NIBBLE_SUMS = bytes((byte >> 4) + (byte & 15) for byte in range(256))
_NIBBLE_XORS = bytes((byte >> 4) ^ (byte & 15) for byte in range(256))

# From the rest of the payload and the checksum to a number whose low bits are the same in every honest frame.
FOLDS: dict[str, Callable[[bytes, int], int]] = {
    "xor of bytes": lambda rest, value: reduce(xor, rest, value),
    "xor of nibbles": lambda rest, value: reduce(xor, rest.translate(_NIBBLE_XORS), value),
    "sum of bytes": lambda rest, value: sum(rest) - value,
    "sum of nibbles": lambda rest, value: sum(rest.translate(_NIBBLE_SUMS)) - value,
    "negated sum of bytes": lambda rest, value: sum(rest) + value,
    "negated sum of nibbles": lambda rest, value: sum(rest.translate(_NIBBLE_SUMS)) + value,
}


def fold(name: str, spec: SignalSpec, payload: bytes, raw: int) -> int:
    return FOLDS[name](spec.with_raw(payload, 0), raw) % (1 << spec.bits)


def frames_ahead(ahead: float, gap_s: float, period_s: float) -> float:
    """How far a message has run ahead of its rate, after one more frame.

    An adapter that stalls then delivers its backlog at once, so a long gap earns credit for as many frames.
    """
    if gap_s > 2 * period_s:
        return max(ahead - RATE_SLACK * gap_s / period_s, -min(gap_s, MOST_CREDIT_S) / period_s) + 1
    if ahead > 0 and gap_s > 0:
        return max(ahead - RATE_SLACK * gap_s / period_s, 0.0) + 1
    return ahead + 1


class RuleWatch:
    """Counts the frames that break a counter's or a checksum's rule, and forgets them slowly."""

    KEPT = 0.98
    COUNTER_MISSES = 8
    # Most of a second at 100 Hz. A forged measurement breaks the checksum too, and the model should name it first.
    CHECKSUM_MISSES = 34

    def __init__(self, rule: FrameRule, period_s: float) -> None:
        self.rule, self._decode = rule, compile_decoder([rule.spec])
        self._most = self.CHECKSUM_MISSES if rule.fold else self.COUNTER_MISSES
        self._longest_gap_s = 1.5 * period_s  # across a lost frame, a counter skips
        self._last = 0
        self.misses = 0.0
        if rule.fold not in ("", *FOLDS) or not (rule.fold or rule.modulus > 0):
            raise ValueError(f"the rule for {rule.spec.name} is unknown")

    def broken(self, payload: bytes, gap_s: float) -> str | None:
        """The reason for an alarm, if this frame is one of too many that break the rule."""
        if (raws := self._decode(payload)) is None:
            return None
        rule, raw, last = self.rule, raws[0], self._last
        self._last = raw
        self.misses *= self.KEPT
        if rule.fold:
            if fold(rule.fold, rule.spec, payload, raw) in rule.allowed:
                return None
        elif gap_s > self._longest_gap_s or (raw - last) % rule.modulus in rule.allowed:
            return None
        self.misses += 1
        if self.misses < self._most:
            return None
        if rule.fold:
            return f"checksum: received {raw} in {rule.spec.name}, expected the {rule.fold}"
        expected = (last + max(rule.allowed)) % rule.modulus
        return f"counter: received {raw} after {last} in {rule.spec.name}, expected {expected}"
