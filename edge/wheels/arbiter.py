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
from .rigid import LIMIT_KPH, RigidCheck
from .scorer import STEPS_PER_LOGIT
from .tyres import WEAR_SHARE

FLAG_STEPS = 0  # a wheel whose logit is above this is left out
CERTAIN_LOGIT, EVIDENCE_LOGIT_S = 1.0, 0.1  # the alarm's logit counts above the first, until it sums to the second
MOST_PER_UPDATE = 0.4 * EVIDENCE_LOGIT_S  # a bus error damages one frame, which the network sees as two changes
CLEAR_S = 0.1  # bridges the frames in which a noisy lie happens to be true
ROLLING_KPH = 0.5  # more than a parked car's rocking shows
HARMLESS_KPH = 0.9  # a spare is this far from the others before it can be measured
UNDECIDED_KPH = 10.0  # with no majority for it, a speed is given only while the wheels are this close


def _spread_kph(wheels_kph: Sequence[float], mask: int) -> float:
    chosen_kph = [wheels_kph[wheel] for wheel in WHEELS_IN[mask]]
    return max(chosen_kph) - min(chosen_kph)


def _memory_overrules(memory: Memory, jumped: int, flagged: int) -> bool:
    """Where the two together leave no wheel, unless the rest have jumped too, or it is all one small lie."""
    return bool(jumped & ~flagged or memory.far) and not any(
        jump.at_once for wheel, jump in memory.jumps.items() if not jumped >> wheel & 1
    )


def _minority(astray: int, suspects: int) -> int:
    """One against three follows the three, unless there is other cause to doubt them."""
    return ALL_FOUR ^ astray if (astray & ~suspects).bit_count() == 3 else astray


def _standing_axle(wheels_kph: Sequence[float], have_turned: int) -> int:
    """The axle that has stood still for the whole trip while the other turns, as on a dynamometer."""
    standing = ALL_FOUR ^ have_turned
    still = standing in (FRONT, REAR) and any(wheels_kph) and not any(wheels_kph[w] for w in WHEELS_IN[standing])
    return standing if still else 0


class Arbiter:
    def __init__(self, config: WheelConfig, recovery: Recovery) -> None:
        self.physics = config.model["kind"] != "paper"  # the published model is judged as published
        self.memory, self.accelerometer, self.recovery = Memory(), Accelerometer(), recovery
        self.rigid, self.floor_kph = RigidCheck(config, recovery), config.floor_kph
        self.context: dict[str, float] = {}
        self.flagged = self.jumped = self.astray = self.forged = (
            0  # masks: by the network, the memory, the rigid check, all
        )
        self.unflagged = 0  # the mask of those that the memory or the rigid check held without the network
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
        """Set `forged` and `alarm`. True if the network is misled, or would take a forgotten lie's end for a start."""
        valid, unflagged, memory = ALL_FOUR ^ invalid, self.unflagged, self.memory
        flagged = self.flagged & valid
        certain = self.evidence_logit_s >= EVIDENCE_LOGIT_S
        suspected = flagged if self.alarm or certain or flagged == valid else 0
        if self.physics:
            self.jumped = memory.step(clock_s, received_kph, invalid, suspected, self.recovery.acceleration_kph_per_s)
        agreed = self.physics and flagged and self._wheels_agree(wheels_kph)
        self.agreed_s = min(self.agreed_s, clock_s) if agreed else inf
        if clock_s - self.agreed_s > SETTLE_S:
            flagged, self.evidence_logit_s = 0, 0.0
        misled = self.flagged == ALL_FOUR and agreed and not flagged
        if self.astray:
            self.astray = self.rigid.away(self.astray, wheels_kph, invalid, self.context)
        forged = self.jumped | flagged
        if forged == ALL_FOUR and _memory_overrules(memory, self.jumped, flagged):
            forged = self.jumped
        if (
            self.astray & ~forged
            and forged | self.astray != valid
            and _spread_kph(wheels_kph, valid & ~forged) > LIMIT_KPH
        ):
            forged |= self.astray
        check = (
            (flagged and not agreed and certain and "model")
            or (self.jumped == valid != 0 and memory.is_sure and "jump")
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
        self.alarm = (self.alarm or check) if clock_s - self.cause_s < CLEAR_S else ""
        self.forged = forged | self.forged & invalid
        memory.held_down |= bool(self.alarm) and forged == ALL_FOUR and not any(wheels_kph)
        self.busy = bool(self.alarm or self.flagged or forged or self.evidence_logit_s or memory.jumps or memory.lies)
        self.unflagged = (self.jumped | self.astray) & ~flagged
        return bool(misled) or bool(unflagged & valid and not (self.jumped or self.astray))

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
