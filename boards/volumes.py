"""Where flash writes: a folder, or the FAT partition inside an image file. Each write replaces a file in one step."""

import os
import re
import shutil
import struct
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import Protocol

from ..firmware_interface.errors import CanwardenError
from ..firmware_interface.files import replacing

SECTOR_BYTES = 512
FAT_PARTITION_TYPES = (0x04, 0x06, 0x0B, 0x0C, 0x0E)


class Volume(Protocol):
    path: Path

    def names(self, folder: str = "") -> set[str]:
        """The files directly in a folder, which need not exist."""

    def read(self, name: str) -> bytes | None: ...
    def write(self, name: str, content: bytes, private: bool = False) -> None: ...
    def remove(self, name: str) -> None: ...
    def free_bytes(self) -> int: ...


class Folder:
    def __init__(self, path: Path) -> None:
        self.path = path

    def names(self, folder: str = "") -> set[str]:
        return {path.name for path in (self.path / folder).glob("*") if path.is_file()}

    def _inside(self, name: str) -> Path:
        path = self.path / name
        if not path.resolve().is_relative_to(self.path.resolve()) or (path.exists() and not path.is_file()):
            raise CanwardenError(f"{path}: it is not a plain file inside the target; remove it")
        return path

    def read(self, name: str) -> bytes | None:
        path = self._inside(name)
        return path.read_bytes() if path.exists() else None

    def write(self, name: str, content: bytes, private: bool = False) -> None:
        path = self._inside(name)
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path, "wb") as file:
            with suppress(PermissionError):  # FAT has no modes
                if private:
                    os.chmod(file.name, 0o600)
                elif path.exists():
                    shutil.copymode(path, file.name)
                elif name.endswith(".sh"):
                    os.chmod(file.name, 0o755)
            file.write(content)
            file.flush()
            os.fsync(file.fileno())

    def remove(self, name: str) -> None:
        self._inside(name).unlink(missing_ok=True)

    def free_bytes(self) -> int:
        return shutil.disk_usage(next(p for p in (self.path, *self.path.absolute().parents) if p.exists())).free


class Image:
    """Edited with mtools, which needs no root and mounts nothing."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with path.open("rb") as file:
            table = file.read(SECTOR_BYTES).ljust(SECTOR_BYTES)
        kind, first_sector, sectors = struct.unpack_from("<4xB3xII", table, 446)
        if table[-2:] != b"\x55\xaa" or kind not in FAT_PARTITION_TYPES:
            raise CanwardenError(
                f"{path}: it does not start with a FAT partition; give a Raspberry Pi OS .img file, unpacked"
            )
        if (first_sector + sectors) * SECTOR_BYTES > path.stat().st_size:
            raise CanwardenError(f"{path}: the image is cut short; download and unpack it again")
        if "@@" in str(path.absolute()):
            raise CanwardenError(f"{path}: mtools cannot open a path with @@ in it; rename it")
        if not shutil.which("mcopy"):
            raise CanwardenError(
                f"{path}: editing an image needs mtools; install it (apt install mtools, brew install mtools), "
                "or write the image to a card and give its mounted boot partition"
            )
        self._partition = f"{path.absolute()}@@{first_sector * SECTOR_BYTES}"
        listing = self._mtool("mdir", "-/", "-a", "-b", "::").decode(errors="replace").splitlines()
        # FAT ignores case. A folder ends in a slash.
        self._entries = {line.removeprefix("::/").lower() for line in listing}

    def _mtool(self, tool: str, *arguments: str) -> bytes:
        # In a session of its own, it can neither prompt nor be stopped by Ctrl-C in the middle of the FAT.
        done = subprocess.run(
            [tool, "-i", self._partition, *arguments], input=b"", capture_output=True, start_new_session=True
        )
        if done.returncode:
            cause = " ".join(done.stderr.decode(errors="replace").split())
            raise CanwardenError(f"{self.path}: {tool} failed ({cause}); check that the image is whole and writable")
        return done.stdout

    def names(self, folder: str = "") -> set[str]:
        paths = (PurePosixPath(entry) for entry in self._entries if not entry.endswith("/"))
        return {path.name for path in paths if path.parent == PurePosixPath(folder)}

    def read(self, name: str) -> bytes | None:
        return self._mtool("mtype", f"::/{name}") if name.lower() in self._entries else None

    def write(self, name: str, content: bytes, private: bool = False) -> None:
        for folder in list(PurePosixPath(name).parents)[-2::-1]:
            if f"{folder}/" not in self._entries:
                self._mtool("mmd", f"::/{folder}")
                self._entries.add(f"{folder}/")
        with tempfile.TemporaryDirectory() as scratch:  # a pipe would give it half a file if this process died
            Path(scratch, "file").write_bytes(content)
            self._mtool("mcopy", "-D", "o", str(Path(scratch, "file")), f"::/{name}")
        self._entries.add(name.lower())

    def remove(self, name: str) -> None:
        self._mtool("mdel", f"::/{name}")
        self._entries.discard(name.lower())

    def free_bytes(self) -> int:
        free = re.search(rb"([\d ]+) bytes free", self._mtool("mdir", "::"))
        return int(free[1].replace(b" ", b"")) if free else 0
