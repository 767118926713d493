"""The wheel detector: its parts, wired together."""

from collections.abc import Iterable

from ..bundle import Bundle
from ..detector import Detector, Entry, Sinks, chained
from ..self_check import open_model
from .config import WheelConfig
from .context import Context
from .describe import wheel_entries
from .episodes import Episodes
from .frames import WheelFrames
from .pipeline import Pipeline
from .scorer import make_paper_scorer, make_scorer


class WheelDetector(Detector):
    gives_speed = has_model = True
    purpose = "forged wheel speeds, name the wheel, and recover the car's speed"

    def __init__(self, bundle: Bundle, sinks: Sinks, interpreter: str | None) -> None:
        self.config = config = WheelConfig.from_json(bundle.section("wheels"))
        self.specs = config.wheels
        self.keys = frozenset(spec.key for spec in config.wheels)
        model, _ = open_model(bundle, "wheels", interpreter)
        scorer = (make_paper_scorer if config.model["kind"] == "paper" else make_scorer)(model, config)
        context, self.episodes = Context(config.context, sinks.notice), Episodes(config, sinks.event)
        self.pipeline = Pipeline(config, sinks, scorer, context, self.episodes, lambda *since: frames.added(*since))
        frames = WheelFrames(config, self.pipeline.update, sinks.probe)
        self.handlers = dict(context.handlers)
        for key, handler in frames.handlers.items():
            self.handlers[key] = chained(self.handlers.get(key), handler)
        self.polled_s = float("-inf")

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
        yield "A smooth lie on three wheels raises the alarm, but the speed follows it; the range holds the truth."
        yield "One wheel that runs up to 15% fast from the start, or gains slowly, is taken for a spare or a puncture."
        if not self.config.context:
            yield "With no yaw rate or steering angle, a lie that imitates a turn is seen late."

    def poll(self, time_s: float) -> None:
        self.pipeline.poll(time_s)
        self.polled_s = time_s

    def finish(self) -> None:
        self.episodes.finish(max(self.pipeline.last_s, self.polled_s) if self.episodes.silent else self.pipeline.last_s)
