"""Squared error against satellite speed under additive attack: our recovery beside the three published rules.

    python benchmarks/satellite.py DRIVES/rav4

The folder holds car.dbc, two or more clean logs (*.log.gz) and truth.csv (time, speed_kph). Each log is scored with a
bundle calibrated on the others. Every rule gets the same model, the same attacks and the same calibration.
"""

import argparse
import tempfile
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

from canwarden.bench.attacks.inject import plan_attacks, wheel_targets
from canwarden.bench.attacks.run import run_attacked
from canwarden.bench.scoring.score import Score, score
from canwarden.calibrate.reference import read_reference_csv
from canwarden.calibrate.wheel_bundle import Calibration, open_model, write_wheel_bundle
from canwarden.firmware_interface.logs.reader import read_log

RULES = {
    "weighted": "ours",
    "paper": "published weights",
    "recursive": "recursive filter",
    "voting": "threshold voting",
}
WARMUP_S = 2.0


def measure(folder: Path, model: Path | None, rounds: int, with_reference: bool) -> dict[str, Score]:
    logs, truth_path = sorted(folder.glob("*.log.gz")), folder / "truth.csv"
    truth, source = read_reference_csv(truth_path), open_model(model)
    totals = defaultdict(Score)
    for log in logs:
        others = [other for other in logs if other != log]
        car = Calibration(folder / "car.dbc", others, reference=str(truth_path) if with_reference else None)
        frames = list(read_log(log, car.dbc.keys))
        begin_s, end_s = frames[0][0], frames[-1][0]
        for rule in RULES:
            with tempfile.TemporaryDirectory() as scratch:
                bundle = write_wheel_bundle(Path(scratch, "car"), replace(car.config, recovery=rule), car.dbc, source)
            for seed in range(rounds):
                attacks = plan_attacks(wheel_targets(car.config), ["additive"], begin_s, end_s, f"{log.name} {seed}")
                run, truths = run_attacked(bundle, frames, attacks)
                totals[rule] += score(run, truths, reference=truth, from_s=begin_s + WARMUP_S)
    return totals


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--model", type=Path, help="a bundle to take the wheel model from")
    parser.add_argument("--rounds", type=int, default=10, help="attack schedules for each log")
    options = parser.parse_args()
    alone, referenced = (measure(options.folder, options.model, options.rounds, flag) for flag in (False, True))
    print(
        f"Mean squared error in (km/h)^2 over {alone['weighted'].error_steps} rows, {alone['weighted'].attacks} attacks"
    )
    print("| Rule | From the wheels alone | With --reference |\n|---|---|---|")
    for rule, label in RULES.items():
        print(f"| {label} | {alone[rule].squared_error:.4f} | {referenced[rule].squared_error:.4f} |")


if __name__ == "__main__":
    main()
