"""Nothing of the user's is replaced, and nothing is left half written."""

import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from canwarden.edge.bundle import SHIPPED_PATH, open_bundle, write_bundle
from canwarden.firmware_interface.errors import CanwardenError
from canwarden.firmware_interface.files import claimed, replacing

SCAN = ("scan", "--bundle", str(SHIPPED_PATH))
PROGRAM = (sys.executable, "-m", "canwarden")
RUN = ("run", "--bundle", SHIPPED_PATH, "--interface", "virtual", "--channel", "none", "--seconds", 0.1)
SIMULATE = ("simulate", "--seconds", 3)


@pytest.fixture
def folder(canwarden, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    canwarden(*SIMULATE, "--out", "a.log")
    shutil.copyfile("a.log", "b.log")
    return tmp_path


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    "arguments",
    [
        (*SCAN, "--csv", "a.log", "b.log"),  # what the shell makes of --csv *.log
        (*SCAN, "a.log", "--report", "b.log"),
        (*SCAN, "a.log", "b.log", "--csv", "out"),
        (*SIMULATE, "--seed", 1, "--out", "b.log"),
        (*SIMULATE, "--out", "new.log", "--dbc-out", "b.log"),
    ],
)
def test_another_file_is_replaced_only_by_force_and_then_is_the_verbs_own(canwarden, folder, arguments):
    (folder / "out").mkdir()
    (folder / "out" / "b.log.csv").write_text("mine")
    before = contents(folder)
    assert "--force" in canwarden(*arguments, exit_code=1).output
    assert contents(folder) == before
    canwarden(*arguments, "--force")
    after = contents(folder)
    assert any(after[name] != content for name, content in before.items())
    canwarden(*arguments)
    assert contents(folder) == after
    assert not list(folder.rglob(".*"))


@pytest.mark.parametrize(
    "arguments",
    [
        ("attack", "--bundle", SHIPPED_PATH, "--out"),
        ("attack", "--bundle", SHIPPED_PATH, "--labels"),
        ("doctor", "--bundle", SHIPPED_PATH, "--interface", "virtual", "--channel", "none", "--out"),
        ("record", "--interface", "virtual", "--channel", "none", "--out"),
        ("init", "--dbc", SHIPPED_PATH / "wheels.dbc", "--force", "--out"),
        ("train", "wheels", "--force", "--out"),
        ("quantize", SHIPPED_PATH, "--force", "--out"),
        ("flash", "--board", "linux-usb", "--bitrate", 500000, "--bundle", SHIPPED_PATH),
        (*RUN, "--csv"),
        (*RUN, "--events"),
        ("profile", "--bundle", SHIPPED_PATH, "--json"),
        ("evaluate", "a.log", "--bundle", SHIPPED_PATH, "--report"),
        ("inject", "a.log", "--bundle", SHIPPED_PATH, "--out"),
    ],
    ids=lambda arguments: arguments[0],
)
def test_no_verb_takes_a_recording_for_its_output(canwarden, folder, arguments):
    before = contents(folder)
    assert canwarden(*arguments, "b.log", exit_code=1).output.startswith("Error: b.log: it ")
    assert contents(folder) == before


@pytest.mark.parametrize("name", ["rows.csv", "rows.csv.gz"])
def test_run_adds_to_its_own_output(canwarden, folder, name):
    for _ in range(2):
        canwarden(*RUN, "--csv", name, "--events", "events")
    assert "--scores" in canwarden(*RUN, "--scores", name, exit_code=1).output


def test_a_bundle_outlives_a_stop_while_it_is_replaced(tmp_path, monkeypatch):
    bundle, rename = open_bundle(shutil.copytree(SHIPPED_PATH, tmp_path / "car")), Path.rename
    monkeypatch.setattr(Path, "rename", lambda old, new: sys.exit() if old.suffix == ".partial" else rename(old, new))
    with pytest.raises(SystemExit):
        write_bundle(bundle.path, bundle.detectors, bundle.files, [], replace=True)
    assert open_bundle(bundle.path) == bundle and os.listdir(tmp_path) == ["car"]


def test_a_result_stays_the_verbs_own_when_moved_but_not_when_edited(canwarden, folder):
    Path("rows.csv").touch()  # as mktemp leaves it
    canwarden(*SCAN, "a.log", "--csv", "rows.csv")
    assert 0 <= time.time() - os.path.getmtime("rows.csv") < 60
    os.rename("rows.csv", "moved.csv")
    os.chmod("moved.csv", 0o600)
    canwarden(*SCAN, "b.log", "--csv", "moved.csv")
    assert os.stat("moved.csv").st_mode & 0o777 == 0o600
    Path("moved.csv").write_text(Path("moved.csv").read_text().replace("ok", "OK"))
    canwarden(*SCAN, "b.log", "--csv", "moved.csv", exit_code=1)


def test_force_never_replaces_an_input(canwarden, folder):
    os.symlink("a.log", "link")
    assert "also reads" in canwarden(*SCAN, "a.log", "--csv", "link", "--force", exit_code=1).output


def test_a_forced_run_that_fails_does_not_adopt_the_file(folder):
    path = Path("b.log")
    with pytest.raises(KeyError), claimed("scan", [path], force=True), replacing(path):
        raise KeyError
    with pytest.raises(CanwardenError, match="--force"), claimed("scan", [path]):
        pass


def test_a_name_of_the_greatest_length_can_be_written(canwarden, folder):
    canwarden(*SCAN, "a.log", "--csv", "x" * 255)
    assert Path("x" * 255).read_text().startswith("time,")


def test_standard_output_by_its_name_is_appended_to(canwarden, folder):
    Path("all.csv").write_text("earlier\n")
    with open("all.csv", "a") as file:
        subprocess.run([*PROGRAM, *SCAN, "a.log", "--csv", "/dev/stdout"], stdout=file, check=True)
    assert Path("all.csv").read_text() == "earlier\n" + canwarden(*SCAN, "a.log", "--csv", "-").stdout


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
@pytest.mark.parametrize("option", ["--csv", "--scores", "--report"])
def test_a_full_disk_is_blamed_on_the_output_and_no_other_is_written(canwarden, folder, option):
    output = canwarden(*SCAN, "a.log", option, "/dev/full", "--events", "events", exit_code=1).output
    assert output.startswith("Error: /dev/full: cannot write it (No space left")
    assert sorted(os.listdir()) == ["a.log", "b.log"]


@pytest.mark.parametrize("logs", [["one"], ["one", "two", "three"]])
def test_sigterm_leaves_nothing_half_written(folder, logs):
    for name in logs:
        os.mkfifo(name)  # nobody writes to it, so the scan waits with its outputs open
    with subprocess.Popen([*PROGRAM, *SCAN, *logs, "--csv", "out"], stderr=subprocess.PIPE) as scan:
        while not list(folder.rglob("*.partial")):
            assert scan.poll() is None
            time.sleep(0.02)
        scan.terminate()
        assert scan.communicate(timeout=60)[1] == b""
    assert scan.returncode == 128 + signal.SIGTERM
    assert sorted(map(str, contents(folder))) == ["a.log", "b.log"]
