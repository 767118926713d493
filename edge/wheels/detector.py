"""The wheel detector: divides the updates into trips, and reports the silences between them."""

from collections.abc import Iterable

from ..bundle import Bundle
from ..detector import Detector, Entry, Sinks, chained
from ..events import Episode
from ..self_check import open_model
from .clock import WheelClock
from .config import ALL_FOUR, WheelConfig
from .context import Context
from .describe import wheel_entries
from .frames import WheelFrames
from .scorer import make_paper_scorer, make_scorer
from .trip import Trip, TripParts

SAME_TRIP_S = 1.0  # what is known of a lie outlives a gap up to this long


class WheelDetector(Detector):
    gives_speed = has_model = True
    purpose = "forged wheel speeds, name the wheel, and recover the car's speed"

    def __init__(self, bundle: Bundle, sinks: Sinks, interpreter: str | None) -> None:
        self.config = config = WheelConfig.from_json(bundle.section("wheels"))
        self.specs = config.wheels
        self.keys = frozenset(spec.key for spec in config.wheels)
        model, _ = open_model(bundle, "wheels", interpreter)
        scorer = (make_paper_scorer if config.model["kind"] == "paper" else make_scorer)(model, config)
        frames = WheelFrames(config, self._update, sinks.probe)
        context = Context(config.context, sinks.notice)
        self.handlers = dict(context.handlers)
        for key, handler in frames.handlers.items():
            self.handlers[key] = chained(self.handlers.get(key), handler)
        attack, self.stale = Episode("attack", "wheels", sinks.event), Episode("stale", "wheels", sinks.event)
        self.parts = TripParts(config, sinks, scorer, frames.messages, context, WheelClock(config.period_s), attack)
        self.trip = Trip(self.parts)
        self.last_s: float | None = None
        self.continuous_from_s = float("nan")  # `last_s`, except where the next update needs a closer look

    def describe(self) -> Iterable[Entry]:
        return wheel_entries(self.config)

    def covers(self) -> Iterable[str]:
        yield f"The four wheel speeds: {', '.join(self.signals)}."
        yield "Jumps, ramps, noise, gains, freezes and replays on one to three wheels, and sudden lies on all four."
        yield "Wheel frames that are added between the true ones, or that stop."
        if context := [signal.spec.name for signal in self.config.context.values()]:
            yield f"The wheels are also checked against {', '.join(context)}."

    def misses(self) -> Iterable[str]:
        yield "A slow lie on all four wheels, which looks like driving."
        yield "A lie on three wheels from start-up raises the alarm, but the honest wheel may be blamed."
        if not self.config.context:
            yield "With no yaw rate or steering angle, a lie that imitates a turn is seen late."

    def _update(self, time_s: float, faults: int, fl: float, fr: float, rl: float, rr: float) -> None:
        step_s = time_s - self.continuous_from_s
        if not 0.0 <= step_s <= self.trip.timeout_s:
            step_s = self._resume(time_s)
        self.last_s = self.continuous_from_s = time_s
        self.trip.update(time_s, step_s, faults, fl, fr, rl, rr)

    def _resume(self, time_s: float) -> float:
        """Deal with a first update, a gap or a step of the clock, and return the time that has passed."""
        if self.last_s is None:
            return 0.0
        step_s = time_s - self.last_s
        if -self.trip.timeout_s <= step_s < 0 and not self.stale.active:
            return 0.0  # frames stamped slightly out of order
        self.poll(time_s)
        self.stale.end(time_s, f"wheel frames are back after {abs(step_s):.3f} s")
        if 0 <= step_s <= SAME_TRIP_S:
            self.trip.resume(step_s)
            return step_s
        self._end_trip(self.last_s)
        self.trip = Trip(self.parts)
        return 0.0

    def poll(self, time_s: float) -> None:
        timeout_s = self.trip.timeout_s
        if self.last_s is None or time_s - self.last_s <= timeout_s:
            return
        if not self.stale.active:
            self.continuous_from_s = float("nan")
            self.parts.sinks.row((self.last_s + timeout_s, "stale", ALL_FOUR, *(None,) * 7))
            period_s = self.parts.clock.period_s
            reason = f"timeout: received no wheel frame for {timeout_s:.3f} s, expected one every {period_s:.3f} s"
            self.stale.start(self.last_s + timeout_s, self.signals, reason)
        if time_s - self.last_s > SAME_TRIP_S:
            self._end_trip(self.last_s + timeout_s)

    def _end_trip(self, time_s: float) -> None:
        self.parts.attack.end(time_s, "the wheel frames stopped, or the clock was set")

    def finish(self) -> None:
        if self.last_s is not None:
            end_s = self.last_s + self.trip.timeout_s * self.stale.active
            self.parts.attack.end(end_s, "the input ended")
            self.stale.end(end_s, "the input ended")
