import json
import os
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
import rig
import yaml
from boards_cards import CARDS, CONFIG, FIRST_SECTOR, USER_DATA, contents, make_card, make_image, unpack_image
from hypothesis import given, settings
from hypothesis import strategies as st

from canwarden.boards import catalog, first_boot, volumes
from canwarden.boards.channels import plan_channels
from canwarden.boards.chores import copy_results, write_registers
from canwarden.boards.installer import with_overlays
from canwarden.boards.units import MONITOR_UNIT, system_files
from canwarden.edge.bundle import SHIPPED_PATH, open_bundle


@pytest.fixture
def flash(canwarden):
    def run(target, *options, board="pican2", bundle=SHIPPED_PATH, exit_code=0):
        arguments = ("--board", board, "--bundle", bundle, "--bitrate", 500000, *options)
        return canwarden("flash", target, *arguments, exit_code=exit_code).output

    return run


def test_the_docs_table_is_the_one_that_the_records_give(canwarden):
    page = (Path(__file__).parents[2] / "docs/boards.md").read_text()
    assert f"\n\n{canwarden('boards', '--markdown').output}\n" in page, "paste `canwarden boards --markdown` there"
    assert all(board.name in canwarden("boards").output for board in catalog.all_boards())


@pytest.mark.parametrize("kind", CARDS)
def test_a_card_keeps_what_it_had_and_a_second_flash_changes_nothing(kind, flash, tmp_path):
    card = make_card(tmp_path / "card", kind)
    before = contents(card)
    shown = flash(card, "--dry-run")
    assert "+dtoverlay=mcp2515-can0,oscillator=16000000,interrupt=25" in shown and "secret" not in shown
    assert contents(card) == before

    flash(card)
    after = contents(card)
    for name, content in before.items():
        words = iter(after[name].split())
        assert all(word in words for word in content.split()), f"{name} lost something"
    assert b"\n[all]\ndtparam=spi=on\n" in after["config.txt"]
    assert len(after["cmdline.txt"].splitlines()) == 1
    assert after["cmdline.txt"].count(b"systemd.run=") == (kind != "trixie")
    assert b"listen-only on" in after["canwarden/system/canwarden-link-can0.service"]
    assert open_bundle(card / "canwarden/bundle").digest == open_bundle(SHIPPED_PATH).digest
    wheels = " ".join(name for name in after if name.endswith(".whl"))
    assert re.search(rf"ai_edge_litert\S+-cp{313 if kind == 'trixie' else 311}-\S+aarch64", wheels)
    assert not re.search("plotly|tensorflow|x86", wheels)

    assert "Already up to date" in flash(card)
    assert contents(card) == after


def test_a_bundle_with_the_bus_detector_can_be_flashed(flash, canwarden, tmp_path):
    """It is what `init` makes of a log, and that detector has no model to verify."""
    canwarden("simulate", "--seconds", 20, "--out", tmp_path / "clean.log", "--dbc-out", tmp_path / "car.dbc")
    canwarden("init", tmp_path / "clean.log", "--dbc", tmp_path / "car.dbc", "--out", tmp_path / "car.bundle")
    card = make_card(tmp_path / "card", "bookworm")
    flash(card, bundle=tmp_path / "car.bundle")
    assert set(open_bundle(card / "canwarden/bundle").detectors) == {"wheels", "bus"}


def test_a_bundle_that_the_board_could_not_use_is_refused(flash, canwarden, tmp_path):
    canwarden("simulate", "--seconds", 20, "--out", log := tmp_path / "clean.log")
    canwarden("init", log, "--out", tmp_path / "bus.bundle")
    canwarden("scan", log, "--bundle", SHIPPED_PATH, "--csv", tmp_path / "speeds.csv")
    wheels = ("--wheels", "fl_kph", "fr_kph", "rl_kph", "rr_kph")
    canwarden("init", tmp_path / "speeds.csv", *wheels, "--out", tmp_path / "table.bundle")
    before = contents(card := make_card(tmp_path / "card", "bookworm"))
    publishing = ("--ack", "--channel", "can0=watch,publish")
    assert "no speed to send" in flash(card, *publishing, bundle=tmp_path / "bus.bundle", exit_code=1)
    assert "made from decoded speeds" in flash(card, bundle=tmp_path / "table.bundle", exit_code=1)
    assert contents(card) == before


