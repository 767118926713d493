"""`run`, `record`, `replay` and `bench` on a real kernel's SocketCAN. All tests share one guest."""

import json
import re
import subprocess
import sys
from itertools import count, takewhile

import pytest
from live_tools import (
    PLAYER,
    WHEEL_KEY,
    Monitor,
    attacked_drive,
    clean_drive,
    lie,
    read_rows,
    scan_rows,
    verdicts,
    whole_lines,
)
from rig import DEBIAN, Guest, wait_for

from canwarden.bench.attacks.inject import inject
from canwarden.bench.sim.drive import DBC_PATH as CAR_DBC_PATH
from canwarden.edge.bundle import SHIPPED_PATH, open_bundle
from canwarden.edge.trips import read_trips
from canwarden.edge.wheels.config import WheelConfig
from canwarden.firmware_interface.logs.reader import read_log, write_log
from canwarden.firmware_interface.verdict_frame import DBC_PATH, unpack_verdict

NUMBERS = count(1)
# Without this capability the receive queue is as short as an ordinary user's.
SHORT_QUEUE = ["setpriv", "--bounding-set=-net_admin"]
MULTIPLEXED_DBC = """VERSION ""
BU_: ABS
BO_ 291 WHEELS: 8 ABS
 SG_ PAGE M : 0|8@1+ (1,0) [0|255] "" ABS
 SG_ WHEEL_SPEED_FL m1 : 8|14@1+ (0.02,0) [0|300] "km/h" ABS
 SG_ WHEEL_SPEED_FR m1 : 22|14@1+ (0.02,0) [0|300] "km/h" ABS
 SG_ WHEEL_SPEED_RL m1 : 36|14@1+ (0.02,0) [0|300] "km/h" ABS
 SG_ WHEEL_SPEED_RR m1 : 50|14@1+ (0.02,0) [0|300] "km/h" ABS
VAL_ 291 WHEEL_SPEED_FL 0 "standing" 16383 "not available" ;
"""
COUNT_ERRORS = """
import subprocess, sys
from canwarden.firmware_interface.links.link import LinkRequest, LinkSettings, open_link

for count in (0, 1, 2, 600):
    settings = LinkSettings(interface="socketcan", channel=sys.argv[1])
    with open_link(LinkRequest(settings=settings, keys=range(count))) as link:
        subprocess.run(["cansend", sys.argv[1], "20000088#0000040000000000"], check=True)
        link.read(0)
        print(link.counts["error_frames"])
"""
SLCAND = """
import os, pathlib, subprocess
from live_tools import Adapter
from canwarden.firmware_interface.links.link import CannotListenOnly, LinkRequest, LinkSettings, open_link

with Adapter(pathlib.Path("/run/tty"), "lawicel") as adapter:
    subprocess.run(["slcand", "-o", "-s6", os.readlink(adapter.port), "sl0"], check=True)
    subprocess.run("until ip link set sl0 up type can listen-only on 2>/dev/null; do sleep 0.1; done", shell=True)
    for bitrate in (None, 500000):
        try:
            open_link(LinkRequest(settings=LinkSettings(interface="socketcan", channel="sl0", bitrate=bitrate))).close()
        except CannotListenOnly as error:
            print(error)
        adapter.wait_open()
        print("acknowledges:", not adapter.silent)
"""


@pytest.fixture(scope="module")
def guest(tmp_path_factory):
    with Guest(tmp_path_factory.mktemp("guest")) as guest:
        write_log(guest.folder / "clean.log", clean_drive())
        yield guest


