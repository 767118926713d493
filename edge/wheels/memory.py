"""Which wheels have moved further than the car could, and have not come back.

It counts real time since each wheel's last valid value, so a pause or an invalid frame hides nothing from it.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from math import copysign, dist, inf, isclose

from .config import ALL_FOUR, WHEELS_IN

GAIN_KPH_PER_S, LOSS_KPH_PER_S = 35.0, 45.0  # 1 g of traction; brakes and drag together reach a little more
NOISE_KPH = 3.0  # a bump moves a wheel by this much in one frame
SLIP_KPH, SLIDE_KPH = 15.0, 45.0  # how far a jump goes in ordinary ABS or wheelspin, and on ice
AT_ONCE_S = 0.03  # the axles may be one update apart
SETTLE_S = 0.3  # a bump or an ABS cycle is over by then
AGREE_KPH = 2.5  # wheels of one car, on a bend
SAME_SHARE, FORGET_S = 0.05, 3.0  # a lie can pass through the truth, or a turn can cancel it, but not for long


def _margin_kph(size_kph: float) -> float:
    """How near two speeds must be to count as the same, after a jump of this size."""
    return max(NOISE_KPH, abs(size_kph) / 3)


@dataclass
class Jump:
    """A wheel's impossible changes within SETTLE_S of the first."""

    from_kph: float
    at_s: float
    sum_kph: float = 0.0
    latest_s: float = 0.0
    drift_kph: float = 0.0  # the car's own change since
    at_once: bool = False  # with two or three other wheels, which no bump can do

    def size_kph(self, kph: float) -> float:
        """What is left of it. A bump goes away smoothly, and the car's own change is no part of it."""
        return self.sum_kph if self.at_once else sorted((0.0, self.sum_kph, kph - self.from_kph - self.drift_kph))[1]


@dataclass
class Lie:
    """A jump that stayed. Until it is `sure`, it may yet be a wheel that slides."""

    from_kph: float
    at_s: float
    size_kph: float = 0.0
    sure: bool = False
    agreed_s: float = 0.0

    def is_ended_by(self, jump: Jump, size_kph: float, witnessed: bool) -> bool:
        """Whether this jump takes the lie back, be the lie an offset, a gain or a constant."""
        landed_kph = self.from_kph + self.size_kph
        if size_kph * self.size_kph > -(NOISE_KPH**2) or not (witnessed or jump.at_once or abs(size_kph) > SLIP_KPH):
            return False
        if not witnessed and (jump.from_kph == 0 or isclose(jump.from_kph, landed_kph)):
            return True  # behind a constant, the car may have reached any speed
        ends_kph = (self.size_kph, jump.from_kph * self.size_kph / max(landed_kph, NOISE_KPH))
        return min(abs(size_kph + kph) for kph in ends_kph) < _margin_kph(self.size_kph)

    def is_ended_at_rest(self, driving_off: bool) -> bool:
        """For all four, which leave no witness: a raised speed cannot read zero, and a zeroed one cannot drive off."""
        zeroed = self.from_kph + self.size_kph < NOISE_KPH or -self.size_kph < SLIP_KPH
        return self.size_kph > 0 or (driving_off and zeroed)


