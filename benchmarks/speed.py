"""canwarden beside the stock pipeline of baseline.py, in one run. It needs the [train] extra, and a quiet machine.

    python benchmarks/speed.py
    python benchmarks/speed.py --bundle BUNDLE --log LOG

By default it runs the shipped bundle on a simulated drive. A real log is looped to the length that each row needs.
"""

import argparse
import json
import os
import statistics
import sys
import tempfile
import time
from contextlib import contextmanager
from itertools import groupby
from pathlib import Path

import baseline
import numpy as np
from speed_logs import SEED, looped, source, whole_bus

from canwarden.bench.profile.measure import TimedEngine, accuracy, frozen_heap, machine
from canwarden.bench.profile.timing import Process, spread, time_process, time_updates
from canwarden.bench.profile.workload import first_seconds
from canwarden.bench.sim.drive import DBC_PATH, SPLIT_DBC_PATH, simulate_drive
from canwarden.edge.bundle import SHIPPED_PATH, open_bundle, write_bundle
from canwarden.edge.wheels.config import WheelConfig
from canwarden.firmware_interface.frames import EXTENDED_FLAG
from canwarden.firmware_interface.logs.reader import write_log

HERE = Path(__file__).parent
DRIVE_S = 300
PACED_S, PACED_TURN_S = 60, 0.5


def show(work: str, ours: str, stock: str, target: str = "", met: bool | None = None) -> None:
    verdict = {True: "yes", False: "NO", None: ""}[met]
    print(f"| {work:54} | {ours:>9} | {stock:>9} | {target:28} | {verdict:3} |", flush=True)


def show_ratio(work: str, ours: float, stock: float, unit: str, times: float) -> None:
    digits = 2 if unit == "s" else 0
    cells = (f"{value:.{digits}f} {unit}" for value in (ours, stock))
    show(work, *cells, f"{stock / ours:.1f} times; target {times:g}", stock / ours >= times)


def medians(pairs: list[tuple[Process, Process]]) -> list[Process]:
    return [Process(*map(statistics.median, zip(*side))) for side in zip(*pairs)]


