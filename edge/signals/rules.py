"""The checks on a counter or a checksum among the chosen signals, which need no model."""

from ...firmware_interface.signals import SignalSpec, compile_decoder
from ..checksums import FOLDS
from ..frame_checks import CountingRule, Strikes
from .config import FrameRule


def fold(name: str, spec: SignalSpec, payload: bytes, raw: int) -> int:
    return FOLDS[name](spec.with_raw(payload, 0), raw) % (1 << spec.bits)


class RuleWatch:
    """Counts the frames that break a counter's or a checksum's rule."""

    COUNTER_MISSES = 8
    # Over half a second at 100 Hz. A forged measurement breaks the checksum too, and the model should name it first.
    CHECKSUM_MISSES = 56

    def __init__(self, rule: FrameRule, period_s: float) -> None:
        if rule.fold not in ("", *FOLDS) or not (rule.fold or 0 < rule.modulus <= 1 << 16):
            raise ValueError(f"the rule for {rule.spec.name} is unknown")
        self.rule, self._decode, self._period_s = rule, compile_decoder([rule.spec]), period_s
        self._counting = None if rule.fold else CountingRule(rule.modulus, rule.allowed)
        self._strikes = Strikes(self.CHECKSUM_MISSES, forgiven=1) if rule.fold else Strikes(self.COUNTER_MISSES)
        self._last = 0

    def broken(self, payload: bytes, gap_s: float) -> str | None:
        """The reason for an alarm, if this frame is one of too many that break the rule."""
        if (raws := self._decode(payload)) is None:
            return None
        rule, raw, last = self.rule, raws[0], self._last
        self._last = raw
        if self._counting:
            wrong = self._counting.broken(last, raw, gap_s / self._period_s)
        else:
            wrong = fold(rule.fold, rule.spec, payload, raw) not in rule.allowed
        if not self._strikes.add(wrong):
            return None
        if rule.fold:
            return f"checksum: received {raw} in {rule.spec.name}, expected the {rule.fold}"
        expected = (last + max(rule.allowed)) % rule.modulus
        return f"counter: received {raw} after {last} in {rule.spec.name}, expected {expected}"
