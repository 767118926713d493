"""Preparing a card, an image or an installer folder: every change is planned and checked before the first write."""

import difflib
import platform
import re
import shlex
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from tqdm import tqdm

from ..edge.bundle import open_bundle
from ..edge.detector import Sinks
from ..edge.engine import Engine
from ..edge.live.publish import check_can_publish
from ..edge.self_check import verify_models
from ..edge.speeds import check_fits_a_bus
from ..firmware_interface.errors import CanwardenError
from ..firmware_interface.files import refuse_overwriting_inputs
from ..forward.settings import Forwarding
from .catalog import Board
from .channels import Channel, with_role
from .chores import MAX_COPY_BYTES
from .first_boot import BOOKWORM_PYTHON, TRIXIE_PYTHON, first_boot_files, read_text, recognise
from .installer import PAYLOAD_FOLDER, RESULTS_FOLDER, SECRETS_FOLDER, with_overlays
from .payload import SUBFOLDERS, build_payload
from .volumes import Folder, Image, Volume

JETPACK_6_PYTHON = "3.10"
CLUSTER_BYTES = 32 * 1024  # the most that FAT wastes on a file


def _is_secret(name: str) -> bool:
    return PurePosixPath(name).parent.name == SECRETS_FOLDER


@dataclass(frozen=True, kw_only=True)
class Plan:
    volume: Volume
    writes: dict[str, bytes]  # in order: nothing that the boot reads changes until the rest is in place
    removals: list[str]
    boot_files: tuple[str, ...]
    summary: str
    next_step: str

    def changes(self) -> Iterator[str]:
        """One line for each file, and for a boot file the lines that change."""
        for name, content in self.writes.items():
            old = self.volume.read(name)
            size = "secret" if _is_secret(name) else f"{len(content):,} bytes"
            yield f"{'add' if old is None else 'change'} {name} ({size})"
            if name in self.boot_files:
                before, after = (text.decode(errors="replace").splitlines() for text in (old or b"", content))
                # The owner's passwords stay off the screen: no context, and of user-data only our own lines.
                lines = list(difflib.unified_diff(before, after, n=0, lineterm=""))[2:]
                lines = [line for line in lines if name != "user-data" or "canwarden" in line]
                yield from (f"    {line}" for line in lines if not line.startswith("@@"))
        yield from (f"remove {name}" for name in self.removals)

    def apply(self) -> None:
        total = sum(map(len, self.writes.values()))
        with tqdm(total=total, desc="Writing", unit="B", unit_scale=True, disable=None, leave=False) as progress:
            for name, content in self.writes.items():
                self.volume.write(name, content, private=_is_secret(name))
                progress.update(len(content))
        for name in self.removals:
            self.volume.remove(name)


def _is_ours(volume: Volume, prefix: str) -> bool:
    """Whether a flash, even one that was cut short, made this folder."""
    return b"canwarden flash" in (volume.read(f"{prefix}installer.py") or b"")


def _open_target(target: Path, board: Board, installer: bool) -> Volume:
    if target.exists() and not target.is_dir() and not target.is_file():
        raise CanwardenError(
            f"{target}: this is a raw device, which flash never writes to; "
            "mount the card's boot partition and give that folder, or give an .img file"
        )
    if not installer:
        if not target.exists():
            raise CanwardenError(
                f"{target}: no such folder or image; give the card's mounted boot partition or an .img file, "
                "or pass --installer to make a folder for a board that is already running"
            )
        return Folder(target) if target.is_dir() else Image(target)
    if target.is_file() or (any(target.glob("[!.]*")) and not _is_ours(Folder(target), "")):
        raise CanwardenError(f"{target}: it holds other things; give a new folder for the installer of {board.name}")
    return Folder(target)


def _running_system(board: Board) -> tuple[str, tuple[str, ...]]:
    """The CPU and the Pythons that a board of this kind is likely to have."""
    if board.kind == "usb":  # with nothing else to go by, a machine like this one
        cpu = "aarch64" if platform.machine().lower() in ("aarch64", "arm64") else "x86_64"
        return cpu, ("{}.{}".format(*sys.version_info),)
    return "aarch64", (JETPACK_6_PYTHON,) if board.kind == "jetson" else (BOOKWORM_PYTHON, TRIXIE_PYTHON)


