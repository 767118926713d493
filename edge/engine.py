"""The one engine that turns frames into rows and events, for logs and live buses alike."""

from collections.abc import Iterable
from pathlib import Path

from ..firmware_interface.errors import CanwardenError
from ..firmware_interface.frames import Frame, key_text
from .bundle import Bundle
from .detector import Detector, Handler, Sinks, chained
from .registry import detector_class


class Engine:
    def __init__(self, bundle: Bundle, sinks: Sinks, interpreter: str | None = None) -> None:
        self.bundle = bundle
        self.detectors: dict[str, Detector] = {}
        self._handlers: dict[int, Handler] = {}
        for name in bundle.detectors:
            try:
                detector = self.detectors[name] = detector_class(name)(bundle, sinks, interpreter)
            except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError) as error:
                raise CanwardenError(
                    f"{bundle.path}: the manifest's `{name}` section is not valid ({type(error).__name__}: {error}); "
                    "undo the edit, or make the bundle again"
                ) from error
            for key, handler in detector.handlers.items():
                self._handlers[key] = chained(self._handlers.get(key), handler)
        # Frames with any other key can be dropped before they are parsed.
        self.keys = frozenset(self._handlers)
        self.guarded_keys = frozenset().union(*(detector.keys for detector in self.detectors.values()))
        # The detector whose steps count as updates.
        self.main = max(self.detectors, key=lambda name: self.detectors[name].gives_speed)
        self.gives_speed = self.detectors[self.main].gives_speed

    def no_frames_error(self, source: Path | str) -> CanwardenError:
        ids = ", ".join(map(key_text, sorted(self.guarded_keys)[:12]))
        return CanwardenError(
            f"{source}: it has none of the frames that {self.bundle.path} watches (id {ids}); "
            "check that the log and the bundle are of the same car and bus"
        )

    def feed(self, time_s: float, key: int, payload: bytes) -> None:
        handler = self._handlers.get(key)
        if handler is not None:
            handler(time_s, payload)

    def feed_all(self, frames: Iterable[Frame]) -> None:
        """`feed` for each frame, less the cost of the call."""
        handlers = self._handlers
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
