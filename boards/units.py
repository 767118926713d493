"""The system files that a board gets: systemd units, udev rules and the service's user."""

from collections.abc import Sequence
from pathlib import Path

from ..firmware_interface.links.socketcan import QUEUE_BYTES
from ..forward.settings import Forwarding, option_of
from .catalog import Board
from .channels import Channel, with_role
from .installer import (
    BOOT_PATH,
    CURRENT_PATH,
    PAYLOAD_FOLDER,
    PROGRAM_PATH,
    RESULTS_FOLDER,
    RULES_FILE,
    SECRETS_PATH,
    SETUP_UNIT,
    STATE_PATH,
    SYSCTL_FILE,
    USER_FILE,
)

DATA_PATH = Path(__file__).parent / "data"
MONITOR_UNIT, PINS_UNIT = "canwarden.service", "canwarden-pins.service"
FORWARD_UNIT, FORWARD_USER = "canwarden-forward.service", "canwarden-forward"
TRIPS_PATH, SUMMARY_PATH, RECORDINGS_PATH = (f"{STATE_PATH}/{name}" for name in ("trips", "summary", "recordings"))
CHORES = f"{CURRENT_PATH}/venv/bin/python -I -m canwarden.boards.chores"

SANDBOX = (DATA_PATH / "sandbox.conf").read_text().splitlines()
UNPRIVILEGED = [
    *("User=canwarden", "StateDirectory=canwarden canwarden/summary", "Environment=OPENBLAS_NUM_THREADS=1"),
    *("CapabilityBoundingSet=", "RemoveIPC=yes", *SANDBOX),
]
# The forwarder has what the monitor lacks, IP, and lacks what the monitor has: CAN, and the right to write the trips.
NETWORKED = [
    *(line for line in SANDBOX if not line.startswith(("RestrictAddressFamilies=", "IPAddressDeny="))),
    "RestrictAddressFamilies=AF_INET AF_INET6 AF_UNIX",
]
# In a car there is nobody to start it again, so it never gives up.
NO_START_LIMIT = "StartLimitIntervalSec=0"
LOOP = ["Type=notify", "WatchdogSec=15", "Restart=always", "RestartSec=2"]
AT_BOOT = ["WantedBy=multi-user.target"]


def _unit(description: str, unit: Sequence[str] = (), **sections: Sequence[str]) -> str:
    lines = ["# Written by canwarden flash. Use `systemctl edit` for changes that should outlive an update."]
    for name, settings in {"Unit": [f"Description=canwarden: {description}", *unit], **sections}.items():
        lines += ["", f"[{name}]", *settings]
    return "\n".join(lines) + "\n"


def _after(*units: str) -> list[str]:
    return [f"Wants={' '.join(units)}", f"After={' '.join(units)}"]


def link_unit(channel: Channel) -> str:
    return f"canwarden-link-{channel.name}.service"


def _monitor(channels: Sequence[Channel], max_disk_mb: int, vehicle: str | None) -> str:
    (watched,), published = with_role(channels, "watch"), with_role(channels, "publish")
    command = [f"{PROGRAM_PATH} run --bundle {CURRENT_PATH}/bundle --interface socketcan --channel {watched.name}"]
    command += [f"--out {TRIPS_PATH} --max-disk-mb {max_disk_mb} --summary-dir {SUMMARY_PATH}"]
    command += ["--ack"] * watched.ack + [f"--publish {channel.name}" for channel in published]
    command += ["--allow-watched-bus"] * (watched in published)
    command += [f"--vehicle {vehicle}"] if vehicle else []
    links = dict.fromkeys(map(link_unit, (watched, *published)))
    service = [f"ExecStart={' '.join(command)}", *LOOP, "Nice=-5", *UNPRIVILEGED]
    return _unit(f"watch {watched.name}", [*_after(*links), NO_START_LIMIT], Service=service, Install=AT_BOOT)


def _forwarder(forwarding: Forwarding, vehicle: str | None) -> str:
    # These hold no space, quote or dollar, but a URL may hold systemd's %.
    values = {name: server.url for name in ("syslog", "mqtt") if (server := getattr(forwarding, name))}
    values |= {"metrics": forwarding.metrics, "vehicle": vehicle}
    command = [f"{PROGRAM_PATH} forward {TRIPS_PATH} --state /var/lib/{FORWARD_USER}"]
    command += [f"--{name} {value}".replace("%", "%%") for name, value in values.items() if value]
    # systemd gives the unit a copy of each that no other user can read.
    secrets = forwarding.credentials.files
    command += [f"{option_of(name)} ${{CREDENTIALS_DIRECTORY}}/{name}" for name in secrets]
    service = [
        *(f"ExecStart={' '.join(command)}", "Type=notify", "Restart=always", "RestartSec=2"),
        *(f"LoadCredential={name}:{SECRETS_PATH}/{name}" for name in secrets),
        "MemoryMax=256M",
        *(f"User={FORWARD_USER}", f"StateDirectory={FORWARD_USER}", "CapabilityBoundingSet=", "RemoveIPC=yes"),
        *NETWORKED,
    ]
    return _unit("send events and health on", [NO_START_LIMIT], Service=service, Install=AT_BOOT)


