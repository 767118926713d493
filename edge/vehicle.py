"""A vehicle's name, which must serve unchanged as a syslog host name, a level of an MQTT topic and a label."""

import re

from ..firmware_interface.errors import CanwardenError

MAX_LENGTH = 64


def as_vehicle_name(text: str) -> str:
    """The nearest valid name."""
    return re.sub(r"[^A-Za-z0-9._-]+", "-", text).lstrip(".-")[:MAX_LENGTH] or "vehicle"


def check_vehicle_name(name: str) -> str:
    if name != as_vehicle_name(name):
        raise CanwardenError(
            f"--vehicle {name[:80]!r}: a name is up to {MAX_LENGTH} ASCII letters, digits, dots, dashes and "
            f"underscores, with no dot or dash first; try {as_vehicle_name(name)}"
        )
    return name
