"""The one place where findings become a mask and an alarm.

In order of rank: a sensor's own word that it is invalid, the memory of jumps, the network, the rigid-car check.
Leaving a wheel out is instant and costs little when wrong. The alarm waits for evidence.
"""

from collections.abc import Sequence
from math import inf

from .config import ALL_FOUR, FRONT, REAR, WHEELS_IN, WheelConfig
from .context import Accelerometer
from .memory import SETTLE_S, Memory
from .recovery import Recovery
from .rigid import LIMIT_KPH, PATIENCE_S, RigidCheck
from .scorer import STEPS_PER_LOGIT
from .tyres import WEAR_SHARE

FLAG_STEPS = 0  # a wheel whose logit is above this is left out
CERTAIN_LOGIT, EVIDENCE_LOGIT_S = 1.0, 0.1  # the alarm's logit counts above the first, until it sums to the second
MOST_PER_UPDATE = 0.4 * EVIDENCE_LOGIT_S  # a bus error damages one frame, which the network sees as two changes
CLEAR_S = 0.1  # bridges the frames in which a noisy lie happens to be true
ROLLING_KPH = 0.5  # more than a parked car's rocking shows
HARMLESS_KPH = 1.2  # slow sensors in a crawl, or a spare before it can be measured, are this far apart
UNDECIDED_KPH = 10.0  # with no majority for it, a speed is given only while the wheels are this close


def _spread_kph(wheels_kph: Sequence[float], mask: int) -> float:
    chosen_kph = [wheels_kph[wheel] for wheel in WHEELS_IN[mask]]
    return max(chosen_kph) - min(chosen_kph)


def _memory_overrules(jumped: int, far: int, flagged: int) -> bool:
    """Where the two together leave no wheel, unless it is all one small lie."""
    return bool(jumped & ~flagged or far)


def _minority(astray: int, suspects: int) -> int:
    """One against three follows the three, unless there is other cause to doubt them."""
    return ALL_FOUR ^ astray if (astray & ~suspects).bit_count() == 3 else astray


def _standing_axle(wheels_kph: Sequence[float], have_turned: int) -> int:
    """The axle that has stood still for the whole trip while the other turns, as on a dynamometer."""
    standing = ALL_FOUR ^ have_turned
    turning = sum(bool(kph) << wheel for wheel, kph in enumerate(wheels_kph)) if standing in (FRONT, REAR) else None
    return standing if turning == have_turned else 0


