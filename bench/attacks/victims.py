"""What a detector guards, by its own record, and the attacks on that which some driving allows."""

import math
import random
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from typing import Any

from ...edge.bundle import Bundle
from ...edge.bus.config import BusConfig
from ...edge.detector import Sinks
from ...edge.engine import Engine
from ...edge.wheels.config import WheelConfig
from ...firmware_interface.errors import CanwardenError
from ...firmware_interface.signals import SignalSpec
from .bus_plan import BUS_KINDS, NEED_RULES, BusVictims
from .inject import AnyAttack, survey
from .lies import Target, signal_target, wheel_targets
from .mend import Rules, rules_of
from .plan import SIGNAL_KINDS, WHEEL_KINDS, draw_attack, plan_attacks, recipe_for, take_turns
from .sources import Notice, Source
from .traffic import survey_traffic


@dataclass(frozen=True, kw_only=True)
class Guarded:
    """Signals are attacked with lies about their values. A detector that has none is attacked through whole frames."""

    specs: tuple[SignalSpec, ...] = ()
    wheels: WheelConfig | None = None  # if they are wheel speeds
    ranges: Mapping[str, tuple[float, float]] = field(default_factory=dict)  # of the signals in training
    rules: Rules = field(default_factory=dict)  # the frames' counters and checksums, as far as the bundle knows them
    speeds: Mapping[SignalSpec, float] = field(default_factory=dict)  # the car's own, with their km/h per unit

    @property
    def usual_kinds(self) -> list[str]:
        return list(WHEEL_KINDS if self.wheels else SIGNAL_KINDS if self.specs else BUS_KINDS)

    @property
    def possible_kinds(self) -> list[str]:
        return list(dict.fromkeys([*self.usual_kinds, *(SIGNAL_KINDS if self.specs else ())]))

    def knowing_rules(self, learn: Callable[[], Rules], kinds: Sequence[str], mend: bool) -> "Guarded":
        """With the counters and checksums of a log, if they are needed and the bundle has none."""
        needed = mend or (not self.specs and not kinds) or not NEED_RULES.isdisjoint(kinds)
        return replace(self, rules=learn()) if needed and not self.rules else self

    def narrowed(self, names: Sequence[str], where: object) -> "Guarded | None":
        """With only the named signals, or None unless it guards them all."""
        matches = [[spec for spec in self.specs if name in (spec.name, spec.name.partition(".")[2])] for name in names]
        for name, found in zip(names, matches):
            if len(found) > 1:
                options = ", ".join(spec.name for spec in found)
                raise CanwardenError(f"{where}: {name} is in several messages; give one of {options}")
        if not all(matches):
            return None
        return replace(self, specs=tuple(dict.fromkeys(found[0] for found in matches)) or self.specs)


def guarded_by(bundle: Bundle, interpreter: str | None = None) -> dict[str, Guarded]:
    """By detector: that of the wheels first, and then those that guard other signals."""
    detectors = Engine(bundle, Sinks(), interpreter).detectors
    configs = {name: getattr(detector, "config", None) for name, detector in detectors.items()}
    bus = next((config for config in configs.values() if isinstance(config, BusConfig)), BusConfig(messages={}))
    guarded = {
        name: Guarded(
            specs=tuple(detector.specs),
            wheels=configs[name] if detector.gives_speed else None,
            ranges=dict(getattr(detector, "ranges", {})),
            rules=rules_of(bus),
            speeds={speed.spec: speed.kph_per_unit for speed in bus.speeds},
        )
        for name, detector in detectors.items()
    }
    return dict(sorted(guarded.items(), key=lambda item: (not item[1].wheels, not item[1].specs)))


def choose_guarded(
    bundle: Bundle, asked: str | None = None, names: Sequence[str] = (), interpreter: str | None = None
) -> tuple[str, Guarded]:
    """The detector that was asked for, or else the first that guards all the named signals; and those."""
    guarded = guarded_by(bundle, interpreter)
    if asked:
        bundle.section(asked)
        guarded = {asked: guarded[asked]}
    for detector, each in guarded.items():
        if chosen := each.narrowed(names, bundle.path):
            return detector, chosen
    known = [spec.name for each in guarded.values() for spec in each.specs]
    nearest = dict.fromkeys(match for name in names for match in get_close_matches(name, known, cutoff=0.3))
    remedy = f"the nearest names are {', '.join(nearest or known)}" if known else "leave out --signals"
    raise CanwardenError(f"{bundle.path}: no one detector in it guards {', '.join(names)}; {remedy}")


