"""Which wheels to leave out, and when to raise the alarm.

These are two decisions. Leaving a wheel out is instant and costs little when wrong. The alarm waits for evidence.
"""

from collections.abc import Sequence

from ..clamp import clamp
from .all_four import JUMP_KPH, AllFour
from .config import ALL_FOUR, LEFT, RIGHT, WHEELS_IN, WheelConfig
from .envelope import Breach
from .evidence import Evidence
from .held_lie import HeldLie
from .leap import Leap
from .scorer import STEPS_PER_LOGIT

FLAG_STEPS = 3  # a wheel whose logit is above this is left out
CLEAR_S = 0.1
SURE_STEPS = 2 * STEPS_PER_LOGIT


class Trust:
    def __init__(self, physics: bool, config: WheelConfig) -> None:
        self.physics = physics
        self.period_s = 0.01
        self.evidence = Evidence(config)
        self.alarm = False
        self.check = ""  # the one that holds the alarm
        self.named = 0  # the wheels that the alarm's event has last been told of
        self.clear_s = self.all_distrusted_s = 0.0
        self.busy = False  # False while there is nothing to weigh, which is nearly always
        self.model_is_misled = False  # a long lie has ended, and the model would take that for the start of one
        self.all_four, self.all_four_check = AllFour(), "jump"
        self.held_lie, self.leap = HeldLie(), Leap()
        self.breach: Breach | None = None
        self.breach_mask, self.explained = 0, False
        self.added_frames: tuple[int, str] | None = None  # the wheels in that message, and the reason

    def judge(
        self, logits: Sequence[int], now: Sequence[float], last: Sequence[float], step_s: float, excused: bool
    ) -> int:
        """The mask of forged wheels. Also sets `alarm`. `excused`: what the model sees may be only a tyre."""
        fl, fr, rl, rr, any_wheel = logits
        mask = (fl > FLAG_STEPS) | (fr > FLAG_STEPS) << 1 | (rl > FLAG_STEPS) << 2 | (rr > FLAG_STEPS) << 3
        evidence = self.evidence
        if excused and self.physics and mask not in (LEFT, RIGHT):
            evidence.clear()
            self.breach = None
        check = "model" if evidence.weigh(any_wheel / STEPS_PER_LOGIT, mask, now, last, self.period_s) and mask else ""
        if evidence.agreeing_s > CLEAR_S / 2 and self.physics:
            mask, check = 0, ""  # whatever the model remembers, wheels that agree tell no lie

        self.model_is_misled = False
        if self.physics and (self.alarm or self.held_lie.mask):
            sure = self.alarm and abs(fl) > SURE_STEPS < abs(fr) and abs(rl) > SURE_STEPS < abs(rr)
            held = self.held_lie.step(mask, sure, now, last, self.period_s)
            if self.held_lie.ended_unseen:
                mask, check, self.model_is_misled = 0, "", True
            elif held:
                mask, check = mask if mask & held == held else held, check or "held"

        if self.leap.mask:
            leapt = self.leap.follow(now, self.period_s)
            if self.alarm and self.check != "leap":
                self.leap.mask = 0
            elif leapt and not check:
                mask, check = leapt, "leap"
        elif self.physics and not self.alarm:
            self.leap.begin(now, step_s if step_s > self.period_s else self.period_s)

        all_four, known = self.all_four, self.all_distrusted_s > CLEAR_S
        # It fades, since with a message for each axle a lie on all four ends over two updates.
        if mask == ALL_FOUR or self.all_distrusted_s:
            more_s = self.period_s if mask == ALL_FOUR else -2 * self.period_s
            self.all_distrusted_s = clamp(self.all_distrusted_s + more_s, 0.0, 2 * CLEAR_S)
        if self.physics and (all_four.watching or abs(now[0] - last[0]) > JUMP_KPH or abs(now[2] - last[2]) > JUMP_KPH):
            if all_four.step(now, last, max(step_s, self.period_s), self.alarm and mask > 0, known):
                self.model_is_misled, self.all_four_check = True, "jump"
                mask, check = 0, ""
            elif all_four.held:
                mask, check = ALL_FOUR, self.all_four_check
            elif all_four.doubted:
                mask = ALL_FOUR
        if self.model_is_misled:
            evidence.clear()
        # The envelope speaks only where nothing else does, and then from its next look at the wheels.
        self.explained = bool(check and mask)
        if self.explained:
            self.breach, self.breach_mask = None, mask
        elif self.breach:
            mask, check = mask or self.breach_mask, "envelope"
        check = check or ("frames" if self.added_frames else "")

        if check:
            self.alarm, self.check, self.clear_s = True, check, 0.0
        elif self.alarm:
            self.clear_s = 0.0 if mask else self.clear_s + self.period_s
            if self.clear_s >= CLEAR_S:
                self.alarm, self.breach_mask = False, 0
                evidence.clear()
        self.busy = bool(
            self.alarm
            or mask
            or evidence.certainty_logit_s
            or evidence.doubt_s
            or all_four.watching
            or self.all_distrusted_s
            or self.held_lie.mask
            or self.leap.mask
        )
        return mask

    def set_breach(self, breach: Breach | None, logits: Sequence[int]) -> None:
        """The envelope knows how the wheels disagree but not who lies, so the model picks among its suspects."""
        if breach and not (self.alarm and self.breach_mask):
            self.breach_mask = max(breach.suspects, key=lambda mask: sum(logits[w] for w in WHEELS_IN[mask]))
        self.breach, self.busy = None if self.explained else breach, True

    def hold_all_four(self, offset_kph: float) -> None:
        self.all_four.hold(offset_kph)
        self.all_four_check, self.busy = "accelerometer", True
