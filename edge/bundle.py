"""A bundle: a folder with a manifest, and the files whose hashes it lists."""

import hashlib
import json
import os
import shutil
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..firmware_interface.errors import CanwardenError
from .migrations import migrate
from .registry import DETECTORS

FORMAT_VERSION = 1
MANIFEST = "manifest.json"
WEIGHTS_SUFFIX = ".weights.npz"  # only training reads these, so a board's copy may leave them out
DEFAULT_LATENCY_BUDGET_US = 5000  # half the period of the fastest wheel messages
SHIPPED_PATH = Path(__file__).parent / "shipped"


@dataclass(frozen=True)
class Bundle:
    path: Path
    digest: str  # of the manifest, and so of every file
    detectors: dict[str, dict[str, Any]]
    files: dict[str, bytes]
    car_keys: frozenset[int]  # every frame in the car's DBC, watched or not
    latency_budget_us: float

    def file(self, name: str) -> bytes:
        if name not in self.files:
            raise CanwardenError(f"{self.path}: {name} is missing; use the whole bundle, as it was made")
        return self.files[name]

    def section(self, detector: str) -> dict[str, Any]:
        if detector not in self.detectors:
            raise CanwardenError(f"{self.path}: this bundle has no {detector} detector; use one that has")
        return self.detectors[detector]


def _line_endings(content: bytes) -> Iterator[bytes]:
    """A file as it is, and as it may have been before Git changed its line endings. Git leaves binary files alone."""
    yield content
    if b"\0" not in content:
        yield (unix := content.replace(b"\r\n", b"\n"))
        yield unix.replace(b"\n", b"\r\n")


def _with_one_line_ending(content: bytes) -> bytes:
    """Git makes mixed line endings alike, and they could not be put back to match the hash."""
    _, *alike = _line_endings(content)
    return alike[0] if alike and content not in alike else content


def _read_listed(path: Path, hashes: Mapping[str, str]) -> dict[str, bytes]:
    files = {}
    for name, expected in hashes.items():
        if Path(name).name != name:
            raise ValueError(f"{name!r} is not a plain file name")
        if name.endswith(WEIGHTS_SUFFIX) and not (path / name).exists():
            continue
        for content in _line_endings((path / name).read_bytes()):
            if hashlib.sha256(content).hexdigest() == expected:
                files[name] = content
                break
        else:
            raise CanwardenError(f"{path / name}: its hash is not the one in the manifest; copy the bundle again")
    return files


def _shipped() -> tuple[dict[str, dict[str, Any]], dict[str, bytes]]:
    manifest = json.loads((SHIPPED_PATH / MANIFEST).read_bytes())
    return manifest["detectors"], _read_listed(SHIPPED_PATH, manifest["files"])


def open_bundle(path: Path) -> Bundle:
    """Read a bundle and check its format version and hashes."""
    try:
        manifest = json.loads((path / MANIFEST).read_bytes())
        if manifest["format_version"] != FORMAT_VERSION:
            raise CanwardenError(
                f"{path}: its format version is {manifest['format_version']!r} and this canwarden reads "
                f"{FORMAT_VERSION}; upgrade canwarden, or make the bundle again"
            )
        detectors = {name: dict(section) for name, section in manifest["detectors"].items()}
        if not detectors or not set(detectors) <= set(DETECTORS):
            raise ValueError(f"`detectors` must hold {' or '.join(DETECTORS)}")
        budget_us = float(manifest["latency_budget_us"])
        if not budget_us > 0:
            raise ValueError("`latency_budget_us` must be above zero")
        digest = hashlib.sha256(json.dumps(manifest, sort_keys=True).encode()).hexdigest()
        detectors, files = migrate(detectors, _read_listed(path, manifest["files"]), _shipped)
        return Bundle(path, digest, detectors, files, frozenset(map(int, manifest["car_keys"])), budget_us)
    except OSError as error:
        raise CanwardenError(
            f"{error.filename}: {error.strerror}; give the whole folder that `canwarden init` or `train` made"
        ) from error
    except (KeyError, TypeError, ValueError, AttributeError, RecursionError, OverflowError) as error:
        raise CanwardenError(
            f"{path / MANIFEST}: not a valid manifest ({type(error).__name__}: {error}); "
            "undo the edit, or make the bundle again"
        ) from error


def check_destination(path: Path, replace: bool) -> None:
    """Raise unless a bundle may be written at `path`. Call it before long work."""
    if not path.exists() or (path.is_dir() and not any(path.iterdir())):
        return
    if not (path / MANIFEST).is_file():
        raise CanwardenError(f"{path}: it exists and is not a bundle; choose another --out")
    if not replace:
        raise CanwardenError(f"{path}: a bundle is already there; choose another --out, or pass --force to replace it")


def _listed_names(path: Path) -> list[str]:
    try:
        return [Path(name).name for name in json.loads((path / MANIFEST).read_bytes())["files"]]
    except (OSError, ValueError, KeyError, TypeError):  # a damaged bundle may be replaced too
        return []


def write_bundle(
    path: Path,
    detectors: Mapping[str, Mapping[str, Any]],
    files: Mapping[str, bytes],
    car_keys: Collection[int],
    *,
    replace: bool = False,
    latency_budget_us: float = DEFAULT_LATENCY_BUDGET_US,
) -> Bundle:
    """Write a whole bundle, or nothing. A detector's files are named `<detector>.<something>`."""
    check_destination(path, replace)
    files = {name: _with_one_line_ending(content) for name, content in files.items()}
    manifest = {
        "format_version": FORMAT_VERSION,
        "latency_budget_us": latency_budget_us,
        "detectors": detectors,
        "files": {name: hashlib.sha256(content).hexdigest() for name, content in sorted(files.items())},
        "car_keys": sorted(car_keys),
    }
    target = path.resolve()
    partial, old = (target.with_name(f".{target.name}.{os.getpid()}.{role}") for role in ("partial", "old"))

    try:
        if target.exists():  # what else the user keeps in the folder survives
            shutil.copytree(target, partial, symlinks=True)
            for name in (*_listed_names(target), *files, MANIFEST):
                (partial / name).unlink(missing_ok=True)
        partial.mkdir(parents=True, exist_ok=True)
        for name, content in {**files, MANIFEST: json.dumps(manifest, indent=1).encode() + b"\n"}.items():
            (partial / name).write_bytes(content)
        if target.exists():
            target.rename(old)
        partial.rename(target)
        shutil.rmtree(old, ignore_errors=True)
    except OSError as error:
        raise CanwardenError(f"{path}: cannot write the bundle ({error.strerror}); choose another --out") from error
    finally:
        if old.exists() and not target.exists():  # stopped between the two renames
            old.rename(target)
        shutil.rmtree(partial, ignore_errors=True)
    return open_bundle(path)