def _recorder(channel: Channel, max_disk_mb: int) -> str:
    command = f"{PROGRAM_PATH} record --interface socketcan --channel {channel.name} --trips"
    command += f" --out {RECORDINGS_PATH}/{channel.name} --max-disk-mb {max_disk_mb}{' --ack' * channel.ack}"
    return _unit(
        f"record {channel.name}",
        [*_after(link_unit(channel)), NO_START_LIMIT],
        Service=[f"ExecStart={command}", *LOOP, *UNPRIVILEGED],
        Install=AT_BOOT,
    )


def _link(board: Board, channel: Channel) -> str:
    # It does not remain active, so that udev can start it again when an adapter is plugged back in.
    command = f"/bin/sh {CURRENT_PATH}/link.sh {channel.name} {channel.link_settings}"
    return _unit(
        f"bring {channel.name} up",
        [*(_after(PINS_UNIT) if board.pin_registers else ()), NO_START_LIMIT],
        Service=["Type=oneshot", f"ExecStart={command}", "CapabilityBoundingSet=CAP_NET_ADMIN", *SANDBOX],
    )


def _pins(board: Board) -> str:
    writes = " ".join(f"{address:#010x}={value:#x}" for address, value in board.pin_registers.items())
    commands = [f"{CHORES} pins /dev/mem {writes}", f"/sbin/modprobe --all can can_raw {board.driver}"]
    return _unit(
        "give the header pins to the CAN controller, and load its driver",
        Service=["Type=oneshot", "RemainAfterExit=yes", *(f"ExecStart={command}" for command in commands)],
    )


def _rules(board: Board, channels: Sequence[Channel]) -> str:
    added = 'ACTION=="add", SUBSYSTEM=="net"'
    lines = ["# Written by canwarden flash."]
    if len(board.channels) > 1:  # can0 and can1 go to whichever chip answers first
        lines += [f'{added}, DEVPATH=="*/{spi}/net/can?", NAME="{name}"' for name, spi in board.channels.items() if spi]
    for channel in channels:
        start = f'TAG+="systemd", ENV{{SYSTEMD_WANTS}}+="{link_unit(channel)}"'
        lines.append(f'ACTION=="add|move", SUBSYSTEM=="net", KERNEL=="{channel.name}", {start}')
    return "\n".join(lines) + "\n"


def _diagnosis_units() -> dict[str, str]:
    command = f"{PROGRAM_PATH} doctor --out {SUMMARY_PATH}/diagnosis.txt --force"
    return {
        "canwarden-doctor.service": _unit(
            "diagnose this board",
            Service=["Type=oneshot", f"ExecStart={command}", "SuccessExitStatus=1", *UNPRIVILEGED],
        ),
        "canwarden-doctor.timer": _unit(
            "diagnose this board after each boot",
            Timer=["OnActiveSec=30s", "OnUnitActiveSec=1h", "AccuracySec=5s"],
            Install=["WantedBy=timers.target"],
        ),
    }


def _boot_partition_units() -> dict[str, str]:
    mounted, script = f"RequiresMountsFor={BOOT_PATH}", f"{BOOT_PATH}/{PAYLOAD_FOLDER}/install.sh"
    copy = [
        *("Type=oneshot", f"ExecStart={CHORES} copy {SUMMARY_PATH} {BOOT_PATH}/{RESULTS_FOLDER}"),
        "LogLevelMax=notice",  # or each run would add lines to the journal
        # Only root may write to the FAT partition.
        *("CapabilityBoundingSet=", f"ReadWritePaths={BOOT_PATH}", *SANDBOX),
    ]
    return {
        SETUP_UNIT: _unit(
            "install what canwarden flash left on the boot partition",
            [mounted, f"ConditionPathExists={script}"],
            Service=["Type=exec", f"ExecStart=/bin/sh {script} --if-changed"],
            Install=AT_BOOT,
        ),
        "canwarden-copy.service": _unit("copy the results to the boot partition", [mounted], Service=copy),
        "canwarden-copy.timer": _unit(
            "copy the results to the boot partition when they have changed",
            Timer=["OnActiveSec=20s", "OnUnitActiveSec=20s", "AccuracySec=5s"],
            Install=["WantedBy=timers.target"],
        ),
    }


def system_files(
    board: Board,
    channels: Sequence[Channel],
    max_disk_mb: int,
    vehicle: str | None = None,
    forwarding: Forwarding | None = None,
) -> dict[str, str]:
    """Each file's content by its name."""
    files = {MONITOR_UNIT: _monitor(channels, max_disk_mb, vehicle), **_diagnosis_units()}
    files |= {link_unit(channel): _link(board, channel) for channel in channels}
    files |= {f"canwarden-record-{c.name}.service": _recorder(c, max_disk_mb) for c in with_role(channels, "record")}
    files |= {PINS_UNIT: _pins(board)} if board.pin_registers else {}
    files |= _boot_partition_units() if board.kind == "pi-hat" else {}
    files[RULES_FILE] = _rules(board, channels)
    files[USER_FILE] = f'u canwarden - "canwarden monitor" {STATE_PATH}\n'
    if forwarding:
        files[FORWARD_UNIT] = _forwarder(forwarding, vehicle)
        files[USER_FILE] += f'u {FORWARD_USER} - "canwarden forwarder" /var/lib/{FORWARD_USER}\n'
    # Without privilege, the usual limit queues a tenth of a second of a full bus, and a card can stall for longer.
    files[SYSCTL_FILE] = f"net.core.rmem_max = {QUEUE_BYTES}\n"
    return files


def units_to_start(files: dict[str, str]) -> list[str]:
    return [name for name, text in files.items() if "\n[Install]\n" in text and name != SETUP_UNIT]
