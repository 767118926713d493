"""Installers run only here, inside a guest with no network, on x86-64 wheels."""

import hashlib
import json
import os
import re
import shlex
import shutil
import time

import pytest
import rig
import yaml
from boards_cards import make_card, make_image, unpack_image
from boards_guest import Board
from boards_verdicts import attacked_drive
from forward_tools import guarded_broker, make_certificates, program

from canwarden.edge.bundle import SHIPPED_PATH, open_bundle, write_bundle
from canwarden.edge.trips import read_trips
from canwarden.forward.settings import FAILING

POWER_CUTS = int(os.environ.get("CANWARDEN_POWER_CUTS", 1))
TRIPS = "/var/lib/canwarden/trips"
# What the Bookworm initramfs does to a script that Raspberry Pi Imager wrote.
INITRAMFS = r"""
cd /boot/firmware
if grep -q systemd.run=/boot/firstrun.sh cmdline.txt; then
    sed -i 's,=/boot/,=/boot/firmware/,' cmdline.txt
    sed -i '/rm.*firstrun\.sh$/,$d' firstrun.sh
    echo 'rm /boot/firmware/firstrun.sh' >>firstrun.sh
fi
"""


@pytest.fixture
def flash(canwarden, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", rig.environment()["PATH"])
    attacked_drive(tmp_path, 60, "--kind", "offset", "--start", 1, "--length", 58, "--size", 20, "--count", 1)

    def run(target, board, *options, bundle=SHIPPED_PATH):
        options = ("--bundle", bundle, "--bitrate", 500000, "--cpu", "x86_64", "--python", "3.11", *options)
        canwarden("flash", tmp_path / target, "--board", board, *options)

    return run


def copy_bundle(path, changed_files=None, **options):
    shipped = open_bundle(SHIPPED_PATH)
    return write_bundle(path, shipped.detectors, shipped.files | (changed_files or {}), shipped.car_keys, **options)


def see_alarm(board, trip, link="can0"):
    board.until(f"systemctl -q is-active canwarden && [ -d {TRIPS}/trip-{trip:06d} ]")
    board.play("attacked.log", link)
    board.until(f"grep -qs '\"attack\"' {TRIPS}/trip-{trip:06d}/events.jsonl")


def see_forwarded_alarm(board, broker):
    """The broker, which runs in the guest, comes up only after the alarm."""
    board.until(f"systemctl show -P StatusText canwarden-forward | grep -q '^{FAILING}.*Connection refused'")
    board.run("systemctl kill --signal STOP canwarden-forward")  # until there is a subscriber
    subscribe = f"{program('mosquitto_sub')} -h 127.0.0.1 -p {broker.open_port} -q 1 -t canwarden/car-7/events"
    board.run(f"{shlex.join(map(str, broker.command))} >broker/log 2>&1 &")
    board.until(f"{subscribe} -c -i soc -E")
    board.run(f"{subscribe} -c -i soc >received &\nsystemctl kill --signal CONT canwarden-forward")
    board.until('grep -q \'"attack".*"critical"\' received')
    copy = "/run/credentials/canwarden-forward.service/password_file"
    for user, path, readable in (
        ("canwarden-forward", copy, True),
        ("canwarden", copy, False),
        ("canwarden-forward", "/etc/canwarden/password_file", False),
    ):
        reading = board.run(f"setpriv --reuid {user} --regid {user} --clear-groups cat {path}", check=False)
        assert ("horse" in reading.stdout) == readable, reading.stdout


def test_a_bookworm_card_boots_into_a_monitor_that_outlives_kills_and_power_cuts(flash, canwarden, tmp_path):
    make_image(tmp_path / "sd.img", make_card(tmp_path / "card", "bookworm"), 128)
    keys, password = make_certificates(tmp_path), b"correct horse battery"
    broker = guarded_broker(tmp_path / "broker", keys, password.decode())
    (tmp_path / "password").write_bytes(password)
    credentials = ("--password-file", tmp_path / "password", "--ca-file", keys / "ca.pem")
    flash("sd.img", "pican2", "--vehicle", "car-7", "--mqtt", broker.url, *credentials)
    assert password in (tmp_path / "sd.img").read_bytes()
    with Board(tmp_path) as board:
        board.run(f"ip link set lo up; date -s @{time.time():.0f}")  # or the certificates would not be valid yet
        board.add_link("can0")
        board.run(INITRAMFS + r"$(sed 's/.*systemd.run=\([^ ]*\).*/\1/' cmdline.txt)")
        board.run("[ -e /etc/owner-account ] && [ ! -e /boot/firmware/firstrun.sh ]")
        assert "systemd" not in board.run("cat /boot/firmware/cmdline.txt").stdout
        see_alarm(board, 1)
        status = board.run("cat /proc/$(systemctl show -P MainPID canwarden)/status").stdout
        assert not re.search(r"Uid:\s+0\b", status) and re.search(r"CapBnd:\s+0+\n", status)
        board.run("systemctl kill --signal KILL canwarden")
        board.run("kill $(cat /run/player); rm /run/player")
        see_forwarded_alarm(board, broker)
        see_alarm(board, 2)
        board.play("clean.log", "can0")
        board.run("systemctl start canwarden-doctor")
        board.until("grep -qs attack /var/lib/canwarden/summary/trip-000002/events.jsonl")
        board.run("systemctl start canwarden-copy; kill $(cat /run/player); rm /run/player; sync")
    assert password not in (tmp_path / "sd.img").read_bytes()
    results = unpack_image(tmp_path / "sd.img", tmp_path / "laptop") / "canwarden-results"
    assert "Installed and verified" in (results / "install.txt").read_text()
    assert "ok    frames" in (results / "diagnosis.txt").read_text()
    assert list(results.glob("bundle-*.json"))
    assert read_trips(results)[-1].alarms

    last = 2 + POWER_CUTS
    for trip in range(3, last + 1):
        with Board(tmp_path) as board:
            board.add_link("can0")
            board.boot()
            see_alarm(board, trip)
            board.run("sleep 2")  # what a power cut may lose
    with Board(tmp_path) as board:
        board.run(f"cp -r {TRIPS} .")
    trips = read_trips(tmp_path / "trips")
    assert [trip.number for trip in trips] == list(range(1, last + 1))
    assert all(trip.alarms[-1].cut_off and not trip.damaged_lines for trip in trips[2:])
    print(canwarden("report", tmp_path / "trips", "--out", tmp_path / "trips.html").output)
    page = (tmp_path / "trips.html").read_text()
    assert page.count("cut off") >= POWER_CUTS


def test_a_trixie_card_installs_and_takes_later_updates(flash, tmp_path):
    make_image(tmp_path / "sd.img", make_card(tmp_path / "card", "trixie"), 128)
    flash("sd.img", "waveshare-2ch-can", "--channel", "hatcan1=record")
    steps = yaml.safe_load((unpack_image(tmp_path / "sd.img", tmp_path / "laptop") / "user-data").read_text())
    with Board(tmp_path) as board:
        board.add_link("hatcan0")
        board.add_link("hatcan1")
        board.run(shlex.join(steps["bootcmd"][0][3:]))  # less `cloud-init-per instance NAME`
        board.run("\n".join(map(shlex.join, steps["runcmd"])) + "\n[ -e /etc/owner-account ]")
        see_alarm(board, 1, "hatcan0")
        board.until("systemctl -q is-active canwarden-record-hatcan1")
        board.run("cansend hatcan1 123#DEADBEEF")
        board.until("grep -qs 123#DEADBEEF /var/lib/canwarden/recordings/hatcan1/*/bus-*.log")
        board.run("sync")
    flash("sd.img", "waveshare-2ch-can", "--channel", "hatcan1=publish")
    flash("folder", "waveshare-2ch-can", "--installer")
    with Board(tmp_path) as board:
        board.add_link("hatcan0")
        board.add_link("hatcan1")
        board.boot()
        board.until("[ $(candump -n 1 -T 500 hatcan1 | wc -l) = 1 ]")
        board.run("! systemctl -q is-active canwarden-record-hatcan1 && [ ! -e /etc/systemd/system/canwarden-record* ]")
        board.run("sh folder/install.sh; sh /boot/firmware/canwarden/install.sh --if-changed")  # as at the next boot
        assert "--publish" not in board.run("systemctl cat canwarden").stdout


def test_an_installer_updates_keeps_the_old_release_if_the_new_one_fails_and_uninstalls(flash, tmp_path):
    second = copy_bundle(tmp_path / "second.bundle", latency_budget_us=9000)
    for name, bundle in (("first", SHIPPED_PATH), ("second", second.path)):
        flash(name, "linux-usb", bundle=bundle)
    flash("arm", "linux-usb", "--cpu", "aarch64")
    # flash refuses a bad bundle, so damage the folders afterwards: one as in transit, and one with its hashes in order.
    for name in ("torn", "unfit"):
        (shutil.copytree(tmp_path / "second", tmp_path / name) / "bundle/wheels.tflite").write_bytes(b"junk")
    manifest = json.loads((tmp_path / "unfit/install.json").read_text())
    del manifest["files"]["bundle/wheels.tflite"]
    (tmp_path / "unfit/install.json").write_text(json.dumps(manifest))
    unit = shutil.copytree(tmp_path / "second", tmp_path / "misspelt") / "system/canwarden.service"
    unit.write_text(unit.read_text().replace("--summary-dir", "--no-such-option"))
    manifest = json.loads((tmp_path / "misspelt/install.json").read_text())
    manifest["files"]["system/canwarden.service"] = hashlib.sha256(unit.read_bytes()).hexdigest()
    (tmp_path / "misspelt/install.json").write_text(json.dumps(manifest))

    def pid():
        return board.run("systemctl show -P MainPID canwarden").stdout

    with Board(tmp_path) as board:
        listing = "find /etc/systemd /etc/udev /etc/sys*.d /opt /usr/local/bin ! -type d 2>/dev/null | sort"
        before = board.run(listing).stdout
        board.run("sh first/install.sh")
        board.until("systemctl -q is-active canwarden")  # it waits for the adapter
        board.add_link("can0")
        board.run("systemctl start canwarden-link-can0")  # udev's part
        board.run("sleep 1")
        see_alarm(board, 1)
        first_pid = pid()
        causes = {"torn": "missing or damaged", "unfit": "failed its check", "arm": "--cpu x86_64"}
        for name, cause in (causes | {"misspelt": "--no-such-option"}).items():
            refusal = board.run(f"sh {name}/install.sh", check=False)
            assert refusal.returncode == 1 and cause in refusal.stdout and "is kept" in refusal.stdout
        assert pid() == first_pid
        board.run("/usr/local/bin/canwarden verify /opt/canwarden/current/bundle")

        assert "Python packages" not in board.run("sh second/install.sh").stdout
        see_alarm(board, 2)
        assert second.digest.startswith(json.loads(board.run(f"head -1 {TRIPS}/*2/events.jsonl").stdout)["bundle"])
        assert len(board.run("ls /opt/canwarden/releases").stdout.split()) == 1
        board.run("systemctl kill --signal STOP canwarden")
        board.until(f"[ -d {TRIPS}/trip-000003 ]")
        assert "watchdog" in board.run("journalctl -u canwarden -o cat").stdout

        board.run("sh /opt/canwarden/current/install.sh --uninstall")
        assert board.run(listing).stdout == before
        board.run(f"! systemctl -q is-active canwarden && [ -s {TRIPS}/trip-000001/events.jsonl ]")