class Bus:
    """A vcan link of one test's own, with a folder for its files."""

    def __init__(self, guest):
        self.guest, self.name = guest, f"bus{next(NUMBERS)}"
        self.folder = guest.folder / self.name
        self.folder.mkdir()

    def run(self, script, **options):
        return self.guest.run(f"cd {self.name}; BUS={self.name}; {script}", **options)

    def create(self, suffix=""):
        self.run(f"ip link add ${{BUS}}{suffix} type vcan; ip link set ${{BUS}}{suffix} up")
        return self.name + suffix

    def start(self, command):
        self.run(f"{command} & echo $! >>helpers")

    def drive(self, log="../clean.log"):
        self.start(f"python -S {PLAYER} {log} $BUS")

    def end_helpers(self):
        self.run("touch helpers; kill $(cat helpers) || true; rm helpers")

    def capture(self, channel):
        """Start candump, and return a function that gives the frames so far."""
        log = self.folder / f"{channel}.log"
        self.start(f"candump -r 4000000 -L {channel} >{log}")
        self.run(f"until grep -Eq '^ +{channel} ' /proc/net/can/rcvlist_all; do sleep 0.05; done")
        return lambda: [bytes.fromhex(line.partition("#")[2]) for line in whole_lines(log)]

    def monitor(self, *options, **more):
        return Monitor(self.folder, "-i", "socketcan", "-c", self.name, *options, guest=self.guest, **more)


@pytest.fixture
def bus(guest):
    bus = Bus(guest)
    bus.create()
    yield bus
    bus.end_helpers()


def assert_no_attack(monitor):
    assert not monitor.events("attack"), monitor.log
    assert "attack" not in {row["state"] for row in monitor.rows}


def check_against_scan(bus, canwarden, frames, bundle):
    write_log(bus.folder / "drive.log", frames)
    published, _ = bus.capture(out := bus.create("out")), bus.capture(bus.name)
    original = scan_rows(canwarden, bus.folder / "drive.log", bundle)
    with bus.monitor("--publish", out, bundle=bundle) as monitor:
        bus.run("canplayer -I drive.log $BUS=can0")
        monitor.wait_updates(len(verdicts(original)))
        monitor.wait(lambda: monitor.rows[-1]["state"] == "stale", "stale")
        monitor.stop()
    wait_for(lambda: len(whole_lines(bus.folder / f"{bus.name}.log")) == len(frames), "candump")
    # A busy machine changes the frames' times, so the exact match is with what candump saw on the same link.
    assert monitor.rows[:-1] == scan_rows(canwarden, bus.folder / f"{bus.name}.log", bundle)
    assert [row["fl_kph"] for row in monitor.rows if row["fl_kph"]] == [row["fl_kph"] for row in original]
    alarm = monitor.trip.alarms[0]
    assert ("attack", "1", "0", "0", "0") in verdicts(monitor.rows)
    canwarden("scan", alarm.clip, "--bundle", bundle, "--events", again := bus.folder / "again.jsonl")
    first = next(event for event in map(json.loads, whole_lines(again)) if event["kind"] == "attack")
    assert (first["time"], first["reason"]) == (alarm.start.time, alarm.start.reason)

    command = [sys.executable, "-m", "cantools", "decode", "--single-line", DBC_PATH]
    decoded = subprocess.run(command, input=(bus.folder / f"{out}.log").read_text(), capture_output=True, text=True)
    lines = decoded.stdout.splitlines()
    assert len(lines) >= len(published()) - 2 and all("CANWARDEN_VERDICT" in line for line in lines)
    assert any("CLASS: fl, STATE: attack, SPEED_VALID: 1" in line for line in lines)
    speeds = [float(match[1]) for line in lines if (match := re.search(r"SPEED: ([\d.]+) km/h", line))]
    rows = iter(float(row["speed_kph"]) for row in monitor.rows if row["speed_kph"])
    assert speeds and all(any(abs(speed - kph) < 0.006 for kph in rows) for speed in speeds)
    assert "SPEED: not_available" in lines[0] and "SPEED: not_available" in lines[-1]


def test_a_simulated_drive_through_canplayer_gives_the_verdicts_of_scan(bus, canwarden):
    check_against_scan(bus, canwarden, attacked_drive(), SHIPPED_PATH)


