"""Memory for a lie on one to three wheels that outlasts the model's own.

Once the model is sure who lies, those wheels stay untrusted for as long as they stand apart from the others.
"""

from collections.abc import Sequence

from .config import ALL_FOUR, LEFT, RIGHT, WHEELS_IN

SURE_S = 0.3
SUDDEN_S = 0.05
RECENT_S = 0.1
HELD_FROM_KPH = 2.0
AGREEING_KPH = 1.2
LAPSE_S = 0.4  # of agreement, after which the lie must show itself afresh
FORGET_S = 8.0  # of driving; until then a turn or a stop may only be hiding the lie
STANDING_KPH = 5.0
SLOW_TURN_KPH = 40.0

# For each mask, its wheels, each with the trusted wheel that a turn affects most alike.
_WITNESSES = [
    [(wheel, next(w for w in (wheel ^ 2, wheel ^ 1, wheel ^ 3) if not mask >> w & 1)) for wheel in WHEELS_IN[mask]]
    for mask in range(ALL_FOUR)
]


def _turn_hides(wheels_kph: Sequence[float], side: int, hidden_kph: float) -> bool:
    """Whether the trusted side shows a slow turn of that size, by how far its front wheel outruns its rear one."""
    front, rear = wheels_kph[side], wheels_kph[side + 2]
    return rear < SLOW_TURN_KPH and abs(hidden_kph) > AGREEING_KPH and 1 < (front**2 - rear**2) / hidden_kph**2 < 6


class HeldLie:
    def __init__(self) -> None:
        self.mask = 0
        self.sizes_kph = [0.0] * 4  # signed
        self.recent_kph = [0.0] * 4  # the gaps of the last moments, turn and all
        self.lapsed_s = self.back_s = self.since_step_s = 0.0
        self.sure_mask, self.sure_s = 0, 0.0
        self.ended_unseen = False  # the lie ended with a step that the model, having forgotten it, takes for a start
        self.unseen_s = 0.0  # since the model last flagged all of the lie

    def step(self, model_mask: int, sure: bool, now: Sequence[float], last: Sequence[float], step_s: float) -> int:
        """The mask of the lie that is being held, if it shows in this update."""
        self.ended_unseen = False
        if sure and model_mask != self.mask and model_mask != ALL_FOUR:
            self.sure_s = self.sure_s + step_s if model_mask == self.sure_mask else 0.0
            self.sure_mask = model_mask
            if self.sure_s > SURE_S and (model_mask & self.mask == self.mask or self.lapsed_s > LAPSE_S):
                self._take_up(model_mask, now)
        else:
            self.sure_s = 0.0
        if not self.mask:
            return 0

        showing, stepped, as_before, sizes_kph, recent_kph = 0, 0, True, self.sizes_kph, self.recent_kph
        # Part of the gap may be a turn, so a smaller step ends the lie if the model lets go at the same moment.
        least_step = 0.6 if model_mask or self.unseen_s else 0.35
        for wheel, witness in _WITNESSES[self.mask]:
            size_kph, gap_kph = sizes_kph[wheel], now[wheel] - now[witness]
            share = gap_kph / size_kph
            own_step, gap_step = (last[wheel] - now[wheel]) / size_kph, (last[wheel] - last[witness]) / size_kph - share
            if own_step > least_step < gap_step:
                stepped |= 1 << wheel
            elif share > 0.3 and abs(gap_kph) > AGREEING_KPH:
                showing |= 1 << wheel
                sizes_kph[wheel] += (gap_kph - size_kph) * step_s / 3
            elif self.mask in (LEFT, RIGHT) and _turn_hides(now, witness & 1, size_kph - gap_kph):
                showing |= 1 << wheel
            as_before = as_before and 0.75 < share < 1.25
            if self.since_step_s:
                as_before = as_before and abs(gap_kph - recent_kph[wheel]) < 0.4 + 0.1 * abs(size_kph)
            elif not stepped:
                recent_kph[wheel] += (gap_kph - recent_kph[wheel]) * step_s / (step_s + RECENT_S)
        if sure and not model_mask and self.unseen_s < SUDDEN_S:
            stepped = self.mask  # the model saw it end
        if stepped and not self.since_step_s:
            self.ended_unseen = stepped == self.mask and self.unseen_s > SUDDEN_S
        if stepped or (self.since_step_s and not as_before):
            # The lie has ended, unless this is a bump and the gap comes straight back.
            self.since_step_s += step_s
            if self.since_step_s > LAPSE_S:
                self.mask = 0
            return 0
        self.since_step_s = 0.0
        self.unseen_s = 0.0 if model_mask & self.mask == self.mask else self.unseen_s + step_s
        if showing == self.mask:
            self.back_s = self.back_s + step_s if as_before or model_mask else 0.0
            if self.lapsed_s <= LAPSE_S or self.back_s > LAPSE_S:
                self.lapsed_s = 0.0
                return showing
        else:
            self.back_s = 0.0
        if self.lapsed_s <= LAPSE_S or min(now) > STANDING_KPH:
            self.lapsed_s += step_s
        if self.lapsed_s > FORGET_S:
            self.mask = 0
        return showing if self.lapsed_s <= LAPSE_S else 0

    def _take_up(self, mask: int, now: Sequence[float]) -> None:
        gaps_kph = {wheel: now[wheel] - now[witness] for wheel, witness in _WITNESSES[mask]}
        if gaps_kph and min(map(abs, gaps_kph.values())) > HELD_FROM_KPH:
            self.mask, self.lapsed_s, self.since_step_s, self.unseen_s = mask, 0.0, 0.0, 0.0
            for wheel, gap_kph in gaps_kph.items():
                self.sizes_kph[wheel] = self.recent_kph[wheel] = gap_kph
