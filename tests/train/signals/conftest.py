"""One signals detector, trained on simulated driving, for all the tests that need one."""

import shutil

import pytest
from signal_tools import SIGNALS

from canwarden.bench.search.signal_stage import Scene
from canwarden.bench.sim.drive import DBC_PATH, simulate_drive
from canwarden.edge.bundle import SHIPPED_PATH, open_bundle
from canwarden.firmware_interface.logs.reader import read_log, write_log


@pytest.fixture(scope="session")
def home(canwarden, tmp_path_factory):
    """A folder with a clean log that training never saw, and a wheel bundle to which signals were added."""
    pytest.importorskip("tensorflow")
    home = tmp_path_factory.mktemp("signals")
    for seed, seconds in enumerate((200, 200, 100)):
        write_log(home / f"{seed}.log", simulate_drive(seed, seconds).frames())
    shutil.copytree(SHIPPED_PATH, home / "both")
    arguments = ["--dbc", DBC_PATH, home / "0.log", home / "1.log", "--signals", *SIGNALS, "--out", home / "both"]
    (home / "output").write_text(canwarden("train", "signals", *arguments, "--steps", 2000, "--no-harden").output)
    return home


@pytest.fixture(scope="session")
def scene(home):
    return Scene(open_bundle(home / "both"), list(read_log(home / "2.log")))
