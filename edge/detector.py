"""What the engine asks of a detector, and where a detector sends what it finds."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

from ..firmware_interface.frames import Frame
from ..firmware_interface.signals import SignalSpec
from .events import Event

if TYPE_CHECKING:
    from .bundle import Bundle

Kph = float | None
# (time_s, state, untrusted, speed_kph, fl_kph, fr_kph, rl_kph, rr_kph, low_kph, high_kph). `untrusted` has bit 0 for
# the front left wheel up to bit 3 for the rear right. With no speed there is no range. A plain tuple, for speed.
Row = tuple[float, str, int, Kph, Kph, Kph, Kph, Kph, Kph, Kph]
Handler = Callable[[float, bytes], object]
Entry = tuple[str, str]  # a label and its text


def ignore(*_: object) -> None:
    """The sink for what nobody asked for."""


def chained(first: Handler | None, second: Handler) -> Handler:
    """One handler for a frame that two parts want."""
    if first is None:
        return second

    def handle(time_s: float, payload: bytes) -> None:
        first(time_s, payload)
        second(time_s, payload)

    return handle


@dataclass(frozen=True, kw_only=True)
class Sinks:
    row: Callable[[Row], object] = ignore
    event: Callable[[Event], object] = ignore
    notice: Callable[[str], object] = ignore
    # (time_s, detector, one raw score for each of its signals; higher is more suspicious)
    scores: Callable[[float, str, Sequence[float]], object] | None = None
    # Given a stage's name and function at start-up, returns the function to call instead. The profiler's hook.
    probe: Callable[[str, Any], Any] = lambda _, function: function


class Detector:
    """A detector's own record: all that the verbs and the reports know of it. `registry.py` lists the subclasses."""

    gives_speed: ClassVar[bool] = False  # it writes the rows, and its section is a WheelConfig
    has_model: ClassVar[bool] = False  # an INT8 model, in NAME.tflite with NAME.reference.npz
    purpose: ClassVar[str] = "attacks of its own kind"  # completes "It would catch ..."
    sees_every_frame: ClassVar[bool] = False  # through `watch`, and not only those in `handlers`

    specs: tuple[SignalSpec, ...] = ()  # the signals that it guards, in the order of its scores
    keys: frozenset[int]  # the frames that it guards
    handlers: dict[int, Handler]  # by frame key; may also hold frames that only give context
    latest_row: Row | None = None  # the recovered speed and its range; kept up to date if `needs_speed`

    def __init__(self, bundle: "Bundle", sinks: Sinks, interpreter: str | None) -> None:
        """Raise ValueError, or whatever a missing field raises, if the manifest's section is not valid."""

    @classmethod
    def needs_speed(cls, section: Mapping[str, Any]) -> bool:
        return False

    @property
    def signals(self) -> tuple[str, ...]:
        return tuple(spec.name for spec in self.specs)

    def describe(self) -> Iterable[Entry]:
        """What `info` shows."""
        return [("watches", signal) for signal in self.signals]

    def covers(self) -> Iterable[str]:
        """For an assessor, in whole sentences: the attacks that it sees on this car."""
        return [f"{label}: {text}" for label, text in self.describe()]

    def misses(self) -> Iterable[str]:
        """Likewise, those that it does not see."""
        return []

    def watch(self, frames: Iterable[Frame], handlers: Mapping[int, Handler]) -> None:
        """Check each frame, then pass it to its handler if it has one. The loop is the detector's own, for speed."""
        raise NotImplementedError

    def poll(self, time_s: float) -> None:
        """Time has reached `time_s` on the frames' clock, perhaps with no frame."""

    def finish(self) -> None:
        """The input has ended: close open episodes."""