class Memory:
    def __init__(self) -> None:
        self.good_kph: Sequence[float] = (0.0,) * 4  # each wheel's last value that the car could have reached
        self.good_s: Sequence[float] = (-inf,) * 4
        self.time_s = self.judged_s = 0.0
        self.jumps: dict[int, Jump] = {}
        self.lies: dict[int, Lie] = {}
        self.held_down = False  # all four came to read zero in an alarm, so a jump from there is that lie's end
        self.far = 0  # the mask of wheels that are away by more than slip

    @property
    def is_sure(self) -> bool:
        return any(lie.sure for lie in self.lies.values())

    def forget_all_four(self) -> None:
        if len(self.lies) == 4:
            self.lies = {}

    def catch_up(self, time_s: float, wheels_kph: Sequence[float], invalid: int = 0) -> None:
        """Look for jumps. Updates that stay within NOISE_KPH of `good_kph` may be passed over."""
        if self.held_down and not self.jumps:
            self.held_down = max(self.good_kph) < NOISE_KPH
        step_s, self.time_s = time_s - self.time_s, time_s
        if not step_s:
            return
        if not invalid and dist(wheels_kph, self.good_kph) <= GAIN_KPH_PER_S * step_s and len(self.lies) < 4:
            self.good_kph, self.good_s = wheels_kph, (time_s,) * 4
        else:
            self._find_jumps(wheels_kph, invalid)

    def step(
        self, time_s: float, wheels_kph: Sequence[float], invalid: int, suspected: int, car_kph_per_s: float
    ) -> int:
        """The mask of wheels that jumped and are still away. `suspected` is what the network flags in an alarm."""
        self.catch_up(time_s, wheels_kph, invalid)
        away = self.far = 0
        if self.jumps or self.lies:
            for jump in self.jumps.values():
                jump.drift_kph = car_kph_per_s * (time_s - jump.at_s)
            valid = WHEELS_IN[ALL_FOUR ^ invalid]
            sizes_kph = {w: self._size_kph(w, wheels_kph[w]) for w in valid if w in self.jumps or w in self.lies}
            witnesses = [wheels_kph[w] for w in valid if abs(sizes_kph.get(w, 0.0)) < AGREE_KPH]
            alike, suspected = self._all_alike(), suspected | invalid
            for wheel, size_kph in sizes_kph.items():
                away |= self._is_away(wheel, wheels_kph[wheel], size_kph, witnesses, suspected, alike) << wheel
        self.judged_s = time_s
        return away

    def _find_jumps(self, wheels_kph: Sequence[float], invalid: int) -> None:
        good_kph, good_s = list(self.good_kph), list(self.good_s)
        for wheel in WHEELS_IN[ALL_FOUR ^ invalid]:
            kph, was_kph = wheels_kph[wheel], good_kph[wheel]
            reach_kph = (GAIN_KPH_PER_S if kph > was_kph else LOSS_KPH_PER_S) * (self.time_s - good_s[wheel])
            beyond_kph = abs(kph - was_kph) - reach_kph
            if beyond_kph > NOISE_KPH:
                # A wheel that has come to agree with the others is the better witness now.
                self.lies = {other: lie for other, lie in self.lies.items() if lie.agreed_s < SETTLE_S}
                jump = self.jumps.setdefault(wheel, Jump(was_kph, self.time_s))
                jump.sum_kph, jump.latest_s = jump.sum_kph + kph - was_kph, self.time_s
            elif beyond_kph > 0:
                continue  # noise, or the start of a steep ramp: time will tell
            elif len(self.lies) == 4 and (kph == 0) != (was_kph == 0) and self.lies[wheel].is_ended_at_rest(kph > 0):
                self.lies = {}
            good_kph[wheel], good_s[wheel] = kph, self.time_s
        self.good_kph, self.good_s = good_kph, good_s
        if len(fresh := [jump for jump in self.jumps.values() if self.time_s - jump.latest_s < AT_ONCE_S]) >= 3:
            for jump in fresh:
                jump.at_once = True

    def _size_kph(self, wheel: int, kph: float) -> float:
        """How far the wheel's jumps have taken it."""
        jump, lie = self.jumps.get(wheel), self.lies.get(wheel)
        size_kph = jump.size_kph(kph) if jump else 0.0
        if not lie:
            return size_kph
        if jump and lie.is_ended_by(jump, size_kph, len(self.lies) < 4):
            return 0.0
        return lie.size_kph + size_kph * (abs(size_kph) > SLIP_KPH)

    def _is_fresh(self, lie: Lie | None) -> bool:
        return lie is not None and self.time_s - lie.at_s < SETTLE_S

    def _all_alike(self) -> bool:
        """Four wheels that slide never do so by the same amount."""
        sums_kph = [jump.sum_kph for jump in self.jumps.values() if jump.at_once]
        return len(sums_kph) == 4 and max(sums_kph) - min(sums_kph) < AGREE_KPH

    def _is_away(
        self, wheel: int, kph: float, size_kph: float, witnesses: list[float], suspected: int, alike: bool
    ) -> bool:
        """Whether to leave the wheel out. `witnesses` are the speeds of those that have not jumped."""
        jump, lie = self.jumps.get(wheel), self.lies.get(wheel)
        large, sure = abs(size_kph) > SLIP_KPH, abs(size_kph) > SLIDE_KPH or bool(lie and lie.sure)
        gap_kph = min([abs(kph - other) for other in witnesses], default=inf)
        if witnesses:
            # An honest wheel may slide while the others lie, so the jump must also account for the gap.
            explains = min([abs(kph - size_kph - other) for other in witnesses]) < _margin_kph(size_kph)
            sure |= bool(suspected >> wheel & 1) and explains
            away = gap_kph >= AGREE_KPH and (sure or (large and (explains or bool(lie))))
        else:
            sure |= bool(jump and jump.at_once and suspected == ALL_FOUR and (large or not self.held_down))
            sure |= large and alike
            # A small lie that reads zero may as well be a stop, so there the network decides.
            held = sure and (large or kph or suspected == ALL_FOUR)
            unsettled = large or (alike and kph and abs(size_kph) > AGREE_KPH and not self.held_down)
            away = bool(held or (unsettled and (jump or self._is_fresh(lie))))
        self.far |= (away and large) << wheel
        if jump and not self._settle(wheel, kph, size_kph, gap_kph < AGREE_KPH, away):
            return False
        if lie := self.lies.get(wheel):
            # At a standstill every lie of proportion agrees with the truth, so only agreement on the move counts.
            agrees = size_kph and gap_kph < min(SAME_SHARE * kph, AGREE_KPH)
            lie.sure, lie.agreed_s = sure, lie.agreed_s + self.time_s - self.judged_s if agrees else 0.0
            if lie.agreed_s > FORGET_S or not (sure or away or self._is_fresh(lie)):
                del self.lies[wheel]
        return away

    def _settle(self, wheel: int, kph: float, size_kph: float, agrees: bool, away: bool) -> bool:
        """When a jump's time is up, it begins, changes or ends a lie. False if the wheel is then clear."""
        jump, lie = self.jumps[wheel], self.lies.get(wheel)
        back_kph = -copysign(1, lie.size_kph) * jump.size_kph(kph) if lie and agrees else 0.0
        # A jump back to the others need not wait, unless the lie is old and the jump might be a bump.
        old = lie and self.time_s - lie.at_s > FORGET_S
        if back_kph <= (SLIP_KPH if old else NOISE_KPH) and self.time_s - jump.at_s <= SETTLE_S:
            return True
        del self.jumps[wheel]
        if back_kph > NOISE_KPH or abs(size_kph) < AGREE_KPH or not (away or lie):
            self.lies.pop(wheel, None)
            return False
        self.lies.setdefault(wheel, Lie(jump.from_kph, self.time_s)).size_kph = size_kph
        return True
