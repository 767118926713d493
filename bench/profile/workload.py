"""The frames that a profile times: a log or a simulated drive, with attacks in it so that accuracy can be shown."""

from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from ...edge.engine import Engine
from ...edge.wheels.config import WheelConfig
from ...firmware_interface.errors import CanwardenError
from ...firmware_interface.frames import Frame
from ...firmware_interface.logs.reader import read_log
from ..attacks.inject import Attack, plan_attacks, signal_target, survey, wheel_targets
from ..sim.drive import simulate_drive
from ..sim.sensors import Sensors

MOST_FRAMES = 200_000  # they are held in memory, so that reading is not timed


class Workload(NamedTuple):
    frames: list[Frame]  # as they came, without the attacks
    attacks: list[Attack]
    detector: str  # the one that is attacked, and whose verdicts end an update


def _simulated(config: WheelConfig, seconds: float, seed: int) -> Iterator[Frame]:
    """A simulated drive, in this car's wheel messages and at its rate."""
    rate_hz = 1 / (config.period_s or 0.01)
    drive = simulate_drive(seed, seconds, sensors=Sensors(rate_hz=rate_hz))
    targets = wheel_targets(config)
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
        yield from ((time_s, key, payload) for (key, _), payload in payloads.items())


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
    bundle = engine.bundle
    config = WheelConfig.from_json(bundle.section(engine.main)) if engine.gives_speed else None
    if log:
        stream = read_log(log, engine.keys, channel=channel, notice=notice)
    elif config and len(bundle.detectors) == 1:
        stream = _simulated(config, seconds, seed)
    else:
        raise CanwardenError(f"{bundle.path}: only wheel speeds can be simulated; give a LOG of this car")
    frames = first_seconds(islice(stream, MOST_FRAMES), seconds)
    specs = engine.detectors[engine.main].specs
    stretches, seen = survey(frames, specs)
    if not seen:
        raise engine.no_frames_error(log or bundle.path)
    targets = (
        wheel_targets(config)
        if config
        else [signal_target(spec, *seen[spec.name]) for spec in specs if spec.name in seen]
    )
    kind = "additive" if config else "offset"
    attacks = [attack for stretch in stretches for attack in plan_attacks(targets, [kind], *stretch, seed)]
    return Workload(frames, attacks, engine.main)
