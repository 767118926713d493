"""The installer that runs on the board, as root, from the folder that `canwarden flash` made.

It is copied there as it is and runs before anything is installed, so it uses only the standard library. A release is
built and verified beside the one in use, and one link then switches to it: a failure or a power cut before that
leaves the old release running, and the next run finishes the job.
"""

import argparse
import hashlib
import json
import os
import platform
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

BOOT_PATH = "/boot/firmware"
PAYLOAD_FOLDER, RESULTS_FOLDER = "canwarden", "canwarden-results"  # on the boot partition
HOME_PATH, STATE_PATH = "/opt/canwarden", "/var/lib/canwarden"
CURRENT_PATH = f"{HOME_PATH}/current"
PROGRAM_PATH = f"{CURRENT_PATH}/venv/bin/canwarden"
MANIFEST = "install.json"
SECRETS_FOLDER, SECRETS_PATH = "secrets", "/etc/canwarden"  # in the payload, and where they move to
SETUP_UNIT = "canwarden-setup.service"
UNITS_FOLDER = "etc/systemd/system"
RULES_FILE, USER_FILE, SYSCTL_FILE = "80-canwarden.rules", "canwarden.conf", "10-canwarden.conf"
OTHER_FOLDERS = {RULES_FILE: "etc/udev/rules.d", USER_FILE: "etc/sysusers.d", SYSCTL_FILE: "etc/sysctl.d"}
COMMAND_LINK = "usr/local/bin/canwarden"
BEGIN, END, SET_ASIDE = "# canwarden begin", "# canwarden end", "# canwarden replaced: "
CAN_OVERLAY = r"dtoverlay=(?:mcp251|seeed-can|waveshare-can|2xMCP251)"


class Refused(Exception):
    """One line for the user: the cause and the remedy."""


class Unfit(Refused):
    """The release itself is at fault, so trying it again is of no use."""


def with_block(text: str, lines: list[str]) -> str:
    """`text` with our marked block holding `lines`: where it stood, or else at the end. No lines, no block."""
    block = "\n".join([BEGIN, *lines, END, ""]) if lines else ""
    if old := re.search(rf"(?ms)^{BEGIN}\r?$.*?^{END}\r?$\n?", text):
        return text[: old.start()] + block + text[old.end() :]
    return text + ("\n" if block and text and not text.endswith("\n") else "") + block


def with_overlays(config: str, lines: list[str]) -> str:
    """A config.txt with these lines. Other CAN overlays would claim the same SPI device, so they are set aside."""
    if not lines:
        return with_block(config, []).replace(SET_ASIDE, "")
    return with_block(re.sub(rf"(?m)^(?=[ \t]*{CAN_OVERLAY})", SET_ASIDE, config), ["[all]", *lines])


def command_lines(unit: str) -> list[list[str]]:
    """The arguments with which a unit starts canwarden."""
    return [shlex.split(line) for line in re.findall(rf"(?m)^ExecStart=-?{PROGRAM_PATH} (.*)", unit)]


def as_trial(arguments: list[str], bundle: Path, scratch: Path) -> list[str]:
    """The monitor runs for a moment on a bus inside the process. Any other verb only reads its options."""
    if arguments[0] != "run":
        return [*arguments, "--help"]
    elsewhere = (f"--bundle={bundle}", f"--out={scratch}/trips", f"--summary-dir={scratch}/summary")
    return [*arguments, *elsewhere, "--interface=virtual", "--seconds=0.1"]  # of two values, the last counts


def write_if_changed(path: Path, content: bytes) -> bool:
    """Replace a file in one step that a power cut cannot leave half done."""
    if path.is_file() and path.read_bytes() == content:
        return False
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.partial")
    with partial.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
    partial.replace(path)
    return True


def _link(path: Path, target: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.partial")
    partial.unlink(missing_ok=True)
    partial.symlink_to(target)
    partial.replace(path)


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _run(*command: object) -> None:
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, errors="replace", cwd="/")
    if done.returncode:
        lines = [f"status {done.returncode}", *(done.stdout + done.stderr).strip().splitlines()]
        raise Refused(lines[-1].removeprefix("Error: "))


