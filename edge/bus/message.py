"""The checks on one known id: its rate, length, counter and checksum."""

from math import inf
from typing import NamedTuple

from ..frame_checks import RATE_SLACK, CountingRule, Strikes, frames_ahead
from .config import MessageRule

WRONG_FRAMES = 5  # a damaged frame makes two at most: its own count, and the next
COUNTER_WAIT_S = 0.3  # long enough to see other messages stop, if it is the ignition that stopped the counter
LATE_PERIODS = 1.8  # a longer gap is a lost frame
# A logger that has just lost a run of frames may lose a longer one. That is forgotten at so many seconds a second.
LONGEST_LOSS_S, PATIENCE_PER_LOSS, PATIENCE_FADES = 0.7, 4.0, 0.05
OVERWRITES = 4  # periods in a row
GARBLED_BITS = 16  # half of random bits change, so this takes a payload of four bytes or more


class Violation(NamedTuple):
    check: str
    reason: str


def changed_bits(before: bytes, after: bytes) -> int:
    return (int.from_bytes(before, "big") ^ int.from_bytes(after, "big")).bit_count()


class MessageWatch:
    """`BusDetector.watch` passes a plainly right frame by the first few fields. Any other frame comes to `examine`."""

    __slots__ = (
        *("last_s", "payload", "least_gap_s", "most_gap_s", "length", "counter_byte", "counts", "next_counts"),
        *("key", "rule", "label", "garbled", "_period_s", "_ahead", "_examined_s", "_counting", "_strikes"),
        *("_wrong_from_s", "_patience_s", "_patient_at_s", "_limit_s", "_off_beat", "_overwrites", "_overwritten_s"),
    )

    def __init__(self, key: int, rule: MessageRule, label: str) -> None:
        self.key, self.rule, self.label = key, rule, label
        self._limit_s = RATE_SLACK / rule.most_hz if rule.most_hz else rule.period_s or 1e-9
        self._period_s = rule.period_s or self._limit_s
        self.most_gap_s = LATE_PERIODS * rule.period_s if rule.period_s else inf
        # By the value of the counter's byte: the count in it, and the count that must follow.
        self.counter_byte, self.counts, self.next_counts = 0, b"", b""
        self._counting = None
        if counter := rule.counter:
            self.counter_byte = counter.byte
            self.counts = bytes((byte & counter.mask) >> counter.low_bit for byte in range(256))
            self.next_counts = bytes(counter.following(count) & 255 for count in self.counts)
            self._counting = CountingRule(counter.modulus, [counter.step])
        self.restart()

    def restart(self) -> None:
        self.last_s = self._examined_s = self._patient_at_s = self._overwritten_s = -inf
        self._off_beat, self._overwrites = b"", 0
        self.payload, self.length = b"", -1  # the latest of a right length
        self.least_gap_s = inf  # while it is, every frame is examined
        self.garbled = False  # the frame just examined came early, and is nothing like the one before
        self._ahead = self._patience_s = self._wrong_from_s = 0.0
        self._strikes = Strikes(WRONG_FRAMES, forgiven=0.25)

    def patience_s(self, time_s: float) -> float:
        """How much longer to wait for this message, because the logger has been losing it."""
        return max(self._patience_s - PATIENCE_FADES * (time_s - self._patient_at_s), 0.0)

    def spot_check(self) -> None:
        """A checksum costs more than all else, so it is checked now and then, and on every frame once one is wrong."""
        if self.payload and self.rule.checksum and not self.rule.checksum.fits(self.payload):
            self.least_gap_s = inf

    def examine(self, time_s: float, payload: bytes) -> Violation | None:
        rule, period_s, strikes, before = self.rule, self._period_s, self._strikes, self.payload
        gap_s, ahead, limit_s = time_s - self.last_s, self._ahead, self._limit_s
        calm_s = self.last_s - self._examined_s
        if ahead != 1 and calm_s > 0:  # frames have passed since the last that was examined, and they were on time
            ahead = frames_ahead(ahead, calm_s, limit_s, max(calm_s / limit_s, 1))
        ahead = frames_ahead(ahead, gap_s, limit_s)
        self._ahead, self.last_s, self._examined_s = ahead, time_s, time_s
        if self.most_gap_s < gap_s < period_s + LONGEST_LOSS_S:
            self._patience_s = max(self.patience_s(time_s), PATIENCE_PER_LOSS * (gap_s - period_s))
            self._patient_at_s = time_s

        early = ahead > 1 and gap_s * RATE_SLACK < limit_s
        self.garbled = False
        if len(payload) == self.length or not rule.lengths or len(payload) in rule.lengths:
            self.payload, self.length = payload, len(payload)
            wrong = self._wrong_content(before, payload, gap_s) if rule.counter or rule.checksum else None
            if early and (wrong or not rule.counter) and rule.most_changed_bits is not None and payload != before:
                self.garbled = changed_bits(before, payload) >= max(GARBLED_BITS, 1.25 * rule.most_changed_bits)
        else:
            expected = " or ".join(map(str, rule.lengths))
            wrong, self.garbled = (
                Violation("length", f"{self.label} has {len(payload)} bytes, expected {expected}"),
                early,
            )

        if wrong and not strikes.count:
            self._wrong_from_s = time_s
        too_many = (wrong or strikes.count) and strikes.add(bool(wrong))
        self.least_gap_s = inf if strikes.count or not self.payload else period_s / RATE_SLACK
        if early and ahead > rule.burst_frames:
            self._ahead = rule.burst_frames
            usual = f"at most {rule.most_hz:.0f} a second" if rule.most_hz else f"one each {1000 * period_s:.4g} ms"
            return Violation(
                "rate", f"{self.label} comes too often, {1000 * max(gap_s, 0):.3g} ms apart; expected {usual}"
            )
        off_beat = period_s > limit_s and gap_s * RATE_SLACK < period_s
        if off_beat and self._overwritten(time_s, before, payload, calm_s > 0):
            return Violation("rate", f"each frame of {self.label} is followed by an added one, {payload.hex().upper()}")
        if too_many and wrong and (wrong[0] != "counter" or time_s - self._wrong_from_s >= COUNTER_WAIT_S):
            return wrong
        return None

    def _overwritten(self, time_s: float, before: bytes, payload: bytes, after_one_on_time: bool) -> bool:
        """A slow message may also be sent on change, so an early frame proves nothing.

        But its own sender does not undo the scheduled frame with the same other payload, period after period.
        """
        if payload == self._off_beat != before:
            on_beat = abs(time_s - self._overwritten_s - self._period_s) < 0.3 * self._period_s
            self._overwrites, self._overwritten_s = self._overwrites + 1 if on_beat else 1, time_s
            return self._overwrites >= OVERWRITES
        if after_one_on_time or payload == before:
            self._off_beat = payload
        return False

    def _wrong_content(self, before: bytes, payload: bytes, gap_s: float) -> Violation | None:
        counter, checksum = self.rule.counter, self.rule.checksum
        if counter and self._counting and before:
            last, count = self.counts[before[counter.byte]], self.counts[payload[counter.byte]]
            expected = self.next_counts[before[counter.byte]]
            # A sender that has nothing to report may hold its counter at a value outside the cycle.
            if (
                count != expected
                and (counter.sure or payload == before)
                and 0 <= count - counter.lowest < counter.modulus
                and self._counting.broken(last, count, gap_s / self._period_s)
            ):
                return Violation(
                    "counter", f"{self.label} counts {count} after {last} in {counter.place}, expected {expected}"
                )
        if checksum and self.least_gap_s == inf and not checksum.fits(payload):
            return Violation(
                "checksum", f"{checksum.place} of {self.label} is not the {checksum.kind} of {payload.hex().upper()}"
            )
        return None
