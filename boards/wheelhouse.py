"""The Python wheels that a board installs with no network: canwarden's own, and those that it depends on."""

import base64
import email
import hashlib
import io
import os
import re
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Callable, Iterable, Iterator
from importlib.metadata import distribution
from importlib.util import find_spec
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name, parse_wheel_filename

from ..firmware_interface.errors import CanwardenError

PACKAGE_PATH = Path(__file__).parent.parent
# An editable install's package folder is the whole checkout, so name what belongs to the package.
PACKAGE_PARTS = ("__init__.py", "__main__.py", "py.typed", "requirements.lock")
HOST_ONLY = ("plotly", "pyyaml")  # for writing reports and flashing cards
OLDEST_GLIBC_MINOR, NEWEST_GLIBC_MINOR = 17, 31  # JetPack 6, the oldest system that we name, has 2.35


def _board_requirements() -> list[Requirement]:
    requirements = map(Requirement, distribution("canwarden").requires or ())
    return [r for r in requirements if canonicalize_name(r.name) not in HOST_ONLY and "extra" not in str(r.marker)]


def _package_files() -> Iterator[tuple[str, bytes]]:
    paths = [PACKAGE_PATH / name for name in PACKAGE_PARTS]
    paths += [
        path for marker in PACKAGE_PATH.glob("*/__init__.py") for path in marker.parent.rglob("*") if path.is_file()
    ]
    for path in paths:
        inside = path.relative_to(PACKAGE_PATH)
        if not any(part == "__pycache__" or part.startswith(".") for part in inside.parts):
            yield f"canwarden/{inside.as_posix()}", path.read_bytes()


def own_wheel() -> tuple[str, bytes]:
    """The name and content of a wheel of the canwarden that is running, which is on no index. The same each time."""
    installed = distribution("canwarden")
    stem = f"canwarden-{installed.version}"
    metadata = [
        "Metadata-Version: 2.1",
        *(f"{field}: {installed.metadata[field]}" for field in ("Name", "Version", "Summary", "Requires-Python")),
        *(f"Requires-Dist: {requirement}" for requirement in _board_requirements()),
    ]
    info = {
        "METADATA": metadata,
        "WHEEL": ["Wheel-Version: 1.0", "Generator: canwarden", "Root-Is-Purelib: true", "Tag: py3-none-any"],
        "entry_points.txt": ["[console_scripts]", *(f"{e.name} = {e.value}" for e in installed.entry_points)],
        "licenses/LICENSE": (installed.read_text("licenses/LICENSE") or "").splitlines(),
    }
    files = dict(sorted(_package_files()))
    files |= {f"{stem}.dist-info/{name}": "\n".join([*lines, ""]).encode() for name, lines in info.items()}
    record = ""
    for name, content in files.items():
        digest = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=").decode()
        record += f"{name},sha256={digest},{len(content)}\n"
    files[f"{stem}.dist-info/RECORD"] = f"{record}{stem}.dist-info/RECORD,,\n".encode()
    out = io.BytesIO()
    with zipfile.ZipFile(out, "w") as wheel:
        for name, content in files.items():
            entry = zipfile.ZipInfo(name)  # dated 1980, not now
            entry.external_attr = 0o100644 << 16
            wheel.writestr(entry, content, zipfile.ZIP_DEFLATED)
    return f"{stem}-py3-none-any.whl", out.getvalue()


def _for_target(requirements: Iterable[Requirement], cpu: str, python: str) -> dict[str, list[str]]:
    """The requirements that hold on the board, by name. pip would judge their markers by this machine."""
    board = {"os_name": "posix", "sys_platform": "linux", "platform_system": "Linux", "platform_machine": cpu}
    board |= {"python_version": python, "python_full_version": f"{python}.2", "extra": ""}
    wanted: dict[str, list[str]] = {}
    for requirement in requirements:
        if not requirement.marker or requirement.marker.evaluate(board):
            wanted.setdefault(canonicalize_name(requirement.name), []).append(str(requirement).partition(";")[0])
    return wanted


