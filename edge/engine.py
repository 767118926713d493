"""The one engine that turns frames into rows and events, for logs and live buses alike."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from ..firmware_interface.errors import CanwardenError
from ..firmware_interface.frames import Frame, key_text
from ..firmware_interface.signals import carriers
from .bundle import Bundle
from .detector import Detector, Handler, Row, Sinks, chained
from .registry import detector_class


def _hear_any_source(detector: Detector) -> None:
    if keys := carriers(spec for spec in detector.specs if spec.any_source):
        detector.handlers = {heard: detector.handlers[key] for heard, key in keys.items()} | detector.handlers
        detector.keys = detector.keys.union(keys)


class Engine:
    def __init__(self, bundle: Bundle, sinks: Sinks, interpreter: str | None = None) -> None:
        self.bundle = bundle
        self.detectors: dict[str, Detector] = {}
        self._handlers: dict[int, Handler] = {}
        if needy := [name for name, section in bundle.detectors.items() if detector_class(name).needs_speed(section)]:
            sinks = self._sharing_rows(sinks, needy)
        for name in bundle.detectors:
            try:
                detector = self.detectors[name] = detector_class(name)(bundle, sinks, interpreter)
            except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError) as error:
                raise CanwardenError(
                    f"{bundle.path}: the manifest's `{name}` section is not valid ({type(error).__name__}: {error}); "
                    "undo the edit, or make the bundle again"
                ) from error
            _hear_any_source(detector)
            for key, handler in detector.handlers.items():
                self._handlers[key] = chained(self._handlers.get(key), handler)
        self._watch = next((each.watch for each in self.detectors.values() if each.sees_every_frame), None)
        self.urgent_keys = frozenset(self._handlers)  # a verdict waits for these
        # Frames with any other key can be dropped before they are parsed. None if every frame is wanted.
        self.keys = None if self._watch else self.urgent_keys
        choosy = {name: each for name, each in self.detectors.items() if not each.sees_every_frame} or self.detectors
        self.guarded_keys = frozenset().union(*(detector.keys for detector in choosy.values()))
        # The detector whose steps count as updates.
        self.main = max(choosy, key=lambda name: self.detectors[name].gives_speed)
        self.gives_speed = self.detectors[self.main].gives_speed

    def _sharing_rows(self, sinks: Sinks, names: list[str]) -> Sinks:
        detectors, pass_on = self.detectors, sinks.row

        def share(row: Row) -> None:
            for name in names:
                detectors[name].latest_row = row
            pass_on(row)

        return replace(sinks, row=share)

    def no_frames_error(self, source: Path | str) -> CanwardenError:
        named = {spec.key for detector in self.detectors.values() for spec in detector.specs}
        ids = ", ".join(map(key_text, sorted(named or self.guarded_keys)[:12]))
        return CanwardenError(
            f"{source}: it has none of the frames that {self.bundle.path} watches (id {ids}); "
            "check that the log and the bundle are of the same car and bus"
        )

    def no_speeds_error(self, source: Path | str) -> CanwardenError:
        return CanwardenError(
            f"{source}: it never has all four wheel speeds: a wheel message is missing or shorter than the DBC "
            f"says; check that the log and {self.bundle.path} are of the same car and bus"
        )

    def feed(self, time_s: float, key: int, payload: bytes) -> None:
        if self._watch:
            self._watch(((time_s, key, payload),), self._handlers)
        elif (handler := self._handlers.get(key)) is not None:
            handler(time_s, payload)

    def feed_all(self, frames: Iterable[Frame]) -> None:
        """`feed` for each frame, less the cost of the call."""
        handlers = self._handlers
        if self._watch:
            self._watch(frames, handlers)
            return
        for time_s, key, payload in frames:
            if key in handlers:
                handlers[key](time_s, payload)

    def poll(self, time_s: float) -> None:
        """Tell the detectors the time on the frames' clock, so that they notice silence while it lasts."""
        for detector in self.detectors.values():
            detector.poll(time_s)

    def finish(self) -> None:
        for detector in self.detectors.values():
            detector.finish()