class Secrets:
    """Passwords and keys leave the payload, which any laptop reads, for a folder that only root can open.

    They wait there until their release takes over, so that a failed update leaves the old one its own.
    """

    def __init__(self, payload: Path, root: Path) -> None:
        self.source, self.folder = payload / SECRETS_FOLDER, root / SECRETS_PATH[1:]
        self.waiting = self.folder / "waiting"

    @property
    def offered(self) -> list[Path]:
        return sorted(self.source.glob("[!.]*"))

    def take(self) -> None:
        for path in self.offered:
            self.folder.mkdir(parents=True, exist_ok=True)
            self.folder.chmod(0o700)
            write_if_changed(self.waiting / path.name, path.read_bytes())
            (self.waiting / path.name).chmod(0o600)
            os.sync()
            try:
                path.replace(path.with_name(f".{path.name}"))  # or a power cut could leave zeros that pass for it
            except OSError as error:
                print(f"Warning: cannot remove {path} ({error.strerror}); remove it yourself", file=sys.stderr)
        for path in self.source.glob(".*"):
            os.sync()
            with path.open("r+b") as file:  # removing a file leaves its bytes on the card
                file.write(bytes(path.stat().st_size))
                file.flush()
                os.fsync(file.fileno())
            path.unlink()
            os.sync()

    def check(self, names: list[str]) -> None:
        for name in names:
            if not (self.waiting / name).is_file() and not (self.folder / name).is_file():
                raise Refused(f"{self.source / name}: an earlier install has taken it; run canwarden flash again")

    def keep(self, names: list[str]) -> None:
        """Put those that wait to use, and remove any that are not named."""
        for path in list(self.waiting.glob("*")):
            path.replace(self.folder / path.name)
        for path in list(self.folder.glob("*_file")):
            if path.name not in names:
                path.unlink()


