"""The signals detector: frames in, a fixed tick with the last value held, and events that name the forged signal."""

import math
from collections.abc import Iterable, Sequence
from itertools import groupby

import numpy as np

from ...firmware_interface.signals import SignalSpec, compile_decoder
from ..bundle import Bundle
from ..detector import Detector, Handler, Sinks
from ..events import Episode
from ..frame_checks import frames_ahead
from .config import MessageRate, SignalConfig
from .rules import RuleWatch
from .scorer import SignalScorer

WARMUP_S = 0.5
START_GRACE_S = 1.0  # control units wake one after another
CLOCK_STEP_S = 0.1  # frames of different messages may be logged a little out of order
HOLD_S = 0.5  # the alarm ends after this long with no cause
RELEASE_MARGIN = 2.0  # once on, it stays on until every score is this far under its threshold
DOUBT_MARGIN = 1.5  # a second signal is named if its score is this close to the highest
JOINING_TICKS = 25  # a signal that leads this long joins an episode that is under way


def frame_of(spec: SignalSpec) -> tuple[int, tuple[int, ...]]:
    """Signals with the same answer come and go together."""
    return spec.key, spec.multiplexer_raws


class _Group:
    """The signals of one message, or of one page of a multiplexed message."""

    def __init__(self, specs: Sequence[SignalSpec], first: int, timeout_s: float) -> None:
        self.key, self.names = specs[0].key, tuple(spec.name for spec in specs)
        self.columns, self.timeout_s = slice(first, first + len(specs)), timeout_s
        self.heard, self.due_s = False, math.inf
        self.decode = decode = compile_decoder(specs)
        if invalid := [(index, spec.invalid_raws) for index, spec in enumerate(specs) if spec.invalid_raws]:

            def decode_valid(payload: bytes) -> tuple[int, ...] | None:
                raws = decode(payload)
                return None if raws is None or any(raws[index] in codes for index, codes in invalid) else raws

            self.decode = decode_valid


