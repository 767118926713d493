"""The drive that `replay` and `bench` send: a log or a simulation, and the attacks to put in it."""

from collections.abc import Sequence
from pathlib import Path

from ...edge.bundle import SHIPPED_PATH, Bundle, open_bundle
from ...edge.detector import Sinks, ignore
from ...edge.engine import Engine
from ...firmware_interface.errors import CanwardenError
from ...firmware_interface.signals import carriers
from ..attacks.bus_plan import BUS_KINDS
from ..attacks.inject import AnyAttack
from ..attacks.labels import label_of
from ..attacks.plan import LEAD_IN_S
from ..attacks.sources import Notice, Source, log_source
from ..attacks.victims import check_kinds, choose_guarded, find_victims, guarded_by
from ..profile.workload import first_seconds, load_workload
from ..sim.drive import simulate_drive

SIMULATED_S = 30.0
# Each is plain enough that a working monitor must catch it, so a miss points at the installation. A flood asks more
# than many adapters can send, and a real control unit would obey a diagnostic request, so those must be asked for.
_PLAIN_FOR_WHEELS, _PLAIN_FOR_SIGNALS = ("offset", "majority", "zero"), ("full-noise",)
_PLAIN_FOR_FRAMES = ("unknown-id",)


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


def kinds_to_test(bundle: Bundle, asked: Sequence[str]) -> list[str]:
    """Those that were asked for, if some detector of the bundle is meant to catch each. Else a few plain ones."""
    guarded = list(guarded_by(bundle).values())
    check_kinds(asked, [kind for each in guarded for kind in each.possible_kinds])
    lies = _PLAIN_FOR_WHEELS if guarded[0].wheels else _PLAIN_FOR_SIGNALS if guarded[0].specs else ()
    return list(asked or [*lies, *(() if guarded[-1].specs else _PLAIN_FOR_FRAMES)])


def choose_attacks(
    source: Source, bundle: Bundle, kinds: Sequence[str], seed: int, notice: Notice = ignore
) -> list[AnyAttack]:
    """The kinds in turn. Lies are about the wheels if the bundle has them, else about its other signals.

    Attacks on one message spare the wheels' own, whose every frame is owed a verdict.
    """
    _, guarded = choose_guarded(bundle)
    check_kinds(kinds, [*guarded.possible_kinds, *BUS_KINDS])
    wheel_keys = carriers(guarded.specs if guarded.wheels else ())
    victims = find_victims(source, guarded, kinds, wheel_keys.__contains__)
    first_s = victims.stretches[0][0] + LEAD_IN_S  # a set start, so that even a short drive has an attack
    if not (attacks := victims.plan(victims.possible(kinds, source.name), seed, first_s)):
        raise CanwardenError(f"{source.name} is too short for an attack; give a longer log, or more --seconds")
    if left_out := [kind for kind in kinds if all(attack.kind != kind for attack in attacks)]:
        notice(f"{source.name} has no room for {', '.join(left_out)}; give a longer log, or more --seconds")
    return attacks


def attack_text(attack: AnyAttack) -> str:
    label = label_of(attack)
    victims = [name.partition(".")[2] for name in label.signals] or [f"id {can_id}" for can_id in label.ids]
    return f"{label.kind} on {', '.join(victims)}" if victims else label.kind
