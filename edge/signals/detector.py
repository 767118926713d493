"""The signals detector: frames in, a fixed tick with the last value held, and events that name the forged signal."""

import math
from collections.abc import Iterable, Mapping, Sequence
from itertools import groupby
from typing import Any

from ...firmware_interface.signals import SignalSpec, compile_decoder
from ..bundle import Bundle
from ..detector import Detector, Handler, Sinks
from ..events import Episode
from ..frame_checks import frames_ahead
from .config import SPEED, MessageRate, SignalConfig, trusted_speed_kph
from .ignition import Ignition
from .rules import RuleWatch
from .scorer import SignalScorer
from .verdict import Accuser
from .window import BRIDGE_S

START_GRACE_S = 1.0  # control units wake one after another, and stop so too
CLOCK_STEP_S = 0.1  # frames of different messages may be logged a little out of order
# Where the clock steps back, two recordings may be joined, so the past is forgotten. That takes a warm-up, and steps
# that come sooner than this after it cannot take another.
SPLICE_EVERY_S = 10.0


def frame_of(spec: SignalSpec) -> tuple[int, tuple[int, ...]]:
    """Signals with the same answer come and go together."""
    return spec.key, spec.multiplexer_raws


class _Group:
    """The signals of one message, or of one page of a multiplexed message."""

    def __init__(self, specs: Sequence[SignalSpec], first: int, timeout_s: float) -> None:
        self.key, self.names = specs[0].key, tuple(spec.name for spec in specs)
        self.columns, self.timeout_s = slice(first, first + len(specs)), timeout_s
        self.heard, self.due_s = False, math.inf
        self.in_window, self.silent_from_s = False, -math.inf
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
        self.ranges = dict(zip(config.names, config.seen))
        self.scorer = SignalScorer(bundle, config, sinks, interpreter)
        self._sinks, self._accuser = sinks, Accuser(self.scorer, sinks)
        self._stale = Episode("stale", "signals", sinks.event)
        self._raws: list[float] = [0] * len(config.inputs)
        self._groups: list[_Group] = []
        for _, together in groupby(config.inputs, frame_of):
            first = self._groups[-1].columns.stop if self._groups else 0
            self._groups.append(_Group(list(together), first, config.timeouts_s[first]))
        self._messages = self._groups[:-1] if config.uses_speed else self._groups
        self._ignition = config.ignition and Ignition(config, [group.columns for group in self._messages])
        self._judge = sinks.probe("trust", self._accuser.judge)
        self.handlers = {rate.key: self._handler(rate) for rate in config.rates}
        self.keys = frozenset(self.handlers)
        if self.keys != {group.key for group in self._messages}:
            raise ValueError("each message needs a rate")
        self._says_off = self._switched_off = self._started = False
        self._next_tick_s = self._stepped_back_s = self._spliced_s = -math.inf
        self._now_s = self._stale_from_s = 0.0

    @classmethod
    def needs_speed(cls, section: Mapping[str, Any]) -> bool:
        return bool(section.get("uses_speed"))

    def covers(self) -> Iterable[str]:
        yield f"A forged value of one of these signals: {', '.join(self.signals)}."
        yield "Their messages coming too often, or stopping."

    def misses(self) -> Iterable[str]:
        yield "Any other signal."
        yield "A signal that is forged together with all those that predict it, as in a replay of the whole bus."
        yield "A small or slow lie that no other signal contradicts."
        if self.scorer.needs_every_input:
            yield "Most lies while one of their messages is missing: this model needs every input."

    def _handler(self, rate: MessageRate) -> Handler:
        config, raws, period_s, burst_frames = self.config, self._raws, rate.period_s, rate.burst_frames
        groups = [group for group in self._messages if group.key == rate.key]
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
                gap_s = period_s
            ahead = frames_ahead(ahead, gap_s, period_s)
            if ahead > burst_frames:
                ahead = burst_frames
                pace = f"{1000 * gap_s:.3g} ms apart; expected one each {1000 * period_s:.3g} ms"
                reason = f"rate: {names[0].partition('.')[0]} comes too often, {pace}"
                self._accuser.accuse(time_s, names, reason, [rate.key])
            for group, decode in readers:
                if (decoded := decode(payload)) is not None:
                    raws[group.columns] = decoded
                    group.heard, group.due_s = True, time_s + group.timeout_s
            for watch in watches:
                if (reason := watch.broken(payload, gap_s) or "") and groups[0].in_window and not self._switched_off:
                    self._accuser.accuse(time_s, self._rule_names(watch, names), reason, [rate.key])
            if ignition and (switch := ignition(payload)):
                self._says_off = switch[0] != config.ignition_on

        return handle

    def _rule_names(self, watch: RuleWatch, others: Sequence[str]) -> list[str]:
        """A checksum also fails when something under it is forged, so the likeliest such signal is named with it."""
        if not watch.rule.fold or self._accuser.episode.active:
            return [] if watch.rule.fold else [watch.rule.spec.name]
        margins = dict(zip(self.signals, self._accuser.margins()))
        return [watch.rule.spec.name, max(others, key=margins.__getitem__)]

    def _forget(self, time_s: float) -> None:
        for group in self._groups:
            self.scorer.window.lose(group.columns)
            group.heard, group.in_window, group.silent_from_s = False, False, -math.inf
            group.due_s = time_s + max(group.timeout_s, START_GRACE_S)

    def _step_back(self, time_s: float) -> None:
        if time_s < self._accuser.began_s:  # an episode cannot end before it began
            self._accuser.end(self._now_s, "the clock stepped back")
        step_s = time_s - self._now_s
        self._next_tick_s += step_s
        self._spliced_s += step_s
        self._accuser.quiet_from_s += step_s
        for group in self._groups:
            group.due_s += step_s
            group.silent_from_s += step_s
        if time_s > self._spliced_s + SPLICE_EVERY_S:
            self._spliced_s = time_s
            self._forget(time_s)

    def _is_idle(self) -> bool:
        last_due_s = max(group.due_s for group in self._messages)
        return self._next_tick_s > last_due_s + BRIDGE_S and not self._accuser.episode.active

    def _advance(self, time_s: float) -> None:
        """Run the ticks that are due, on the values from before this time."""
        tick_s = self.config.tick_s
        if not self._started:
            self._started, self._next_tick_s = True, time_s + tick_s
            self._forget(time_s)
        elif time_s <= self._stepped_back_s:
            self._step_back(time_s)
        while self._next_tick_s <= time_s:
            self._tick(self._next_tick_s)
            self._next_tick_s += tick_s
            if self._next_tick_s <= time_s and self._is_idle():
                self._next_tick_s = time_s + tick_s  # nothing can change in the rest of a gap, however long
        self._now_s, self._stepped_back_s = time_s, time_s - CLOCK_STEP_S

    def _report_missing(self, time_s: float, group: _Group) -> None:
        if self._stale.active and group.names[0] not in self._stale.signals:
            if abs(time_s - self._stale_from_s) > START_GRACE_S:  # else an old silence would hide a new one
                self._stale.end(time_s, "another message has stopped too")
                self._stale_from_s = time_s
        elif not self._stale.active:
            self._stale_from_s = time_s
        rest = "the model waits until it is back" if self.scorer.needs_every_input else "the rest stay watched"
        reason = f"no reading of {group.names[0].partition('.')[0]} for {group.timeout_s:.3g} s; {rest}"
        self._stale.start(time_s, group.names, reason, check="missing", keys=[group.key])

    def _follow_groups(self, time_s: float) -> bool:
        """Tell the window which inputs have stopped and which are back. Returns whether every message is there."""
        complete = True
        for group in self._groups:
            if group.heard and time_s <= group.due_s:
                if not group.in_window:
                    group.in_window = True
                    self.scorer.window.regain(group.columns, self._raws, time_s - group.silent_from_s)
                continue
            if group.in_window:
                group.in_window, group.silent_from_s = False, group.due_s - group.timeout_s
                self.scorer.window.lose(group.columns)
            if group.key != SPEED.key:  # the wheel detector reports its own silence
                complete = False
                if time_s > group.due_s:
                    self._report_missing(time_s, group)
        return complete

    def _follow_ignition(self, time_s: float, ignition: Ignition, speed_kph: float | None) -> None:
        was_off, was_confirmed = self._switched_off, ignition.confirmed
        self._switched_off = ignition.is_off(self._says_off, self._raws, self.scorer.window.present, speed_kph)
        if self._switched_off and (switch := self.config.ignition):
            reason = f"{switch.name} says that the ignition is off; no signal is judged while the bus agrees"
            self._stale.start(time_s, self.signals, reason, check="ignition", keys=[switch.key])
        elif was_off and ignition.doubted:
            self._stale.end(time_s, "the rest of the bus says that the ignition is on, so the signals are judged again")
        elif was_confirmed:
            self._forget(time_s)

    def _tick(self, time_s: float) -> None:
        speed_kph = None
        if (row := self.latest_row) and (speed_kph := trusted_speed_kph(row)) is not None:
            speed = self._groups[-1]
            self._raws[-1], speed.heard, speed.due_s = speed_kph / SPEED.scale, True, row[0] + speed.timeout_s
            speed_kph = speed_kph if time_s <= speed.due_s else None
        if self._ignition:
            self._follow_ignition(time_s, self._ignition, speed_kph)
        if self._follow_groups(time_s) and not self._switched_off:
            self._stale.end(time_s, "all signals are back")
        self.scorer.step(self._raws)
        watching = not self._switched_off and (self.scorer.judging or self.scorer.broken is not None)
        if watching:
            self._judge(time_s, self._raws)
        if self._accuser.episode.active and time_s >= self._accuser.quiet_from_s:
            self._accuser.end(time_s, "the signals agree again" if watching else "the signals have stopped")

    def poll(self, time_s: float) -> None:
        if self._started and time_s >= self._next_tick_s:
            # Frames from just before this time may still be on their way, and must not look like a step back.
            stepped_back_s = self._stepped_back_s
            self._advance(time_s)
            self._stepped_back_s = stepped_back_s

    def finish(self) -> None:
        self._accuser.end(self._now_s, "the input ended")
        self._stale.end(self._now_s, "the input ended")
