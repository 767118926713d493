"""How far slow lies move the recovered speed before any alarm, on real and simulated drives.

    python benchmarks/slow_lies.py [DRIVES] [--model BUNDLE] [--whole-bus]

DRIVES holds a folder for each car, with car.dbc, car.toml and two or more clean logs (*.log.gz). Each log is attacked
with a bundle calibrated on the others. The error is the distance from the unattacked run's speed, averaged over 2 s.
"""

import argparse
import sys
import tempfile
import time
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

from tqdm import tqdm

from canwarden.bench.attacks.sources import on_simulated_car, simulated_sources, with_wheel_settings
from canwarden.bench.scoring.output import aligned
from canwarden.bench.search.wheel_slow_lies import sweep_slow_lies
from canwarden.bench.search.wheel_stage import Scene
from canwarden.bench.sim.drive import DBC_PATH, simulate_drive
from canwarden.calibrate.wheel_bundle import Calibration, open_model, write_wheel_bundle
from canwarden.firmware_interface.logs.reader import read_log, write_log

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib


def real_scenes(folder, model, whole_bus):
    logs, given = sorted(folder.glob("*.log.gz")), tomllib.loads((folder / "car.toml").read_text())
    init_args = given.get("init_args", [])
    radius_m = dict(zip(init_args, init_args[1:])).get("--wheel-radius")
    for log in logs:
        others = [other for other in logs if other != log]
        car = Calibration(folder / "car.dbc", others, wheel_radius_m=radius_m and float(radius_m))
        config = car.config if whole_bus else replace(car.config, context={})
        with tempfile.TemporaryDirectory() as scratch:
            bundle = write_wheel_bundle(Path(scratch, "car"), config, car.dbc, model)
        yield f"{folder.name}/{log.name.partition('.')[0]}", Scene(bundle, read_log(log))


def scenes(options):
    model = open_model(options.model)
    for path in sorted(options.drives.glob("*/car.toml")) if options.drives else ():
        if not options.only or path.parent.name in options.only:
            yield from real_scenes(path.parent, model, options.whole_bus)
    simulated = on_simulated_car(model)
    if options.whole_bus:
        with tempfile.TemporaryDirectory() as scratch:
            write_log(log := Path(scratch, "town.log"), simulate_drive(options.seed + 1, 300, "town").frames())
            simulated = with_wheel_settings(simulated, **Calibration(DBC_PATH, [log]).config.to_json())
    for scenario in ("mixed", "motorway", "hard"):
        if not options.only or scenario in options.only:
            (source,) = simulated_sources(120, options.seed, scenario)
            yield f"simulated {scenario}", Scene(simulated, source.frames())


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("drives", type=Path, nargs="?")
    parser.add_argument("--model", type=Path, help="a bundle to take the wheel model from")
    parser.add_argument("--whole-bus", action="store_true", help="let the monitor use yaw rate, steering and so on")
    parser.add_argument("--only", nargs="+", help="names of cars, or mixed, motorway, hard")
    parser.add_argument("--climbs", type=int, default=25, help="more tries for each drive and number of wheels")
    parser.add_argument("--worst", type=int, default=5, help="cases to list for each number of wheels")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    rows, cases = [], defaultdict(list)
    with tqdm(unit=" lies", disable=None, leave=False) as bar:
        for name, scene in scenes(options):
            findings = sweep_slow_lies(scene, options.seed, options.climbs, bar.update)
            rows.append([name, *(found[0].error_kph for found in findings.values())])
            for count, found in findings.items():
                cases[count] += [(finding, name) for finding in found]
    rows.append(["worst", *(max(row[count] for row in rows) for count in cases)])
    print("The worst speed error before any alarm, km/h over 2 s")
    header = ["drive", "1 wheel", "2 wheels", "3 wheels", "4 wheels"]
    print(aligned(header, [[name, *(f"{error:.2f}" for error in errors)] for name, *errors in rows]))
    for count, found in cases.items():
        print(f"\n{count} forged, the worst of {len(found)} lies, one for each drive and shape")
        listed = {}
        for finding, name in sorted(found, key=lambda case: -case[0].error_kph):
            listed.setdefault((name, finding.lie.shape), finding)
        for (name, _), (error_kph, lie, alarm_after_s, speed_kph) in list(listed.items())[: options.worst]:
            alarm = "no alarm" if alarm_after_s is None else f"alarm after {alarm_after_s:.1f} s"
            print(f"{error_kph:6.2f}  {name}: {lie}; at {speed_kph:.0f} km/h; {alarm}")
    print(f"\n{time.process_time():.0f} s of CPU")


if __name__ == "__main__":
    main()
