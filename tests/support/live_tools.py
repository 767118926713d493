"""What the live tests share: drives, a monitor in a process of its own, and a serial peer that acts like an adapter."""

import csv
import json
import os
import pty
import select
import shlex
import socketserver
import subprocess
import sys
import threading
import tty
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

import can  # noqa: F401  (loaded whole here, before a verb that runs in this process can leave MF4 out of it)
from live_player import paced
from rig import PATIENCE_S, wait_for

from canwarden.bench.attacks.inject import Attack, inject, wheel_targets
from canwarden.bench.sim.drive import START_S, simulate_drive
from canwarden.edge.bundle import SHIPPED_PATH, open_bundle
from canwarden.edge.trips import read_trips
from canwarden.edge.wheels.config import WheelConfig

PLAYER = Path(__file__).with_name("live_player.py")
CONFIG = WheelConfig.from_json(open_bundle(SHIPPED_PATH).section("wheels"))
WHEEL_KEY = CONFIG.wheels[0].key


@cache
def clean_drive(seconds=300):
    """Wheel frames alone, on a motorway."""
    drive = simulate_drive(3, seconds, "motorway")
    return [frame for frame in drive.frames() if frame[1] == WHEEL_KEY]


def lie(start_s, end_s, config=CONFIG):
    """The front left wheel reads 12 km/h too high."""
    return Attack(kind="offset", start_s=start_s, end_s=end_s, targets=(wheel_targets(config)[0],), sizes=(12,))


def attacked_drive(seconds=4):
    """The whole bus, with a lie from 1.5 s until 1.5 s before the end."""
    frames = simulate_drive(3, seconds, "motorway").frames()
    return list(inject(frames, [lie(START_S + 1.5, START_S + seconds - 1.5)]))


def whole_lines(path):
    return path.read_text().split("\n")[:-1] if path.exists() else []


def read_rows(path):
    return list(csv.DictReader(whole_lines(path)))


def verdicts(rows):
    return [(row["state"], row["fl"], row["fr"], row["rl"], row["rr"]) for row in rows if row["state"] != "stale"]


def scan_rows(canwarden, log, bundle=SHIPPED_PATH):
    canwarden("scan", log, "--bundle", bundle, "--csv", out := log.with_suffix(".scan.csv"))
    return read_rows(out)


class Monitor:
    """`canwarden run`, or another verb, in a guest or on the host. Its files are in `folder`."""

    def __init__(self, folder, *options, guest=None, bundle=SHIPPED_PATH, prefix=(), command=None):
        self.folder, self.guest = folder, guest
        folder.mkdir(exist_ok=True)
        outputs = ["--csv", "rows.csv", "--events", "events.jsonl", "--out", "trips"]
        command = [*(command or ["run", "--bundle", bundle, *outputs]), *options]
        command = shlex.join(map(str, [*prefix, sys.executable, "-m", "canwarden", *command]))
        self._shell(
            f"(sh -c 'echo $$ >pid; exec \"$@\"' - {command} >log 2>&1; echo $? >status) >/dev/null 2>&1 &", "+e"
        )
        self.wait(lambda: "watching" in self.log or "recording" in self.log or "listening" in self.log, "its start")

    def _shell(self, script, flags="-e"):
        script = f"cd {shlex.quote(str(self.folder))}; set {flags}; {script}"
        return self.guest.run(script) if self.guest else subprocess.run(script, shell=True, check=True)

    @property
    def log(self):
        return "\n".join(whole_lines(self.folder / "log"))

    @property
    def status(self):
        return next(map(int, whole_lines(self.folder / "status")), None)

    @property
    def rows(self):
        return read_rows(self.folder / "rows.csv")

    @property
    def trip(self):
        return read_trips(self.folder / "trips")[-1]

    def events(self, kind=None, event=None, detector=None):
        wanted = {"kind": kind, "event": event, "detector": detector}
        found = map(json.loads, whole_lines(self.folder / "events.jsonl"))
        return [one for one in found if all(value in (None, one[name]) for name, value in wanted.items())]

    def wait(self, condition, what):
        def alive_and_true():
            ended = self.status is not None
            value = condition()
            assert value or not ended, f"it ended with {self.status} before {what}:\n{self.log}"
            return value

        return wait_for(alive_and_true, what)

    def wait_event(self, kind, event, detector=None, count=1):
        self.wait(lambda: len(self.events(kind, event, detector)) >= count, f"{kind} {event}")
        return self.events(kind, event, detector)[count - 1]

    def wait_ok(self, count=30):
        """Wait for that many more rows that are ok."""
        before = len(self.rows)
        self.wait(lambda: sum(row["state"] == "ok" for row in self.rows[before:]) >= count, "ok rows")

    def wait_updates(self, count):
        self.wait(lambda: len(verdicts(self.rows)) >= count, f"{count} updates")

    def signal(self, name):
        self._shell(f"kill -{name} $(cat pid)")

    def ended(self):
        wait_for(lambda: self.status is not None, "its end")
        assert "Traceback" not in self.log
        return self.status

    def stop(self):
        """SIGTERM must end it with status 0."""
        assert self.status is None, self.log
        self.signal("TERM")
        assert self.ended() == 0, self.log

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if self.status is None:
            self._shell("kill -KILL $(cat pid) || true")


class Dialect(NamedTuple):
    version: bytes
    has_l: bool = False
    has_m1: bool = False
    m1_holds: bool = False  # through O
    accepted: bytes = b"\r"
    refused: bytes = b"\a"


