"""The frames that the speed benchmarks run on."""

import heapq
import random
from collections.abc import Iterator
from itertools import count, islice
from pathlib import Path
from typing import NamedTuple

from canwarden.bench.attacks.inject import inject, survey
from canwarden.bench.attacks.lies import wheel_targets
from canwarden.bench.attacks.plan import plan_attacks
from canwarden.bench.profile.workload import Workload, first_seconds
from canwarden.bench.sim.drive import simulate_drive
from canwarden.bench.sim.sensors import Sensors
from canwarden.edge.bundle import Bundle
from canwarden.edge.detector import Sinks
from canwarden.edge.engine import Engine
from canwarden.edge.wheels.config import WheelConfig
from canwarden.firmware_interface.frames import Frame
from canwarden.firmware_interface.logs.reader import read_log

SEED = 8
# Ids and periods that bring the simulated bus to 2,000 frames a second, half the load of a 500 kbit/s bus.
OTHER_PERIODS_S = {0x200 + 7 * at: period_s for at, period_s in enumerate([0.01] * 10 + [0.02] * 10 + [0.1] * 20)}


class AttackedDrive(NamedTuple):
    frames: list[Frame]  # the whole bus, attacked
    keys: frozenset[int]  # what the bundle listens to
    wheel_keys: frozenset[int]
    wheels: Workload  # the wheel frames before the attacks, and the attacks


def source(bundle: Bundle, log: Path | None, seconds: float, split: bool = False) -> AttackedDrive:
    """The start of a log or of a simulated drive, under the published additive attack."""
    frames = read_log(log) if log else simulate_drive(SEED, seconds, sensors=Sensors(split=split)).frames()
    clean = first_seconds(frames, seconds)
    config, engine = WheelConfig.from_json(bundle.section("wheels")), Engine(bundle, Sinks())
    stretches, targets = survey(clean, config.wheels).stretches, wheel_targets(config)
    attacks = [attack for stretch in stretches for attack in plan_attacks(targets, ["additive"], *stretch, SEED)]
    wheel_keys = engine.detectors["wheels"].keys
    wheels = Workload([frame for frame in clean if frame[1] in wheel_keys], attacks, "wheels")
    return AttackedDrive(list(inject(clean, attacks)), engine.urgent_keys, wheel_keys, wheels)


def whole_bus(frames: list[Frame]) -> list[Frame]:
    """The simulator sends only five messages. This adds forty more, of random bytes."""
    rng, begin_s, end_s = random.Random(SEED), frames[0][0], frames[-1][0]

    def other(key: int, period_s: float) -> Iterator[Frame]:
        first_s = begin_s + rng.uniform(0, period_s)
        return (
            (round(first_s + at * period_s, 6), key, rng.randbytes(8))
            for at in range(int((end_s - first_s) / period_s))
        )

    return list(heapq.merge(frames, *(other(key, period_s) for key, period_s in OTHER_PERIODS_S.items())))


def looped(frames: list[Frame], total: int) -> Iterator[Frame]:
    """The drive again and again, with a pause between, so that its start is not taken for a jump in speed."""
    lap_s = round(frames[-1][0] - frames[0][0] + 5)
    return islice(((time_s + lap * lap_s, key, data) for lap in count() for time_s, key, data in frames), total)
