"""The folder that a board installs from: the installer, system files, the bundle and the wheels."""

import hashlib
import json
from collections.abc import Callable, Sequence
from pathlib import Path

from ..edge import bundle as bundles
from ..firmware_interface.links.state import TIMING
from ..forward.settings import Forwarding, read_credential
from . import installer
from .catalog import Board
from .channels import Channel, with_role
from .units import DATA_PATH, system_files, units_to_start
from .wheelhouse import dependency_wheels, own_wheel

# Wholly ours: what an earlier flash left in them is removed.
SUBFOLDERS = ("bundle", "system", "wheels", installer.SECRETS_FOLDER)


def build_payload(
    board: Board,
    channels: Sequence[Channel],
    bundle: bundles.Bundle,
    cpu: str,
    pythons: Sequence[str],
    max_disk_mb: int,
    notice: Callable[[str], object],
    vehicle: str | None = None,
    forwarding: Forwarding | None = None,
) -> dict[str, bytes]:
    """Each file by its path in the folder. The installer comes first, and the manifest of hashes last."""
    own_name, own_content = own_wheel()
    scripts = (Path(installer.__file__), DATA_PATH / "link.sh", DATA_PATH / "install.sh")
    files = {path.name: path.read_text(encoding="utf-8").encode() for path in scripts}  # a checkout may have CRLF
    files[f"wheels/{own_name}"], wheels = own_content, {}
    for python in pythons:
        paths = {f"wheels/{path.name}": path for path in dependency_wheels(cpu, python, notice)}
        files |= {name: path.read_bytes() for name, path in paths.items()}
        wheels[python] = [f"wheels/{own_name}", *paths]
    files |= {f"bundle/{n}": content for n, content in bundle.files.items() if not n.endswith(bundles.WEIGHTS_SUFFIX)}
    files[f"bundle/{bundles.MANIFEST}"] = (bundle.path / bundles.MANIFEST).read_bytes()
    system = system_files(board, channels, max_disk_mb, vehicle, forwarding)
    secrets = forwarding.credentials.files if forwarding else {}
    files |= {f"system/{name}": text.encode() for name, text in system.items()}
    (watched,) = with_role(channels, "watch")
    manifest = {
        "board": board.name,
        "driver": board.driver,
        "config_lines": board.config_lines,
        "watch": {"channel": watched.name, "ack": watched.ack} | {name: getattr(watched.link, name) for name in TIMING},
        "start": units_to_start(system),
        "cpu": cpu,
        "wheels": wheels,
        "secrets": list(secrets),
        "files": {name: hashlib.sha256(content).hexdigest() for name, content in files.items()},
    }
    files |= {f"{installer.SECRETS_FOLDER}/{name}": read_credential(path) for name, path in secrets.items()}
    return files | {installer.MANIFEST: json.dumps(manifest, indent=1).encode() + b"\n"}