class SignalDetector(Detector):
    has_model = True
    purpose = "forged values of other signals, such as torque or steering"

    def __init__(self, bundle: Bundle, sinks: Sinks, interpreter: str | None) -> None:
        self.config = config = SignalConfig.from_json(bundle.section("signals"))
        self.specs = config.signals
        self.scorer = SignalScorer(bundle, config, sinks, interpreter)
        self._sinks = sinks
        self._attack, self._stale = Episode("attack", "signals", sinks.event), Episode("stale", "signals", sinks.event)
        self._thresholds = np.array(config.thresholds)
        self._raws = [0] * len(self.signals)
        self._groups: list[_Group] = []
        for _, together in groupby(config.signals, frame_of):
            first = self._groups[-1].columns.stop if self._groups else 0
            self._groups.append(_Group(list(together), first, config.timeouts_s[first]))
        self._judge = sinks.probe("trust", self._judge_scores)
        self.handlers = {rate.key: self._handler(rate) for rate in config.rates}
        self.keys = frozenset(self.handlers)
        if self.keys != {group.key for group in self._groups}:
            raise ValueError("each message needs a rate")
        self._lead = (0, 0)  # the signal with the highest score, and for how many ticks
        self._ignition_off = False
        self._running = self._started = False
        self._next_tick_s = self._stepped_back_s = -math.inf
        self._judging_from_s = self._quiet_from_s = self._now_s = 0.0

    def covers(self) -> Iterable[str]:
        yield f"A forged value of one of these signals: {', '.join(self.signals)}."
        yield "Their messages coming too often, or stopping."

    def misses(self) -> Iterable[str]:
        yield "Any other signal."
        yield "A signal that is forged together with all those that predict it, as in a replay of the whole bus."
        yield "A small or slow lie that no other signal contradicts."

    def _handler(self, rate: MessageRate) -> Handler:
        config, raws, period_s, burst_frames = self.config, self._raws, rate.period_s, rate.burst_frames
        groups = [group for group in self._groups if group.key == rate.key]
        readers = [(group, self._sinks.probe("decode", group.decode)) for group in groups]
        names = [name for group in groups for name in group.names]
        watches = [RuleWatch(rule, period_s) for rule in config.rules if rule.spec.key == rate.key]
        ignition = compile_decoder([config.ignition]) if config.ignition and config.ignition.key == rate.key else None
        ahead, last_s = 0.0, -math.inf

        def handle(time_s: float, payload: bytes) -> None:
            nonlocal ahead, last_s
            if not self._stepped_back_s < time_s < self._next_tick_s:
                self._advance(time_s)
            gap_s, last_s = time_s - last_s, time_s
            if gap_s < -CLOCK_STEP_S:
                gap_s = math.inf
            ahead = frames_ahead(ahead, gap_s, period_s)
            if ahead > burst_frames:
                ahead = burst_frames
                message = names[0].partition(".")[0]
                expected = f"expected one each {1000 * period_s:.3g} ms"
                self._raise(time_s, names, f"rate: {message} comes too often, {1000 * gap_s:.3g} ms apart; {expected}")
            for group, decode in readers:
                if (decoded := decode(payload)) is not None:
                    raws[group.columns] = decoded
                    group.heard, group.due_s = True, time_s + group.timeout_s
            for watch in watches:
                if (reason := watch.broken(payload, gap_s)) and self._running:
                    self._raise(time_s, self._rule_names(watch, names), reason)
            if ignition and (switch := ignition(payload)):
                self._ignition_off = switch[0] != config.ignition_on

        return handle

    def _rule_names(self, watch: RuleWatch, others: Sequence[str]) -> list[str]:
        """A checksum also fails when something under it is forged, so the likeliest such signal is named with it."""
        if not watch.rule.fold or self._attack.active:
            return [] if watch.rule.fold else [watch.rule.spec.name]
        margins = dict(zip(self.signals, self.scorer.scores - self._thresholds))
        return [watch.rule.spec.name, max(others, key=margins.__getitem__)]

    def _raise(self, time_s: float, names: Sequence[str], reason: str) -> None:
        self._attack.start(time_s, names, reason)
        self._quiet_from_s = time_s + HOLD_S

    def _advance(self, time_s: float) -> None:
        """Run the ticks that are due, on the values from before this time."""
        tick_s = self.config.tick_s
        if not self._started or time_s <= self._stepped_back_s:
            self._attack.end(self._now_s, "the clock stepped back")
            self._started, self._running, self._next_tick_s = True, False, time_s + tick_s
            for group in self._groups:
                group.heard, group.due_s = False, time_s + max(group.timeout_s, START_GRACE_S)
        while self._next_tick_s <= time_s:
            self._tick(self._next_tick_s)
            self._next_tick_s += tick_s
            if self._next_tick_s <= time_s and self._stale.active and not (self._running or self._attack.active):
                self._next_tick_s = time_s + tick_s  # nothing can change in the rest of a gap, however long
        self._now_s, self._stepped_back_s = time_s, time_s - CLOCK_STEP_S

    def _tick(self, time_s: float) -> None:
        missing = self._ignition_off
        for group in self._groups:
            if time_s > group.due_s:
                group.heard, missing = False, True
                reason = f"no reading of {group.names[0].partition('.')[0]} for {group.timeout_s:.3g} s"
                self._stale.start(time_s, group.names, f"{reason}; no signal is judged until it is back")
            elif not group.heard:
                missing = True
        if missing:
            self._running = False
            if self._ignition_off and self.config.ignition:
                reason = f"{self.config.ignition.name} says that the ignition is off; no signal is judged meanwhile"
                self._stale.start(time_s, self.signals, reason)
        else:
            if not self._running:
                self._stale.end(time_s, "all signals are back")
                self.scorer.restart(self._raws)
                self._running, self._judging_from_s = True, time_s + WARMUP_S
            scores = self.scorer.step(self._raws)
            if time_s >= self._judging_from_s:
                self._judge(time_s, scores)
        if self._attack.active and time_s >= self._quiet_from_s:
            self._attack.end(time_s, "the signals agree again" if self._running else "the signals have stopped")

    def _judge_scores(self, time_s: float, scores: np.ndarray) -> None:
        margins = (scores - self._thresholds).tolist()
        if self._sinks.scores:
            self._sinks.scores(time_s, "signals", margins * (len(self.signals) // len(margins)))
        worst = max(margins)
        if worst > 0:
            self._raise(time_s, *self._accusation(margins))
        elif self._attack.active and worst > -RELEASE_MARGIN and not self.config.is_paper:
            self._quiet_from_s = max(self._quiet_from_s, time_s + HOLD_S)

    def _accusation(self, margins: list[float]) -> tuple[Sequence[str], str]:
        if self.config.is_paper:
            return (), f"published LSTM: logit {margins[0]:.2f}, expected under 0; this model names no signal"
        first, *others = sorted(range(len(margins)), key=margins.__getitem__, reverse=True)
        if self._attack.active:
            self._lead = (first, self._lead[1] + 1 if first == self._lead[0] else 1)
            return [self.signals[first]] * (self._lead[1] == JOINING_TICKS), ""
        spec, broken = self.config.signals[first], self.scorer.broken
        cause = "model: {} does not fit the other signals and its own past"
        if broken is not None and broken[:, first].any():
            cause = "envelope: {} " + ("jumped further" if broken[0, first] else "is more restless") + " than it can"
        reason = (
            f"{cause.format(spec.name)}; received "
            f"{self._raws[first] * spec.scale + spec.offset:.5g}, expected about {self.scorer.expected(first):.4g} "
            f"{spec.unit}"
        )
        return [
            spec.name,
            *(self.signals[other] for other in others[:1] if margins[other] > max(margins[first] - DOUBT_MARGIN, 0)),
        ], reason.rstrip()

    def poll(self, time_s: float) -> None:
        if self._started and time_s >= self._next_tick_s:
            # Frames from just before this time may still be on their way, and must not look like a step back.
            stepped_back_s = self._stepped_back_s
            self._advance(time_s)
            self._stepped_back_s = stepped_back_s

    def finish(self) -> None:
        for episode in (self._attack, self._stale):
            episode.end(self._now_s, "the input ended")