class Race:
    def __init__(self, options: argparse.Namespace, folder: Path) -> None:
        self.bundle, self.folder, self.scale = open_bundle(options.bundle), folder, options.scale
        self.config = WheelConfig.from_json(self.bundle.section("wheels"))
        self.drive = source(self.bundle, options.log, DRIVE_S)
        self.wheel_frames = [frame for frame in self.drive.frames if frame[1] in self.drive.wheel_keys]
        self.dbc, self.model = self.bundle.path / "wheels.dbc", folder / "baseline.tflite"
        self.names = [spec.name for spec in self.config.wheels]
        time_process([HERE / "baseline_models.py", self.model, folder / "keras.json"])

    def sized(self, frames: int) -> int:
        return round(frames * self.scale)

    def log(self, frames: list, total: int) -> Path:
        write_log(path := self.folder / "drive.log", looped(frames, total))
        return path

    def our_scan(self, log: Path, bundle: Path | None = None) -> Process:
        bundle = bundle or self.bundle.path
        return time_process(["canwarden", "scan", log, "--bundle", bundle, "--csv", self.folder / "ours.csv"])

    def init(self, name: str, *arguments) -> tuple[Path, Process]:
        return self.folder / name, time_process(["canwarden", "init", *arguments, "--out", self.folder / name])

    def scans(self, log: Path, turns: int, bundle: Path | None = None) -> list[Process]:
        """The median of several turns each, taken in alternation."""
        bundle = bundle or self.bundle.path
        config = WheelConfig.from_json(open_bundle(bundle).section("wheels"))
        stock = [HERE / "baseline.py", log, bundle / "wheels.dbc", self.model, self.folder / "stock.csv"]
        stock += [config.kph_per_unit, *(spec.name for spec in config.wheels)]
        pairs = [(self.our_scan(log, bundle), time_process(stock)) for _ in range(turns)]
        ours, theirs = ((self.folder / name).read_bytes().count(b"\n") for name in ("ours.csv", "stock.csv"))
        if abs(ours - theirs) > 0.01 * theirs + 1:
            sys.exit(f"the two did unlike work: {ours} and {theirs} rows")
        return medians(pairs)

    @contextmanager
    def sides(self):
        """For canwarden and for the baseline, a function that times the updates of some frames."""
        ours, verdicts = TimedEngine(self.bundle), []
        with ours.file as file:
            _, update = baseline.make_update(
                self.dbc,
                self.model,
                self.config.kph_per_unit,
                self.names,
                lambda line: verdicts.append(file.write(line)),
            )

            def stock_us(frames, **how) -> np.ndarray:
                by_id = ((time_s, key & ~EXTENDED_FLAG, data) for time_s, key, data in frames)
                with frozen_heap():
                    return time_updates(update, verdicts, by_id, **how).update_us

            yield lambda frames, **how: ours.time_part(frames, **how).update_us, stock_us

    def whole_process(self) -> None:
        wheels = self.sized(150_000)
        ours, stock = self.scans(self.log(self.wheel_frames, wheels), 3)
        show_ratio(f"scan --csv, {wheels:,} wheel frames, one message", ours.wall_s, stock.wall_s, "s", 6)
        longer = self.our_scan(self.log(self.wheel_frames, 10 * wheels))
        show("peak memory", f"{ours.peak_mb:.1f} MB", f"{stock.peak_mb:.1f} MB", "under 60 MB", ours.peak_mb < 60)
        same = longer.peak_mb < 1.02 * ours.peak_mb
        show("peak memory, a log ten times as long", f"{longer.peak_mb:.1f} MB", "", "the same, within 2%", same)

    def two_messages(self) -> None:
        bundle, _ = self.init("split", "--dbc", SPLIT_DBC_PATH)
        drive, frames = source(open_bundle(bundle), None, DRIVE_S, split=True), self.sized(300_000)
        log = self.log([frame for frame in drive.frames if frame[1] in drive.wheel_keys], frames)
        times_s = [side.wall_s for side in self.scans(log, 3, bundle)]
        show_ratio(f"scan --csv, {frames:,} wheel frames, two messages", *times_s, "s", 5)

    def bus(self) -> None:
        """Always on the simulated car, with forty more messages."""
        clean = whole_bus(list(simulate_drive(SEED + 1, DRIVE_S).frames()))
        learnt, frames = self.log(clean, len(clean) // 2), self.sized(1_000_000)
        both, _ = self.init("both", "--dbc", DBC_PATH, learnt)
        section = open_bundle(both).section("bus") | {"speeds": []}
        write_bundle(alone := self.folder / "alone", {"bus": section}, {}, frozenset())
        time_process([HERE / "bus_baseline.py", learnt, rules := self.folder / "rules.json", "--learn"])
        log = self.log(whole_bus(source(open_bundle(both), None, DRIVE_S).frames), frames)
        ours, stock = self.scans(log, 3, both)
        show_ratio(f"scan --csv, {frames:,} frames, wheels and bus", ours.wall_s, stock.wall_s, "s", 3.5)
        show(
            "hours of that bus that one core scans in a day",
            f"{24 * frames / len(clean) * DRIVE_S / ours.wall_s:,.0f}",
            "",
        )
        commands = (["canwarden", "scan", log, "--bundle", alone], [HERE / "bus_baseline.py", log, rules])
        ours, stock = medians([tuple(map(time_process, commands)) for _ in range(3)])
        show_ratio("the bus detector alone, against a python-can loop", ours.wall_s, stock.wall_s, "s", 3)
        _, hour = self.init("hour", "--dbc", DBC_PATH, self.log(clean, self.sized(len(clean) * 3600 // DRIVE_S)))
        show(
            "peak memory of init on an hour of that bus",
            f"{hour.peak_mb:.0f} MB",
            "",
            "under 200 MB",
            hour.peak_mb < 200,
        )

    def paced(self) -> None:
        # What else the host runs changes both sides' times by the second, so they take short turns at one drive.
        frames = first_seconds(self.wheel_frames, PACED_S * self.scale)
        turns = [list(part) for _, part in groupby(frames, lambda frame: frame[0] // PACED_TURN_S)]
        with self.sides() as sides:
            ours, stock = zip(*([run(turn, paced=True) for run in sides] for turn in turns))
        rate_hz = sum(map(len, ours)) / (frames[-1][0] - frames[0][0])
        for name, times in (("median", 3), ("p99", 2.5)):
            figures = (spread(np.concatenate(side))[f"{name}_us"] for side in (ours, stock))
            show_ratio(f"one update, paced at {rate_hz:.0f} Hz, {name}", *figures, "us", times)

    def worst(self) -> None:
        updates = self.sized(1_000_000)
        with self.sides() as sides:
            ours, stock = (
                run(looped(self.wheel_frames, updates * len(self.drive.wheel_keys)), clock=time.thread_time_ns)
                for run in sides
            )
        cells = (f"{side.max():.0f} us" for side in (ours, stock))
        show(f"worst update in {updates:,}, thread CPU time", *cells, "under 1000 us", bool(ours.max() < 1000))

    def start(self) -> None:
        help_s = statistics.median(time_process(["canwarden", "--help"]).wall_s for _ in range(7))
        show("--help", f"{help_s:.3f} s", "", "under 0.15 s", help_s < 0.15)
        ours, stock = self.scans(self.log(self.wheel_frames, 4), 7)
        show_ratio("first verdict from a cold start", ours.wall_s, stock.wall_s, "s", 1)

    def beside(self) -> None:
        timed = TimedEngine(self.bundle)
        timed.time(self.wheel_frames)
        scored = accuracy(self.bundle, self.drive.wheels, timed)
        print(
            "\nOn the same wheel frames: {accuracy:.2%} of rows right, {caught} of {attacks} additive attacks caught, "
            "{false_alarms} false alarms.".format_map(scored)
        )
        for name, times_us in json.loads((self.folder / "keras.json").read_text()).items():
            calls = ", ".join(f"{us:,.0f} us by {way}" for way, us in times_us.items())
            print(f"One call of the published {name}, in Keras: {calls}.")


def main() -> None:
    parts = ("whole_process", "two_messages", "bus", "paced", "worst", "start")
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--bundle", type=Path, default=SHIPPED_PATH)
    parser.add_argument("--log", type=Path, help="a clean log of the bundle's car")
    parser.add_argument("--scale", type=float, default=1, help="of the number of frames, for a quick look")
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    options = parser.parse_args()
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # canwarden sets this for itself, so the baseline gets it too
    print(", ".join(f"{name} {value}" for name, value in machine().items()), end="\n\n")
    with tempfile.TemporaryDirectory() as scratch:
        race = Race(options, Path(scratch))
        # Both sides start from cached bytecode, as an ordinary installation does.
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
        os.environ["PYTHONPYCACHEPREFIX"] = str(race.folder / "bytecode")
        race.scans(race.log(race.wheel_frames, 4), 1)
        print("| Work | canwarden | baseline | Against the target | Met |\n|---|--:|--:|---|---|")
        for part in options.only:
            getattr(race, part)()
        race.beside()


if __name__ == "__main__":
    main()
