"""Clean driving to attack, from a log or from the simulator, and the signals in it that a bundle guards."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from ..edge.bundle import SHIPPED_PATH, Bundle, open_bundle
from ..firmware_interface.errors import CanwardenError


def require_file(log: Path) -> None:
    if log.exists() and not (log.is_file() or log.is_dir()):
        raise CanwardenError(f"{log}: the log is read more than once, which a pipe cannot be; save it to a file first")


def with_wheel_settings(bundle: Bundle, **settings: object) -> Bundle:
    """The bundle with entries of its `wheels` section changed, in memory only."""
    return replace(bundle, detectors=bundle.detectors | {"wheels": bundle.section("wheels") | settings})


def on_simulated_car(bundle: Bundle) -> Bundle:
    """A bundle that reads the simulator's frames: this one, or else its wheel model on the simulated car."""
    section, simulated = bundle.section("wheels"), open_bundle(SHIPPED_PATH).section("wheels")
    if section.get("wheels") == simulated["wheels"]:
        return bundle
    kept = {name: section[name] for name in ("model", "recovery") if name in section}
    return replace(bundle, detectors={"wheels": simulated | kept})