def test_flashing_for_another_hat_leaves_nothing_of_the_first(flash, tmp_path):
    twice, once = (make_card(tmp_path / name, "bookworm") for name in ("twice", "once"))
    flash(twice, "--channel", "hatcan1=record", "--python", "3.13", board="waveshare-2ch-can")
    rules = (twice / "canwarden/system/80-canwarden.rules").read_text()
    assert 'DEVPATH=="*/spi0.1/net/can?", NAME="hatcan1"' in rules
    flash(twice)
    flash(once)
    assert contents(twice) == contents(once)


def test_a_hat_takes_one_record_and_no_code(flash, tmp_path):
    record = tmp_path / "mine.toml"
    record.write_text((catalog.RECORDS_PATH / "pican2.toml").read_text().replace("interrupt=25", "interrupt=12"))
    assert "interrupt=12" in flash(make_card(tmp_path / "card", "bookworm"), "--dry-run", board=record)
    record.write_text(record.read_text().replace('"can0"', '"can0\\nUser=root"'))
    assert "not a board record" in flash(tmp_path / "card", board=record, exit_code=1)


def test_a_system_that_could_be_either_release_gets_both_sets_of_wheels(flash, tmp_path):
    card = make_card(tmp_path / "card", "bookworm", {"issue.txt": "Raspberry Pi reference 2025-10-01\n"})
    assert "Python 3.11 and 3.13" in flash(card, "--dry-run")


@pytest.mark.parametrize(
    ("kind", "changes", "options", "cause"),
    [
        ("bookworm", {"kernel7l.img": ""}, [], "32-bit"),
        ("bookworm", {"config.txt": "arm_64bit=0\n"}, [], "32-bit"),
        ("bookworm", {"issue.txt": "Raspberry Pi reference 2023-05-03\n"}, [], "older than Bookworm"),
        ("bookworm", {"cmdline.txt": None}, [], "boot partition"),
        ("bookworm", {"cmdline.txt": "rootwait systemd.run=/boot/mine.sh"}, [], "already runs /boot/mine.sh"),
        ("trixie", {"user-data": "#cloud-config\npasswd: [secret\n"}, [], "bad YAML at line"),
        ("trixie", {"user-data": "#!/bin/sh\n"}, [], "--first-boot firstrun"),
        ("trixie", {"user-data": "#cloud-config\nruncmd: 3\n"}, [], "runcmd is a list"),
        ("bookworm", {}, ["--installer"], "holds other things"),
        ("bookworm", {}, ["--data-bitrate", "2000000"], "cannot do CAN FD"),
        ("bookworm", {}, ["--bitrate", "500"], "needs a bit rate"),
        ("bookworm", {}, ["--python", "3.9"], "3.10 or newer"),
        ("bookworm", {}, ["--board", "pican"], "pican2"),
        ("bookworm", {}, ["--channel", "can1=watch"], "no such channel"),
        ("bookworm", {}, ["--channel", "can0=off"], "exactly one"),
        ("bookworm", {}, ["--channel", "can0=watch,publish"], "for a bench only"),
        ("bookworm", {}, ["--bundle", "nowhere"], "nowhere"),
    ],
)
def test_what_cannot_work_is_refused_in_one_line_before_any_write(kind, changes, options, cause, flash, tmp_path):
    card = make_card(tmp_path / "card", kind, changes)
    before = contents(card)
    output = flash(card, *options, exit_code=1)
    assert cause in output and output.count("\n") == 1 and "secret" not in output
    assert contents(card) == before


def test_only_folders_and_images_are_targets(flash, tmp_path):
    os.mkfifo(tmp_path / "sdz")
    (tmp_path / "os.img").symlink_to("sdz")
    (tmp_path / "os.img.xz").write_bytes(b"\xfd7zXZ\0")
    assert "raw device" in flash(tmp_path / "sdz", exit_code=1)
    assert "raw device" in flash(tmp_path / "os.img", board="linux-usb", exit_code=1)
    assert "unpacked" in flash(tmp_path / "os.img.xz", exit_code=1)
    assert "no such folder" in flash(tmp_path / "not-mounted", exit_code=1)