def test_a_real_drive_through_canplayer_gives_the_verdicts_of_scan(bus, canwarden, shared):
    car = shared / "drives/rav4"
    canwarden("init", "--dbc", car / "car.dbc", car / "first.log.gz", "--out", bundle := bus.folder / "car.bundle")
    start_s = next(read_log(car / "second.log.gz"))[0]
    frames = takewhile(lambda frame: frame[0] < start_s + 5, read_log(car / "second.log.gz"))
    config = WheelConfig.from_json(open_bundle(bundle).section("wheels"))
    check_against_scan(bus, canwarden, list(inject(frames, [lie(start_s + 2, start_s + 3.5, config)])), bundle)


def test_a_link_that_is_missing_goes_down_is_made_again_or_goes_bus_off(bus):
    bus.run("ip link del $BUS")
    bus.drive()
    faults = [
        ("does not exist", "true", "ip link add $BUS type vcan; ip link set $BUS up"),
        ("down", "ip link set $BUS down", "ip link set $BUS up"),
        (f"{bus.name}", "ip link del $BUS", "ip link add $BUS type vcan; ip link set $BUS up"),
    ]
    with bus.monitor() as monitor:
        for number, (cause, fault, repair) in enumerate(faults, 1):
            bus.run(fault)
            assert cause in monitor.wait_event("link", "start", "link", number)["reason"]
            monitor.wait(lambda: not monitor.rows or monitor.rows[-1]["state"] == "stale", "stale")
            bus.run(repair)
            monitor.wait_event("link", "end", "link", number)
            monitor.wait_ok()
        # vcan has no controller, so this is the error frame by which a driver reports it.
        bus.end_helpers()
        bus.run("sleep 0.1; cansend $BUS 20000040#0000000000000000")
        assert "bus-off" in monitor.wait_event("link", "start", "link", 4)["reason"]
        bus.run("sleep 1.2; cansend $BUS 20000100#0000000000000000")
        monitor.wait_event("link", "end", "link", 4)
        bus.drive()
        monitor.wait_ok()
        monitor.stop()
    assert_no_attack(monitor)
    assert monitor.trip.total("down_s") > 0 < monitor.trip.total("watched_s")


def test_odd_frames_are_counted_and_change_nothing(bus):
    bus.drive()
    odd = {
        "error_frames": "20000088#0000040000000000",
        "remote_frames": f"{WHEEL_KEY:03X}#R8",
        "skipped_frames": f"{WHEEL_KEY:03X}#FFFFFF",
        "fd_frames": f"555##1{'AB' * 64}",
        "lookalike_frames": f"{WHEEL_KEY:08X}#1027000010270000",
    }
    with bus.monitor() as monitor:
        monitor.wait_ok()
        bus.run("; ".join(f"cansend $BUS {frame}" for frame in odd.values() for _ in range(10)))
        monitor.wait_ok()
        monitor.stop()
    assert_no_attack(monitor)
    assert {name: monitor.trip.total(name) for name in odd} == dict.fromkeys(odd, 10)
    assert monitor.events("link", "start", "errors")
    assert all(monitor.log.count(words) == 1 for words in ("remote frames", "too short", "CAN FD", "29 bits"))
    assert min(float(row["fr_kph"]) for row in monitor.rows if row["fr_kph"]) > 30


def test_error_frames_arrive_whatever_the_number_of_watched_ids(bus):
    (bus.folder / "errors.py").write_text(COUNT_ERRORS)
    assert bus.run("python errors.py $BUS").stdout.split() == ["1"] * 4


def test_a_link_from_slcand_is_silent_only_if_the_kernel_has_set_its_bit_rate(bus):
    (module,) = DEBIAN.rglob("slcan.ko")
    (bus.folder / "slcand.py").write_text(SLCAND)
    said = bus.run(f"busybox insmod {module}; PYTHONPATH={PLAYER.parent} python slcand.py").stdout.splitlines()
    assert "opened by slcand" in said[0] and said[1:] == ["acknowledges: True", "acknowledges: False"]