class Installer:
    def __init__(self, payload: Path, root: Path) -> None:
        self.payload, self.root = payload, root
        self.home, self.boot = root / HOME_PATH[1:], root / BOOT_PATH[1:]
        self.live = root == Path("/") and Path("/run/systemd/system").is_dir()
        self.on_card = payload == (self.boot / PAYLOAD_FOLDER).resolve()
        self.manifest: dict[str, Any] = json.loads((payload / MANIFEST).read_bytes())
        self.release = _digest((payload / MANIFEST).read_bytes())[:12]
        self.secrets = Secrets(payload, root)

    @property
    def keeps_another(self) -> bool:
        return (self.home / "current").exists() and (self.home / "current").resolve().name != self.release

    def _tell_systemd(self, *arguments: str) -> None:
        if self.live:
            _run("systemctl", *arguments)

    def _system_files(self) -> list[Path]:
        patterns = ("canwarden[.-]*", "*.wants/canwarden[.-]*")
        found = [path for pattern in patterns for path in (self.root / UNITS_FOLDER).glob(pattern)]
        found += [path for name, folder in OTHER_FOLDERS.items() for path in (self.root / folder).glob(name)]
        # The owner's drop-in folders stay.
        return [path for path in found if path.is_symlink() or not path.is_dir()]

    def _place(self, name: str) -> list[Path]:
        """Put a generated file where the system reads it, and enable it if it asks."""
        content = (self.payload / "system" / name).read_bytes()
        path = self.root / OTHER_FOLDERS.get(name, UNITS_FOLDER) / name
        write_if_changed(path, content)
        targets = re.findall(r"(?m)^WantedBy=(\S+)", content.decode())
        links = [path.with_name(f"{target}.wants") / name for target in targets]
        for link in links:
            _link(link, f"../{name}")
        return [path, *links]

    def _remove(self, paths: Iterable[Path]) -> None:
        for path in paths:
            # The setup unit may be what is running this.
            if path.parent == self.root / UNITS_FOLDER and path.name != SETUP_UNIT:
                self._tell_systemd("stop", path.name)
            path.unlink()

    def _set_overlays(self, lines: list[str]) -> bool:
        path = self.boot / "config.txt"
        if not path.is_file():
            return False
        config = with_overlays(path.read_bytes().decode(errors="surrogateescape"), lines)
        return write_if_changed(path, config.encode(errors="surrogateescape"))

    def _check(self) -> list[str]:
        """Raise unless the folder is whole and fits this machine. Returns this Python's wheels."""
        for name, digest in self.manifest["files"].items():
            if not (self.payload / name).is_file() or _digest((self.payload / name).read_bytes()) != digest:
                raise Refused(f"{self.payload / name}: it is missing or damaged; run canwarden flash again")
        cpu, python = platform.machine(), "{}.{}".format(*sys.version_info)
        if sys.maxsize < 2**32:
            raise Refused("this is a 32-bit system, for which LiteRT has no wheels; install a 64-bit one")
        if cpu != self.manifest["cpu"] or python not in self.manifest["wheels"]:
            raise Refused(
                f"the wheels are for Python {' and '.join(self.manifest['wheels'])} on {self.manifest['cpu']}; "
                f"run canwarden flash again with --cpu {cpu} --python {python}"
            )
        if self.manifest["config_lines"] and not (self.boot / "config.txt").is_file():
            raise Refused(f"{self.boot}/config.txt is missing; {self.manifest['board']} needs a Raspberry Pi")
        self.secrets.check(self.manifest["secrets"])
        return self.manifest["wheels"][python]

    def _environment(self, wheels: list[str]) -> Path:
        """A virtual environment with these wheels. One that is whole is used again, so a new bundle is quick."""
        key = _digest(repr((sys.version_info[:2], [self.manifest["files"][name] for name in wheels])).encode())[:12]
        folder = self.home / "environments" / key
        if not (folder / "whole").exists():
            print("Installing the Python packages ...", flush=True)
            shutil.rmtree(folder, ignore_errors=True)
            # JetPack and Debian leave ensurepip out, so pip runs from its wheel.
            _run(sys.executable, "-I", "-m", "venv", "--without-pip", folder)
            pip = next(name for name in wheels if Path(name).name.startswith("pip-"))
            paths = [self.payload / name for name in wheels if name != pip]
            options = ("--isolated", "install", "--no-index", "--no-deps", "--no-compile", "--no-cache-dir")
            _run(folder / "bin/python", "-I", self.payload / pip / "pip", *options, *paths)
            os.sync()
            (folder / "whole").touch()
        return folder

    def _build(self, wheels: list[str]) -> None:
        environment, folder = self._environment(wheels), self.home / "releases" / self.release
        for name in (*self.manifest["files"], MANIFEST):
            if not name.endswith(".whl"):
                write_if_changed(folder / name, (self.payload / name).read_bytes())
        _link(folder / "venv", os.path.relpath(environment, folder))
        try:
            module, bundle = (environment / "bin/python", "-I", "-m"), folder / "bundle"
            _run(*module, "canwarden", "verify", bundle)
            _run(*module, "canwarden.boards.chores", "trial", bundle)
            # This also compiles the services' code, which they may not do for themselves.
            with tempfile.TemporaryDirectory() as scratch:
                for unit in sorted(folder.glob("system/*.service")):
                    for arguments in command_lines(unit.read_text()):
                        _run(*module, "canwarden", *as_trial(arguments, bundle, Path(scratch)))
        except Refused as error:
            raise Unfit(f"the new release failed its check on this board: {error}") from error

    def _prune(self) -> None:
        keep = {(self.home / "current").resolve(), (self.home / "current/venv").resolve()}
        for folder in (*self.home.glob("releases/*"), *self.home.glob("environments/*")):
            if folder.resolve() not in keep:
                (folder / "whole").unlink(missing_ok=True)
                shutil.rmtree(folder)

    def install_once(self) -> str | None:
        """For each boot. A card's release is tried once, so it never undoes a later update from a folder."""
        tried = self.home / "tried"
        if self.secrets.offered:  # they are no part of the release's hash, from which a password could be guessed
            tried.unlink(missing_ok=True)
        if tried.is_file() and tried.read_text() == self.release:
            return None
        try:
            message = self.install()
        except Unfit:
            write_if_changed(tried, self.release.encode())
            raise
        write_if_changed(tried, self.release.encode())
        return message

    def install(self) -> str:
        self.secrets.take()
        wheels = self._check()
        names = [Path(name).name for name in self.manifest["files"] if name.startswith("system/")]
        if self.on_card and SETUP_UNIT in names:
            self._place(SETUP_UNIT)  # from here on, each boot takes up an install that was cut short
            os.sync()
        try:
            self._build(wheels)
            os.sync()
            _link(self.home / "current", f"releases/{self.release}")
        except BaseException:
            self._prune()
            raise
        self.secrets.keep(self.manifest["secrets"])
        placed = [path for name in names for path in self._place(name)]
        self._remove(path for path in self._system_files() if path not in placed)
        _link(self.root / COMMAND_LINK, PROGRAM_PATH)
        _run("systemd-sysusers", f"--root={self.root}", self.root / OTHER_FOLDERS[USER_FILE] / USER_FILE)
        reboot = self._set_overlays(self.manifest["config_lines"])
        os.sync()
        if self.live:
            self._tell_systemd("daemon-reload")
            _run("/lib/systemd/systemd-sysctl", "--prefix=/net/core/rmem_max")
            if Path("/run/udev/control").exists():  # so that the links get their names now
                _run("udevadm", "control", "--reload")
                _run("udevadm", "trigger", "--action=add", "--subsystem-match=net", "--attr-match=type=280")
            self._tell_systemd("restart", "--no-block", *self.manifest["start"])
        self._prune()
        then = "Reboot to load the HAT's overlay, then check" if reboot else "Check"
        return f"Installed and verified release {self.release}. {then} it with: canwarden doctor"

    def uninstall(self) -> str:
        self._remove(self._system_files())
        self._tell_systemd("daemon-reload")
        self._set_overlays([])
        self.secrets.keep([])
        if (self.root / COMMAND_LINK).is_symlink() and os.readlink(self.root / COMMAND_LINK) == PROGRAM_PATH:
            (self.root / COMMAND_LINK).unlink()
        shutil.rmtree(self.home)
        return f"Removed canwarden. Its results stay in {STATE_PATH}, with the user that owns them."