def test_files_that_flash_did_not_write_are_left_alone(flash, tmp_path):
    card = make_card(tmp_path / "card", "bookworm")
    bundle = shutil.copytree(SHIPPED_PATH, card / "canwarden/bundle")
    assert "also reads" in flash(card, bundle=bundle, exit_code=1)
    assert "move it away" in flash(card, exit_code=1)
    assert "holds other things" in flash(bundle.parent, board="linux-usb", exit_code=1)
    assert contents(bundle) == contents(SHIPPED_PATH)


def test_a_write_that_fails_leaves_the_boot_files_alone(flash, tmp_path):
    card = make_card(tmp_path / "card", "blank-bookworm")
    before = contents(card)
    (card / "canwarden").mkdir()
    (card / "canwarden/system").touch()  # in the way of a folder
    flash(card, exit_code=1)
    assert {name: content for name, content in contents(card).items() if "/" not in name} == before


def test_an_image_gets_what_a_card_gets(flash, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", rig.environment()["PATH"])
    card = make_card(tmp_path / "card", "bookworm")
    image, small = make_image(tmp_path / "a b.img", card, 128), make_image(tmp_path / "small.img", card, 32)
    before, start, end = image.read_bytes(), FIRST_SECTOR * 512, -(2**20)
    flash(image, "--channel", "hatcan1=record", board="waveshare-2ch-can")
    flash(image)
    flash(card)
    assert contents(unpack_image(image, tmp_path / "unpacked")) == contents(card)
    after = image.read_bytes()
    assert (after[:start], after[end:]) == (before[:start], before[end:])
    assert "Already up to date" in flash(image)
    assert image.read_bytes() == after

    before = small.read_bytes()
    assert "not enough free space" in flash(small, exit_code=1)
    assert small.read_bytes() == before
    monkeypatch.setenv("PATH", str(tmp_path))
    assert "needs mtools" in flash(image, exit_code=1)


def test_flash_works_from_a_wheel_with_no_checkout_and_no_pip(flash, tmp_path):
    first, second = tmp_path / "first", tmp_path / "second"
    flash(first, board="linux-usb")
    python, version = (
        tmp_path / "venv/bin/python",
        next(iter(json.loads((first / "install.json").read_text())["wheels"])),
    )
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv"], check=True)
    pip = [python, next(first.glob("wheels/pip-*")) / "pip", "-q", "install", "--no-compile"]
    # The folder alone satisfies every requirement; a host also needs PyYAML.
    subprocess.run([*pip, "--isolated", "--no-index", "--find-links", first / "wheels", "canwarden"], check=True)
    shutil.copytree(Path(yaml.__file__).parent, tmp_path / f"venv/lib/python{version}/site-packages/yaml")
    command = [python.with_name("canwarden"), "flash", second, "--board", "linux-usb", "--bundle", SHIPPED_PATH]
    environment = os.environ | {"XDG_CACHE_HOME": str(tmp_path / "cache"), "PIP_NO_INDEX": "1"}
    environment["PIP_FIND_LINKS"] = str(first / "wheels")
    subprocess.run([*command, "--bitrate", "500000"], check=True, cwd=tmp_path, env=environment)
    assert contents(second) == contents(first)
    names = zipfile.ZipFile(next(second.glob("wheels/canwarden-*"))).namelist()
    assert "canwarden/edge/shipped/manifest.json" in names and not any("tests/" in name for name in names)


@pytest.mark.parametrize("board", catalog.all_boards(), ids=lambda board: board.name)
def test_systemd_accepts_every_boards_units_and_scores_the_service_safe(board, tmp_path):
    rig.require()
    second = [f"{name}={'record' if board.fd else 'publish'}" for name in list(board.channels)[1:]]
    files = system_files(board, plan_channels(board, second, 500_000, 2_000_000 if board.fd else None), 100)
    folder = tmp_path / "etc/systemd/system"
    folder.mkdir(parents=True)
    units = [name for name in files if name.endswith((".service", ".timer"))]
    for name, text in (files | {"sysinit.target": "[Unit]\n"}).items():
        (folder / name).write_text(text)
    for program in (
        "opt/canwarden/current/venv/bin/canwarden",
        "opt/canwarden/current/venv/bin/python",
        "bin/sh",
        "sbin/modprobe",
    ):
        (tmp_path / program).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / program).touch(0o755)

    def analyze(*arguments):
        done = subprocess.run(["systemd-analyze", f"--root={tmp_path}", *arguments], capture_output=True, text=True)
        assert (done.returncode, done.stderr) == (0, ""), done.stdout

    analyze("verify", "--recursive-errors=no", *units)
    analyze("security", "--offline=true", "--threshold=20", MONITOR_UNIT)


