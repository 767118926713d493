import os
import re
import signal
import subprocess
import threading
import time
from http.client import HTTPConnection
from pathlib import Path

import can
from forward_tools import (
    Mosquitto,
    add_events,
    add_health,
    append,
    forwarder,
    free_port,
    health_line,
    payloads,
    program,
)
from live_player import paced
from live_tools import attacked_drive
from prometheus_client.parser import text_string_to_metric_families
from rig import PATIENCE_S, wait_for

from canwarden.edge.bundle import SHIPPED_PATH, open_bundle
from canwarden.edge.trips import HEALTH, MINUTE, scope_name
from canwarden.forward.figures import Figures


def scrape(port):
    connection = HTTPConnection("127.0.0.1", port)
    connection.request("GET", "/metrics")
    with connection.getresponse() as response:
        return response.read().decode()


def value(page, name, **labels):
    samples = [sample for family in text_string_to_metric_families(page) for sample in family.samples]
    (found,) = [s.value for s in samples if s.name == f"canwarden_{name}" and labels.items() <= s.labels.items()]
    return found


def test_promtool_accepts_the_page_which_is_on_loopback(trips):
    odd = 'a"} 1\nforged{x="\\\ud800'
    add_events(trips, 2, [5], check=odd, detector=odd, kind="fault")
    append(trips, 2, MINUTE, health_line(1.5, frames=10, worst_latency_us=2500, vehicle="car-7"))
    port, dead = free_port(), f"tcp://127.0.0.1:{free_port()}"
    with forwarder(trips, "--metrics", port, "--syslog", dead):
        wait_for(lambda: value(scrape(port), "forward_failing", server=dead), "the failure")
        page = scrape(port)
        with open("/proc/net/tcp") as table:
            assert f"0100007F:{port:04X} 00000000:0000 0A" in table.read()
    subprocess.run([program("promtool"), "check", "metrics"], input=page.encode(), check=True)
    manual = (Path(__file__).parents[2] / "docs/fleet.md").read_text()
    assert all(f"`{name}`" in manual for name in re.findall(r"# TYPE canwarden_(\w+)", page))
    assert value(page, "alarms_total", vehicle="car-7", detector="wheels") == 5
    assert (value(page, "frames_total"), value(page, "bus_seconds_total", state="watched")) == (12010, 180)
    assert value(page, "episodes_total", kind="fault", check=odd[:-1] + "?") == 1 and "\nforged" not in page


def test_a_detector_is_ok_only_while_a_running_monitor_gets_frames(tmp_path):
    figures = Figures(tmp_path, print)

    def state():
        figures.update()
        return figures.state("wheels")

    assert state() == "off"
    add_events(tmp_path, 1, [0])  # cut off, so it never ends
    add_health(tmp_path, 2, [1])
    assert state() == "ok"
    for kind in ("attack", "stale", "fault"):
        add_events(tmp_path, 2, [1], kind=kind)
        assert state() == kind
        add_events(tmp_path, 2, [2], kind=kind, event="end")
    assert state() == "ok"
    os.utime(tmp_path / "trip-000002" / HEALTH, (0, time.time() - 30))
    assert state() == "off"
    add_health(tmp_path, 2, [2], now="asleep")
    assert state() == "stale"
    add_health(tmp_path, 2, [3], final=True)
    assert state() == "off"


def test_the_minute_under_way_counts_once(tmp_path):
    figures, frames = Figures(tmp_path, print), []
    for write in (
        lambda: append(tmp_path, 1, MINUTE, health_line(0.5, frames=30)),
        lambda: add_health(tmp_path, 1, [1], frames=60),
        lambda: (tmp_path / "trip-000001" / MINUTE).write_text(health_line(1.1, frames=6)),
        lambda: add_health(tmp_path, 2, [1], frames=100),
    ):
        write()
        figures.update()
        frames.append(figures.totals["frames"])
    assert frames == [30, 60, 66, 166]


def test_an_alarm_on_a_live_bus_reaches_the_broker_and_the_metrics(canwarden, tmp_path):
    def play():
        wait_for((root / "trip-000001").exists, "the monitor")
        with can.Bus(str(tmp_path), "virtual") as bus:
            for key, payload in paced(frames):
                bus.send(can.Message(arbitration_id=key, is_extended_id=False, data=payload))
        pages.append(wait_for(lambda: value(page := scrape(port), "monitor_up") and page, "its health"))
        os.kill(os.getpid(), signal.SIGTERM)

    root, port, frames, pages = tmp_path / "trips", free_port(), attacked_drive(), []
    with (
        Mosquitto(tmp_path / "broker") as broker,
        broker.subscriber() as received,
        forwarder(root, "--mqtt", broker.url, "--metrics", port),
    ):
        threading.Thread(target=play, daemon=True).start()
        options = ("-i", "virtual", "-c", tmp_path, "--out", root, "--vehicle", "mule.2", "--seconds", PATIENCE_S)
        canwarden("run", "--bundle", SHIPPED_PATH, *options)
        (health,) = wait_for(lambda: payloads(received, "mule.2/health"), "the last health line")
        page = scrape(port)
    alarm = next(event for event in payloads(received, "mule.2/events") if event["kind"] == "attack")
    assert (alarm["vehicle"], alarm["severity"]) == ("mule.2", "critical") and alarm["check"]
    assert (root / scope_name(open_bundle(SHIPPED_PATH).digest)).is_file()
    assert value(pages[0], "worst_latency_seconds", vehicle="mule.2") > 0
    assert value(page, "alarms_total", detector="wheels") == health["alarms"] >= 1
    assert value(page, "detector_state", detector="wheels", state="off") == 1
