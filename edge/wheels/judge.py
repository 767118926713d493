"""From the network's logits to a state, a mask and a speed with its range. Nearly every update takes the short way."""

from collections.abc import Callable, Sequence
from itertools import cycle
from math import dist
from typing import Any

from .arbiter import FLAG_STEPS, Arbiter
from .config import ALL_FOUR, WHEELS_IN, WheelConfig
from .context import Context
from .episodes import Episodes
from .jumps import NOISE_KPH
from .recovery import Recovery
from .tyres import Tyres

REVIEW_S = 0.1  # the body of a car changes its motion no faster
WARMUP_S = 0.3  # the network's window and state fill in this time

Wheels = Sequence[float]
Conclusion = tuple[str, int, float | None, float | None, float | None]  # state, mask, speed, and its range


class Judge:
    def __init__(
        self,
        config: WheelConfig,
        context: Context,
        episodes: Episodes,
        restart_network: Callable[[], None],
        keep_time: Callable[[Wheels], None],
    ) -> None:
        """`keep_time` is called once in each review."""
        self.context, self.episodes = context, episodes
        self.restart_network, self.keep_time = restart_network, keep_time
        self.recovery, self.tyres = Recovery(config), Tyres(config)
        self.arbiter = Arbiter(config, self.recovery)
        self.finder = self.arbiter.memory.finder
        self.recover: Callable[..., Any] = self.recovery.speed
        if config.recovery != "weighted":
            from .published_recovery import make_recovery

            rule = make_recovery(config.recovery)
            self.recover = lambda mask, *wheels_kph: rule(mask, self.recovery.braking, *wheels_kph)
        self.last: Wheels = (0.0,) * 4  # as received
        self.clock_s = self.age_s = 0.0
        self.invalid, self.reversing, self.calm_state = 0, False, "warmup"
        self.mask, self.witnesses, self.doubt = 0, WHEELS_IN[ALL_FOUR], False  # the arbiter's last decision

    def set_period(self, period_s: float) -> None:
        self.period_s = self.recovery.period_s = period_s
        self.review_updates = updates = round(REVIEW_S / period_s) or 1
        self.review_step_s = updates * period_s
        # The jobs of a review take turns, so that no one update bears the whole cost.
        jobs = (self._follow_turn, self._follow_force, self._check, self._follow_trip)
        self.turns = cycle([jobs[len(jobs) * at // updates : len(jobs) * (at + 1) // updates] for at in range(updates)])

    def conclude(
        self, time_s: float, clock_s: float, logits: Sequence[int], received: Wheels, now: Wheels
    ) -> Conclusion:
        """The arbiter decides when there is news, and at each review. In between, its last decision stands.

        `now` is `received` itself in a usual update, and otherwise a copy with the tyres corrected.
        """
        arbiter = self.arbiter
        news = received is not now or dist(now, self.finder.good_kph) > NOISE_KPH
        if logits:
            a, b, c, d, e = logits
            if arbiter.busy or a > FLAG_STEPS or b > FLAG_STEPS or c > FLAG_STEPS or d > FLAG_STEPS or e > FLAG_STEPS:
                news = arbiter.hear(logits, self.period_s) or news
        if news:
            self.finder.look(self.clock_s, self.last)
        self.last, self.clock_s = received, clock_s
        if news:
            self._decide(time_s, now)
        if self.doubt:
            conclusion = self._recover_in_doubt(received, now)
        else:
            fl, fr, rl, rr = now
            speed_kph = self.recover(0, fl, fr, rl, rr)
            low_kph, _, _, _, high_kph = sorted((speed_kph, fl, fr, rl, rr))
            conclusion = self.calm_state, 0, speed_kph, low_kph, high_kph
        for job in next(self.turns):
            job(time_s, now)
        return conclusion

    def _decide(self, time_s: float, now: Wheels) -> None:
        arbiter, invalid = self.arbiter, self.invalid
        if arbiter.decide(self.clock_s, self.last, now, invalid):
            self.restart_network()
        mask = arbiter.forged | invalid
        self.mask = mask if mask | self.tyres.left_out == ALL_FOUR else mask | self.tyres.left_out
        self.witnesses = WHEELS_IN[ALL_FOUR & ~invalid & ~arbiter.jumped]
        self.doubt = bool(self.mask or arbiter.alarm or self.last is not now)
        if arbiter.on_rollers and arbiter.rigid.away_s:
            self.episodes.rollers(time_s, arbiter.forged)
        if arbiter.alarm or self.episodes.attack.active:
            self.episodes.alarm(time_s, arbiter, self.last)

    def _recover_in_doubt(self, received: Wheels, now: Wheels) -> Conclusion:
        mask, arbiter = self.mask, self.arbiter
        state = "attack" if arbiter.alarm else "suspect" if mask else self.calm_state
        if mask == ALL_FOUR or self.invalid.bit_count() > 2:  # nothing checks a lone wheel
            self.recovery.lose_track()
            return state, mask, None, None, None
        fl, fr, rl, rr = now
        speed_kph = low_kph = high_kph = self.recover(mask, fl, fr, rl, rr)
        for wheel in self.witnesses:
            if (kph := received[wheel]) < low_kph:
                low_kph = kph
            elif kph > high_kph:
                high_kph = kph
        if arbiter.withholds(speed_kph, high_kph - low_kph, now, self.witnesses):
            self.recovery.last_kph = None  # so that the next speed given does not start from this one
            return state, mask, None, None, None
        if self.reversing:
            return state, mask, 0.0 - speed_kph, 0.0 - high_kph, 0.0 - low_kph
        return state, mask, speed_kph, low_kph, high_kph

    def _follow_turn(self, time_s: float, now: Wheels) -> None:
        if self.context.readings:
            self.arbiter.context = self.context.read(time_s, self.age_s)
        self.recovery.follow_turn(self.review_step_s, now, self.arbiter.context)

    def _follow_force(self, _: float, now: Wheels) -> None:
        if self.mask != ALL_FOUR:
            self.recovery.follow_force(self.review_step_s, now, self.arbiter.context)

    def _check(self, time_s: float, now: Wheels) -> None:
        arbiter = self.arbiter
        if arbiter.physics and self.mask != ALL_FOUR and self.invalid.bit_count() < 3:
            arbiter.review(self.review_step_s, now, self.invalid)
        if arbiter.busy:
            self._decide(time_s, now)
        else:
            self.finder.look(self.clock_s, self.last, self.invalid)

    def _follow_trip(self, time_s: float, now: Wheels) -> None:
        arbiter, tyres = self.arbiter, self.tyres
        self.age_s += self.review_step_s
        self.calm_state = "ok" if self.age_s >= WARMUP_S else "warmup"
        steady = arbiter.physics and not (self.invalid or arbiter.memory.jumps)
        measure = steady and (not arbiter.alarm or tyres.are_needless(self.last))
        if measure and tyres.follow(self.review_step_s, self.last, self.recovery.force_kph_per_s):
            self.restart_network()
        if tyres.corrections or self.episodes.open:
            self.episodes.follow(time_s, tyres)
        self.keep_time(now)
