"""One unbroken stretch of wheel updates. `update` runs for each, with its share of 20 reviews a second."""

from collections.abc import Callable, Sequence
from itertools import cycle
from math import dist, floor
from typing import NamedTuple

from ..detector import Sinks
from ..events import Episode
from .all_four import JUMP_KPH
from .clock import WheelClock
from .config import ALL_FOUR, WHEELS_IN, WheelConfig
from .context import Context
from .envelope import out_of_reach
from .features import TICKS_PER_KPH, TOP_TICKS
from .frames import WheelMessage
from .reasons import describe_attack
from .recovery import Recovery
from .review import Review, spread
from .scorer import STEPS_PER_LOGIT, Scorer
from .trust import FLAG_STEPS, Trust
from .tyres import TyreSurvey

REVIEW_S = 0.05
WARMUP_S = 0.3
BRIDGE_S = 0.5
TURNING_ROUND_KPH = 5.0  # a signed speed can change its sign only below this
UNCHECKED_GAP_KPH = 10.0  # with two sensors at fault, the most by which the other two may differ


class TripParts(NamedTuple):
    """What outlives a trip."""

    config: WheelConfig
    sinks: Sinks
    scorer: Scorer
    messages: list[WheelMessage]
    context: Context
    clock: WheelClock
    attack: Episode


def _stand_ins(wheels_kph: list[float], faults: int) -> tuple[list[float], int]:
    """Speeds with the faulty ones replaced, so that they are not taken for lies, and the mask to leave out."""
    valid = [wheels_kph[wheel] for wheel in WHEELS_IN[ALL_FOUR ^ faults]] or [0.0]
    if len(valid) < 3:
        return [sum(valid) / len(valid)] * 4, ALL_FOUR if max(valid) - min(valid) > UNCHECKED_GAP_KPH else faults
    (wheel,) = WHEELS_IN[faults]
    # In any turn, the squares of the two diagonals have the same sum.
    squared = wheels_kph[wheel ^ 1] ** 2 + wheels_kph[wheel ^ 2] ** 2 - wheels_kph[wheel ^ 3] ** 2
    wheels_kph[wheel] = max(squared, 0) ** 0.5
    return wheels_kph, faults


