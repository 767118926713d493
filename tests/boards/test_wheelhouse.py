"""The packages that a board gets."""

import re
import zipfile
from pathlib import Path

import pytest
from packaging.utils import parse_wheel_filename

from canwarden.boards.wheelhouse import dependency_wheels

LOCK = (Path(__file__).parents[2] / "requirements.lock").read_text()
JETPACK_6_GLIBC_MINOR = 35


@pytest.mark.parametrize("python", ["3.11", "3.13"])
def test_a_board_gets_the_versions_that_were_tested(python):
    packages = [parse_wheel_filename(path.name)[:2] for path in dependency_wheels("aarch64", python, print)]
    assert len(packages) > 10
    assert [name for name, version in packages if f"\n{name}=={version} " not in LOCK] == ["pip"]


def test_litert_needs_no_newer_glibc_than_the_oldest_board_has():
    (path,) = (path for path in dependency_wheels("aarch64", "3.11", print) if "litert" in path.name)
    with zipfile.ZipFile(path) as wheel:
        libraries = (wheel.read(name) for name in wheel.namelist() if name.endswith(".so"))
        needed = {int(minor) for library in libraries for minor in re.findall(rb"GLIBC_2\.(\d+)", library)}
    assert max(needed) <= JETPACK_6_GLIBC_MINOR, "its tag does not say so; keep the older release in the lock file"
