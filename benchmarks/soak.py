"""Watch a saturated bus, and report lost frames, memory and CPU time.

    python benchmarks/soak.py BUNDLE --channel vcan0    # a vcan link of this machine
    python benchmarks/soak.py BUNDLE --guest            # vcan in the test rig's guest
    python benchmarks/soak.py BUNDLE --slcan            # the tests' serial peer, on a pty

BUNDLE is for the simulated car, best with wheels and signals; a copy of it gains a bus detector for this traffic. The
bus has a simulated drive with an attack now and then, and enough other frames to make 4,500 a second. On vcan the
monitor has an ordinary user's receive queue.
"""

import argparse
import math
import os
import shlex
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import can

from canwarden.bench.attacks.inject import inject
from canwarden.bench.attacks.sources import Source
from canwarden.bench.rig.replay_drive import choose_attacks
from canwarden.bench.sim.drive import simulate_drive
from canwarden.calibrate.bus.learner import BusLearner
from canwarden.edge.bundle import open_bundle, write_bundle
from canwarden.edge.live.clips import BEFORE_S
from canwarden.edge.trips import read_trips
from canwarden.firmware_interface.links.slcan import frame_line
from canwarden.firmware_interface.links.state import inspect_link
from canwarden.firmware_interface.logs.reader import read_log, write_log

TESTS = Path(__file__).resolve().parents[1] / "tests/support"
FRAMES_PER_S, DRIVE_FRAMES_PER_S = 4500, 300  # the first is eight-byte frames at 500 kbit/s
FILLER_KEY, MOST_FILLERS = 0x300, 60
SLCAN_FILLERS = FRAMES_PER_S // DRIVE_FRAMES_PER_S  # after each frame; the surplus makes up for the player's stalls
MOST_MB, MOST_GROWTH_MB = 80, 2

Sender = Callable[[], Iterator[int]]  # about once a second, the count of frames sent so far


def send_on_vcan(log: Path, channel: str) -> Iterator[int]:
    """The kernel sends the other frames, as messages of 100 Hz. A slow one needs more of them to fill the bus."""
    first = before = inspect_link(channel).rx_frames
    tasks, frames_per_s = [], DRIVE_FRAMES_PER_S
    with (
        can.Bus(channel, "socketcan", can_filters=[{"can_id": 0x7FF, "can_mask": 0x7FF}]) as bus,
        subprocess.Popen([sys.executable, TESTS / "live_player.py", log, channel]) as player,
    ):
        while player.poll() is None:
            for _ in range(min(math.ceil((FRAMES_PER_S - frames_per_s) / 100), MOST_FILLERS - len(tasks))):
                message = can.Message(arbitration_id=FILLER_KEY + len(tasks), is_extended_id=False, data=os.urandom(8))
                tasks.append(bus.send_periodic(message, 0.01))
            if frames_per_s > 1.1 * FRAMES_PER_S:
                tasks.pop().stop()
            from_s = time.monotonic()
            time.sleep(1)
            count = inspect_link(channel).rx_frames
            frames_per_s, before = (count - before) / (time.monotonic() - from_s), count
            yield count - first
    yield inspect_link(channel).rx_frames - first


def send_on_slcan(log: Path, deliver: Callable[[bytes], object]) -> Iterator[int]:
    from live_player import paced

    each = SLCAN_FILLERS + 1
    others = b"".join(frame_line(FILLER_KEY + number, os.urandom(8)) for number in range(each - 1))
    for count, frame in enumerate(paced(read_log(log)), 1):
        deliver(frame_line(*frame) + others)
        if count % DRIVE_FRAMES_PER_S == 0:
            yield count * each
    yield count * each


def with_bus_detector(bundle: Path, out: Path, slcan: bool) -> Path:
    frames = list(simulate_drive(2, 20).frames())
    if slcan:
        times_s, fillers = [frame[0] for frame in frames], SLCAN_FILLERS
    else:
        times_s, fillers = [frames[0][0] + step / 100 for step in range(2000)], MOST_FILLERS
    frames += [(time_s, FILLER_KEY + number, bytes(8)) for time_s in times_s for number in range(fillers)]
    learner, car = BusLearner(), open_bundle(bundle)
    learner.add_log(sorted(frames))
    return write_bundle(out, car.detectors | {"bus": learner.section()}, car.files, car.car_keys).path