def check_kinds(kinds: Sequence[str], known: Sequence[str]) -> None:
    for kind in kinds:
        if kind not in known:
            raise CanwardenError(f"--kind {kind}: no such attack here; choose from {', '.join(dict.fromkeys(known))}")


@dataclass(frozen=True)
class Victims:
    """What one drive offers an attacker."""

    stretches: Sequence[tuple[float, float]]
    targets: Sequence[Target]
    bus: BusVictims | None = None

    def lack(self, kind: str) -> str | None:
        """What the drive would need for this kind, in words."""
        if self.bus and kind in BUS_KINDS:
            return self.bus.lack(kind)
        return None if self.targets else "a guarded signal that changes"

    def possible(self, kinds: Sequence[str], name: str, left_out: Notice | None = None) -> list[str]:
        """Those of the kinds that it allows. Any other is an error, unless `left_out` is there to be told of it."""
        lacks = {kind: lack for kind in kinds if (lack := self.lack(kind))}
        for kind, lack in lacks.items():
            if not left_out:
                raise CanwardenError(f"{name}: {kind} needs {lack}, and there is none; choose another --kind")
            left_out(f"{name}: {kind} is left out, as it needs {lack}.")
        return [kind for kind in kinds if kind not in lacks]

    def _in_stretch(
        self, kinds: Sequence[str], begin_s: float, end_s: float, seed: str, size: float | None = None, **shape: Any
    ) -> list[AnyAttack]:
        if not (self.bus and BUS_KINDS.keys() & kinds):
            return [*plan_attacks(self.targets, kinds, begin_s, end_s, seed, size=size, **shape)]
        rng = random.Random(f"{seed} {' '.join(kinds)}")
        recipes = [(kind, BUS_KINDS.get(kind) or recipe_for(kind, self.targets)) for kind in kinds]
        slots = take_turns(recipes, begin_s, end_s, rng, shape.pop("first_s"), shape.pop("length_s", None))
        return [
            self.bus.draw(kind, start_s, stop_s, rng, size)
            if kind in BUS_KINDS
            else draw_attack(kind, self.targets, start_s, stop_s, rng, size=size, **shape)
            for kind, start_s, stop_s in slots
        ]

    def plan(
        self,
        kinds: Sequence[str],
        seed: int | str,
        first_s: float | None = None,
        **shape: Any,
    ) -> list[AnyAttack]:
        """The kinds in turn, in each stretch. `first_s` and `shape` are as for `plan_attacks`."""
        attacks = []
        for index, (begin_s, end_s) in enumerate(self.stretches):
            exact_s = first_s if first_s is not None and begin_s <= first_s else None
            attacks += self._in_stretch(kinds, begin_s, end_s, f"{seed} {index}", first_s=exact_s, **shape)
        return attacks


def find_victims(
    source: Source, guarded: Guarded, kinds: Sequence[str], spare: Callable[[int], bool] = lambda _: False
) -> Victims:
    """Read the drive for what these kinds need. `spare` picks the keys whose frames must be left as they are."""
    stretches: Sequence[tuple[float, float]] = ()
    targets, bus = list[Target](), None
    if BUS_KINDS.keys() & kinds:
        traffic = survey_traffic(source.frames())
        if not (stretches := traffic.stretches):
            raise CanwardenError(f"{source.name}: it has no frames to attack; give a log of the same car and bus")
        speeds = [
            replace(signal_target(spec, 0, 0), limits=(0.0, math.inf), per_unit=kph_per_unit)
            for spec, kph_per_unit in guarded.speeds.items()
            if spec.key in traffic.keys and not spare(spec.key)
        ]
        steady = [sample for sample in traffic.steady if not spare(sample.key)]
        bus = BusVictims(traffic._replace(steady=steady), guarded.rules, speeds)
    if set(kinds) - BUS_KINDS.keys():
        stretches, seen = survey(source.frames(), guarded.specs)
        if not seen:
            raise CanwardenError(
                f"{source.name}: it has no frame of {guarded.specs[0].name}; give a log of the same car and bus"
            )
        if guarded.wheels:
            targets = [target for target in wheel_targets(guarded.wheels) if target.spec in guarded.specs]
        else:
            ranges = seen | {name: guarded.ranges[name] for name in seen if name in guarded.ranges}
            targets = [signal_target(spec, *ranges[spec.name]) for spec in guarded.specs if spec.name in ranges]
    return Victims(stretches, targets, bus)
