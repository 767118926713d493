"""Watch a saturated bus, and report lost frames, memory and CPU time.

    python benchmarks/soak.py BUNDLE --channel vcan0    # needs can-utils
    python benchmarks/soak.py BUNDLE --guest            # in the test rig's guest

BUNDLE is for the simulated car, best with both detectors. canplayer sends a simulated drive with an attack now and
then, and enough other frames to make 4,500 a second. The monitor has an ordinary user's receive queue.
"""

import argparse
import heapq
import os
import random
import shlex
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from canwarden.bench.evaluate_sources import Source
from canwarden.bench.inject import inject
from canwarden.bench.replay_drive import choose_attacks
from canwarden.bench.simulator import START_S, simulate_drive
from canwarden.edge.bundle import open_bundle
from canwarden.edge.clips import BEFORE_S
from canwarden.edge.trips import read_trips
from canwarden.firmware_interface.frames import Frame
from canwarden.firmware_interface.link_state import inspect_link
from canwarden.firmware_interface.logs import write_log

FRAMES_PER_S = 4500  # eight-byte frames at 500 kbit/s
MOST_MB, MOST_GROWTH_MB = 80, 2


def full_bus(bundle_path: Path, seconds: float) -> Iterator[Frame]:
    bundle, drive, rng = open_bundle(bundle_path), simulate_drive(1, seconds), random.Random(0)
    attacks = choose_attacks(Source("the drive", drive.frames), bundle, ["offset"], 0)[8::12]
    ours = list(inject(drive.frames(), attacks))
    keys = [key for key in range(0x300, 0x380) if key not in bundle.car_keys]
    count = round(FRAMES_PER_S * seconds) - len(ours)
    return heapq.merge(
        ours, ((START_S + seconds * n / count, rng.choice(keys), rng.randbytes(8)) for n in range(count))
    )


def status_mb(pid: int, field: str) -> float:
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field)) * 1024 / 1e6


def soak(bundle: Path, log: Path, channel: str, seconds: float) -> bool:
    trips, sizes_mb = log.with_name("trips"), []
    ordinary = ["setpriv", "--bounding-set=-net_admin"] if os.geteuid() == 0 else []
    run = [*ordinary, sys.executable, "-m", "canwarden", "run", "--bundle", bundle, "-c", channel, "--out", trips]
    with subprocess.Popen(run, stderr=log.with_name("run.txt").open("w")) as monitor:
        while monitor.poll() is None and not any(trips.glob("*/*")):
            time.sleep(0.1)
        started_s = time.monotonic()
        with subprocess.Popen(["canplayer", "-I", log, f"{channel}=can0"]) as player:
            while player.poll() is None:
                sizes_mb.append(status_mb(monitor.pid, "VmRSS"))
                time.sleep(1)
        elapsed_s, peak_mb = time.monotonic() - started_s, status_mb(monitor.pid, "VmHWM")
        monitor.terminate()
        usage = os.wait4(monitor.pid, 0)[2]
    (trip,) = read_trips(trips)
    settled_mb = sizes_mb[min(round(3 * BEFORE_S), len(sizes_mb) - 1) :]  # the clips' memory has filled by then
    figures = {
        "detectors": " and ".join(open_bundle(bundle).detectors),
        "frames sent": f"{round(FRAMES_PER_S * seconds)} in {elapsed_s:.0f} s",
        "frames received": trip.total("frames"),
        "frames of ours lost": trip.total("dropped_ours"),
        "other frames lost": trip.total("dropped") - trip.total("dropped_ours"),
        "updates late": f"{trip.total('late')} of {trip.total('updates')}",
        "alarms, clips": f"{len(trip.alarms)}, {len(trip.clips)}",
        "memory once settled, at the end, at its peak": f"{settled_mb[0]:.1f}, {settled_mb[-1]:.1f}, {peak_mb:.1f} MB",
        "share of one core": f"{(usage.ru_utime + usage.ru_stime) / elapsed_s:.0%}",
    }
    print("\n".join(f"{name}: {value}" for name, value in figures.items()))
    flat = settled_mb[-1] - settled_mb[0] < MOST_GROWTH_MB
    return trip.stopped_cleanly and not trip.total("dropped_ours") and peak_mb < MOST_MB and flat


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("bundle", type=Path)
    parser.add_argument("--channel", default="vcan0", help="a vcan link")
    parser.add_argument("--guest", action="store_true")
    parser.add_argument("--seconds", type=float, default=600)
    parser.add_argument("--log", type=Path, help=argparse.SUPPRESS)  # how the host hands its log to the guest
    options = parser.parse_args()
    bundle = options.bundle.resolve()
    if options.log:
        return not soak(bundle, options.log, options.channel, options.seconds)
    if not (options.guest or ((state := inspect_link(options.channel)) and state.virtual)):
        parser.error(f"{options.channel} is not a vcan link, and this would flood it")
    with tempfile.TemporaryDirectory() as folder:
        write_log(log := Path(folder) / "full.log", full_bus(bundle, options.seconds))
        if not options.guest:
            return not soak(bundle, log, options.channel, options.seconds)
        sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))
        from rig import Guest

        with Guest(folder) as guest:
            command = ["python", Path(__file__).resolve(), bundle, "--log", log, "--seconds", options.seconds]
            done = guest.run(shlex.join(map(str, command)), check=False, timeout_s=3 * options.seconds + 200)
        print(done.stdout, end="")
        return done.returncode


if __name__ == "__main__":
    sys.exit(main())
