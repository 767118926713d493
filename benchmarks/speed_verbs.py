"""The wall time and peak memory of each verb and of the Python API, as whole processes, on drives of three lengths.

    python benchmarks/speed_verbs.py [--only scan api]

The drives are simulated, of a random car with a message for each axle. Verbs that run at a bus's own pace are timed
by soak.py and `canwarden bench`, and training by the command itself. The baseline needs the [train] extra.
"""

import argparse
import os
import shutil
import tempfile
from pathlib import Path

from canwarden.bench.profile.timing import time_process
from canwarden.edge.bundle import open_bundle

HERE = Path(__file__).resolve().parent
API = """
from pathlib import Path
from canwarden import Monitor, read_log
monitor = Monitor("car")
frames = read_log(Path("forged.log"), monitor.keys)
"""
SCRIPTS = {
    "api_scan.py": API + "for verdict in monitor.scan(frames): pass",
    "api_feed.py": API + "for frame in frames: monitor.feed(*frame)",
}
# In order, since each may read what an earlier one wrote.
BY_LENGTH = {
    "simulate": "simulate --out drive.log --dbc-out car.dbc --random-car --split --rate 100 {options}",
    "init": "init --dbc car.dbc drive.log --out car",
    "inject": "inject drive.log --bundle car --out forged.log",
    "scan": "scan forged.log --bundle car",
    "scan --csv --events": "scan forged.log --bundle car --csv rows.csv --events events.jsonl",
    "baseline, with CSV": None,
    "scan --report": "scan forged.log --bundle car --report report.html",
    "scan, four logs": "scan four --bundle car --csv results",
    "api Monitor.scan": "api_scan.py",
    "api Monitor.feed": "api_feed.py",
    "evaluate --labels": "evaluate forged.log --bundle car --labels forged.labels.csv",
    "evaluate, every kind": "evaluate drive.log --bundle car",
    "attack": "attack drive.log --bundle car --method search --budget 2",
    "profile": "profile drive.log --bundle car --paced-seconds 1",
}
ONCE = ("--help", "boards", "info car", "verify car", "demo --out demo")
ALWAYS = ("simulate", "init", "inject")


def command(line: str | None, model: Path) -> list:
    if line is None:
        names = [spec["name"] for spec in open_bundle(Path("car")).section("wheels")["wheels"]]
        return [HERE / "baseline.py", "forged.log", "car/wheels.dbc", model, "stock.csv", 1, *names]
    if line.startswith("scan four"):
        Path("four").mkdir()
        for number in range(4):
            shutil.copy("forged.log", f"four/{number}.log")
    return [line] if line in SCRIPTS else ["canwarden", *line.split()]


def cell(arguments: list) -> str:
    return "{:.2f} s, {:.0f} MB".format(*time_process(arguments))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--only", nargs="+", help="first words of the rows")
    parser.add_argument("--seconds", nargs="+", type=int, default=[30, 300, 3000])
    parser.add_argument("--seed", type=int, default=77)
    options = parser.parse_args()
    wanted = [*ALWAYS, *options.only] if options.only else [""]
    rows = {name: [] for name in BY_LENGTH if name.startswith(tuple(wanted))}
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    with tempfile.TemporaryDirectory() as scratch:
        os.environ.update(OPENBLAS_NUM_THREADS="1", PYTHONPYCACHEPREFIX=f"{scratch}/bytecode")
        model = Path(scratch, "baseline.tflite")
        if "baseline, with CSV" in rows:
            time_process([HERE / "baseline_models.py", model, Path(scratch, "keras.json")])
        # The first round only fills the bytecode cache.
        for seconds in [min(options.seconds), *options.seconds]:
            os.chdir(tempfile.mkdtemp(dir=scratch))
            for name, text in SCRIPTS.items():
                Path(name).write_text(text)
            for name, cells in rows.items():
                line = BY_LENGTH[name] and BY_LENGTH[name].format(options=f"--seed {options.seed} --seconds {seconds}")
                cells.append(cell(command(line, model)))
        print(f"| Work | {' | '.join(f'{seconds:,} s' for seconds in options.seconds)} |")
        print("|---" + "|--:" * len(options.seconds) + "|")
        for name, cells in rows.items():
            print(f"| {name} | {' | '.join(cells[1:])} |")
        for line in ONCE:
            cell(command(line, model))
            shutil.rmtree("demo", ignore_errors=True)
            print(f"{line.split()[0]}: {cell(command(line, model))}")
        os.chdir(HERE)


if __name__ == "__main__":
    main()
