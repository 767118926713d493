"""`quantize` and `harden`: a bundle's models made again from their float weights."""

from collections.abc import Collection
from dataclasses import replace
from importlib import import_module
from pathlib import Path

from ..edge.bundle import WEIGHTS_SUFFIX, check_destination, open_bundle, write_bundle
from ..edge.registry import detector_class
from ..edge.self_check import open_model
from .hardening import Recipe


def rework(path: Path, out: Path, force: bool, recipe: Recipe | None = None, only: Collection[str] = ()) -> list[str]:
    """Quantize each detector, or `only` those, after hardening if there is a `recipe`. Returns a line on each."""
    bundle, lines = open_bundle(path), []
    check_destination(out, force)
    detectors = list(only) or [name for name in bundle.detectors if detector_class(name).has_model]
    for detector in detectors:  # refuse before any long work
        bundle.section(detector)
        bundle.file(detector + WEIGHTS_SUFFIX)
    for detector in detectors:
        chain = import_module(f".{detector}.chain", __package__)
        section, files = chain.harden(bundle, recipe) if recipe else chain.requantize(bundle)
        bundle = replace(bundle, detectors=bundle.detectors | {detector: section}, files=bundle.files | files)
        lines.append(f"{detector}: the INT8 model gives {open_model(bundle, detector, None, steps=None)[1]}")
    write_bundle(
        out, bundle.detectors, bundle.files, bundle.car_keys, replace=force, latency_budget_us=bundle.latency_budget_us
    )
    return lines