class Arbiter:
    def __init__(self, config: WheelConfig, recovery: Recovery) -> None:
        self.physics = config.model["kind"] != "paper"  # the published model is judged as published
        self.memory, self.accelerometer, self.recovery = Memory(), Accelerometer(), recovery
        self.rigid, self.floor_kph = RigidCheck(config, recovery), config.floor_kph
        self.context: dict[str, float] = {}
        self.flagged = self.jumped = self.astray = 0  # masks: by the network, the memory and the rigid-car check
        self.forged = 0  # the mask that comes of them
        self.unflagged = 0  # those that the memory or the rigid-car check held without the network
        self.contradicted = ""  # the role of a context signal that disagrees with wheels that agree
        self.added_frames: tuple[int, str] | None = None  # the wheels in that message, and the reason
        self.evidence_logit_s = 0.0
        self.cause_s, self.agreed_s = 0.0, inf  # when the alarm last had cause, and since when flagged wheels agree
        self.alarm = ""  # the check that raised it
        self.have_turned = 0  # mask
        self.on_rollers = False
        self.busy = False  # False while there is nothing to weigh, which is nearly always

    def hear(self, logits: Sequence[int], step_s: float) -> bool:
        """Take the network's logits: one for each wheel that it is forged, then one that any is. True if it is news."""
        fl, fr, rl, rr, any_wheel = logits
        flagged = (fl > FLAG_STEPS) | (fr > FLAG_STEPS) << 1 | (rl > FLAG_STEPS) << 2 | (rr > FLAG_STEPS) << 3
        more = (any_wheel / STEPS_PER_LOGIT - CERTAIN_LOGIT) * step_s
        evidence = self.evidence_logit_s + (more if more < MOST_PER_UPDATE else MOST_PER_UPDATE)
        self.evidence_logit_s = 0.0 if evidence < 0 else evidence if evidence < EVIDENCE_LOGIT_S else EVIDENCE_LOGIT_S
        news = (
            flagged != self.flagged or self.astray or not (self.forged if self.alarm else evidence < EVIDENCE_LOGIT_S)
        )
        self.flagged, self.busy = flagged, True
        return bool(news)

    def decide(self, clock_s: float, received_kph: Sequence[float], wheels_kph: Sequence[float], invalid: int) -> bool:
        """Set `forged` and `alarm`. True if the network should start afresh, lest it take a lie's end for a start."""
        valid, memory, certain = ALL_FOUR ^ invalid, self.memory, self.evidence_logit_s >= EVIDENCE_LOGIT_S
        flagged = self.flagged & valid
        if self.physics:
            blamed = flagged if self.alarm or certain else 0
            self.jumped = memory.step(clock_s, received_kph, invalid, blamed, self.recovery.acceleration_kph_per_s)
        agreed = bool(self.physics and flagged and self._wheels_agree(wheels_kph))
        self.agreed_s = min(self.agreed_s, clock_s) if agreed else inf
        if overruled := clock_s - self.agreed_s > SETTLE_S:
            flagged, self.evidence_logit_s = 0, 0.0
        if self.astray:
            self.astray = self.rigid.away(self.astray, wheels_kph, invalid, self.context)
        forged = self._ranked(flagged, valid, wheels_kph)
        check = (
            (flagged and certain and not agreed and "model")
            or (self.jumped and memory.is_sure(self.jumped == valid) and "jump")
            or (self.jumped == flagged == ALL_FOUR and memory.has_sure_jump() and "jump")
            or (self.astray and "rigid")
            or (self.contradicted and "context")
            or (self.added_frames and "frames")
            or ""
        )
        if self.have_turned != ALL_FOUR:
            self.have_turned |= sum((kph > ROLLING_KPH) << wheel for wheel, kph in enumerate(wheels_kph))
        standing = _standing_axle(wheels_kph, self.have_turned)
        self.on_rollers = bool(standing and not (self.alarm or memory.jumps or memory.lies))
        if self.on_rollers:
            forged, check = standing, ""
        elif check or forged or self.forged:
            self.cause_s = clock_s
        self.alarm, self.forged = (self.alarm or check) if clock_s - self.cause_s < CLEAR_S else "", forged
        self.busy = bool(self.alarm or self.flagged or forged or self.evidence_logit_s or memory.jumps or memory.lies)
        released = bool(self.unflagged & valid and not (self.jumped or self.astray))
        self.unflagged = (self.jumped | self.astray) & ~flagged
        return released or memory.taken_back or (overruled and bool(self.flagged == ALL_FOUR or memory.lies))

    def hand_over(self) -> None:
        """The network is about to forget. The rigid-car check keeps out what it had blamed, until that agrees."""
        if self.alarm and self.forged != ALL_FOUR:
            self.astray, self.rigid.away_s = self.forged, PATIENCE_S

    def _ranked(self, flagged: int, valid: int, wheels_kph: Sequence[float]) -> int:
        forged = self.jumped | flagged
        if forged == ALL_FOUR and _memory_overrules(self.jumped, self.memory.far, flagged):
            forged = self.jumped
        # The rigid-car check has its say only while the wheels that the others trust still disagree.
        unexplained = self.astray & ~forged and _spread_kph(wheels_kph, valid & ~forged) > LIMIT_KPH
        return forged | self.astray if unexplained and forged | self.astray != valid else forged

    def _wheels_agree(self, wheels_kph: Sequence[float]) -> bool:
        """Whatever the network remembers, wheels that agree and have not jumped tell no lie."""
        if self.jumped or self.memory.jumps:
            return False
        if not any(wheels_kph):  # a true stop passes through every speed that the sensors can show
            return self.flagged != ALL_FOUR or self.recovery.rolled_kph < self.floor_kph + ROLLING_KPH
        return _spread_kph(wheels_kph, ALL_FOUR) < HARMLESS_KPH + WEAR_SHARE * wheels_kph[0]

    def review(self, step_s: float, wheels_kph: Sequence[float], invalid: int) -> None:
        """The checks that need not run at every update."""
        recovery, context = self.recovery, self.context
        astray, self.contradicted = self.rigid.check(step_s, wheels_kph, invalid, context), ""
        if astray and context and not self.rigid.away(astray, wheels_kph, invalid, {}):
            astray, self.contradicted = 0, "turn"
        else:
            astray = _minority(astray, self.flagged | self.jumped)
        felt, shaking = context.get("acceleration"), bool(self.memory.jumps or any(self.rigid.slips_kph))
        if felt is not None and self.accelerometer.contradicts(step_s, recovery, felt, shaking):
            self.contradicted = "acceleration"
        self.astray = astray
        if astray or self.contradicted or self.have_turned != ALL_FOUR:
            self.busy = True

    def withholds(
        self, speed_kph: float, width_kph: float, wheels_kph: Sequence[float], witnesses: Sequence[int]
    ) -> bool:
        """Whether the speed is better not given. `witnesses` are the wheels that span the range."""
        if self.contradicted == "acceleration":
            return True
        if width_kph <= UNDECIDED_KPH or not self.physics:
            return False
        if not (self.alarm or (self.forged and self.rigid.away_s)):  # slip explains it
            return False
        backers = sum([abs(wheels_kph[wheel] - speed_kph) < UNDECIDED_KPH / 2 for wheel in witnesses])
        return 2 * backers <= len(witnesses)
