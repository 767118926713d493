"""The demo: a simulated drive is attacked, scanned with the shipped model, and scored against the truth."""

import json
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..bench.attacks.bus_attacks import BusAttack
from ..bench.attacks.inject import AnyAttack, Attack, inject, plan_attacks, wheel_targets
from ..bench.attacks.labels import label_of
from ..bench.attacks.run import Truth
from ..bench.attacks.traffic import Sample
from ..bench.reports.rows import read_rows
from ..bench.scoring.score import score_alarm, within
from ..bench.sim.drive import Drive, simulate_drive
from ..calibrate.bus.learner import BusLearner
from ..edge.bundle import MANIFEST, SHIPPED_PATH, Bundle, open_bundle, write_bundle
from ..edge.events import Event
from ..edge.trips import event_of
from ..edge.wheels.config import WHEELS, WHEELS_IN, WheelConfig
from ..firmware_interface.errors import CanwardenError
from ..firmware_interface.files import replacing
from ..firmware_interface.logs.reader import write_log
from ..scan.one_log import scan_log

SEED, SECONDS, SCENARIO = 1, 60.0, "town"  # this drive never stops, so a forged zero is always a lie
KINDS = ("additive", "held", "drift", "zero", "majority", "gain")
FILES = ("drive.log", "car.dbc", "drive.csv", "events.jsonl", "report.html")
BUNDLE = "car.bundle"
BUS_ATTACKS_S = 8.0  # the end of the drive is kept for them
RESET_REQUEST = Sample(0x7E0, bytes.fromhex("0211010000000000"))  # UDS: the engine's control unit is to restart


class AttackResult(NamedTuple):
    attack: AnyAttack
    delay_ms: float | None  # None if it raised no alarm
    forged: str
    blamed: str  # the wheels that were left out for most of it, or the alarm's likeliest id


@dataclass(frozen=True)
class Demo:
    folder: Path
    start_s: float
    outcomes: list[AttackResult]
    false_alarms: int
    speed_share: float  # of the attacked updates that have a recovered speed
    recovered_error_kph: float  # RMS from the true speed, under attack
    plain_error_kph: float  # the same for the mean of the four wheels

    def lines(self) -> Iterator[str]:
        yield f"Simulated {SECONDS:g} s of {SCENARIO} driving, attacked its wheel speeds and its bus, and scanned it.\n"
        row = "  {:>7}  {:>6}  {:<11}  {:<11}  {:<11}  {}".format
        yield row("at", "for", "attack", "forged", "blamed", "alarm")
        for attack, delay_ms, forged, blamed in self.outcomes:
            yield row(
                f"{attack.start_s - self.start_s:.1f} s",
                f"{attack.end_s - attack.start_s:.1f} s",
                attack.kind,
                forged,
                blamed,
                "missed" if delay_ms is None else f"after {delay_ms:.0f} ms",
            )
        caught = sum(outcome.delay_ms is not None for outcome in self.outcomes)
        yield f"\nCaught {caught} of {len(self.outcomes)} attacks. False alarms: {self.false_alarms}."
        yield (
            f"Speed error under attack (RMS): {self.recovered_error_kph:.2f} km/h recovered, against "
            f"{self.plain_error_kph:.2f} km/h for the mean of the wheels."
        )
        if self.speed_share < 1:
            yield f"No speed could be trusted in {1 - self.speed_share:.1%} of the attacked updates."
        yield f"Wrote {', '.join([BUNDLE, *FILES])} in {self.folder}."
        yield f"Next: open {shlex.quote(str(self.folder / FILES[-1]))} in a browser. Then, for your own car:"
        yield "  canwarden init CLEAN.log --top-speed KPH --out car.bundle    # or --dbc YOUR.dbc for --top-speed"
        yield "  canwarden scan YOUR.log --bundle car.bundle --report report.html"


def _wheel_names(wheels: Sequence[int | None]) -> str:
    return " ".join(name.upper() for wheel, name in enumerate(WHEELS) if wheel in wheels) or "none"


def _bus_outcome(attack: BusAttack, alarms: Sequence[Event]) -> AttackResult:
    forged = f"id {label_of(attack).ids[0]}"
    for alarm in alarms:
        if attack.start_s <= alarm.time <= attack.end_s:
            return AttackResult(attack, 1000 * (alarm.time - attack.start_s), forged, f"id {alarm.ids[0]}")
    return AttackResult(attack, None, forged, "none")