def tested_versions(cpu: str, python: str) -> list[str]:
    """The lock file's pins for this board. A newer wheel may not even load: LiteRT's need more glibc than they say."""
    lines = (PACKAGE_PATH / "requirements.lock").read_text(encoding="utf-8").splitlines()
    pins = _for_target((Requirement(line) for line in lines if line[:1].isalnum()), cpu, python)
    return [text for texts in pins.values() for text in texts]


def _requirements_of(wheel_path: Path) -> list[Requirement]:
    with zipfile.ZipFile(wheel_path) as wheel:
        name = next(name for name in wheel.namelist() if re.fullmatch(r"[^/]+\.dist-info/METADATA", name))
        return list(map(Requirement, email.message_from_bytes(wheel.read(name)).get_all("Requires-Dist", ())))


def _python(arguments: list[str], failure: str, remedy: str) -> None:
    done = subprocess.run(arguments, capture_output=True, text=True, errors="replace", stdin=subprocess.DEVNULL)
    if done.returncode:
        last_line = ["no reason given", *(done.stdout + done.stderr).strip().splitlines()][-1]
        raise CanwardenError(f"{failure} ({last_line}); {remedy}")


def _python_with_pip(scratch: Path) -> str:
    if find_spec("pip"):
        return sys.executable
    # uv and pipx leave pip out of the environments that they make.
    _python([sys.executable, "-m", "venv", str(scratch)], "cannot set up pip", "install pip beside canwarden")
    return str(scratch / ("Scripts" if os.name == "nt" else "bin") / "python")


def _download(wanted: dict[str, list[str]], cpu: str, python: str, folder: Path, pip_python: str) -> None:
    # pip takes platform tags literally: a newer glibc does not stand for the older ones.
    tags = ["manylinux2014", *(f"manylinux_2_{n}" for n in range(OLDEST_GLIBC_MINOR, NEWEST_GLIBC_MINOR + 1))]
    command = [pip_python, "-m", "pip", "download", "--quiet", "--no-input", "--retries=2", "--only-binary=:all:"]
    command += [f"--dest={folder}", f"--python-version={python}", *(f"--platform={tag}_{cpu}" for tag in tags)]
    (constraints := folder.with_name("tested.txt")).write_text("\n".join(tested_versions(cpu, python)))
    command += ["--constraint", str(constraints)]
    while True:
        _python(
            command + [text for texts in wanted.values() for text in texts],
            f"cannot download the wheels for Python {python} on {cpu}",
            "check the network, which the first flash needs, and --python",
        )
        paths = list(folder.glob("*.whl"))
        have = {parse_wheel_filename(path.name)[0] for path in paths}
        needed = _for_target((r for path in paths for r in _requirements_of(path)), cpu, python)
        missing = {name: texts for name, texts in needed.items() if name not in have and name not in wanted}
        if not missing:
            return
        wanted = wanted | missing
        for path in paths:  # more requirements may change which versions fit
            path.unlink()


def dependency_wheels(cpu: str, python: str, notice: Callable[[str], object]) -> list[Path]:
    """Every other wheel, and pip, which a board may lack. Cached, so that later cards are made alike and offline."""
    wanted = _for_target([*_board_requirements(), Requirement("pip")], cpu, python)
    pins = tested_versions(cpu, python)
    if not pins:
        notice(f"canwarden has not been tested on Python {python}, so the board gets the newest packages.")
    key = hashlib.sha256(repr((sorted(wanted.items()), pins)).encode()).hexdigest()[:12]
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "canwarden"
    folder = cache / f"{cpu}-{python}-{key}"
    if not any(folder.glob("*.whl")):
        notice(f"Downloading the wheels for Python {python} on {cpu} to {folder} ...")
        cache.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=cache) as scratch:
            _download(wanted, cpu, python, Path(scratch, "wheels"), _python_with_pip(Path(scratch, "pip")))
            if not any(folder.glob("*.whl")):  # another flash may have finished first
                Path(scratch, "wheels").replace(folder)
    return sorted(folder.glob("*.whl"))
