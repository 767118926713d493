"""From four speeds to a row: the clock, the network's input, and the judge. Pauses and faults take a longer way."""

from collections.abc import Callable, Sequence
from math import floor, inf, isnan, nan

from ..detector import Sinks
from .clock import WheelClock
from .config import ALL_FOUR, WHEELS_IN, WheelConfig
from .context import Context
from .episodes import Episodes
from .features import LONGEST_PAUSE_S, PAUSE_PERIODS, TICKS_PER_KPH, TOP_TICKS
from .judge import Judge, Wheels
from .scorer import STEPS_PER_LOGIT, Scorer
from .turn import stand_in_kph

TURNING_ROUND_KPH = 5.0  # a signed speed can change its sign only below this
BUS_ASLEEP_S = 30.0  # after this long a car can have any speed, and the next frame begins a new trip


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
        self.scorer, self.episodes, self.added_frames = scorer, episodes, added_frames
        self.judge = Judge(config, context, episodes, self._restart_network, self._keep_time)
        self.row, self.scores, self.conclude = sinks.row, sinks.scores, sinks.probe("trust", self.judge.conclude)
        self.observe, self.infer = sinks.probe("features", scorer.observe), sinks.probe("model", scorer.infer)
        self.clock = WheelClock(config.period_s)
        self.ratios, self.ranges_kph = config.ratios, [config.valid_range(wheel) for wheel in range(4)]
        self.last_s = self.steady_from_s = nan  # they differ where the next update needs a closer look
        self.clock_s = self.review_s = 0.0
        self.scored_s = self.valid_s = -inf  # when the network last ran, and all four were last valid
        self.usual = False  # forwards, on time, all valid, and with the calibrated tyres
        self._set_period()

    def _set_period(self) -> None:
        self.period_s = self.clock.period_s
        self.pause_s = PAUSE_PERIODS * self.period_s
        self.scorer.set_period(self.period_s)
        self.judge.set_period(self.period_s)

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
        state, mask, speed_kph, low_kph, high_kph = self.conclude(time_s, self.clock_s, logits, received, now)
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
            self.judge.recovery.lose_track()
            self.judge.tyres.wait(abs(step_s))
        if abs(step_s) > LONGEST_PAUSE_S:
            self.judge.age_s, self.judge.calm_state = 0.0, "warmup"
            self.judge.arbiter.hand_over()
        if step_s > BUS_ASLEEP_S:
            self.judge.arbiter.memory.release_all_four()
        return abs(step_s)

    def poll(self, time_s: float) -> None:
        timeout_s = self.clock.timeout_s
        if time_s - self.last_s > timeout_s and not self.episodes.silent:
            self.steady_from_s = nan
            self.row((self.last_s + timeout_s, "stale", ALL_FOUR, *(None,) * 7))
            self.episodes.frames_stopped(self.last_s + timeout_s, timeout_s, self.period_s)

    def _score_unusual(self, time_s: float, invalid: int, sent: Wheels) -> tuple[Wheels, Wheels, Sequence[int]]:
        """The speeds as calibrated, the same with the tyres corrected, and the logits: none if the network rests."""
        judge = self.judge
        if self.usual:
            self.scored_s = self.valid_s = judge.clock_s
        for wheel, (low_kph, high_kph) in enumerate(self.ranges_kph):
            invalid |= (not low_kph - 1e-6 <= sent[wheel] <= high_kph + 1e-6) << wheel
        if invalid or judge.invalid:
            self.episodes.sensors(time_s, invalid)
        judge.invalid, valid = invalid, WHEELS_IN[ALL_FOUR ^ invalid]
        if max(judge.last) < TURNING_ROUND_KPH:
            judge.reversing = 2 * sum(sent[wheel] < 0 for wheel in valid) >= len(valid) > 0
        sign = -1 if judge.reversing else 1
        received = [max(sign * kph * ratio, 0.0) for kph, ratio in zip(sent, self.ratios)]
        for wheel in WHEELS_IN[invalid]:
            received[wheel] = judge.last[wheel]
        if not invalid:
            self.valid_s = self.clock_s
            if judge.arbiter.physics and not judge.tyres.driven_kph2_s and judge.tyres.follow(self.period_s, received):
                self.scored_s = -inf  # a trip that starts on the move cannot wait for the first review
        now = judge.tyres.corrected(received)
        rested_s = self.clock_s - self.scored_s
        paused = rested_s > self.pause_s
        self.usual = not (invalid or paused or judge.reversing or judge.tyres.corrections)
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

    def _restart_network(self) -> None:
        self.usual, self.scored_s = False, -inf

    def _keep_time(self, now: Wheels) -> None:
        judge, arbiter, elapsed_s, self.review_s = self.judge, self.judge.arbiter, self.review_s, 0.0
        if self.clock.measure(judge.review_updates, elapsed_s, now[2] > TURNING_ROUND_KPH and not arbiter.alarm):
            self._set_period()
        if (added := self.added_frames(elapsed_s, self.clock.usual_period_s)) or arbiter.added_frames:
            arbiter.added_frames, arbiter.busy = added, True
        if judge.tyres.corrections and self.usual:
            self.usual, self.scored_s = False, self.clock_s
