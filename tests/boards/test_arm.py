"""The wheels that a Raspberry Pi gets, installed offline and run by Debian's arm64 Python under QEMU."""

import os
import shutil
import subprocess

import pytest
import rig
from boards_cards import make_card
from boards_verdicts import compare, prepare

from canwarden.edge.bundle import SHIPPED_PATH

FETCH = """
mkdir -p apt/lists/partial apt/archives/partial; : >apt/status
apt="apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64 -o APT::Sandbox::User=root"
apt="$apt -o Dir::Cache=$PWD/apt -o Dir::State::Lists=$PWD/apt/lists -o Dir::State::Status=$PWD/apt/status"
$apt update; $apt -y -d --no-install-recommends install python3 libstdc++6
for deb in apt/archives/*.deb; do dpkg -x "$deb" .; done
rm -r apt; touch .whole
"""
CORTEX_A72 = (
    "processor\t: {}\nFeatures\t: fp asimd\nCPU implementer\t: 0x41\nCPU architecture: 8\nCPU part\t: 0xd08\n\n"
)


@pytest.fixture(scope="module")
def arm_python():
    qemu, root = rig.tool("qemu-aarch64-static"), rig.TOOLS / "arm64"
    if not (root / ".whole").exists():
        shutil.rmtree(root, ignore_errors=True)
        (root / "proc").mkdir(parents=True)
        subprocess.run(["sh", "-ec", FETCH], cwd=root, check=True)
    # XNNPACK crashes on this machine's own /proc/cpuinfo.
    (root / "proc/cpuinfo").write_text("".join(map(CORTEX_A72.format, range(os.cpu_count()))))
    return [qemu, "-cpu", "cortex-a72", "-L", root, root / "usr/bin/python3.11"]


def test_the_cards_wheels_install_offline_verify_and_give_the_verdicts_of_x86(arm_python, canwarden, tmp_path):
    card = make_card(tmp_path / "card", "bookworm")
    canwarden("flash", card, "--board", "pican2", "--bundle", SHIPPED_PATH, "--bitrate", 500000)
    prepare(tmp_path)

    def on_arm(*arguments):
        subprocess.run([*arm_python, "-S", *arguments], cwd=tmp_path, env={"PYTHONPATH": "site"}, check=True)

    wheels, bundle = card / "canwarden/wheels", card / "canwarden/bundle"
    options = ("-q", "--isolated", "install", "--no-index", "--no-compile", "--target", "site", "--find-links", wheels)
    on_arm(next(wheels.glob("pip-*")) / "pip", *options, "canwarden")
    assert list(tmp_path.glob("site/ai_edge_litert-*")) and not list(tmp_path.glob("site/**/*x86_64*.so"))
    on_arm("-m", "canwarden", "verify", bundle)
    on_arm("-m", "canwarden", "scan", "attacked.log", "--bundle", bundle, "--csv", "arm.csv", "--events", "arm.jsonl")
    compare(tmp_path / "expected", tmp_path / "arm", least_share=0.99)  # XNNPACK rounds differently on ARM

    exact = ("scan", tmp_path / "attacked.log", "--bundle", bundle, "--interpreter", "litert-exact", "--csv")
    on_arm("-m", "canwarden", *exact, "arm-exact.csv")
    canwarden(*exact, tmp_path / "x86-exact.csv")
    assert (tmp_path / "arm-exact.csv").read_bytes() == (tmp_path / "x86-exact.csv").read_bytes()