def test_an_unlisted_multiplexer_value_and_a_value_table(bus, canwarden):
    (dbc := bus.folder / "car.dbc").write_text(MULTIPLEXED_DBC)
    canwarden("init", "--dbc", dbc, "--out", bundle := bus.folder / "car.bundle")
    frames = []
    for number in range(260):
        raws = [16383 if 120 <= number < 160 else 0, 0, 0, 0]  # both have a name in the table
        payload = (1 + sum(raw << 8 + 14 * wheel for wheel, raw in enumerate(raws))).to_bytes(8, "little")
        frames += [(1 + number / 100, 291, payload), (1.005 + number / 100, 291, b"\x07" + b"\x55" * 7)]
    write_log(bus.folder / "drive.log", frames)
    with bus.monitor(bundle=bundle) as monitor:
        bus.drive("drive.log")
        monitor.wait_updates(260)
        monitor.wait(lambda: monitor.rows[-1]["state"] == "stale", "stale")
        monitor.stop()
    assert_no_attack(monitor)
    assert sum(verdict[1] == "1" for verdict in verdicts(monitor.rows)) >= 40
    assert {row["speed_kph"] for row in monitor.rows} == {"0.000", ""}
    assert monitor.trip.total("skipped_frames") >= 259 and "multiplexer" in monitor.log


def test_setting_the_clock_is_reported_and_costs_no_verdict(bus):
    bus.drive()
    with bus.monitor() as monitor:
        for number, step_s in enumerate((86400, -7 * 86400), 1):
            monitor.wait_ok()
            bus.run(f"date -s @$(($(date +%s) + {step_s}))")
            reason = monitor.wait_event("link", "start", "clock", number)["reason"]
            assert float(re.search(r"by (\S+) s", reason)[1]) == pytest.approx(step_s, abs=100)
        monitor.wait_ok()
        monitor.stop()
    assert_no_attack(monitor)
    rows = monitor.rows
    jumps = [(one, two) for one, two in zip(rows, rows[1:]) if abs(float(two["time"]) - float(one["time"])) > 1000]
    assert len(jumps) == 2 and len(monitor.events("link", "start", "clock")) == 2
    assert all(two["state"] == one["state"] for one, two in jumps if one["state"] == "ok" and two["state"] != "stale")
    assert 0 < monitor.trip.total("seconds") < 1000


def test_a_stall_is_an_overrun_and_a_flood_costs_none_of_our_frames(bus, canwarden):
    for part in range(3):
        write_log(bus.folder / f"{part}.log", clean_drive()[100 * part : 100 * part + 100])
    published, _ = bus.capture(out := bus.create("out")), bus.capture(bus.name)
    with bus.monitor("--publish", out, prefix=SHORT_QUEUE) as monitor:
        play = f"python -S {PLAYER} {{}}.log $BUS".format
        flood = "cangen $BUS -I 700 -g 0 -n 1500"
        bus.run(f"{play(0)}; kill -STOP $(cat pid); {flood}; {play(1)}; kill -CONT $(cat pid); {play(2)}")
        monitor.wait_updates(300)
        assert "receive queue" in monitor.wait_event("overrun", "start", "receive")["reason"]
        monitor.wait_event("overrun", "start", "latency")
        monitor.stop()
    trip, rows = monitor.trip, monitor.rows
    assert trip.total("dropped") > 500 and trip.total("dropped_ours") == 0 and trip.total("late") > 0
    assert trip.total("frames") + trip.total("dropped") == 1800
    assert rows[: len(rows) - (rows[-1]["state"] == "stale")] == scan_rows(canwarden, bus.folder / f"{bus.name}.log")
    assert_no_attack(monitor)
    # Verdicts on the frames that waited are too old to publish.
    assert sum(unpack_verdict(payload)[0].state != "stale" for payload in published()) < 300