def main() -> int:
    import fcntl  # flash imports this file, and may do so on Windows

    parser = argparse.ArgumentParser(prog="install.sh", description="Install, update or remove canwarden.")
    parser.add_argument("--uninstall", action="store_true", help="remove all but the results")
    parser.add_argument("--if-changed", action="store_true", help="do nothing if this release was tried before")
    parser.add_argument("--root", type=Path, default=Path("/"), help="install under this folder, and start nothing")
    arguments = parser.parse_args()
    os.umask(0o022)
    installer, message, status = None, None, 0
    try:
        if arguments.root.resolve() == Path("/") and os.geteuid():
            raise Refused("this needs root; run it with sudo")
        installer = Installer(Path(__file__).resolve().parent, arguments.root.resolve())
        installer.home.mkdir(parents=True, exist_ok=True)
        with (installer.home / "lock").open("a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            install = installer.install_once if arguments.if_changed else installer.install
            message = installer.uninstall() if arguments.uninstall else install()
    except (Refused, OSError, ValueError, KeyError) as error:
        cause = error if isinstance(error, Refused | OSError) else f"{MANIFEST} is damaged; run canwarden flash again"
        kept = installer and installer.keeps_another and not arguments.uninstall
        message, status = f"Error: {cause}{'. The release that was installed is kept.' if kept else ''}", 1
    if message:
        print(message, file=sys.stderr if status else sys.stdout)
        if installer and installer.on_card:  # a board with no screen has no other way to say it
            with suppress(OSError):
                write_if_changed(installer.boot / RESULTS_FOLDER / "install.txt", f"{message}\n".encode())
    return status


if __name__ == "__main__":
    sys.exit(main())
