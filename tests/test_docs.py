"""The manual's `sh` blocks run as shown, and its links lead somewhere."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import click
import pytest

import canwarden as package
from canwarden.bench.sim.drive import simulate_drive
from canwarden.cli.main import cli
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


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists() and (not anchor or anchor in anchors(target)), f"{name}#{anchor}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_commands_that_are_not_run_have_real_options(page):
    text = page.read_text().replace("\\\n", " ")
    for line in re.findall(r"(?:\$ |`)canwarden (\w[^`#|\n]*)", text):
        command = cli
        for word in line.split():
            if isinstance(command, click.Group):
                assert (command := command.get_command(None, word)), line
            elif option := re.match(r"\[?(--?[a-zA-Z][\w-]*)", word):
                assert any(option[1] in each.opts + each.secondary_opts for each in command.params), line


def test_the_api_page_lists_every_public_name():
    table = (ROOT / "docs/api.md").read_text().partition("## Supported names")[2].partition("| Keyword")[0]
    assert sorted(re.findall(r"^\| `(\w+)", table, re.M)) == sorted(package.__all__)