def test_each_channel_has_its_own_settings():
    board = catalog.find_board("seeed-2ch-can-fd-v2")
    watched, published = plan_channels(board, ["hatcan1=publish,bitrate=250000,classic"], 500_000, 2_000_000)
    (sampled,) = plan_channels(board, ["hatcan0=watch,data-sample-point=70%"], 500_000, 2_000_000, sample_point=0.8)
    assert sampled.link_settings.startswith("bitrate 500000 sample-point 0.8 dbitrate 2000000 dsample-point 0.7 fd on")
    assert watched.link_settings == "bitrate 500000 dbitrate 2000000 fd on listen-only on"
    assert published.link_settings == "bitrate 250000 listen-only off"
    assert [channel.name for channel in plan_channels(board, ["hatcan1=watch"], 500_000)] == ["hatcan1"]


def test_the_owners_own_can_overlay_is_set_aside_and_comes_back():
    config = CONFIG + "dtoverlay=mcp2515-can0,oscillator=8000000\r\n# caf\udce9\n"
    lines = catalog.find_board("pican2").config_lines
    merged = with_overlays(config, lines)
    assert re.findall(r"(?m)^dtoverlay=.*", merged) == lines[1:]
    assert with_overlays(merged + "gpu_mem=16\n", lines) == merged + "gpu_mem=16\n"
    assert with_overlays(merged, []) == config


COMMANDS = st.lists(st.text(max_size=12) | st.lists(st.text(max_size=5), max_size=2), max_size=3)


@settings(max_examples=100, derandomize=True, deadline=None, database=None)
@given(
    st.fixed_dictionaries({"passwd": st.text(max_size=20)}, optional={"runcmd": COMMANDS, "bootcmd": COMMANDS}),
    st.sampled_from([None, True, False]),
    st.sampled_from(["\n", "\r\n"]),
)
def test_any_user_data_keeps_its_meaning(tmp_path_factory, owners, flow, newline):
    folder = tmp_path_factory.getbasetemp()
    text = "#cloud-config\n" + yaml.safe_dump(owners, default_flow_style=flow, line_break=newline)
    (folder / "user-data").write_bytes(text.encode())
    merged = first_boot.first_boot_files(volumes.Folder(folder), "cloud-init")["user-data"]
    steps = {key: [step, *owners.get(key, [])] for key, step in first_boot.CLOUD_STEPS.items()}
    assert merged.startswith("#cloud-config") and yaml.safe_load(merged) == owners | steps


def test_user_data_keeps_its_comments(tmp_path):
    card = volumes.Folder(make_card(tmp_path / "card", "trixie"))
    merged = first_boot.first_boot_files(card, "cloud-init")["user-data"]
    assert [line for line in merged.splitlines() if "install.sh" not in line] == [*USER_DATA.splitlines(), "bootcmd:"]


def test_pin_registers_are_written_a_word_at_a_time(tmp_path):
    memory = tmp_path / "mem"
    memory.write_bytes(b"\xff" * 2**17)
    write_registers(memory, ["0x10018=0xc458", "0x10010=0xc400"])
    assert memory.read_bytes()[0x1000C:0x10020].hex(" ", 4) == "ffffffff 00c40000 ffffffff 58c40000 ffffffff"


def test_results_are_copied_only_when_they_change_and_never_through_a_link(tmp_path):
    summary, results = tmp_path / "summary", tmp_path / "results"
    summary.mkdir()
    (summary / "events.jsonl").write_text("{}\n")
    (tmp_path / "private").write_text("secret")
    (summary / "health.jsonl").symlink_to(tmp_path / "private")
    copy_results(summary, results)
    inode = (results / "events.jsonl").stat().st_ino
    copy_results(summary, results)
    assert contents(results) == {"events.jsonl": b"{}\n"} and (results / "events.jsonl").stat().st_ino == inode
