"""The main verbs on Windows' own Python and wheels, under Wine."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from boards_verdicts import compare
from live_tools import Adapter, clean_drive, serial_server
from rig import PATIENCE_S, require_programs

from canwarden.boards.wheelhouse import own_wheel
from canwarden.firmware_interface.logs.reader import read_log

ROOT = Path(__file__).parents[1]


class Windows:
    def __init__(self, home):
        self.home, self.folder = home, home / "Mes données"
        self.folder.mkdir()
        # numpy needs Windows' own C library, which comes with conda-forge's Python.
        wine = {
            "WINEPREFIX": str(home / "wine"),
            "WINEDEBUG": "-all",
            "WINEDLLOVERRIDES": "ucrtbase=n,b;mscoree,mshtml=",
        }
        self.environment = os.environ | wine | {"LC_ALL": "C.UTF-8", "CONDA_OVERRIDE_WIN": "10"}
        self.environment["CAN_CONFIG"] = '{"sleep_after_open": 99}'  # on a busy machine, the adapter answers late

    def run(self, *command):
        options = {"cwd": self.folder, "env": self.environment, "timeout": PATIENCE_S}
        done = subprocess.run(list(map(str, command)), input=b"", capture_output=True, **options)
        assert done.returncode == 0, (done.stdout + done.stderr).decode("cp1252", "replace")
        return (done.stdout + done.stderr).decode("cp1252")

    def install(self):
        python, (name, content) = self.home / "python", own_wheel()
        (self.home / name).write_bytes(content)
        self.run("micromamba", "create", "-qy", "-p", python, "--platform=win-64", "-c", "conda-forge", "python=3.11")
        target = ("--python-platform=windows", "--python-version=3.11", f"--target={python}/Lib/site-packages")
        wanted = (self.home / name, "-r", ROOT / "pyproject.toml", "-c", ROOT / "requirements.lock")
        self.run("uv", "pip", "install", f"--python={sys.executable}", *target, *wanted)
        # Wine's own programs would otherwise start with each command, and keep its pipes open for seconds after it.
        (self.home / "wine").mkdir()
        for command in (["wineserver", "--persistent"], ["wineboot"]):
            subprocess.run(command, env=self.environment, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)

    def canwarden(self, line):
        return self.run("wine", self.home / "python/python.exe", "-m", "canwarden", *line.split())


@pytest.fixture(scope="module")
def windows():
    if not shutil.which("micromamba"):
        pytest.skip("micromamba, which fetches Python for Windows, is missing")
    require_programs("wine", "uv")
    with tempfile.TemporaryDirectory() as home:  # nearly 1 GB, which pytest would keep
        windows = Windows(Path(home))
        try:
            windows.install()
            windows.canwarden("simulate --seconds 40 --out clean.log --dbc-out car.dbc")
            windows.canwarden("init --dbc car.dbc clean.log --out car.bundle")
            windows.canwarden("inject clean.log --bundle car.bundle --out forged.log")
            yield windows
        finally:
            for option in ("--kill", "--wait"):
                subprocess.run(["wineserver", option], env=windows.environment)


def test_git_for_windows_checks_out_every_file_as_it_is(tmp_path):
    if not (ROOT / ".git").exists():
        pytest.skip("this is not a clone")
    for autocrlf in ("true", "false"):
        options = ("--all", f"--prefix={tmp_path / autocrlf}/")
        subprocess.run(["git", "-c", f"core.autocrlf={autocrlf}", "checkout-index", *options], cwd=ROOT, check=True)
    assert subprocess.run(["diff", "-qr", "true", "false"], cwd=tmp_path).returncode == 0


def test_the_demo_runs(windows):
    assert "Caught" in windows.canwarden("demo")
    assert (windows.folder / "canwarden-demo/report.html").exists()


def test_a_scan_gives_the_verdicts_of_linux(windows, canwarden):
    folder = windows.folder
    windows.canwarden("scan forged.log --bundle car.bundle --csv win.csv --events win.jsonl --report win.html")
    outputs = ("--csv", folder / "linux.csv", "--events", folder / "linux.jsonl")
    canwarden("scan", folder / "forged.log", "--bundle", folder / "car.bundle", *outputs)
    compare(folder / "linux", folder / "win", least_share=0.99)
    assert "</html>" in (folder / "win.html").read_text(encoding="utf-8")


def test_attacks_are_injected_and_scored(windows, canwarden):
    folder = windows.folder
    assert json.loads(windows.canwarden("evaluate forged.log --bundle car.bundle --labels forged.labels.csv --json"))
    canwarden("inject", folder / "clean.log", "--bundle", folder / "car.bundle", "--out", folder / "linux.log")
    assert list(read_log(folder / "forged.log")) == list(read_log(folder / "linux.log"))


def test_a_serial_adapter_is_recorded_and_watched_in_silence(windows, tmp_path):
    """Behind a socket, because Wine's COM ports take a read's timeout for an error."""
    with Adapter(tmp_path / "tty") as adapter, serial_server(adapter.port) as url:
        adapter.keep_playing(clean_drive())
        assert "500000" in windows.canwarden(f"record -i slcan -c {url} --out bus.log --seconds 2")
        windows.canwarden(f"run --bundle car.bundle -i slcan -c {url} -b 500000 --out trips --seconds 3")
        assert not adapter.ever_acknowledged
    assert len(list(read_log(windows.folder / "bus.log"))) > 10
    assert len((windows.folder / "trips/trip-000001/rows-000001.csv").read_text().splitlines()) > 10
    windows.canwarden("report trips --out trips.html")
    assert "</html>" in (windows.folder / "trips.html").read_text(encoding="utf-8")
