"""Recognising Raspberry Pi OS on a boot partition, and adding our step to its first boot beside the owner's own."""

import re
from typing import Any, NamedTuple

import yaml

from ..firmware_interface.errors import CanwardenError
from .installer import BEGIN, BOOT_PATH, END, PAYLOAD_FOLDER, with_block
from .volumes import Volume

BOOKWORM_PYTHON, TRIXIE_PYTHON = "3.11", "3.13"
FIRST_BOOKWORM_DATE, FIRST_TRIXIE_DATE = "2023-10-10", "2025-10-01"
# The 32-bit system carries kernel8.img too, so it is these that tell.
KERNELS_32_BIT = {"kernel.img", "kernel7.img", "kernel7l.img"}

INSTALL = ["sh", f"{BOOT_PATH}/{PAYLOAD_FOLDER}/install.sh", "--if-changed"]
RUN_ARGUMENTS = (
    f"systemd.run={BOOT_PATH}/firstrun.sh systemd.run_success_action=reboot systemd.unit=kernel-command-line.target"
)
FIRSTRUN_STEP = [
    f"{' '.join(INSTALL)} || true",  # a script that fails would shut the board down
    rf"sed -i -E 's/ systemd\.(run[a-z_]*=[^ ]*|unit=kernel-command-line\.target)//g' {BOOT_PATH}/cmdline.txt",
]
EMPTY_FIRSTRUN = f"#!/bin/sh\nrm -f {BOOT_PATH}/firstrun.sh\nexit 0\n"
# runcmd waits for the network, and for the rest of the boot, which may be asking for a user name. So bootcmd starts
# the install, and runcmd makes it good if the power was cut before that began.
CLOUD_STEPS = {
    "bootcmd": ["cloud-init-per", "instance", "canwarden", "systemd-run", "--no-block", *INSTALL],
    "runcmd": INSTALL,
}


class System(NamedTuple):
    title: str
    pythons: tuple[str, ...]
    first_boot: str


def read_text(volume: Volume, name: str) -> str:
    """A boot file, in a form that gives the same bytes back."""
    return (volume.read(name) or b"").decode(errors="surrogateescape")


def recognise(volume: Volume) -> System:
    names, issue = set(map(str.lower, volume.names())), read_text(volume, "issue.txt").lower()
    if not {"config.txt", "cmdline.txt"} <= names:
        raise CanwardenError(
            f"{volume.path}: it has no config.txt and cmdline.txt; give the card's mounted boot partition (bootfs), "
            "or pass --installer to make a folder for a board that is already running"
        )
    if names & KERNELS_32_BIT or re.search(r"(?m)^arm_64bit=0", read_text(volume, "config.txt")):
        raise CanwardenError(
            f"{volume.path}: this is a 32-bit system, for which LiteRT has no wheels; write Raspberry Pi OS (64-bit)"
        )
    if "vmlinuz" in names:
        raise CanwardenError(f"{volume.path}: this is not Raspberry Pi OS; boot it, and use flash --installer")
    date = re.search(r"\d{4}-\d\d-\d\d", issue)
    if "user-data" in names or "meta-data" in names:
        return System("Trixie", (TRIXIE_PYTHON,), "cloud-init")
    if date and date[0] < FIRST_BOOKWORM_DATE:
        raise CanwardenError(
            f"{volume.path}: this system of {date[0]} is older than Bookworm, and so is its Python; "
            "write a current Raspberry Pi OS (64-bit)"
        )
    if date and date[0] < FIRST_TRIXIE_DATE:
        return System("Bookworm", (BOOKWORM_PYTHON,), "firstrun")
    # Late Bookworm and early Trixie look alike from here, and the card has room for both sets of wheels.
    return System("Bookworm or Trixie", (BOOKWORM_PYTHON, TRIXIE_PYTHON), "firstrun")


def _firstrun_files(volume: Volume) -> dict[str, str]:
    cmdline = read_text(volume, "cmdline.txt")
    scripts = re.findall(r"systemd\.run=(\S*)", cmdline)
    if len(cmdline.strip().splitlines()) != 1:
        raise CanwardenError(f"{volume.path}: cmdline.txt must be one line; mend it, or write the card again")
    if any(script not in ("/boot/firstrun.sh", f"{BOOT_PATH}/firstrun.sh") for script in scripts):
        raise CanwardenError(f"{volume.path}: cmdline.txt already runs {scripts[0]}; boot the card once, then flash it")
    script = read_text(volume, "firstrun.sh") or EMPTY_FIRSTRUN
    if BEGIN not in script:
        # The initramfs cuts the script at the line that deletes it, so our step goes just above.
        cut = re.search(r"(?m)^.*rm.*firstrun\.sh\r?$", script) or re.search(r"(?m)^exit\b.*\s*\Z", script)
        above, below = (script[: cut.start()], script[cut.start() :]) if cut else (script + "\n", "")
        script = f"{above}{BEGIN}\n{END}\n{below}"
    return {
        "firstrun.sh": with_block(script, FIRSTRUN_STEP),
        "cmdline.txt": cmdline if scripts else f"{cmdline.strip()} {RUN_ARGUMENTS}\n",
    }


def _with_step(text: str, key: str, step: list[str]) -> str:
    """Put a command first in a cloud-config list: by a line of text where that works, so that comments survive."""
    settings: dict[str, Any] = yaml.safe_load(text) or {}
    if not isinstance(settings, dict) or not isinstance(steps := settings.get(key) or [], list):
        raise yaml.YAMLError(f"it must be a mapping in which {key} is a list")
    if step in steps:
        return text
    line = f"- {yaml.safe_dump(step, default_flow_style=True, width=1000)}"
    if first := re.search(rf"(?m)^{key}:.*\n(?:[ \t]*(?:#.*)?\r?\n)*( *)-", text):
        edited = f"{text[: first.start(1)]}{first[1]}{line}{text[first.start(1) :]}"
    else:
        edited = text.removesuffix("\n") + f"\n{key}:\n{line}"
    merged = settings | {key: [step, *steps]}
    try:
        if (first or key not in settings) and yaml.safe_load(edited) == merged:
            return edited
    except yaml.YAMLError:
        pass
    return "#cloud-config\n" + yaml.safe_dump(merged, sort_keys=False)


def _cloud_init_files(volume: Volume) -> dict[str, str]:
    text = read_text(volume, "user-data")
    text = text if text.strip() else "#cloud-config\n"
    try:
        if not re.match(r"\s*#cloud-config\s", text + "\n"):
            raise yaml.YAMLError("it does not start with #cloud-config")
        for key, step in CLOUD_STEPS.items():
            text = _with_step(text, key, step)
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        # A parser's message would quote the file, which holds passwords.
        mark = getattr(error, "problem_mark", None)
        cause = f"bad YAML at line {mark.line + 1}" if mark else str(error).splitlines()[0]
        raise CanwardenError(
            f"{volume.path}: cannot add to user-data ({cause}); mend it, or pass --first-boot firstrun"
        ) from error
    return {"user-data": text}


def first_boot_files(volume: Volume, method: str) -> dict[str, str]:
    """The files that start the installer, in the order in which to write them."""
    return _cloud_init_files(volume) if method == "cloud-init" else _firstrun_files(volume)
