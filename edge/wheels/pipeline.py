"""From four speeds to a row: tyres, network, arbiter, recovery. Nearly every update is calm, and takes a short way."""

from collections.abc import Callable, Sequence
from itertools import cycle
from math import dist, floor, isnan
from typing import Any

from ..detector import Sinks
from .arbiter import FLAG_STEPS, Arbiter
from .clock import WheelClock
from .config import ALL_FOUR, WHEELS_IN, WheelConfig
from .context import Context
from .episodes import Episodes
from .features import LONGEST_PAUSE_S, PAUSE_PERIODS, TICKS_PER_KPH, TOP_TICKS
from .memory import NOISE_KPH
from .recovery import Recovery
from .scorer import STEPS_PER_LOGIT, Scorer
from .turn import stand_in_kph
from .tyres import Tyres

REVIEW_S = 0.1  # the body of a car changes its motion no faster
WARMUP_S = 0.3  # the network's window and state fill in this time
TURNING_ROUND_KPH = 5.0  # a signed speed can change its sign only below this
BUS_ASLEEP_S = 30.0  # after this long a car can have any speed, and the next frame begins a new trip

Wheels = Sequence[float]
Conclusion = tuple[str, int, float | None, float | None, float | None]  # state, mask, speed, and its range


class Pipeline:
    def __init__(
        self,
        config: WheelConfig,
        sinks: Sinks,
        scorer: Scorer,
        context: Context,
        episodes: Episodes,
        added_frames: Callable[[float, float | None], tuple[int, str] | None],
    ) -> None:
        self.config, self.scorer, self.context, self.episodes = config, scorer, context, episodes
        self.row, self.scores, self.added_frames = sinks.row, sinks.scores, added_frames
        self.observe, self.infer = sinks.probe("features", scorer.observe), sinks.probe("model", scorer.infer)
        self.conclude = sinks.probe("trust", self._conclude)
        self.clock, self.recovery, self.tyres = WheelClock(config.period_s), Recovery(config), Tyres(config)
        self.arbiter = Arbiter(config, self.recovery)
        self.recover: Callable[..., Any] = self.recovery.speed
        if config.recovery != "weighted":
            from .published_recovery import make_recovery

            rule = make_recovery(config.recovery)
            self.recover = lambda mask, *wheels_kph: rule(mask, self.recovery.braking, *wheels_kph)
        self.ratios, self.ranges_kph = config.ratios, [config.valid_range(wheel) for wheel in range(4)]
        self.last_s = self.steady_from_s = float("nan")  # they differ where the next update needs a closer look
        self.clock_s = self.review_s = self.age_s = 0.0
        self.scored_s = self.valid_s = float("-inf")  # when the network last ran, and all four were last valid
        self.last: Wheels = (0.0,) * 4
        self.last_clock_s = 0.0
        self.usual = self.reversing = False  # usual: forwards, on time, all valid, and with the calibrated tyres
        self.invalid, self.calm_state = 0, "warmup"
        self.mask, self.witnesses, self.doubt = 0, WHEELS_IN[ALL_FOUR], False  # the arbiter's last decision
        self._set_period()

    def _set_period(self) -> None:
        self.period_s = self.recovery.period_s = self.clock.period_s
        self.pause_s = PAUSE_PERIODS * self.period_s
        self.scorer.set_period(self.period_s)
        # The jobs of a review take turns, so that no one update bears the whole cost.
        self.review_updates = updates = round(REVIEW_S / self.period_s) or 1
        self.review_step_s = updates * self.period_s
        jobs = (self._follow_turn, self._follow_force, self._check, self._keep_time)
        self.turns = cycle([jobs[len(jobs) * at // updates : len(jobs) * (at + 1) // updates] for at in range(updates)])

    def update(self, time_s: float, invalid: int, fl: float, fr: float, rl: float, rr: float) -> None:
        step_s = time_s - self.steady_from_s
        if not 0.0 <= step_s <= self.pause_s:
            step_s = self._resume(time_s)
        self.last_s = self.steady_from_s = time_s
        self.review_s += step_s
        # Timestamps may come in batches, but the frames were not sent so.
        self.clock_s += step_s if step_s > self.period_s else self.period_s
        r_fl, r_fr, r_rl, r_rr = self.ratios
        received: Wheels
        now: Wheels
        received = now = a, b, c, d = fl * r_fl, fr * r_fr, rl * r_rl, rr * r_rr
        a, b, c, d = floor(a * 100.0 + 0.5), floor(b * 100.0 + 0.5), floor(c * 100.0 + 0.5), floor(d * 100.0 + 0.5)
        # The shift finds a speed that is negative or near the end of the tables.
        if self.usual and not (invalid or (a | b | c | d) >> 15):
            self.observe((a, b, c, d))
            logits = self.infer()
        else:
            received, now, logits = self._score_unusual(time_s, invalid, (fl, fr, rl, rr))
        state, mask, speed_kph, low_kph, high_kph = self.conclude(time_s, logits, received, now)
        if self.scores:
            self.scores(time_s, "wheels", [steps / STEPS_PER_LOGIT for steps in logits[:4] or (-128,) * 4])
        self.row((time_s, state, mask, speed_kph, fl, fr, rl, rr, low_kph, high_kph))

    def _resume(self, time_s: float) -> float:
        """Deal with a first update, a pause or a step of the clock, and return the time that has passed."""
        step_s = time_s - self.last_s
        if -self.clock.timeout_s <= step_s < 0 and not self.episodes.silent:
            return 0.0  # frames stamped slightly out of order
        if self.usual:
            self.scored_s = self.valid_s = self.clock_s
        self.usual = False
        if isnan(step_s):
            return 0.0
        self.poll(time_s)
        self.episodes.frames_are_back(time_s, abs(step_s))
        if abs(step_s) > self.clock.timeout_s:
            self.review_s -= abs(step_s) - self.period_s
            self.recovery.lose_track()
            self.tyres.wait(abs(step_s))
        if abs(step_s) > LONGEST_PAUSE_S:
            self.age_s, self.calm_state = 0.0, "warmup"
        if step_s > BUS_ASLEEP_S:
            self.arbiter.memory.forget_all_four()
        return abs(step_s)

    def poll(self, time_s: float) -> None:
        timeout_s = self.clock.timeout_s
        if time_s - self.last_s > timeout_s and not self.episodes.silent:
            self.steady_from_s = float("nan")
            self.row((self.last_s + timeout_s, "stale", ALL_FOUR, *(None,) * 7))
            self.episodes.frames_stopped(self.last_s + timeout_s, timeout_s, self.period_s)

    def _score_unusual(self, time_s: float, invalid: int, sent: Wheels) -> tuple[Wheels, Wheels, Sequence[int]]:
        """The speeds as calibrated, the same with the tyres corrected, and the logits: none if the network rests."""
        if self.usual:
            self.scored_s = self.valid_s = self.last_clock_s
        for wheel, (low_kph, high_kph) in enumerate(self.ranges_kph):
            invalid |= (not low_kph - 1e-6 <= sent[wheel] <= high_kph + 1e-6) << wheel
        if invalid or self.invalid:
            self.episodes.sensors(time_s, invalid)
        self.invalid, valid = invalid, WHEELS_IN[ALL_FOUR ^ invalid]
        if max(self.last) < TURNING_ROUND_KPH:
            self.reversing = 2 * sum(sent[wheel] < 0 for wheel in valid) >= len(valid) > 0
        sign = -1 if self.reversing else 1
        received = [max(sign * kph * ratio, 0.0) for kph, ratio in zip(sent, self.ratios)]
        for wheel in WHEELS_IN[invalid]:
            received[wheel] = self.last[wheel]
        if not invalid:
            self.valid_s = self.clock_s
            if self.arbiter.physics and self.tyres.take_in(received):
                self.scored_s = float("-inf")
        now = self.tyres.corrected(received)
        rested_s = self.clock_s - self.scored_s
        paused = rested_s > self.pause_s
        self.usual = not (invalid or paused or self.reversing or self.tyres.corrections)
        # One invalid wheel keeps its last value for a moment, and then the other three stand in. More are a pause.
        if len(valid) < 3:
            return received, now, () if rested_s < self.clock.timeout_s else (-128,) * 5
        if self.clock_s - self.valid_s > self.clock.timeout_s:
            now[invalid.bit_length() - 1] = stand_in_kph(invalid.bit_length() - 1, now)
        ticks = tuple(min(round(kph * TICKS_PER_KPH), TOP_TICKS - 1) for kph in now)
        if rested_s > LONGEST_PAUSE_S:
            self.scorer.restart(ticks)
        self.scorer.set_period(rested_s if paused and rested_s <= LONGEST_PAUSE_S else self.period_s)
        self.scored_s = self.clock_s
        self.observe(ticks)
        return received, now, self.infer()

    def _conclude(self, time_s: float, logits: Sequence[int], received: Wheels, now: Wheels) -> Conclusion:
        """The arbiter decides when there is news, and at each review. In between, its last decision stands."""
        arbiter = self.arbiter
        news = received is not now or dist(now, arbiter.memory.good_kph) > NOISE_KPH
        if logits:
            a, b, c, d, e = logits
            if arbiter.busy or a > FLAG_STEPS or b > FLAG_STEPS or c > FLAG_STEPS or d > FLAG_STEPS or e > FLAG_STEPS:
                news = arbiter.hear(logits, self.period_s) or news
        if news:
            self._decide(time_s, received, now)
        self.last, self.last_clock_s = received, self.clock_s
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

    def _decide(self, time_s: float, received: Wheels, now: Wheels) -> None:
        arbiter, invalid = self.arbiter, self.invalid
        arbiter.memory.catch_up(self.last_clock_s, self.last)
        if arbiter.decide(self.clock_s, received, now, invalid):
            self._restart_network()
        mask = arbiter.forged | invalid
        self.mask = mask if mask | self.tyres.left_out == ALL_FOUR else mask | self.tyres.left_out
        self.witnesses = WHEELS_IN[ALL_FOUR & ~invalid & ~arbiter.jumped]
        self.doubt = bool(self.mask or arbiter.alarm or received is not now)
        if arbiter.on_rollers and arbiter.rigid.away_s:
            self.episodes.rollers(time_s, arbiter.forged)
        if arbiter.alarm or self.episodes.attack.active:
            self.episodes.alarm(time_s, arbiter, received)

    def _recover_in_doubt(self, received: Wheels, now: Wheels) -> Conclusion:
        mask, arbiter = self.mask, self.arbiter
        state = "attack" if arbiter.alarm else "suspect" if mask else self.calm_state
        if mask == ALL_FOUR or self.invalid.bit_count() > 2:  # nothing checks a lone wheel
            self.recovery.lose_track()
            return state, mask, None, None, None
        speed_kph = low_kph = high_kph = self.recover(mask, *now)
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

    def _restart_network(self) -> None:
        self.usual, self.scored_s = False, float("-inf")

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
            self._decide(time_s, self.last, now)
        else:
            arbiter.memory.catch_up(self.clock_s, self.last)

    def _keep_time(self, time_s: float, now: Wheels) -> None:
        arbiter, tyres, elapsed_s, self.review_s = self.arbiter, self.tyres, self.review_s, 0.0
        if self.clock.measure(self.review_updates, elapsed_s, now[2] > TURNING_ROUND_KPH and not arbiter.alarm):
            self._set_period()
        self.age_s += self.review_step_s
        if self.age_s >= WARMUP_S:
            self.calm_state = "ok"
        if (added := self.added_frames(elapsed_s, self.clock.usual_period_s)) or arbiter.added_frames:
            arbiter.added_frames, arbiter.busy = added, True
        steady = arbiter.physics and not (arbiter.alarm or self.invalid or arbiter.memory.jumps)
        if steady and tyres.follow(self.review_step_s, self.last, self.recovery.force_kph_per_s):
            self._restart_network()
        if tyres.corrections and self.usual:
            self.usual, self.scored_s = False, self.clock_s
        if tyres.corrections or self.episodes.open:
            self.episodes.follow(time_s, tyres)