FIRMWARES = {
    # src/slcan.c, and can_enable in src/can.c, of normaldotcom/canable2-fw
    "stock canable": Dialect(b"1371d05 github.com/normaldotcom/canable2.git", has_m1=True, accepted=b"", refused=b""),
    # Firmware/Slcan/control.c of Elmue/CANable-2.5-firmware-Slcan-and-Candlelight
    "canable 2.5": Dialect(
        b"+Board: Multiboard\tMCU: STM32G431\tDevID: 1128\tFirmware: 2427156\tSlcan: 105\tClock: 160\tChannels: 1"
        b"\tQuartz: No\tLimits: 512,256,128,128,32,32,16,16\tHAL: 1.2.5\tSerial: 208A347D4B45",
        has_m1=True,
        m1_holds=True,
    ),
    # Source/App/slcan.c and Source/Bsp/can.c of WeActStudio/WeActStudio.USB2CANFDV1.SLCAN_Firmware
    "weact": Dialect(b"WeAct Studio V1.0.0.6_00000000", has_m1=True, m1_holds=True),
    "lawicel": Dialect(b"V1013", has_l=True),
    # Made up, for firmware that we have not met.
    "stock canable with answers": Dialect(b"1371d05 github.com/someone/canable2.git", has_m1=True),
    "mute": Dialect(b"", has_m1=True, accepted=b"", refused=b""),
    "mute with L": Dialect(b"", has_l=True, accepted=b"", refused=b""),
}


class Adapter:
    """An slcan adapter on a pty, reached by the name `port`."""

    def __init__(self, port, firmware="canable 2.5", bus_rate_code=b"S6"):
        self.port, self.firmware, self._bus_rate_code = port, firmware, bus_rate_code
        self.commands, self.sent = [], []
        self.open = self.silent = self.ever_acknowledged = False
        self.peer = None  # another adapter on the same bus
        self.stuck = threading.Lock()  # while a test holds it, the adapter takes nothing in
        self.rate_code = None
        self._ours, self._theirs = pty.openpty()
        tty.setraw(self._theirs)
        os.set_blocking(self._ours, False)
        port.unlink(missing_ok=True)
        port.symlink_to(os.ttyname(self._theirs))
        self._unplugged = threading.Event()
        self._threads = []
        self._start(self._serve)

    def _start(self, work):
        self._threads.append(threading.Thread(target=work, daemon=True))
        self._threads[-1].start()

    def _serve(self):
        rest = b""
        while not self._unplugged.is_set():
            if select.select([self._ours], [], [], 0.05)[0]:
                *lines, rest = (rest + os.read(self._ours, 4096)).split(b"\r")
                with self.stuck:
                    self._write(b"".join(map(self._obey, lines)))

    def _obey(self, line):
        firmware = FIRMWARES[self.firmware]
        if line[:1] in (b"t", b"T") and self.open and not self.silent:
            self.sent.append(line)
            if self.peer:
                self.peer.deliver(line + b"\r")
            return firmware.accepted and (b"z\r" if firmware.has_l else b"\r")
        self.commands.append(line)
        if line == b"V" and firmware.version:
            return firmware.version + b"\r"
        if line == b"C":
            was_open, self.open = self.open, False
            if self.firmware == "canable 2.5":  # it forgets the mode, and never answers this one
                self.silent = False
                return b""
            return firmware.accepted if was_open else firmware.refused
        if self.open:
            return firmware.refused
        if line[:1] in b"Ss":
            self.rate_code = line
        elif line in (b"M0", b"M1") and firmware.has_m1:
            self.silent = line == b"M1"
        elif line == b"O" or (line == b"L" and firmware.has_l):
            self.silent = line == b"L" or (self.silent and firmware.m1_holds)
            self.ever_acknowledged |= not self.silent
            self.open = True
        elif line[:1] not in b"Yy":
            return firmware.refused
        return firmware.accepted

    def _write(self, data):
        while data and not self._unplugged.is_set():
            if select.select([], [self._ours], [], 0.05)[1]:
                data = data[os.write(self._ours, data) :]

    def deliver(self, data):
        if self.open and self.rate_code == self._bus_rate_code:
            self._write(data)

    def play(self, frames, batch=1):
        """At true pace. With `batch`, that many frames come together, as they do over USB."""
        lines = []
        for key, payload in paced(frames):
            if self._unplugged.is_set():
                return
            lines.append(b"t%03X%d%s\r" % (key, len(payload), payload.hex().upper().encode()))
            if len(lines) == batch:
                self.deliver(b"".join(lines))
                lines = []
        self.deliver(b"".join(lines))

    def keep_playing(self, frames, batch=1):
        self._start(lambda: self.play(frames, batch))

    def wait_open(self):
        wait_for(lambda: self.open, "the adapter to be opened")

    def wait_closed(self):
        wait_for(lambda: not self.open, "the adapter to be closed")

    def unplug(self):
        if not self._unplugged.is_set():
            self._unplugged.set()
            for thread in self._threads:
                thread.join(PATIENCE_S)
            self.port.unlink()
            os.close(self._ours)
            os.close(self._theirs)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.unplug()


@contextmanager
def serial_server(port):
    """The URL of a serial port behind a socket."""

    class Bridge(socketserver.BaseRequestHandler):
        def handle(self):
            with open(os.open(port, os.O_RDWR | os.O_NOCTTY), "r+b", buffering=0) as line, suppress(ConnectionError):
                while True:
                    if self.request not in select.select([self.request, line], [], [])[0]:
                        self.request.sendall(line.read(4096))
                    elif not line.write(self.request.recv(4096)):
                        return

    with socketserver.TCPServer(("127.0.0.1", 0), Bridge) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield "socket://{}:{}".format(*server.server_address)
        server.shutdown()