class Trip:
    def __init__(self, parts: TripParts) -> None:
        config, sinks = parts.config, parts.sinks
        self.parts, self.row, self.scores = parts, sinks.row, sinks.scores
        self.observe, self.infer = (
            sinks.probe("features", parts.scorer.observe),
            sinks.probe("model", parts.scorer.infer),
        )
        self.decide = sinks.probe("trust", self._decide)
        self.physics = config.model["kind"] != "paper"  # the published model is judged as published
        self.trust, self.tyres, self.recovery = (
            Trust(self.physics, config),
            TyreSurvey(),
            Recovery(config),
        )
        self.review = Review(config, parts.context, self.trust, self.recovery)
        self.recover: Callable[[int, float, float, float, float], float | None] = self.recovery.speed
        if config.recovery != "weighted":
            from .published_recovery import make_recovery

            rule = make_recovery(config.recovery)
            self.recover = lambda mask, *wheels_kph: rule(mask, self.recovery.braking, *wheels_kph)
        for message in parts.messages:
            message.restart()
        self.ratios, self.remember = config.ratios, self.trust.leap.earlier.append
        self.last: Sequence[float] = ()
        self.unusual = self.refill = self.forget = True
        self.reversing, self.faults, self.left_out, self.forged = False, 0, 0, 0
        self.calm_state = "warmup"
        self.good_s, self.good_kph = float("-inf"), 0.0
        self.elapsed_s = 0.0
        self._set_period()

    def _set_period(self) -> None:
        clock = self.parts.clock
        self.trust.period_s = self.recovery.period_s = clock.period_s
        self.timeout_s = clock.timeout_s
        self.parts.scorer.set_period(clock.period_s)
        # Timestamps may come in batches, so the physics counts time in updates.
        self.review_updates = round(REVIEW_S / clock.period_s) or 1
        self.review.step_s = self.review_updates * clock.period_s
        self.turns = cycle(spread([*self.review.jobs, self._keep_time], self.review_updates))

    def resume(self, gap_s: float) -> None:
        """Carry on after a short gap."""
        self.elapsed_s -= gap_s - self.trust.period_s
        self.recovery.lose_track()
        self._restart_model(forget=not self.trust.alarm)
        for message in self.parts.messages:
            message.restart()

    def _restart_model(self, forget: bool = True) -> None:
        self.unusual, self.refill, self.forget = True, True, forget

    def update(self, time_s: float, step_s: float, faults: int, fl: float, fr: float, rl: float, rr: float) -> None:
        r_fl, r_fr, r_rl, r_rr = self.ratios
        now: Sequence[float]
        ticks: tuple[int, ...]
        now = a, b, c, d = fl * r_fl, fr * r_fr, rl * r_rl, rr * r_rr
        ticks = a, b, c, d = (
            floor(a * 100.0 + 0.5),
            floor(b * 100.0 + 0.5),
            floor(c * 100.0 + 0.5),
            floor(d * 100.0 + 0.5),
        )
        # The shift finds a speed that is negative or near the end of the tables.
        if (a | b | c | d) >> 15 or faults or self.unusual:
            now, ticks = self._prepare(now, faults)
        self.observe(ticks)
        logits = self.infer()
        state, mask, speed_kph = self.decide(time_s, step_s, logits, now)
        if self.scores:
            self.scores(time_s, "wheels", [steps / STEPS_PER_LOGIT for steps in logits[:4]])
        low, high = (None, None) if speed_kph is None else (min(speed_kph, *now), max(speed_kph, *now))
        self.row((time_s, state, mask, speed_kph, fl, fr, rl, rr, low, high))

    def _prepare(self, now: Sequence[float], faults: int) -> tuple[list[float], tuple[int, ...]]:
        """The slow way in, for signed speeds, faults, values out of range and a model that must start afresh."""
        if not self.last or max(self.last) < TURNING_ROUND_KPH:
            self.reversing = sum(now[wheel] < 0 for wheel in WHEELS_IN[ALL_FOUR ^ faults]) >= 2
        top_kph = (TOP_TICKS - 1) / TICKS_PER_KPH
        speeds, untrusted = [min(max(-kph if self.reversing else kph, 0.0), top_kph) for kph in now], 0
        if faults:
            speeds, untrusted = _stand_ins(speeds, faults)
        if faults != self.faults:
            self._restart_model(forget=not self.trust.alarm)
        if not self.last or ALL_FOUR in (faults, self.faults):
            self.last = speeds
        ticks = tuple(round(min(kph, top_kph) * TICKS_PER_KPH) for kph in speeds)
        if self.refill:
            self.parts.scorer.restart(ticks, self.forget)
            self.trust.leap.earlier.clear()
        self.faults, self.left_out = faults, untrusted | self.tyres.spare
        self.unusual, self.refill = bool(faults or self.reversing), False
        return speeds, ticks

    def _decide(
        self, time_s: float, step_s: float, logits: Sequence[int], now: Sequence[float]
    ) -> tuple[str, int, float | None]:
        fl, fr, rl, rr = now
        a, b, c, d, e = logits
        calm = a <= FLAG_STEPS >= b and c <= FLAG_STEPS >= d and e <= FLAG_STEPS  # a call of `max` costs far more
        if calm and not (self.trust.busy or self.left_out) and dist(now, self.last) < JUMP_KPH:
            state, mask = self.calm_state, 0
        else:
            state, mask = self._weigh(time_s, step_s, logits, now)
        speed_kph = None if mask == ALL_FOUR else self.recover(mask, fl, fr, rl, rr)
        if speed_kph is not None:
            self.good_s, self.good_kph = time_s, speed_kph
        else:
            self.recovery.lose_track()
            if time_s - self.good_s <= BRIDGE_S:
                speed_kph = max(self.good_kph + self.recovery.acceleration_kph_per_s * (time_s - self.good_s), 0.0)
        self.last = now
        self.remember(now)
        self.elapsed_s += step_s
        for job in next(self.turns):
            job(time_s, logits, now, mask, self.good_kph)
        return state, mask, -speed_kph if self.reversing and speed_kph else speed_kph

    def _weigh(self, time_s: float, step_s: float, logits: Sequence[int], now: Sequence[float]) -> tuple[str, int]:
        trust, attack = self.trust, self.parts.attack
        if self.faults and len(WHEELS_IN[self.faults]) > 1:
            logits = (-128,) * 5  # the model sees only copies of one mean, which tell it nothing
        excused = self.tyres.open and self.tyres.may_excuse(now, self.review.envelope.twist_kph)
        forged = trust.judge(logits, now, self.last, step_s, excused)
        if trust.model_is_misled:
            self._restart_model()
        if self.physics:
            forged |= out_of_reach(now, self.last, self.good_kph, time_s - self.good_s)
        mask = forged | self.left_out
        if trust.alarm:
            if not attack.active or (forged & ~trust.named and forged == self.forged):
                trust.named = forged | trust.named * attack.active
                attack.start(time_s, *describe_attack(self.parts.config, trust, forged, now, self.good_kph))
            self.forged = forged
            return "attack", mask
        if attack.active:
            attack.end(time_s, "the wheels agree again")
        return "suspect" if mask else self.calm_state, mask

    def _keep_time(self, _: float, __: Sequence[int], now: Sequence[float], mask: int, speed_kph: float) -> None:
        """The last job of a review: the clock, the frames and the tyres."""
        parts, trust, review = self.parts, self.trust, self.review
        updates, elapsed_s, self.elapsed_s = self.review_updates, self.elapsed_s, 0.0
        if parts.clock.measure(updates, elapsed_s, speed_kph > 5 and not trust.alarm):
            self._set_period()
        review.age_s += updates * trust.period_s
        if review.age_s >= WARMUP_S:
            self.calm_state = "ok"
        added = None
        for message in parts.messages:
            if reason := message.added_frames(elapsed_s, parts.clock.usual_period_s):
                added = (message.mask, reason)
        if added or trust.added_frames:
            trust.added_frames, trust.busy = added, True
        if mask == ALL_FOUR:
            return
        trust.evidence.observe(now, review.age_s > WARMUP_S and not mask & ~self.left_out, review.envelope.slip_kph)
        tyres = self.tyres
        if (
            tyres.wants_samples
            and self.physics
            and not self.faults
            and tyres.add(now, self.recovery.acceleration_kph_per_s)
        ):
            self.ratios = tuple(ratio * own for ratio, own in zip(parts.config.ratios, tyres.corrections))
            review.restart()
            self._restart_model()
