"""The wheel detector's recovered speed over the training logs, as one more message among the watched ones."""

from collections.abc import Iterable, Iterator

from ...bench.attacks.run import only
from ...edge.bundle import Bundle
from ...edge.detector import Row, Sinks
from ...edge.engine import Engine
from ...edge.signals.config import SPEED, trusted_speed_kph
from ...edge.signals.features import TICK_S
from ...firmware_interface.frames import Frame
from .choice import Choice
from .data import Driving, Logs, read_driving


def _with_speed(frames: Iterable[Frame], wheels: Bundle) -> Iterator[Frame]:
    rows: list[Row] = []
    engine = Engine(wheels, Sinks(row=rows.append))
    for frame in frames:
        yield frame
        engine.feed(*frame)
        if rows and (speed_kph := trusted_speed_kph(rows[-1])) is not None:
            yield frame[0], SPEED.key, SPEED.with_raw(bytes(SPEED.message_bytes), SPEED.to_raw(speed_kph))
        rows.clear()


def read_with_speed(logs: Logs, choice: Choice, bundle: Bundle) -> Driving:
    """`choice` ends with SPEED, and `bundle` has a wheel detector."""
    wheels = only(bundle, "wheels")
    keys = {spec.key for spec in choice.signals[:-1]} | Engine(wheels, Sinks()).urgent_keys
    return read_driving((_with_speed(frames, wheels) for frames in logs(keys)), choice, TICK_S)
