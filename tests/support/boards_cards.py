"""Boot partitions laid out as Raspberry Pi OS and Raspberry Pi Imager leave them."""

import subprocess

import rig

CONFIG = "dtparam=audio=on\narm_64bit=1\n\n[cm4]\notg_mode=1\n"
CMDLINE = "console=tty1 root=PARTUUID=35684e8a-02 rootfstype=ext4 rootwait"
IMAGER_ARGUMENTS = (
    " systemd.run=/boot/firstrun.sh systemd.run_success_action=reboot systemd.unit=kernel-command-line.target"
)
FIRSTRUN = """#!/bin/bash
set +e
echo 'owner:$5$secret' >/etc/owner-account
rm -f /boot/firstrun.sh
sed -i 's| systemd.run.*||g' /boot/cmdline.txt
exit 0
"""
USER_DATA = """#cloud-config
# the owner's comment
hostname: carpi
users:
- name: owner
  passwd: $5$secret
runcmd:
  - [ touch, /etc/owner-account ]
"""
BOOKWORM = {
    "config.txt": CONFIG,
    "cmdline.txt": CMDLINE + "\n",
    "issue.txt": "Raspberry Pi reference 2025-05-13\n",
    "kernel8.img": "kernel",
}
CARDS = {
    "blank-bookworm": BOOKWORM,
    "bookworm": BOOKWORM | {"cmdline.txt": CMDLINE + IMAGER_ARGUMENTS, "firstrun.sh": FIRSTRUN},
    "trixie": BOOKWORM
    | {
        "cmdline.txt": CMDLINE + " resize ds=nocloud;i=rpi-imager-1",
        "issue.txt": "Raspberry Pi reference 2025-12-04\n",
        "user-data": USER_DATA,
        "meta-data": "dsmode: local\ninstance-id: rpi-imager-1\n",
        "network-config": "network:\n  version: 2\n  wifis: {wlan0: {access-points: {home: {password: secret}}}}\n",
    },
}
FIRST_SECTOR = 8192


def make_card(folder, kind, changes=None):
    folder.mkdir(parents=True)
    for name, text in (CARDS[kind] | (changes or {})).items():
        if text is not None:
            (folder / name).write_bytes(text.encode(errors="surrogateescape"))
    return folder


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def _tool(*command, **options):
    subprocess.run(list(map(str, command)), env=rig.environment(), check=True, text=True, **options)


def make_image(path, card, boot_mb):
    """An image with the card's files in its first partition, and a second partition after it."""
    sectors, partition = boot_mb * 2048, f"{path}@@{FIRST_SECTOR * 512}"
    with path.open("wb") as file:
        file.seek((FIRST_SECTOR + sectors) * 512)
        file.write(b"root" * 2**18)
    _tool("sfdisk", "-q", path, input=f"start={FIRST_SECTOR},size={sectors},type=c\nstart={FIRST_SECTOR + sectors}\n")
    _tool("mformat", "-i", partition, *["-F"] * (boot_mb > 33), "-T", sectors, "-v", "bootfs", "::")
    _tool("mcopy", "-i", partition, *card.iterdir(), "::")
    return path


def unpack_image(path, folder):
    folder.mkdir()
    _tool("mcopy", "-s", "-i", f"{path}@@{FIRST_SECTOR * 512}", "::*", folder)
    return folder
