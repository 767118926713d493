"""The frames that a profile times: a log or a simulated drive, with attacks in it so that accuracy can be shown."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from ...edge.engine import Engine
from ...edge.wheels.config import WheelConfig
from ...firmware_interface.errors import CanwardenError
from ...firmware_interface.frames import Frame
from ...firmware_interface.logs.reader import read_log
from ..attacks.inject import AnyAttack, wheel_targets
from ..attacks.mend import Rules, mended
from ..attacks.sources import Source
from ..attacks.victims import find_victims, guarded_by
from ..sim.drive import simulate_drive
from ..sim.sensors import Sensors

MOST_FRAMES = 200_000  # they are held in memory, so that reading is not timed


class Workload(NamedTuple):
    frames: list[Frame]  # as they came, without the attacks
    attacks: Sequence[AnyAttack]
    detector: str  # the one that is attacked, and whose verdicts end an update


def _simulated(config: WheelConfig, rules: Rules, seconds: float, seed: int) -> Iterator[Frame]:
    """A simulated drive, in this car's wheel messages and at its rate."""
    rate_hz = 1 / (config.period_s or 0.01)
    drive = simulate_drive(seed, seconds, sensors=Sensors(rate_hz=rate_hz))
    targets, latest = wheel_targets(config), dict[int, bytes]()
    for number, (time_s, wheels_kph) in enumerate(zip(drive.times_s.tolist(), drive.wheels_kph.tolist())):
        payloads: dict[tuple[int, tuple[int, ...]], bytes] = {}
        for target, kph, ratio in zip(targets, wheels_kph, config.ratios):
            spec = target.spec
            payload = payloads.get((spec.key, spec.multiplexer_raws), bytes(spec.message_bytes))
            if spec.multiplexer:
                payload = spec.multiplexer.with_raw(payload, spec.multiplexer_raws[0])
            for counter in config.counters:
                if counter.spec.key == spec.key:
                    payload = counter.spec.with_raw(payload, number * counter.step % counter.modulus)
            payloads[spec.key, spec.multiplexer_raws] = spec.with_raw(payload, target.raw(kph / ratio))
        for (key, _), payload in payloads.items():
            latest[key] = mended(rules, key, payload, latest.get(key, payload), 1)
            yield time_s, key, latest[key]


def first_seconds(frames: Iterable[Frame], seconds: float) -> list[Frame]:
    """The frames of that much driving. Gaps and steps of the clock do not count."""
    kept: list[Frame] = []
    for frame in frames:
        step_s = frame[0] - kept[-1][0] if kept else 0
        seconds -= step_s if 0 < step_s < 1 else 0
        if seconds < 0:
            break
        kept.append(frame)
    return kept


def load_workload(
    engine: Engine,
    log: Path | None,
    seconds: float,
    *,
    seed: int = 0,
    channel: str | None = None,
    notice: Callable[[str], object] | None = None,
) -> Workload:
    bundle, guarded = engine.bundle, guarded_by(engine.bundle)
    main = guarded.pop(engine.main)
    if log:
        stream = read_log(log, engine.keys, channel=channel, notice=notice)
    elif main.wheels and not any(each.specs for each in guarded.values()):
        stream = _simulated(main.wheels, main.rules, seconds, seed)
    else:
        raise CanwardenError(f"{bundle.path}: only wheel speeds can be simulated; give a LOG of this car")
    frames = first_seconds(islice(stream, MOST_FRAMES), seconds)
    if engine.detectors[engine.main].keys.isdisjoint(key for _, key, _ in frames):
        raise engine.no_frames_error(log or bundle.path)
    kind = "additive" if main.wheels else "offset" if main.specs else "unknown-id"
    victims = find_victims(Source(str(log or bundle.path), frames.copy), main, [kind])
    return Workload(frames, victims.plan([kind], seed), engine.main)
