"""What a server is sent: a line of a trip, with what it takes to sort it and to drop a repeat."""

import hashlib
import json
import socket
from pathlib import Path

from ..edge.events import SEVERITIES
from ..edge.trips import EVENTS, HEALTH, MINUTE, trip_folders
from ..edge.vehicle import as_vehicle_name
from .lines import Line, Record, last_record

NEVER_SHORTENED = ("id", "type", "vehicle")


def vehicle_of(root: Path) -> str:
    """The name that `run` gave the newest trip with a line, or else this machine's."""
    paths = (folder / name for folder in reversed(trip_folders(root).values()) for name in (MINUTE, HEALTH, EVENTS))
    name = next(filter(None, map(last_record, paths)), {}).get("vehicle")
    return as_vehicle_name(name if isinstance(name, str) else socket.gethostname())


def message_of(line: Line, vehicle: str, rename: bool) -> Record:
    """`vehicle` is for a line that names none, or with `rename` for all."""
    record = line.record
    if not rename and isinstance(record.get("vehicle"), str):
        vehicle = as_vehicle_name(record["vehicle"])
    # The text holds the time and the uptime, which tell apart two trips of one number.
    digest = hashlib.sha256(f"{vehicle} {line.trip} {line.name} {line.number} ".encode() + line.text).hexdigest()
    ours: Record = {"id": digest[:32], "type": "event" if line.name == EVENTS else "health", "vehicle": vehicle}
    if line.name == EVENTS:  # older trips lack these
        severity = SEVERITIES.get(record["kind"], "warning") if record["event"] == "start" else "info"
        record = record | {"severity": severity, "check": record["kind"], "ids": []} | record
    ours |= {"trip": line.trip} | ({"cut_off": True} if line.name == MINUTE else {"line": line.number})
    return ours | record | ours


def to_json(message: Record, max_bytes: int) -> bytes:
    """One line of printable ASCII. To fit, the longest fields are shortened, so that it is still JSON."""
    while len(text := json.dumps(message)) > max_bytes:
        message = message | {"truncated": True}
        sizes = {name: len(name) + len(json.dumps(message[name])) for name in message.keys() - {*NEVER_SHORTENED}}
        name = max(sorted(sizes), key=sizes.__getitem__)
        if isinstance(message[name], str | list) and message[name]:
            message[name] = message[name][: len(message[name]) // 2]
        else:  # no line of the monitor's comes to this
            return json.dumps({name: message[name] for name in (*NEVER_SHORTENED, "truncated")}).encode()
    return text.encode()
