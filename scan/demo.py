"""The demo: a simulated drive is attacked, scanned with the shipped model, and scored against the truth."""

import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..bench.attacks.inject import Attack, inject, plan_attacks, wheel_targets
from ..bench.attacks.labels import label_of
from ..bench.attacks.run import Truth
from ..bench.reports.rows import read_rows
from ..bench.scoring.score import score_alarm, within
from ..bench.sim.drive import Drive, simulate_drive
from ..edge.bundle import SHIPPED_PATH, open_bundle
from ..edge.wheels.config import WHEELS, WHEELS_IN, WheelConfig
from ..firmware_interface.errors import CanwardenError
from ..firmware_interface.files import replacing
from ..firmware_interface.logs.reader import write_log
from .one_log import scan_log

SEED, SECONDS, SCENARIO = 1, 60.0, "town"  # this drive never stops, so a forged zero is always a lie
KINDS = ("additive", "held", "drift", "zero", "majority", "gain")
FILES = ("drive.log", "car.dbc", "drive.csv", "events.jsonl", "report.html")


class Outcome(NamedTuple):
    attack: Attack
    delay_ms: float | None  # None if it raised no alarm
    left_out: int  # the mask of wheels that held for most of it


@dataclass(frozen=True)
class Demo:
    folder: Path
    start_s: float
    outcomes: list[Outcome]
    false_alarms: int
    speed_share: float  # of the attacked updates that have a recovered speed
    recovered_error_kph: float  # RMS from the true speed, under attack
    plain_error_kph: float  # the same for the mean of the four wheels

    def lines(self) -> Iterator[str]:
        def names(wheels: Sequence[int | None]) -> str:
            return " ".join(name.upper() for wheel, name in enumerate(WHEELS) if wheel in wheels) or "none"

        yield f"Simulated {SECONDS:g} s of {SCENARIO} driving, attacked it, and ran the shipped INT8 model.\n"
        row = "  {:>7}  {:>6}  {:<9}  {:<11}  {:<11}  {}".format
        yield row("at", "for", "attack", "forged", "left out", "alarm")
        for attack, delay_ms, left_out in self.outcomes:
            yield row(
                f"{attack.start_s - self.start_s:.1f} s",
                f"{attack.end_s - attack.start_s:.1f} s",
                attack.kind,
                names([target.wheel for target in attack.targets]),
                names(WHEELS_IN[left_out]),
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
        yield f"Wrote {', '.join(FILES)} in {self.folder}."
        yield f"Next: open {shlex.quote(str(self.folder / FILES[-1]))} in a browser. Then, for your own car:"
        yield "  canwarden init --dbc YOUR.dbc CLEAN.log --out car.bundle"
        yield "  canwarden scan YOUR.log --bundle car.bundle --report report.html"


def _score(folder: Path, csv: Path, drive: Drive, attacks: Sequence[Attack]) -> Demo:
    """From the CSV, so that the figures are those of the files that the user gets."""
    rows = np.array([(row[0], row[1] == "attack", *row[2:]) for row in read_rows(csv) if row[1] != "stale"], float)
    times_s, alarm, masks, speed_kph = rows[:, 0], rows[:, 1] > 0, rows[:, 2].astype(int), rows[:, 3]
    truths = [Truth(label_of(attack)) for attack in attacks]
    outcomes = [
        Outcome(
            attack,
            score_alarm(times_s, alarm, [truth]).mean_delay_ms,
            int(np.bincount(masks[within(times_s, [truth.label])]).argmax()),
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
        outcomes,
        score_alarm(times_s, alarm, truths).false_alarms,
        float(np.isfinite(speed_kph[attacked]).mean()),
        error_kph(speed_kph),
        error_kph(rows[:, 4:8].mean(axis=1)),
    )


def run_demo(folder: Path, interpreter: str | None = None) -> Demo:
    bundle = open_bundle(SHIPPED_PATH)
    if folder.exists() and not folder.is_dir():
        raise CanwardenError(f"{folder}: it is not a folder; choose another --out")
    folder.mkdir(parents=True, exist_ok=True)
    log, dbc, csv, events, report = (folder / name for name in FILES)
    drive = simulate_drive(SEED, SECONDS, SCENARIO)
    targets = wheel_targets(WheelConfig.from_json(bundle.section("wheels")))
    attacks = plan_attacks(targets, KINDS, drive.times_s[0], drive.times_s[-1], SEED)
    write_log(log, inject(drive.frames(), attacks))
    with replacing(dbc, "wb") as file:
        file.write(drive.dbc_path.read_bytes())
    scan_log(log, bundle, {"csv": csv, "events": events, "report": report}, interpreter=interpreter)
    return _score(folder, csv, drive, attacks)
