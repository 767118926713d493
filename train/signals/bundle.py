"""Putting a signals detector into a bundle, and saying what it can protect."""

import shlex
from collections.abc import Collection, Iterator, Mapping
from itertools import count
from pathlib import Path
from typing import Any

from ...edge.bundle import DEFAULT_LATENCY_BUDGET_US, MANIFEST, Bundle, check_destination, open_bundle, write_bundle
from ...edge.signals.config import SignalConfig
from ...firmware_interface.errors import CanwardenError, printable
from .thresholds import LIE_S, SIZES

PROTECTED_SHARE = 0.3  # of the seen range; a signal that can be moved further unseen is not protected
Parts = tuple[dict[str, Any], dict[str, bytes]]  # a manifest section, and its files


class Unverified(CanwardenError):
    """Training has ended with no INT8 model that can be trusted. `parts` hold the float model."""

    def __init__(self, cause: str, parts: Parts) -> None:
        super().__init__(f"{cause}; train the model further with `canwarden harden`")
        self.cause, self.parts = cause, parts


def wheels_at(out: Path, force: bool) -> Bundle | None:
    """The bundle at `out`, if its wheel detector is to be kept. Raises if `out` cannot be written."""
    try:
        there = open_bundle(out) if (out / MANIFEST).is_file() else None
    except CanwardenError:
        if not force:
            raise
        there = None
    check_destination(out, force or (there is not None and "signals" not in there.detectors))
    return there if there and "wheels" in there.detectors else None


def save(
    out: Path, section: Mapping[str, Any], files: Mapping[str, bytes], keys: Collection[int], wheels: Bundle | None
) -> Bundle:
    kept = {name: content for name, content in wheels.files.items() if name.startswith("wheels.")} if wheels else {}
    return write_bundle(
        out,
        {**(wheels.detectors if wheels else {}), "signals": section},
        {**kept, **files},
        {*keys, *(wheels.car_keys if wheels else ())},
        replace=True,
        latency_budget_us=wheels.latency_budget_us if wheels else DEFAULT_LATENCY_BUDGET_US,
    )


def keep_float_model(failure: Unverified, out: Path, keys: Collection[int], wheels: Bundle | None) -> CanwardenError:
    """Save the float model beside `out`, which stays as it was. Returns the error that tells the user how to go on."""
    names = (f"{out.resolve().name}.float{number or ''}" for number in count())
    kept = next(path for name in names if not (path := out.resolve().with_name(name)).exists())
    save(kept, *failure.parts, keys, wheels)
    command = [
        "canwarden",
        "harden",
        str(kept),
        "--detector",
        "signals",
        "--out",
        str(out),
        *["--force"] * out.exists(),
    ]
    return CanwardenError(
        f"{out}: not written, because {failure.cause}. A model that has had too little training is unsure, and "
        f"rounding then decides. The float weights are kept in {kept}; train them further with: {shlex.join(command)}"
    )


def _lines(config: SignalConfig) -> Iterator[str]:
    made = config.made
    if config.is_paper:
        yield f"The published LSTM is right on {made['held_out_accuracy']:.1%} of held-out windows. It names no signal."
        return
    yield (
        f"Thresholds are set for {made['false_alarms_per_hour']:g} false alarms an hour, "
        f"extrapolated from {made['held_out_seconds']} s of held-out driving."
    )
    yield "The smallest lie that it sees nine times in ten, and its share of the seen range:"
    width = max(map(len, config.names))
    yield f"  {'signal':{width}}  {'sudden':22}built up over {LIE_S:g} s"
    weak: tuple[list[str], list[str]] = ([], [])
    for spec, span in zip(config.signals, config.spans):
        sizes = made["smallest_lies"][spec.name]
        cells = (
            f"{max(size * span, abs(spec.scale)):.4g} {spec.unit} ({size:.0%})" if size else f"over {SIZES[-1]:.0%}"
            for size in sizes
        )
        yield f"  {spec.name:{width}}  {''.join(f'{cell:21} ' for cell in cells)}".rstrip()
        if unseen := [names for names, size in zip(weak, sizes) if not size or size > PROTECTED_SHARE]:
            unseen[0].append(spec.name)
    for names, lies in zip(weak, ("even against sudden lies", "against slow lies")):
        if names:
            yield f"It cannot protect these {lies}: {', '.join(names)}. Add related signals, or more driving."
    if not any(weak):
        yield f"Every signal is protected against lies of {PROTECTED_SHARE:.0%} of its range."


def summary(section: dict[str, Any]) -> str:
    config = SignalConfig.from_json(section)
    lines = [*_lines(config), *(f"Warning: {warning}." for warning in config.made["warnings"])]
    return printable("\n".join(lines))
