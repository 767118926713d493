"""How fast each log format is read, beside python-can's reader where that has one.

    python benchmarks/speed_formats.py

The log is a simulated whole bus. `watched` asks only for the frames that the shipped bundle uses, as `scan` does.
"""

import argparse
import sys
import tempfile
import time
from collections import deque
from importlib.util import find_spec
from pathlib import Path

import can
from speed_logs import looped, source, whole_bus

from canwarden.edge.bundle import SHIPPED_PATH, open_bundle
from canwarden.firmware_interface.logs.reader import read_log

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests/support"))
from log_writers import WRITERS


def cpu_s(read) -> float:
    times_s = []
    for _ in range(3):
        start_s = time.process_time()
        deque(read(), 0)
        times_s.append(time.process_time() - start_s)
    return min(times_s)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*", default=list(WRITERS), help=f"of {', '.join(WRITERS)}")
    parser.add_argument("--frames", type=int, default=100_000)
    options = parser.parse_args()
    drive = source(open_bundle(SHIPPED_PATH), None, 60)
    frames = list(looped(whole_bus(drive.frames), options.frames))
    print(f"{'CPU us a frame':32}{'watched':>9}{'all':>9}{'python-can':>12}")
    with tempfile.TemporaryDirectory() as scratch:
        for name in options.names:
            if name.endswith(".mf4") and not find_spec("asammdf"):
                continue
            path = Path(scratch, name)
            WRITERS[name](path, frames)
            reads = [lambda: read_log(path, drive.keys), lambda: read_log(path)]  # noqa: B023
            if name.startswith("python-can"):
                reads.append(lambda: can.LogReader(path))  # noqa: B023
            cells = (f"{1e6 * cpu_s(read) / len(frames):{width}.2f}" for read, width in zip(reads, (9, 9, 12)))
            print(f"{name:32}{''.join(cells)}", flush=True)


if __name__ == "__main__":
    main()