def _score(folder: Path, drive: Drive, attacks: Sequence[Attack], bus_attacks: Sequence[BusAttack]) -> Demo:
    """From the CSV and the events, so that the figures are those of the files that the user gets."""
    _, _, csv, events_path, _ = (folder / name for name in FILES)
    events = [event_of(json.loads(line)) for line in events_path.read_bytes().splitlines()]
    bus_alarms = [event for event in events if (event.detector, event.kind, event.event) == ("bus", "attack", "start")]
    bus_outcomes = [_bus_outcome(attack, bus_alarms) for attack in bus_attacks]
    false_bus_alarms = len(bus_alarms) - sum(outcome.delay_ms is not None for outcome in bus_outcomes)
    rows = np.array([(row[0], row[1] == "attack", *row[2:]) for row in read_rows(csv) if row[1] != "stale"], float)
    times_s, alarm, masks, speed_kph = rows[:, 0], rows[:, 1] > 0, rows[:, 2].astype(int), rows[:, 3]
    truths = [Truth(label_of(attack)) for attack in attacks]
    outcomes = [
        AttackResult(
            attack,
            score_alarm(times_s, alarm, [truth]).mean_delay_ms,
            _wheel_names([target.wheel for target in attack.targets]),
            _wheel_names(WHEELS_IN[np.bincount(masks[within(times_s, [truth.label])]).argmax()]),
        )
        for attack, truth in zip(attacks, truths)
    ]
    attacked = within(times_s, [truth.label for truth in truths])
    true_kph = np.interp(times_s, drive.times_s, drive.speed_kph)

    def error_kph(estimate_kph: np.ndarray) -> float:
        return float(np.sqrt(np.nanmean((estimate_kph - true_kph)[attacked] ** 2)))

    return Demo(
        folder,
        times_s[0],
        outcomes + bus_outcomes,
        score_alarm(times_s, alarm, truths).false_alarms + false_bus_alarms,
        float(np.isfinite(speed_kph[attacked]).mean()),
        error_kph(speed_kph),
        error_kph(rows[:, 4:8].mean(axis=1)),
    )


def demo_paths(folder: Path) -> list[Path]:
    """Every file that it writes."""
    in_bundle = (MANIFEST, *open_bundle(SHIPPED_PATH).files)
    return [*(folder / name for name in FILES), *(folder / BUNDLE / name for name in in_bundle)]


def _make_bundle(path: Path) -> Bundle:
    """The shipped wheel model, and the bus as it is on another, clean drive."""
    shipped, learner = open_bundle(SHIPPED_PATH), BusLearner()
    learner.add_log(simulate_drive(SEED + 1, SECONDS, SCENARIO).frames())
    detectors = shipped.detectors | {"bus": learner.section()}
    return write_bundle(path, detectors, shipped.files, shipped.car_keys | learner.keys, replace=True)


def _bus_attacks(start_s: float) -> list[BusAttack]:
    return [
        BusAttack(kind="flood", start_s=start_s + 1, end_s=start_s + 2, samples=(Sample(0, bytes(8)),), size=2000),
        BusAttack(kind="diagnostics", start_s=start_s + 5, end_s=start_s + 5.5, samples=(RESET_REQUEST,), size=1),
    ]


def run_demo(folder: Path, interpreter: str | None = None) -> Demo:
    if folder.exists() and not folder.is_dir():
        raise CanwardenError(f"{folder}: it is not a folder; choose another --out")
    folder.mkdir(parents=True, exist_ok=True)
    bundle = _make_bundle(folder / BUNDLE)
    log, dbc, csv, events, report = (folder / name for name in FILES)
    drive = simulate_drive(SEED, SECONDS, SCENARIO)
    targets = wheel_targets(WheelConfig.from_json(bundle.section("wheels")))
    turn_s = round(drive.times_s[-1] - BUS_ATTACKS_S)
    attacks, bus_attacks = plan_attacks(targets, KINDS, drive.times_s[0], turn_s, SEED), _bus_attacks(turn_s)
    write_log(log, inject(drive.frames(), [*attacks, *bus_attacks]))
    with replacing(dbc, "wb") as file:
        file.write(drive.dbc_path.read_bytes())
    scan_log(log, bundle, {"csv": csv, "events": events, "report": report}, interpreter=interpreter)
    return _score(folder, drive, attacks, bus_attacks)