def plan_flash(
    target: Path,
    board: Board,
    channels: Sequence[Channel],
    bundle_path: Path,
    *,
    installer: bool = False,
    cpu: str | None = None,
    pythons: Sequence[str] = (),
    first_boot: str | None = None,
    max_disk_mb: int,
    vehicle: str | None = None,
    forwarding: Forwarding | None = None,
    notice: Callable[[str], object],
) -> Plan:
    """What must change on the target. Raises, having written nothing there, if it cannot be done."""
    if not all(re.fullmatch(r"3\.[1-9][0-9]", python) for python in pythons):
        raise CanwardenError("--python: canwarden needs Python 3.10 or newer; give the board's version, such as 3.11")
    if forwarding and forwarding.servers and not vehicle:
        raise CanwardenError("boards often share a host name, so a server could not tell them apart; give --vehicle")
    installer = installer or board.kind != "pi-hat"
    volume = _open_target(target, board, installer)
    prefix = "" if installer else f"{PAYLOAD_FOLDER}/"
    refuse_overwriting_inputs([target / prefix], [bundle_path])
    refuse_overwriting_inputs([bundle_path], [target / prefix])
    present = [f"{prefix}{folder}/{name}" for folder in SUBFOLDERS for name in volume.names(prefix + folder)]
    if present and not _is_ours(volume, prefix):
        raise CanwardenError(f"{target}: {present[0]} was not put there by flash, which would remove it; move it away")
    usual_cpu, usual_pythons = _running_system(board)
    boot_texts: dict[str, str] = {}
    if installer:
        what = "installer"
        next_step = f"copy the folder to the board, and run there: sudo sh {shlex.quote(f'{target.name}/install.sh')}"
    else:
        system = recognise(volume)
        what, usual_pythons, first_boot = (
            f"Raspberry Pi OS {system.title}",
            system.pythons,
            first_boot or system.first_boot,
        )
        boot_texts = {"config.txt": with_overlays(read_text(volume, "config.txt"), board.config_lines)}
        boot_texts |= first_boot_files(volume, first_boot)
        next_step = (
            f"{'eject the card' if target.is_dir() else 'write the image to a card'} and boot the Pi from it. "
            f"It installs itself, and leaves its results in {RESULTS_FOLDER}/ on the boot partition."
        )
        if first_boot == "cloud-init":
            next_step += "\nIf this card has booted before without canwarden, flash it with --first-boot firstrun."
    bundle = open_bundle(bundle_path)
    Engine(bundle, Sinks())  # what the board would refuse should fail here, not in the car
    verify_models(bundle)
    check_fits_a_bus(bundle)
    if with_role(channels, "publish"):
        check_can_publish(bundle)
    cpu, pythons = cpu or usual_cpu, sorted(set(pythons or usual_pythons))

    payload = build_payload(board, channels, bundle, cpu, pythons, max_disk_mb, notice, vehicle, forwarding)
    wanted = {prefix + name: content for name, content in payload.items()}
    wanted |= {name: text.encode(errors="surrogateescape") for name, text in boot_texts.items()}
    writes = {name: content for name, content in wanted.items() if volume.read(name) != content}
    needed = MAX_COPY_BYTES + sum(len(content) + CLUSTER_BYTES for content in writes.values())
    if writes and (free := volume.free_bytes()) < needed:
        raise CanwardenError(
            f"{target}: not enough free space ({needed / 1e6:.1f} MB needed, {free / 1e6:.1f} MB free); "
            "make room, or use a newer image, whose boot partition has 512 MB"
        )
    size_mb = sum(map(len, payload.values())) / 1e6
    packages = f"packages for Python {' and '.join(pythons)} on {cpu}"
    summary = f"{target}: {what} for {board.title}; {size_mb:.0f} MB, with {packages}"
    details = [*map(str, channels), *(f"forwards to {server}" for server in (forwarding.servers if forwarding else ()))]
    if forwarding and forwarding.metrics:
        details.append(f"serves metrics on {forwarding.metrics}")
    if forwarding and forwarding.credentials.files:
        next_step += f"\n{target} holds credentials, which the install moves off it. Keep it safe until then"
        next_step += "." if target.is_dir() and not installer else ", and delete this copy once the board has its own."
    return Plan(
        volume=volume,
        writes=writes,
        removals=sorted(name for name in present if name.lower() not in map(str.lower, wanted)),
        boot_files=tuple(boot_texts),
        summary="\n  ".join([summary, *details]),
        next_step=next_step,
    )