def status_mb(pid: int, field: str) -> float:
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field)) * 1024 / 1e6


def soak(bundle: Path, link_options: list[str], send: Sender, folder: Path) -> bool:
    trips, said = folder / "trips", folder / "run.txt"
    ordinary = ["setpriv", "--bounding-set=-net_admin"] if os.geteuid() == 0 else []
    run = [*ordinary, sys.executable, "-m", "canwarden", "run", "--bundle", bundle, *link_options, "--out", trips]
    with said.open("w") as file, subprocess.Popen(run, stderr=file) as monitor:
        while "watching" not in said.read_text():
            if monitor.poll() is not None:
                sys.exit(said.read_text())
            time.sleep(0.1)
        time.sleep(1)
        started_s = time.monotonic()
        counts, sizes_mb = zip(*((count, status_mb(monitor.pid, "VmRSS")) for count in send()))
        sent, elapsed_s, peak_mb = counts[-1], time.monotonic() - started_s, status_mb(monitor.pid, "VmHWM")
        time.sleep(1)
        monitor.terminate()
        usage = os.wait4(monitor.pid, 0)[2]
    (trip,) = read_trips(trips)
    settled_mb = sizes_mb[min(round(3 * BEFORE_S), len(sizes_mb) - 1) :]  # the clips' memory has filled by then
    lost, uncounted = trip.total("dropped_ours"), sent - trip.total("frames") - trip.total("dropped")
    figures = {
        "detectors": " and ".join(open_bundle(bundle).detectors),
        "frames sent": f"{sent} in {elapsed_s:.0f} s, {sent / elapsed_s:.0f} a second",
        "frames lost: ours, others, uncounted": f"{lost}, {trip.total('dropped') - lost}, {uncounted}",
        "updates late": f"{trip.total('late')} of {trip.total('updates')}",
        "alarms, clips": f"{len(trip.alarms)}, {len(trip.clips)}",
        "memory each minute, MB": " ".join(f"{size_mb:.1f}" for size_mb in sizes_mb[::60]),
        "memory once settled, at the end, at its peak": f"{settled_mb[0]:.1f}, {settled_mb[-1]:.1f}, {peak_mb:.1f} MB",
        "share of one core": f"{(usage.ru_utime + usage.ru_stime) / elapsed_s:.0%}",
    }
    print("\n".join(f"{name}: {value}" for name, value in figures.items()))
    full, flat = sent / elapsed_s >= FRAMES_PER_S, settled_mb[-1] - settled_mb[0] < MOST_GROWTH_MB
    return full and flat and trip.stopped_cleanly and not (lost or uncounted) and peak_mb < MOST_MB


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("bundle", type=Path)
    parser.add_argument("--channel", default="vcan0")
    parser.add_argument("--guest", action="store_true")
    parser.add_argument("--slcan", action="store_true")
    parser.add_argument("--seconds", type=float, default=600)
    options = parser.parse_args()
    bundle = options.bundle.resolve()
    sys.path.insert(0, str(TESTS))
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        if options.guest:
            from rig import Guest

            # The files go to the guest's memory, because a sync to the host's disk freezes the whole guest.
            command = shlex.join(map(str, ["python", Path(__file__).resolve(), bundle, "--seconds", options.seconds]))
            with Guest(folder) as guest:
                done = guest.run(f"TMPDIR=/run {command}", check=False, timeout_s=3 * options.seconds + 200)
            print(done.stdout, end="")
            return done.returncode
        if not (options.slcan or ((state := inspect_link(options.channel)) and state.virtual)):
            parser.error(f"{options.channel} is not a vcan link, and this would flood it")
        drive = simulate_drive(1, options.seconds)
        attacks = choose_attacks(Source("the drive", drive.frames), open_bundle(bundle), ["offset"], 0)[8::12]
        write_log(log := folder / "drive.log", inject(drive.frames(), attacks))
        bundle = with_bus_detector(bundle, folder / "bundle", options.slcan)
        if not options.slcan:
            return not soak(bundle, ["-c", options.channel], partial(send_on_vcan, log, options.channel), folder)
        from live_tools import Adapter

        with Adapter(folder / "tty") as adapter:
            link_options = ["-i", "slcan", "-c", str(adapter.port), "-b", "500000"]
            return not soak(bundle, link_options, partial(send_on_slcan, log, adapter.deliver), folder)


if __name__ == "__main__":
    sys.exit(main())
