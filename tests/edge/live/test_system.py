"""A CAN controller under QEMU, and the service under a real systemd."""

import json
import sys

import pytest
from live_tools import PLAYER, clean_drive
from rig import Guest, wait_for

from canwarden.edge.bundle import SHIPPED_PATH
from canwarden.edge.trips import read_trips
from canwarden.firmware_interface.logs.reader import read_log, write_log

# One process for all the steps, because Python starts slowly under QEMU.
CONTROLLER_STEPS = """
import dataclasses, json, os, subprocess
from canwarden.firmware_interface.errors import CanwardenError
from canwarden.firmware_interface.links.link import LinkRequest, LinkSettings, open_link
from canwarden.firmware_interface.links.state import inspect_link

def connect(name, mode="listen", bitrate=None, **timing):
    settings = LinkSettings(interface="socketcan", channel=name, bitrate=bitrate, **timing)
    return open_link(LinkRequest(settings=settings, mode=mode, keys=[0x123]))

def refusal(*arguments, **timing):
    try:
        connect(*arguments, **timing).close()
    except CanwardenError as error:
        return f"{type(error).__name__}: {error}"

def state(name):
    return dataclasses.asdict(inspect_link(name))

found = {"no rate": refusal("can0"), "not CAN": refusal("lo"), "missing": inspect_link("can9")}
watcher, sender = connect("can0", "listen", 250000), connect("can1", "transmit", 250000)
found |= {"watcher": state("can0"), "sender": state("can1"), "send on listen-only": refusal("can0", "transmit")}
found["ip"] = json.loads(subprocess.check_output("ip -json -details link show can0".split()))[0]
sender.send(0x123, b"ab")
while not (frames := watcher.read(1)):
    pass
found["received"] = frames[0][2].decode()
connect("can0", "ack").close()
found["after ack"] = state("can0")
connect("can0", "listen", 250000, sample_point=0.75).close()
found["sampled"], found["too fine"] = state("can0"), refusal("can0", "listen", 1000000, sample_point=0.81)
os.setresuid(65534, 65534, 65534)
found["user listens"], found["user acks"] = refusal("can1"), refusal("can1", "ack")
found["user's other rate"] = refusal("can1", "ack", 500000)
print(json.dumps(found))
"""
SANDBOX = """
Type=notify
WatchdogSec=60
RestrictAddressFamilies=AF_CAN AF_UNIX AF_NETLINK
CapabilityBoundingSet=
NoNewPrivileges=yes
"""


@pytest.fixture(scope="module")
def controller(tmp_path_factory):
    with Guest(tmp_path_factory.mktemp("controller"), controller=True) as guest:
        (guest.folder / "steps.py").write_text(CONTROLLER_STEPS)
        return json.loads(guest.run("python steps.py").stdout)


def test_with_privilege_the_link_is_made_listen_only_at_the_bit_rate(controller):
    watcher, told_by_ip = controller["watcher"], controller["ip"]["linkinfo"]["info_data"]
    assert watcher["listen_only"] and "LISTEN-ONLY" in told_by_ip["ctrlmode"]
    assert watcher["bitrate"] == told_by_ip["bittiming"]["bitrate"] == 250_000
    assert (watcher["state"], watcher["clock_hz"]) == (told_by_ip["state"].lower(), told_by_ip["clock"])
    assert watcher["up"] and not watcher["virtual"] and controller["received"] == "ab"
    assert not controller["sender"]["listen_only"] and not controller["after ack"]["listen_only"]


def test_the_sample_point_is_set_and_read_back(controller):
    assert (controller["watcher"]["sample_point"], controller["sampled"]["sample_point"]) == (0.875, 0.75)
    assert "sample point of 0.75, not 0.81" in controller["too fine"]


def test_without_privilege_the_command_is_printed_and_ack_is_the_way_on(controller):
    assert controller["user listens"].startswith("CannotListenOnly")
    assert "ip link set dev can1 up type can bitrate 250000 listen-only on" in controller["user listens"]
    assert "--ack" in controller["user listens"] and controller["user acks"] is None
    assert "runs at 250000" in controller["user's other rate"]


def test_links_that_cannot_be_used_say_why(controller):
    assert controller["send on listen-only"].startswith("CanwardenError: can0 is listen-only")
    assert controller["no rate"].startswith("LinkDown: can0 is down") and "bitrate" in controller["no rate"]
    assert "not a CAN interface" in controller["not CAN"] and controller["missing"] is None


def test_run_and_record_are_ready_feed_the_watchdog_and_stop_cleanly_in_a_sandbox(tmp_path):
    verbs = {"watch": f"run --bundle {SHIPPED_PATH} --summary-dir {tmp_path}/summary", "record": "record --trips"}
    for name, verb in verbs.items():
        start = f"ExecStart={sys.executable} -m canwarden {verb} --channel vcan0 --out {tmp_path / name}"
        (tmp_path / f"{name}.service").write_text(f"[Service]\n{start}\nTimeoutSec=200{SANDBOX}")
    write_log(tmp_path / "drive.log", clean_drive())
    with Guest(tmp_path, systemd=True) as guest:

        def shown(unit, name):
            return guest.run(f"systemctl show -P {name} {unit}").stdout.strip()

        guest.add_units(*tmp_path.glob("*.service"))
        guest.run(f"systemctl start watch record; python -S {PLAYER} drive.log vcan0 &")
        for name in verbs:
            fed = shown(name, "WatchdogTimestampMonotonic")
            wait_for(lambda unit=name, fed=fed: shown(unit, "WatchdogTimestampMonotonic") != fed, "the watchdog")
            wait_for(lambda unit=name: shown(unit, "StatusText") == "watched", "frames")
        guest.run("systemctl stop watch record")
        assert {shown(name, "Result") for name in verbs} == {"success"}
        journal = guest.run("journalctl --sync; journalctl -u watch -o cat").stdout
    assert "watching socketcan vcan0 (listen-only)" in journal and "\x1b" not in journal
    (watched,), (summary,), (recorded,) = (read_trips(tmp_path / name) for name in ("watch", "summary", "record"))
    assert watched.stopped_cleanly and watched.total("updates") > 0 and summary.health == watched.health
    assert len(list(read_log(recorded.path / "bus-000001.log"))) == recorded.total("frames") > 0
