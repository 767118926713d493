import json
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

from canwarden.edge.bundle import SHIPPED_PATH, open_bundle, write_bundle
from canwarden.edge.interpreter import Int8Model
from canwarden.edge.self_check import pack_reference


@pytest.fixture
def copy(tmp_path):
    return shutil.copytree(SHIPPED_PATH, tmp_path / "car.bundle")


def edit(bundle, change):
    manifest = json.loads((bundle / "manifest.json").read_text())
    change(manifest)
    (bundle / "manifest.json").write_text(json.dumps(manifest))


def test_the_shipped_model_is_small_hardened_and_all_integer(canwarden):
    bundle = open_bundle(SHIPPED_PATH)
    content, record = bundle.file("wheels.tflite"), bundle.section("wheels")["model"]
    assert len(content) < 100_000
    assert {tensor["dtype"] for tensor in Int8Model(content).interpreter.get_tensor_details()} == {np.int8, np.int32}
    assert record["trained_on"] == "the simulator alone" and record["hardening"]["rounds"] > 0
    assert "passes" in canwarden("verify", SHIPPED_PATH).output


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (shutil.rmtree, "No such file"),
        (lambda path: (path / "wheels.tflite").unlink(), "wheels.tflite"),
        (lambda path: (path / "wheels.tflite").write_bytes(b"x"), "hash"),
        (lambda path: (path / "manifest.json").write_text("{"), "not a valid manifest"),
        (lambda path: edit(path, lambda manifest: manifest.update(format_version=2)), "format version"),
        (lambda path: edit(path, lambda manifest: manifest["files"].update({"../x": ""})), "plain file name"),
        (lambda path: edit(path, lambda manifest: manifest["detectors"]["wheels"].update(ratios=[1])), "ratios"),
    ],
)
def test_a_damaged_bundle_gives_one_line(canwarden, copy, damage, cause):
    damage(copy)
    (line,) = canwarden("verify", copy, exit_code=1).stderr.splitlines()
    assert cause in line and "car.bundle" in line


def test_a_model_that_disagrees_with_its_references_is_refused_when_opened(canwarden, tmp_path):
    bundle = open_bundle(SHIPPED_PATH)
    stored = np.load(SHIPPED_PATH / "wheels.reference.npz")
    wrong = pack_reference(stored["x"], -stored["y"], 0.0, stored["tolerance"])
    write_bundle(tmp_path / "b", bundle.detectors, bundle.files | {"wheels.reference.npz": wrong}, ())
    canwarden("simulate", "--seconds", 1, "--out", tmp_path / "d.log")
    assert "self-check failed" in canwarden("scan", tmp_path / "d.log", "--bundle", tmp_path / "b", exit_code=1).stderr


def test_a_board_needs_no_float_weights(canwarden, copy, tmp_path):
    (copy / "wheels.weights.npz").unlink()
    canwarden("verify", copy)
    assert "weights.npz is missing" in canwarden("quantize", copy, "--out", tmp_path / "new", exit_code=1).stderr


def test_replacing_a_bundle_keeps_the_users_other_files(copy):
    (copy / "notes.txt").write_text("mine")
    (copy / "signals.csv").write_text("also mine")
    bundle = open_bundle(copy)
    files = {name: content for name, content in bundle.files.items() if "weights" not in name}
    write_bundle(copy, bundle.detectors, files, (), replace=True)
    assert {path.name for path in copy.iterdir()} == {*files, "manifest.json", "notes.txt", "signals.csv"}
    assert [path.name for path in copy.parent.iterdir()] == ["car.bundle"]


@pytest.mark.parametrize("autocrlf", ["true", "false"], ids=["cloned on Windows", "cloned on Linux"])
def test_bundles_committed_on_windows_open_whole_in_any_clone(canwarden, tmp_path, autocrlf):
    def git(*arguments):
        subprocess.run(["git", "-c", "user.name=a", "-c", "user.email=a@b", *arguments], cwd=tmp_path, check=True)

    stored = shutil.copytree(Path(__file__).parents[1] / "data/format-1/bundle", tmp_path / "first" / "stored")
    bundles, shipped = [open_bundle(stored)], open_bundle(SHIPPED_PATH)
    unix = shipped.file("wheels.dbc").replace(b"\r\n", b"\n")
    for name, changed in ("unix", 0), ("windows", -1), ("mixed", 3):
        files = shipped.files | {"wheels.dbc": unix.replace(b"\n", b"\r\n", changed)}
        bundles.append(write_bundle(tmp_path / "first" / name, shipped.detectors, files, ()))
    git("init", "-q", "first")
    git("-C", "first", "-c", "core.autocrlf=true", "add", ".")
    git("-C", "first", "commit", "-qm", "Add the bundles")
    git("clone", "-qc", f"core.autocrlf={autocrlf}", "first", "clone")
    for bundle in bundles:
        cloned = open_bundle(tmp_path / "clone" / bundle.path.name)
        assert (b"\r\n" in (cloned.path / "wheels.dbc").read_bytes()) == (autocrlf == "true")
        assert (cloned.digest, cloned.files) == (bundle.digest, bundle.files)
    canwarden("verify", tmp_path / "clone" / "stored")
    (tmp_path / "clone" / "unix" / "wheels.dbc").write_bytes(unix + b"\n")
    assert "hash" in canwarden("verify", tmp_path / "clone" / "unix", exit_code=1).stderr
