"""Which wheels have jumped, and have not come back. A wheel that has not jumped is a witness of the car's speed."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import inf, isclose

from .config import ALL_FOUR, WHEELS_IN
from .jumps import AT_ONCE_S, NOISE_KPH, Jump, JumpFinder

SLIP_KPH, SLIDE_KPH = 15.0, 45.0  # how far a jump goes in ordinary ABS or wheelspin, and on ice
ABS_KPH_PER_S = 15.0  # braking that can make ABS work on a wet road
SETTLE_S = 0.3  # a bump or an ABS cycle is over by then
AGREE_KPH = 2.5  # wheels of one car, on a bend
SAME_SHARE = 0.05  # the same, as a share of the speed
DOUBT_S = 3.0  # for which a lie may pass through the truth, or a car below SLIP_KPH may not yet have stopped
UNHELD_S = 10.0  # for which a jump of all four that was let pass may still be taken back


def _margin_kph(size_kph: float) -> float:
    """How near two speeds must be to count as the same, after a jump of this size."""
    return max(NOISE_KPH, abs(size_kph) / 3)


@dataclass
class Lie:
    """A jump that stayed. Until it is `sure`, it may yet be a wheel that slides."""

    from_kph: float
    at_s: float
    size_kph: float = 0.0
    sure: bool = False
    agreed_s: float = 0.0  # for how long the wheel has run with a witness

    def is_ended_by(self, jump: Jump, size_kph: float, witnessed: bool) -> bool:
        """Whether this jump takes the lie back, be the lie an offset, a gain or a constant."""
        landed_kph = self.from_kph + self.size_kph
        if size_kph * self.size_kph > -(NOISE_KPH**2) or not (witnessed or jump.at_once or abs(size_kph) > SLIP_KPH):
            return False
        constant = jump.from_kph == 0 or isclose(jump.from_kph, landed_kph)
        if not witnessed and (constant or (landed_kph < NOISE_KPH and size_kph < SLIP_KPH)):
            return True  # a constant hides what the car has done since, and zero hides how large the lie was
        gain_kph = jump.from_kph * self.size_kph / max(landed_kph, NOISE_KPH)
        ends_kph = (self.size_kph, gain_kph) if abs(gain_kph) > NOISE_KPH else (self.size_kph,)
        return any(abs(size_kph + kph) < _margin_kph(kph) for kph in ends_kph)

    def may_have_ended_at_rest(self, time_s: float, driving_off: bool) -> bool:
        """For all four, which leave no witness: a raised speed cannot read zero, and a zeroed one cannot drive off."""
        if self.size_kph > 0 or time_s - self.at_s < DOUBT_S:
            return self.size_kph > 0
        return -self.size_kph < SLIP_KPH or (driving_off and self.from_kph + self.size_kph < NOISE_KPH)


class Memory:
    def __init__(self) -> None:
        self.finder = JumpFinder()
        self.jumps = self.finder.open
        self.lies: dict[int, Lie] = {}
        self.unheld: Lie | None = None  # the last jump of all four that is not held against them
        self.taken_back = False  # whether the last step saw that one end
        self.far = 0  # the mask of wheels that are away by more than slip
        self.time_s = 0.0

    def is_sure(self, alone: bool) -> bool:
        """Whether a lie is cause for the alarm: with no witness at once, and else when no slide lasts so long."""
        return any(lie.sure and (alone or self.time_s - lie.at_s > DOUBT_S) for lie in self.lies.values())

    def has_sure_jump(self) -> bool:
        """Whether a jump is known for a lie before it has settled. One damaged frame would be over by now."""
        return any(jump.sure and self.time_s - jump.at_s > 2 * AT_ONCE_S for jump in self.jumps.values())

    def release_all_four(self) -> None:
        if len(self.lies) == 4:
            self.unheld, self.lies = Lie(self.lies[0].from_kph, self.time_s, self.lies[0].size_kph), {}

    def step(self, time_s: float, wheels_kph: Sequence[float], invalid: int, blamed: int, car_kph_per_s: float) -> int:
        """The mask of wheels that jumped and are still away. `blamed` is what the network flags in an alarm."""
        rested = self.finder.rested_s >= self.time_s
        self.finder.look(time_s, wheels_kph, invalid)
        step_s, self.time_s, self.far, self.taken_back = time_s - self.time_s, time_s, 0, False
        if len(self.lies) == 4 and rested and not self.jumps:
            if self.lies[0].may_have_ended_at_rest(time_s, any(wheels_kph)):
                self.release_all_four()
        elif len(self.jumps) == 4 and not self.lies and (common := self.finder.common()):
            self._take_common_step(*common)
        if not (self.jumps or self.lies):
            return 0
        left_kph = {w: j.left_kph(wheels_kph[w], car_kph_per_s * (time_s - j.at_s)) for w, j in self.jumps.items()}
        dipping = []
        if -car_kph_per_s > ABS_KPH_PER_S and len(self.lies) < 4:  # a small dip is then ABS, and no lie's end
            dipping = [w for w, lie in self.lies.items() if lie.sure and -SLIP_KPH < left_kph.get(w, 0.0) < 0]
            left_kph |= dict.fromkeys(dipping, 0.0)
        valid = WHEELS_IN[ALL_FOUR ^ invalid]
        sizes_kph = {w: self._size_kph(w, left_kph.get(w, 0.0)) for w in valid if w in self.jumps or w in self.lies}
        witnesses = [wheels_kph[w] for w in valid if abs(sizes_kph.get(w, 0.0)) < AGREE_KPH]
        mask, alike = 0, self._all_alike()
        for wheel, size_kph in sizes_kph.items():
            kph = wheels_kph[wheel]
            gap_kph = min([abs(kph - other) for other in witnesses], default=inf)
            away = self._is_away(wheel, kph, size_kph, witnesses, blamed | invalid, alike) and gap_kph >= AGREE_KPH
            away |= wheel in dipping
            if wheel in self.jumps:
                away &= self._settle(wheel, left_kph[wheel], size_kph, gap_kph < AGREE_KPH, away)
            # At a standstill every lie of proportion agrees with the truth, so only agreement on the move counts.
            self._age(wheel, step_s, bool(size_kph) and gap_kph < min(SAME_SHARE * kph, AGREE_KPH), away)
            mask, self.far = mask | away << wheel, self.far | (away and abs(size_kph) > SLIP_KPH) << wheel
        if len(self.lies) == 4 and self.lies[0].sure:
            self.unheld = None
        return mask

    def _age(self, wheel: int, step_s: float, agrees: bool, away: bool) -> None:
        """Forget a lie whose wheel has run with a witness for long enough; sooner if a jump calls for witnesses."""
        if lie := self.lies.get(wheel):
            lie.agreed_s = lie.agreed_s + step_s if agrees else 0.0
            if lie.agreed_s > (SETTLE_S if self.jumps else DOUBT_S) or not (lie.sure or away):
                del self.lies[wheel]

    def _take_common_step(self, step: Jump, even: bool) -> None:
        """All four agree after the start of a lie and after its end, so only the past tells the two apart."""
        unheld = self.unheld
        if unheld and 0 < step.at_s - unheld.at_s < UNHELD_S and unheld.is_ended_by(step, step.sum_kph, False):
            self.jumps.clear()
            self.unheld, self.taken_back = None, True
        elif not even:
            self.unheld = Lie(step.from_kph, step.at_s, step.sum_kph)
        elif step.sum_kph < 0 or step.at_s - self.finder.rested_s > DOUBT_S:  # a lie downwards can begin unseen at rest
            for jump in self.jumps.values():
                jump.sure = True

    def _size_kph(self, wheel: int, left_kph: float) -> float:
        """How far the wheel's jumps have taken it. Small ones on top of a lie are the road's."""
        jump, lie = self.jumps.get(wheel), self.lies.get(wheel)
        if not lie:
            return left_kph
        if jump and lie.is_ended_by(jump, left_kph, len(self.lies) < 4):
            return 0.0
        return lie.size_kph + left_kph * (abs(left_kph) > SLIP_KPH)

    def _is_away(
        self, wheel: int, kph: float, size_kph: float, witnesses: list[float], blamed: int, alike: bool
    ) -> bool:
        """Whether the wheel's jumps are cause to leave it out. They may also become `sure`."""
        jump, lie = self.jumps.get(wheel), self.lies.get(wheel)
        large, huge = abs(size_kph) > SLIP_KPH, abs(size_kph) > SLIDE_KPH
        record: Lie | Jump = lie or self.jumps[wheel]
        if witnesses:
            # An honest wheel may slide while the others lie, so the jump must also account for the gap.
            explains = min([abs(kph - size_kph - other) for other in witnesses]) < _margin_kph(size_kph)
            sure, suspect = explains and (huge or bool(blamed >> wheel & 1)), large and (explains or bool(lie))
        else:
            sure = huge or (alike and large) or bool(jump and jump.at_once and blamed == ALL_FOUR)
            suspect = bool(jump and (large or (alike and kph)))
        if sure and (lie or blamed == ALL_FOUR or self.time_s - record.at_s > SETTLE_S):
            record.sure = True
        return sure or record.sure or suspect

    def _all_alike(self) -> bool:
        """Four wheels that slide do not stay off by the same amount."""
        sums_kph = [jump.sum_kph for jump in self.jumps.values() if jump.at_once]
        return len(sums_kph) == 4 and max(sums_kph) - min(sums_kph) < AGREE_KPH

    def _settle(self, wheel: int, left_kph: float, size_kph: float, agrees: bool, away: bool) -> bool:
        """When a jump's time is up, it begins, changes or ends a lie. False if the wheel is then clear."""
        jump, lie = self.jumps[wheel], self.lies.get(wheel)
        back_kph = abs(left_kph) if lie and agrees and left_kph * lie.size_kph < 0 else 0.0
        # A jump back to the others need not wait, unless the lie is old and the jump might be a bump.
        old = lie and self.time_s - lie.at_s > DOUBT_S
        if back_kph <= (SLIP_KPH if old else NOISE_KPH) and self.time_s - jump.at_s <= SETTLE_S:
            return True
        del self.jumps[wheel]
        if back_kph > NOISE_KPH or abs(size_kph) < AGREE_KPH or not (away or lie):
            self.lies.pop(wheel, None)
            return False
        self.lies.setdefault(wheel, Lie(jump.from_kph, self.time_s, sure=jump.sure)).size_kph = size_kph
        return True
