"""The manual's `sh` blocks run as shown, and its links lead somewhere."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from canwarden.bench.sim.drive import simulate_drive
from canwarden.firmware_interface.logs.reader import write_log

TOWN_SEED = 0  # its top speed is the README's
ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
RUNNERS = {"sh": ["bash", "-euc"], "python": [sys.executable, "-c"]}


def blocks(page):
    return re.findall(r"^```(sh|python)\n(.*?)^```", page.read_text(), re.M | re.S)


@pytest.fixture(scope="module")
def start(canwarden, tmp_path_factory):
    folder = tmp_path_factory.mktemp("docs")
    canwarden("simulate", "--out", folder / "drive.log", "--dbc-out", folder / "car.dbc")
    canwarden("init", "--dbc", folder / "car.dbc", folder / "drive.log", "--out", folder / "car.bundle")
    return folder


@pytest.mark.parametrize("page", list(filter(blocks, PAGES)), ids=lambda page: page.name)
def test_the_commands_run(page, start, tmp_path):
    # The README starts from nothing but a log.
    left_out = shutil.ignore_patterns("car.bundle") if page.name == "README.md" else None
    folder = shutil.copytree(start, tmp_path / "work", ignore=left_out)
    if left_out:
        write_log(folder / "drive.log", simulate_drive(TOWN_SEED, 180, "town").frames())
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    for language, code in blocks(page):
        done = subprocess.run([*RUNNERS[language], code], cwd=folder, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, f"{code}\n{done.stdout}{done.stderr}"
    if left_out:
        assert ",ok," in (folder / "rows.csv").read_text(), "the wheels were not found"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
