"""Memory for a lie on all four wheels. They then agree with each other, so only the jump at its start shows it.

The model sees such a jump too, but remembers it for seconds only. This keeps a plain one for as long as it lasts, and
leaves the unclear ones, near a standstill, to the model.
"""

from collections.abc import Sequence

JUMP_KPH = 2.8  # beyond what the car itself can gain or lose between two updates
HARDEST_KPH_PER_S = 40.0
CERTAIN_JUMP_KPH = 15.0  # no bump or ABS cycle moves all four wheels this far at once
CONFIRM_S = 0.12  # a bump is over by then
DOUBT_KPH_PER_S = 20.0  # how fast the true speed becomes unknown while the forged one says nothing about it
CRAWL_KPH = 3.5  # a downward lie is cut off at zero, so a leap from below this may be its end
REST_KPH = 0.5
STANDING_S = 3.0
AXLES = (slice(0, 2), slice(2, 4))


def _alike(changes_kph: Sequence[float]) -> bool:
    return max(changes_kph) - min(changes_kph) < 0.6 + 0.15 * abs(changes_kph[0])


class AllFour:
    """Adds up the jumps, to tell the one that ends the lie from others."""

    def __init__(self) -> None:
        self.watching = False  # a jump was seen: `step` wants every update
        self.doubted = False  # the jump was so plain that no wheel is trusted while it is being confirmed
        self.held = False  # the lie is confirmed
        self.offsets_kph: Sequence[float] = (0.0,) * 4
        self.doubt_kph = self.since_jump_s = self.standing_s = 0.0
        self.before_kph = self.jump_kph = 0.0
        self.shakes_kph = [0.0, 0.0]
        self.frozen = False
        self.half_jumped: Sequence[float] = ()
        self.before_half: Sequence[float] = ()

    def hold(self, offset_kph: float) -> None:
        """Take a lie as confirmed by other evidence."""
        offset_kph += sum(self.offsets_kph) / 4 * self.held
        self.offsets_kph, self.doubt_kph, self.since_jump_s = (offset_kph,) * 4, 2 * abs(offset_kph), 1.0
        self.watching, self.held, self.frozen, self.before_kph = True, True, False, CRAWL_KPH

    def step(self, now: Sequence[float], last: Sequence[float], step_s: float, alarm: bool, known: bool) -> bool:
        """Take an update. `known`: the model has been distrusting all four. True if this update ends a lie."""
        paired = last is self.half_jumped and not self.watching
        if paired:
            # With a message for each axle, one may jump an update after the other.
            last = self.before_half
        changes = [new - old for new, old in zip(now, last)]
        least_kph, threshold_kph = min(map(abs, changes)), JUMP_KPH + HARDEST_KPH_PER_S * step_s
        together = least_kph > threshold_kph and (min(changes) > 0 or max(changes) < 0)
        certain = least_kph > CERTAIN_JUMP_KPH + threshold_kph
        # An axle that spins or bounces hides its own jump, so the other one may have to stand for both.
        axle_kph = next(
            (
                sum(changes[axle]) / 2
                for axle, shake_kph in zip(AXLES, self.shakes_kph)
                if shake_kph < 1 and min(map(abs, changes[axle])) > threshold_kph and _alike(changes[axle])
            ),
            0.0,
        )
        undoes_it = self.held and abs(sum(self.offsets_kph) / 4 + axle_kph) < 0.25 * abs(axle_kph)
        stands_for_both = axle_kph and least_kph > 1 + 0.1 * abs(axle_kph) and sum(changes) / axle_kph > 2.8
        if certain or together or (axle_kph and undoes_it) or stands_for_both:
            jumps_kph = changes if certain or not axle_kph else [axle_kph] * 4
            if self.watching:
                return self._jump_again(jumps_kph, sum(last) / 4)
            if certain or (not known and ((max(last) > CRAWL_KPH and all(last)) or max(last) < REST_KPH)):
                self.watching, self.held, self.frozen = True, certain, True
                exact = (
                    abs(axle_kph) > 1.5 * threshold_kph
                    and min(abs(changes[0] - changes[1]), abs(changes[2] - changes[3])) < 0.25
                )
                self.doubted = together and (exact or _alike(changes) or not any(now))
                self.offsets_kph, self.doubt_kph, self.since_jump_s = jumps_kph, 0.0, 0.0
                self.before_kph, self.jump_kph = sum(last) / 4, sum(changes) / 4
            return False
        if axle_kph and least_kph < 1 and not paired:
            self.half_jumped, self.before_half = now, last
        return self.watching and self._follow(now, changes, step_s, alarm)

    def _jump_again(self, jumps_kph: Sequence[float], level_kph: float) -> bool:
        size_kph = sum(map(abs, self.offsets_kph)) / 4
        # A lie that scales the speed has grown or shrunk with it.
        scaled_kph = size_kph * abs(level_kph / max(self.before_kph + self.jump_kph, CRAWL_KPH) - 1)
        self.offsets_kph = [offset + jump for offset, jump in zip(self.offsets_kph, jumps_kph)]
        self.doubt_kph += 1.0
        if self.held and sum(map(abs, self.offsets_kph)) / 4 > 0.5 * size_kph + self.doubt_kph + scaled_kph:
            return False
        ended = self.held and self.since_jump_s > CONFIRM_S
        self._stop()
        return ended

    def _follow(self, now: Sequence[float], changes: Sequence[float], step_s: float, alarm: bool) -> bool:
        self.since_jump_s += step_s
        settled = self.since_jump_s >= CONFIRM_S
        for number, axle in enumerate(AXLES):
            self.shakes_kph[number] += 0.25 * (max(map(abs, changes[axle])) - self.shakes_kph[number])
        self.doubt_kph += DOUBT_KPH_PER_S * step_s * self.frozen
        if self.frozen and sum(map(bool, changes)) > 2 * (self.before_kph < REST_KPH):
            # Wheels that leap from zero and live on are a control unit waking up. A constant that starts to move has
            # ended, unless the car was standing under it.
            self.frozen = False
            if settled == (self.before_kph >= REST_KPH):
                self._stop()
                return not settled
        if not self.held:
            kept = (sum(now) / 4 - self.before_kph) / self.jump_kph > 0.3
            self.held = settled and kept and (self.doubted or alarm)
            if not self.held and (settled or not kept):
                self._stop()
        self.standing_s = 0.0 if any(now) or self.frozen else self.standing_s + step_s
        # A standstill, reached smoothly, shows that an upward lie is over. A downward one reads zero a little early.
        if self.standing_s > STANDING_S * (sum(self.offsets_kph) < 0):
            self._stop()
        return False

    def _stop(self) -> None:
        self.watching = self.held = self.doubted = False
        self.shakes_kph = [0.0, 0.0]