def test_stale_comes_on_a_silent_bus_and_health_tells_asleep_from_blind(bus):
    write_log(bus.folder / "drive.log", clean_drive()[:100])
    published = bus.capture(out := bus.create("out"))
    with bus.monitor("--publish", out) as monitor:
        bus.drive("drive.log")
        monitor.wait_updates(100)
        monitor.wait(lambda: monitor.rows[-1]["state"] == "stale", "stale")
        beats = len(published())
        wait_for(lambda: len(published()) > beats + 15, "heartbeats")
        bus.run("cangen $BUS -I 700 -g 10 -n 50")
        monitor.stop()
    *_, last, stale = monitor.rows
    period_s = (float(last["time"]) - float(monitor.rows[0]["time"])) / 99  # 10 ms, unless the player was held up
    assert 0.0999 < float(stale["time"]) - float(last["time"]) <= max(0.1001, 6 * period_s)
    assert [stale[name] for name in ("speed_kph", "fl_kph", "fr_kph", "rl_kph", "rr_kph")] == [""] * 5
    sound = list(map(unpack_verdict, published()))
    assert all(verdict.state == "stale" and verdict.speed_kph is None for verdict, _ in sound[-14:])
    assert [counter for _, counter in sound] == [number % 256 for number in range(len(sound))]
    assert all(monitor.trip.total(name) > 0 for name in ("watched_s", "asleep_s", "blind_s", "distance_km"))


def test_publishing_survives_a_full_transmit_queue_and_a_lost_link(bus):
    published = bus.capture(out := bus.create("out"))
    bus.drive()
    with bus.monitor("--publish", out) as monitor:
        monitor.wait_ok()
        bus.run(f"tc qdisc add dev {out} root pfifo limit 0")
        assert "transmit queue" in monitor.wait_event("overrun", "start", "publish")["reason"]
        monitor.wait_ok()
        bus.run(f"tc qdisc del dev {out} root; ip link set {out} down")
        monitor.wait_event("link", "start", "publish")
        bus.run(f"ip link set {out} up")
        monitor.wait_event("link", "end", "publish")
        bus.end_helpers()
        published = bus.capture(out)
        monitor.wait(published, "frames after the link came back")
        monitor.stop()
    assert_no_attack(monitor)


def test_publishing_stops_when_its_channel_is_wired_to_the_watched_bus(bus):
    (module,) = DEBIAN.rglob("vxcan.ko")
    bus.run(f"busybox insmod {module}; ip link del $BUS; ip link add $BUS type vxcan peer name twin")
    bus.run("ip link set $BUS up; ip link set twin up")
    with bus.monitor("--publish", "twin") as monitor:
        assert "wired to the watched bus" in monitor.wait_event("link", "start", "publish")["reason"]
        assert bus.run("timeout 0.7 candump $BUS", check=False).stdout == ""
        monitor.stop()


def test_a_full_disk_and_a_closed_pipe_stop_nothing_and_lose_no_event(bus):
    bus.run("mkdir /run/disk; mount -t tmpfs -o size=64k disk /run/disk; mkfifo /run/pipe")
    bus.run("cat /dev/zero >/run/disk/filler || true")
    bus.start("head -n 3 /run/pipe >head.csv")
    write_log(bus.folder / "drive.log", attacked_drive())
    with bus.monitor("--out", "/run/disk/trips", "--csv", "/run/pipe") as monitor:
        bus.drive("drive.log")
        assert "No space" in monitor.wait_event("overrun", "start", "out")["reason"]
        assert "Broken pipe" in monitor.wait_event("overrun", "start", "csv")["reason"]
        monitor.wait_event("attack", "start")
        bus.run("rm /run/disk/filler")
        monitor.stop()
    bus.run("cp -r /run/disk/trips .")
    assert monitor.trip.events == monitor.events() and monitor.trip.stopped_cleanly
    assert len(read_rows(bus.folder / "head.csv")) == 2


