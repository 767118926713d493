"""The drive that `replay` and `bench` send: a log or a simulation, and the attacks to put in it."""

from collections.abc import Sequence
from pathlib import Path

from ...edge.bundle import SHIPPED_PATH, Bundle, open_bundle
from ...edge.detector import Sinks
from ...edge.engine import Engine
from ...firmware_interface.errors import CanwardenError
from ..attacks.lies import Attack
from ..attacks.plan import plan_attacks
from ..attacks.sources import Notice, Source, bundle_specs, find_targets, log_source
from ..profile.workload import first_seconds, load_workload
from ..sim.drive import simulate_drive

SIMULATED_S = 30.0


def choose_drive(
    log: Path | None, bundle: Bundle, seconds: float | None, seed: int, log_channel: str | None, notice: Notice
) -> Source:
    """Without a log, a simulated drive in the frames of the bundle's car."""
    if log:
        source = log_source(log, None, log_channel, notice)
        frames = first_seconds(source.frames(), seconds) if seconds else None
        if next(iter(source.frames() if frames is None else frames), None) is None:
            raise CanwardenError(f"{log}: it has no frames; give another log")
        return source if frames is None else Source(source.name, frames.copy)
    seconds = seconds or SIMULATED_S
    if bundle.car_keys == open_bundle(SHIPPED_PATH).car_keys:
        return Source("a simulated drive", simulate_drive(seed, seconds).frames)
    return Source("a simulated drive", load_workload(Engine(bundle, Sinks()), None, seconds, seed=seed).frames.copy)


def choose_attacks(source: Source, bundle: Bundle, kinds: Sequence[str], seed: int) -> list[Attack]:
    """The kinds in turn, on the wheels if the bundle has them, else on its other signals."""
    targets, found = find_targets(source, *bundle_specs(bundle, None, ())[1:])
    attacks = [attack for stretch in found.stretches for attack in plan_attacks(targets, kinds, *stretch, seed)]
    if not attacks:
        raise CanwardenError(f"{source.name} is too short for an attack; give a longer log, or more --seconds")
    return attacks


def attack_text(attack: Attack) -> str:
    return f"{attack.kind} on {', '.join(name.partition('.')[2] for name in attack.signals)}"
