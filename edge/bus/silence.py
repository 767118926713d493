"""Messages that stop: an attack if the bus goes on, but not if it is the ignition, sleep or the logger."""

from collections.abc import Iterable
from math import inf

from .alarm import Alarm
from .config import MessageRule
from .message import MessageWatch

FAST_PERIOD_S = 0.25  # messages at least this fast show the state of the bus
LEAST_GOING = 8  # with fewer, as in a filtered log, one message's stop may be all there is to see of the ignition
ALONE_S = 0.7  # at ignition off, some other message stops within this time of the first
TOGETHER_S = 3.0  # and nearly all that will stop have stopped by this time
FRESH_S = 10.0  # a stop is old news after this: its alarm ends, and it no longer explains another
WAKING_S = 2.0
# When more than this share of the fast messages has stopped, it is taken for the ignition.
SHARE_AT_IGNITION, SHARE_WHEN_MOVING = 0.25, 0.5
LOSSY_SHARE = 0.1  # of the fast messages
STANDING_KPH, MOVING_KPH = 1.0, 10.0


def late_s(rule: MessageRule) -> float:
    return max(3 * (rule.period_s or 0), 1.2 * (rule.longest_gap_s or 0))


def timeout_s(rule: MessageRule) -> float | None:
    if rule.period_s is None or rule.longest_gap_s is None:
        return None
    return max(ALONE_S + 3 * rule.period_s, 8 * rule.period_s, late_s(rule))


def shows_bus_state(rule: MessageRule) -> bool:
    return timeout_s(rule) is not None and (rule.period_s or inf) <= FAST_PERIOD_S


class Silence:
    def __init__(self, messages: Iterable[MessageWatch], alarm: Alarm) -> None:
        self._timeouts_s = {each: wait_s for each in messages if (wait_s := timeout_s(each.rule))}
        self._lates_s = [(each, late_s(each.rule)) for each in self._timeouts_s]
        self._fast = frozenset(each for each in self._timeouts_s if shows_bus_state(each.rule))
        self._alarm = alarm
        self.restart(-inf)

    def restart(self, time_s: float) -> None:
        self.waking_until_s = time_s + WAKING_S
        self.shutting_down = False  # several messages have just stopped
        self._resumed_s, self._asleep = time_s, 0
        self._excused_s = time_s  # a message that was last heard before this stopped with much of the bus

    def resume(self, time_s: float, hole_s: float) -> None:
        """The whole bus was silent, so no message can be blamed for that time."""
        self._resumed_s = time_s
        if hole_s > WAKING_S:
            self.waking_until_s, self._excused_s = time_s + WAKING_S, time_s

    def review(self, time_s: float, speed_kph: float | None) -> None:
        overdue = [(each, wait_s) for each, wait_s in self._lates_s if time_s - each.last_s > wait_s]
        if not overdue and not self._asleep:
            self.shutting_down = False
            return
        asleep = sum(time_s - each.last_s > wait_s + WAKING_S for each, wait_s in overdue if each in self._fast)
        if asleep <= self._asleep - 2:
            self.waking_until_s = time_s + WAKING_S
        self._asleep = asleep

        # By message, for how long the bus has gone on without it, less what the logger's losses may explain.
        silent_s = {
            each: quiet_s
            for each, wait_s in overdue
            if each.last_s > -inf
            and (quiet_s := time_s - max(each.last_s, self._resumed_s) - each.patience_s(time_s)) > wait_s
        }
        stopped = [each for each in silent_s if each in self._fast]
        going = len(self._fast) - sum(each in self._fast for each, _ in overdue)
        moving = speed_kph is not None and abs(speed_kph) > MOVING_KPH
        self.shutting_down = sum(time_s - each.last_s < FRESH_S for each in stopped) > 1
        if len(stopped) > (SHARE_WHEN_MOVING if moving else SHARE_AT_IGNITION) * (len(stopped) + going):
            self._excused_s = time_s
        missing = self._missing(time_s, silent_s)
        if not missing or not going:
            return
        first = missing[0]
        company = [each for each in stopped if each is not first and each.last_s > first.last_s - FRESH_S]
        if company or going < LEAST_GOING:
            # One control unit's messages stop together, by an attack or with the ignition. Motion tells which.
            standing = speed_kph is not None and abs(speed_kph) < STANDING_KPH
            settled = min(silent_s[each] for each in (first, *company)) >= TOGETHER_S
            if standing or not settled or (going < LEAST_GOING and not moving):
                return
        others = f", nor {len(missing) - 1} more," if len(missing) > 1 else ""
        reason = (
            f"no {first.label}{others} for {time_s - first.last_s:.2f} s while the bus goes on; "
            f"expected one each {1000 * (first.rule.period_s or 0):.4g} ms"
        )
        self._alarm.sound(time_s, "missing", [each.key for each in missing], reason)

    def _missing(self, time_s: float, silent_s: dict[MessageWatch, float]) -> list[MessageWatch]:
        """Those whose timeout has run out of late, the earliest first."""
        missing = [
            each
            for each, quiet_s in silent_s.items()
            if self._timeouts_s[each] < quiet_s
            and each.last_s > max(self._excused_s, time_s - self._timeouts_s[each] - FRESH_S)
        ]
        # A slow message has too few frames to show that the logger is losing them, so the fast ones speak for it.
        if missing and sum(each.patience_s(time_s) > 0.1 for each in self._fast) > LOSSY_SHARE * len(self._fast):
            missing = [each for each in missing if each in self._fast]
        return sorted(missing, key=lambda each: each.last_s)
