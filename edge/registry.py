"""The detectors that a bundle may hold. To add one, write a subclass of `Detector` and give it a line here."""

from importlib import import_module

from .detector import Detector

# By the name of its section in the manifest. A module loads only if a bundle has that section.
DETECTORS = {
    "wheels": "canwarden.edge.wheels.detector:WheelDetector",
    "signals": "canwarden.edge.signals.detector:SignalDetector",
    "bus": "canwarden.edge.bus.detector:BusDetector",
}


def detector_class(name: str) -> type[Detector]:
    module, _, attribute = DETECTORS[name].partition(":")
    return getattr(import_module(module), attribute)


def gives_speed(name: str) -> bool:
    return detector_class(name).gives_speed
