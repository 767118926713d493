"""canwarden names the sensor on a CAN bus that is lying, and keeps giving a speed that can be trusted."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .edge.events import Event
    from .edge.monitor import Monitor, Verdict
    from .edge.speed_arrays import scan_speeds
    from .edge.trips import read_trips
    from .firmware_interface.errors import CanwardenError
    from .firmware_interface.logs.reader import read_log

__all__ = ["CanwardenError", "Event", "Monitor", "Verdict", "read_log", "read_trips", "scan_speeds"]

_HOMES = {
    "CanwardenError": ".firmware_interface.errors",
    "Event": ".edge.events",
    "Monitor": ".edge.monitor",
    "Verdict": ".edge.monitor",
    "read_log": ".firmware_interface.logs.reader",
    "read_trips": ".edge.trips",
    "scan_speeds": ".edge.speed_arrays",
}


def __getattr__(name: str) -> Any:
    # Loaded on first use, so that `canwarden --help` does not wait for numpy.
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_HOMES[name], __name__), name)
