"""A guest that is laid out like a board, with disks of its own that outlive a power cut.

/etc, /opt, /var and /usr/local/bin lie on an ext4 image in the guest's folder. If sd.img is there too, its FAT
partition is /boot/firmware.
"""

import shlex
import subprocess
from pathlib import Path

import rig
from boards_cards import FIRST_SECTOR

MOUNT = """
for module in loop fat vfat nls_cp437 nls_ascii nls_utf8 nls_iso8859-1; do
    busybox insmod "$(find {modules} -name $module.ko)"
done
mkdir /run/disk /run/here /run/checkout
mount --bind {checkout} /run/checkout
mount -o loop disk.img /run/disk
if [ ! -d /run/disk/etc ]; then (
    cd /run/disk
    mkdir -p etc/systemd/system opt var/tmp var/lib var/log bin
    cp -a /etc/passwd /etc/group /etc/nsswitch.conf /etc/ld.so.cache /etc/alternatives /etc/os-release etc
    cp -r /run/units/* etc/systemd/system
    printf '[Unit]\\nWants=timers.target\\n' >etc/systemd/system/multi-user.target
    echo '[Unit]' >etc/systemd/system/timers.target
    sync
) fi
for folder in etc opt var; do mount --bind /run/disk/$folder /$folder; done
mount --bind /run/disk/bin /usr/local/bin
mount --bind /etc/systemd/system /run/units
mount --bind . /run/here; mount -t tmpfs tmp /tmp; mkdir -p "$PWD"; mount --bind /run/here "$PWD"
# The rig's tools lie in the checkout, which may be in one of the folders just covered.
[ -d {checkout}/tests ] || {{ mkdir -p {checkout}; mount --bind /run/checkout {checkout}; }}
if [ -e sd.img ]; then
    mount -t tmpfs boot /boot; mkdir /boot/firmware
    mount -o loop,offset={offset} sd.img /boot/firmware
fi
mount --make-rshared /  # as systemd does unless it sees a container's files; a unit's credentials need it
date -s @1747000000  # a board with no clock starts each boot on the same date
systemctl daemon-reload
systemctl set-environment "PATH=$PATH" "LD_LIBRARY_PATH=$LD_LIBRARY_PATH"
"""


class Board(rig.Guest):
    def __init__(self, folder):
        if not (folder / "disk.img").exists():
            command = ["mkfs.ext4", "-q", folder / "disk.img", "1G"]
            subprocess.run(command, env=rig.environment(), check=True, capture_output=True)
        super().__init__(folder, systemd=True)
        try:
            checkout = shlex.quote(str(Path(__file__).resolve().parents[2]))
            self.run(
                MOUNT.format(checkout=checkout, modules=rig.DEBIAN / "usr/lib/uml/modules", offset=FIRST_SECTOR * 512)
            )
        except BaseException:
            self.close()
            raise

    def add_link(self, name):
        self.run(f"ip link add {name} type vcan")

    def boot(self):
        self.run("systemctl start multi-user.target")

    def until(self, condition):
        self.run(
            f"end=$(($(date +%s) + 150))\nuntil {condition}; do\n"
            "[ $(date +%s) -lt $end ] || { journalctl -o cat | tail -40; exit 1; }; sleep 0.3; done"
        )

    def play(self, log, link):
        """Play a log over and over, in place of any that was playing."""
        self.run(
            f"[ ! -e /run/player ] || kill $(cat /run/player)\n"
            f"canplayer -l i -I {log} {link}=can0 & echo $! >/run/player"
        )
