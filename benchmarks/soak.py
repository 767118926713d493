"""Watch a saturated bus, and report lost frames, memory and CPU time.

    python benchmarks/soak.py BUNDLE --channel vcan0    # needs can-utils
    python benchmarks/soak.py BUNDLE --guest            # in the test rig's guest

BUNDLE is for the simulated car, best with both detectors. canplayer sends a simulated drive with an attack now and
then, and the kernel adds enough other frames to make 4,500 a second.
The monitor has an ordinary user's receive queue.
"""

import argparse
import math
import os
import shlex
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import can

from canwarden.bench.evaluate_sources import Source
from canwarden.bench.inject import inject
from canwarden.bench.replay_drive import choose_attacks
from canwarden.bench.simulator import simulate_drive
from canwarden.edge.bundle import open_bundle
from canwarden.edge.clips import BEFORE_S
from canwarden.edge.trips import read_trips
from canwarden.firmware_interface.frames import Frame
from canwarden.firmware_interface.link_state import inspect_link
from canwarden.firmware_interface.logs import write_log

FRAMES_PER_S = 4500  # eight-byte frames at 500 kbit/s
MOST_FILLERS = 100
MOST_MB, MOST_GROWTH_MB = 80, 2


def attacked_drive(bundle_path: Path, seconds: float) -> Iterator[Frame]:
    drive = simulate_drive(1, seconds)
    attacks = choose_attacks(Source("the drive", drive.frames), open_bundle(bundle_path), ["offset"], 0)[8::12]
    return inject(drive.frames(), attacks)


def fill(bus: can.BusABC, tasks: list[can.CyclicSendTaskABC], frames_per_s: float) -> None:
    """Add messages of 100 Hz until the bus is full. The kernel sends them, and a slow one sends each less often."""
    missing = math.ceil((FRAMES_PER_S - frames_per_s) / 100)
    for _ in range(min(missing, MOST_FILLERS - len(tasks))):
        message = can.Message(arbitration_id=0x300 + len(tasks), is_extended_id=False, data=os.urandom(8))
        tasks.append(bus.send_periodic(message, 0.01))
    if frames_per_s > 1.1 * FRAMES_PER_S:
        tasks.pop().stop()


def status_mb(pid: int, field: str) -> float:
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field)) * 1024 / 1e6


def soak(bundle: Path, log: Path, channel: str) -> bool:
    trips, sizes_mb = log.with_name("trips"), []
    ordinary = ["setpriv", "--bounding-set=-net_admin"] if os.geteuid() == 0 else []
    run = [*ordinary, sys.executable, "-m", "canwarden", "run", "--bundle", bundle, "-c", channel, "--out", trips]
    with subprocess.Popen(run, stderr=log.with_name("run.txt").open("w")) as monitor:
        while not any(trips.glob("*/*")):
            if monitor.poll() is not None:
                sys.exit(log.with_name("run.txt").read_text())
            time.sleep(0.1)
        started_s = time.monotonic()
        first = before = inspect_link(channel).rx_frames
        with (
            can.Bus(channel, "socketcan", can_filters=[{"can_id": 0x7FF, "can_mask": 0x7FF}]) as bus,
            subprocess.Popen(["canplayer", "-g", "3", "-I", log, f"{channel}=can0"]) as player,
        ):
            fill(bus, tasks := [], 300)
            while player.poll() is None:
                sizes_mb.append(status_mb(monitor.pid, "VmRSS"))
                slept_from_s = time.monotonic()
                time.sleep(1)
                count = inspect_link(channel).rx_frames
                fill(bus, tasks, (count - before) / (time.monotonic() - slept_from_s))
                before = count
        sent = inspect_link(channel).rx_frames - first
        elapsed_s, peak_mb = time.monotonic() - started_s, status_mb(monitor.pid, "VmHWM")
        monitor.terminate()
        usage = os.wait4(monitor.pid, 0)[2]
    (trip,) = read_trips(trips)
    settled_mb = sizes_mb[min(round(3 * BEFORE_S), len(sizes_mb) - 1) :]  # the clips' memory has filled by then
    figures = {
        "detectors": " and ".join(open_bundle(bundle).detectors),
        "frames sent": f"{sent} in {elapsed_s:.0f} s, {sent / elapsed_s:.0f} a second",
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
    full = sent / elapsed_s >= FRAMES_PER_S
    return full and trip.stopped_cleanly and not trip.total("dropped_ours") and peak_mb < MOST_MB and flat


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
        return not soak(bundle, options.log, options.channel)
    if not (options.guest or ((state := inspect_link(options.channel)) and state.virtual)):
        parser.error(f"{options.channel} is not a vcan link, and this would flood it")
    with tempfile.TemporaryDirectory() as folder:
        write_log(log := Path(folder) / "full.log", attacked_drive(bundle, options.seconds))
        if not options.guest:
            return not soak(bundle, log, options.channel)
        sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))
        from rig import Guest

        with Guest(folder) as guest:
            command = ["python", Path(__file__).resolve(), bundle, "--log", log]
            done = guest.run(shlex.join(map(str, command)), check=False, timeout_s=3 * options.seconds + 200)
        print(done.stdout, end="")
        return done.returncode


if __name__ == "__main__":
    sys.exit(main())
