"""How soon an alarm reaches a broker, how fast a backlog drains, and what waiting costs, with servers on loopback.

It needs the tests' packages and servers (see .ci/run):  python benchmarks/forward.py
"""

import json
import os
import resource
import statistics
import sys
import tempfile
import threading
import time
from http.client import HTTPConnection
from pathlib import Path

import can

from canwarden.bench.attacks.inject import inject
from canwarden.bench.sim.drive import START_S, simulate_drive
from canwarden.edge.bundle import SHIPPED_PATH, open_bundle
from canwarden.edge.live.destinations import OutputOptions
from canwarden.edge.live.service import Service
from canwarden.firmware_interface.links.link import LinkSettings

sys.path.append(str(Path(__file__).parents[1] / "tests/support"))
import forward_tools as tools
from live_player import paced
from live_tools import lie

ALARMS, ALARM_PERIOD_S = 20, 4.03  # out of step with the forwarder's polling
TRIPS, EVENTS_A_TRIP, MINUTES_A_TRIP = 1000, 4, 46
IDLE_S = 20


def alarm_delays(folder: Path) -> str:
    """From the frame that raises an alarm to a subscriber."""
    starts_s = [START_S + 2 + turn * ALARM_PERIOD_S for turn in range(ALARMS)]
    drive = simulate_drive(3, int(ALARMS * ALARM_PERIOD_S) + 3, "motorway")
    frames = list(inject(drive.frames(), [lie(start_s, start_s + 1) for start_s in starts_s]))
    link, stop = LinkSettings(interface="virtual", channel="car"), threading.Event()
    service = Service(open_bundle(SHIPPED_PATH), link, outputs=OutputOptions(out=folder / "live"))
    with (
        tools.Mosquitto(folder / "live-broker") as broker,
        broker.subscriber("+/+/events") as received,
        tools.forwarder(folder / "live", "--mqtt", broker.url),
        can.Bus("car", "virtual") as bus,
    ):
        (monitor := threading.Thread(target=service.run, args=(stop,))).start()
        for key, payload in paced(frames):
            bus.send(can.Message(arbitration_id=key, is_extended_id=False, data=payload))
        stop.set()
        monitor.join()
    to_wall_s = time.time() - time.monotonic()
    events = [(json.loads(message.payload), message.timestamp + to_wall_s) for message in received]
    delays_ms = [1e3 * (at_s - event["time"]) for event, at_s in events if event["severity"] == "critical"]
    return f"{len(delays_ms)} alarms: median {statistics.median(delays_ms):.0f} ms, worst {max(delays_ms):.0f} ms"


def once(root: Path, *options: object) -> str:
    began_s, before = time.monotonic(), resource.getrusage(resource.RUSAGE_CHILDREN)
    with tools.forwarder(root, "--once", *options) as process:
        process.wait()
    cpu_s = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - sum(before[:2])
    return f"{time.monotonic() - began_s:.1f} s, {cpu_s:.1f} s of CPU"


def waiting(root: Path, *options: object) -> str:
    def cpu_s() -> float:
        return sum(map(int, Path(f"/proc/{process.pid}/stat").read_text().split()[13:15])) / os.sysconf("SC_CLK_TCK")

    def scrape_cpu_s() -> float:
        before_s, connection = cpu_s(), HTTPConnection("127.0.0.1", port)
        connection.request("GET", "/metrics")
        connection.getresponse().read()
        return cpu_s() - before_s

    with tools.forwarder(root, *options, "--metrics", port := tools.free_port()) as process:
        time.sleep(3)
        first_s, later_s, before_s = scrape_cpu_s(), scrape_cpu_s(), cpu_s()
        time.sleep(IDLE_S)
        peak = Path(f"/proc/{process.pid}/status").read_text().partition("VmHWM:")[2].split()[0]
        return (
            f"{(cpu_s() - before_s) / IDLE_S:.1%} of a core, peak {int(peak) / 1e3:.0f} MB; "
            f"the first scrape takes {first_s:.2f} s of CPU, a later one {later_s:.2f} s"
        )


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        folder, os.environ["XDG_STATE_HOME"] = Path(scratch), scratch
        print(alarm_delays(folder), flush=True)
        root, keys = folder / "trips", tools.make_certificates(folder)
        for trip in range(1, TRIPS + 1):
            tools.add_events(root, trip, range(EVENTS_A_TRIP))
            tools.add_health(root, trip, range(MINUTES_A_TRIP))
        with tools.Mosquitto(folder / "broker") as broker, tools.Rsyslog(folder / "log", "tls", keys / "server") as log:
            mqtt, syslog = ("--mqtt", broker.url), ("--syslog", log.url, "--ca-file", keys / "ca.pem")
            for name, options in {"MQTT": mqtt, "syslog over TLS": syslog}.items():
                print(f"{TRIPS * (EVENTS_A_TRIP + MINUTES_A_TRIP):,} lines to {name}: {once(root, *options)}")
            print(f"nothing new in {TRIPS:,} trips: {once(root, *mqtt)}")
            print(f"waiting, with both servers and metrics: {waiting(root, *mqtt, *syslog)}")


if __name__ == "__main__":
    main()
