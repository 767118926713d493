"""Memory for a lie on all four wheels. They then agree with each other, so only the jump at its start shows it."""

from collections.abc import Sequence

JUMP_KPH = 2.8  # beyond what the car itself can gain or lose between two updates
HARDEST_KPH_PER_S = 45.0
CERTAIN_JUMP_KPH = 15.0  # no bump or ABS cycle moves all four wheels this far at once
CONFIRM_S = 0.15
DOUBT_KPH_PER_S = 20.0  # how fast the true speed becomes unknown while the forged one says nothing about it
STANDING_S = 3.0


def _distance_kph(wheels_kph: Sequence[float], speed_kph: float) -> float:
    return sum(abs(kph - speed_kph) for kph in wheels_kph) / 4


class AllFour:
    """Follows a guess at the true speed (`anchor_kph`) through the lie, to tell the jump that ends it from others."""

    def __init__(self) -> None:
        self.watching = False  # a jump was seen: `step` wants every update
        self.held = False  # the lie is confirmed
        self.anchor_kph = self.doubt_kph = self.since_jump_s = self.standing_s = 0.0
        self.from_rest = self.frozen = False

    def hold(self, anchor_kph: float, doubt_kph: float) -> None:
        """Take a lie as confirmed by other evidence."""
        self.watching = self.held = True
        self.anchor_kph, self.doubt_kph, self.since_jump_s = anchor_kph, doubt_kph, 1.0
        self.from_rest = self.frozen = False

    def step(self, now: Sequence[float], last: Sequence[float], step_s: float, model_agrees: bool) -> bool:
        """Take an update. True if it ends a confirmed lie."""
        changes = [new - old for new, old in zip(now, last)]
        least_kph, was_held = min(map(abs, changes)), self.held
        together = min(changes) > 0 or max(changes) < 0
        if least_kph > (JUMP_KPH if together else CERTAIN_JUMP_KPH) + HARDEST_KPH_PER_S * step_s * (not was_held):
            self._jump(now, last, least_kph > CERTAIN_JUMP_KPH + HARDEST_KPH_PER_S * step_s)
        elif self.watching:
            self._follow(now, sum(changes) / 4, any(changes), step_s, model_agrees)
        if self.watching and (self.since_jump_s < CONFIRM_S or self.frozen):
            self.doubt_kph += DOUBT_KPH_PER_S * step_s
        return was_held and not self.held

    def _jump(self, now: Sequence[float], last: Sequence[float], certain: bool) -> None:
        if not self.watching:
            self.watching, self.anchor_kph, self.doubt_kph, self.from_rest = True, sum(last) / 4, 0.0, not any(last)
        self.since_jump_s, self.standing_s, self.frozen = 0.0, 0.0, True
        distance_kph = _distance_kph(now, self.anchor_kph)
        if distance_kph < 0.5 * _distance_kph(last, self.anchor_kph) + self.doubt_kph:
            self.held, self.frozen = False, False
            self.since_jump_s = -1e-9  # marks a jump back, which is no lie to confirm
            if distance_kph < JUMP_KPH:
                self.anchor_kph, self.doubt_kph = sum(now) / 4, 0.0
        elif certain:
            self.held = True

    def _follow(self, now: Sequence[float], change_kph: float, moved: bool, step_s: float, model_agrees: bool) -> None:
        if not self.held and self.since_jump_s < 0:
            self.since_jump_s -= step_s
            self.watching = self.since_jump_s > -CONFIRM_S
            return
        self.since_jump_s += step_s
        if moved and self.frozen:
            # Wheels that leap from zero and then live on are a control unit waking up. A constant that starts to
            # move has ended, unless the car was standing under it.
            if (self.since_jump_s < CONFIRM_S) == self.from_rest:
                self.watching = self.held = False
                return
            self.frozen = False
        self.anchor_kph += change_kph
        self.doubt_kph += 0.02 * abs(change_kph) + DOUBT_KPH_PER_S * step_s * (not any(now))
        if not self.held and self.since_jump_s >= CONFIRM_S:
            self.watching = self.held = model_agrees
        self.standing_s = 0.0 if any(now) or self.frozen else self.standing_s + step_s
        if self.standing_s > STANDING_S:
            self.watching = self.held = False