def test_after_sigkill_all_parses_and_the_next_start_is_a_new_trip(bus):
    write_log(bus.folder / "drive.log", attacked_drive(60))
    with bus.monitor() as monitor:
        bus.drive("drive.log")
        monitor.wait_event("attack", "start")
        monitor.wait(
            lambda: monitor.trip.alarms and monitor.trip.alarms[0].clip and monitor.trip.total("alarms"), "a clip"
        )
        monitor.signal("KILL")
        assert monitor.ended() == 137
    first = monitor.trip
    assert first.alarms[-1].cut_off and not first.stopped_cleanly and not first.damaged_lines
    assert first.total("watched_s") > 0 and first.bundle == open_bundle(SHIPPED_PATH).digest
    assert len(list(read_log(first.clips[0], notice=pytest.fail))) > 300 and read_rows(first.rows[0])
    before = {path: path.read_bytes() for path in (*first.path.iterdir(), bus.folder / "rows.csv")}
    bus.run(f"canwarden run --bundle {SHIPPED_PATH} -c $BUS --out trips --csv rows.csv --seconds 0.3")
    assert [trip.number for trip in read_trips(bus.folder / "trips")] == [1, 2]
    assert all(path.read_bytes().startswith(content) for path, content in before.items())
    assert (bus.folder / "rows.csv").read_text().count("time,state") == 1


def test_record_says_what_it_found(bus):
    record = "canwarden record -c $BUS --seconds 1.5 --out"
    assert "silent bus" in bus.run(f"{record} silent.log", check=False).stdout
    assert not (bus.folder / "silent.log").exists()
    bus.start("sh -c 'while :; do cansend $0 20000088#0000040000000000; sleep 0.1; done' $BUS")
    assert "wrong bit rate" in bus.run(f"{record} wrong.log", check=False).stdout
    bus.end_helpers()
    bus.start("cangen $BUS -I 7E8 -g 50")
    assert "diagnostics only" in bus.run(f"{record} gateway.log").stdout
    bus.drive()
    said = bus.run(f"{record} car.log.gz --dbc {CAR_DBC_PATH}").stdout
    assert re.search(r"traffic: .* wheel frames WHEEL_SPEEDS \(\w+\) at \d+ Hz", said)
    recorded = [payload for _, key, payload in read_log(bus.folder / "car.log.gz") if key == WHEEL_KEY]
    assert len(recorded) > 5 and b"".join(recorded) in b"".join(payload for _, _, payload in clean_drive())
    assert "replaces nothing" in bus.run(f"{record} car.log.gz", check=False).stdout


def test_bench_judges_a_board_by_its_published_frames(bus):
    options = "-c $BUS --seconds 7 --attack zero --max-latency-ms 1000 --max-lost 350"
    with bus.monitor("--publish", bus.name, "--allow-watched-bus") as monitor:
        said = bus.run(f"canwarden bench {options}").stdout
        monitor.stop()
    assert re.search(r"PASS +attack at .* caught", said) and monitor.events("attack")


def test_replay_refuses_a_bus_that_may_be_a_car(bus):
    seen = bus.capture(bus.name)
    bus.start("cangen $BUS -I 321 -L 1 -g 50")
    refusal = bus.run("canwarden replay -c $BUS --seconds 1", check=False)
    assert refusal.returncode == 1 and "ids 321" in refusal.stdout and "--allow-busy-bus" in refusal.stdout
    assert {len(payload) for payload in seen()} == {1}
    assert "Sent 300 frames" in bus.run("canwarden replay -c $BUS --seconds 1 --allow-busy-bus").stdout
    wait_for(lambda: sum(len(payload) == 8 for payload in seen()) == 300, "the drive")
