"""Putting a signals detector into a bundle, and saying what it can protect."""

import math
import shlex
from collections.abc import Collection, Iterator, Mapping
from itertools import count
from pathlib import Path
from typing import Any

from ...edge.bundle import DEFAULT_LATENCY_BUDGET_US, MANIFEST, Bundle, check_destination, open_bundle, write_bundle
from ...edge.signals.config import SignalConfig
from ...firmware_interface.errors import CanwardenError, printable
from .trials import LIE_S, SIZES

PROTECTED_SHARE = 0.3  # of the seen range; a signal that can be moved further unseen is not protected
LEAST_ACCURACY = 0.9  # of the published LSTM; under this it raises false alarms in any drive
Parts = tuple[dict[str, Any], dict[str, bytes]]  # a manifest section, and its files


class Unverified(CanwardenError):
    """Training has ended with no INT8 model that can be trusted. `parts` hold the float model."""

    def __init__(self, cause: str, parts: Parts) -> None:
        super().__init__(f"{cause}; train the model further with `canwarden harden`")
        self.cause, self.parts = cause, parts


def others_at(out: Path, force: bool) -> Bundle | None:
    """The bundle at `out`, if it has other detectors, which are to be kept. Raises if `out` cannot be written."""
    try:
        there = open_bundle(out) if (out / MANIFEST).is_file() else None
    except CanwardenError:
        if not force:
            raise
        there = None
    if there and "signals" in there.detectors and not force:
        raise CanwardenError(
            f"{out}: it has a signals detector already; pass --extend to add these logs to it, or --force to replace it"
        )
    check_destination(out, force or there is not None)
    return there if there and set(there.detectors) - {"signals"} else None


def save(
    out: Path, section: Mapping[str, Any], files: Mapping[str, bytes], keys: Collection[int], others: Bundle | None
) -> Bundle:
    kept = (
        {name: content for name, content in others.files.items() if not name.startswith("signals.")} if others else {}
    )
    return write_bundle(
        out,
        {**(others.detectors if others else {}), "signals": section},
        {**kept, **files},
        {*keys, *(others.car_keys if others else ())},
        replace=True,
        latency_budget_us=others.latency_budget_us if others else DEFAULT_LATENCY_BUDGET_US,
    )


def keep_float_model(failure: Unverified, out: Path, keys: Collection[int], others: Bundle | None) -> CanwardenError:
    """Save the float model beside `out`, which stays as it was. Returns the error that tells the user how to go on."""
    names = (f"{out.resolve().name}.float{number or ''}" for number in count())
    kept = next(path for name in names if not (path := out.resolve().with_name(name)).exists())
    save(kept, *failure.parts, keys, others)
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


def most_alarms(counted: int) -> float:
    """The mean of a Poisson count that gives no more than this one time in twenty, by Wilson and Hilferty's formula."""
    above = counted + 1
    return above * (1 - 1 / (9 * above) + 1.645 / (3 * above**0.5)) ** 3


def _false_alarm_line(made: Mapping[str, Any]) -> str:
    alarms, seconds = made["held_out_alarms"], made["held_out_seconds"]
    if not seconds:
        return "False alarms were not measured: the held-out driving has no unbroken stretch that is long enough."
    return (
        f"Measured: {alarms} false alarm{'s' * (alarms != 1)} in {seconds} s of held-out driving. That shows only a "
        f"rate under {math.ceil(3600 * most_alarms(alarms) / seconds)} an hour (95% confidence), in driving like this."
    )


def _lines(config: SignalConfig) -> Iterator[str]:
    made = config.made
    if config.is_paper:
        yield f"The published LSTM is right on {made['held_out_accuracy']:.1%} of held-out windows. It names no signal."
        if made["held_out_accuracy"] < LEAST_ACCURACY:
            yield (
                "Warning: half of those windows are forged, so a guess is right on 50%. Do not rely on its alarms. "
                "Train it again with --force and more --epochs or more driving, or leave out --model."
            )
        return
    yield _false_alarm_line(made)
    yield "What it sees nine times in ten there, with each smallest lie as a share of the clean range:"
    width = max(map(len, config.names))
    yield f"  {'signal':{width}}  {'noise':8}{'sudden':22}built up over {LIE_S:g} s"
    weak: tuple[list[str], ...] = ([], [], [])
    for spec, span in zip(config.signals, config.spans):
        sizes, noise_missed = made["smallest_lies"][spec.name], spec.name in made["misses_noise"]
        cells = (
            f"{max(size * span, abs(spec.scale)):.4g} {spec.unit} ({size:.0%})" if size else f"over {SIZES[-1]:.0%}"
            for size in sizes
        )
        noise = "missed" if noise_missed else "seen"
        yield f"  {spec.name:{width}}  {noise:8}{''.join(f'{cell:21} ' for cell in cells)}".rstrip()
        missed = [noise_missed, *(not size or size > PROTECTED_SHARE for size in sizes)]
        if any(missed):
            weak[missed.index(True)].append(spec.name)
    for names, lies in zip(weak, ("even against noise", "against sudden lies", "against slow lies")):
        if names:
            yield f"It cannot protect these {lies}: {', '.join(names)}. Add related signals, or more driving."
    if not any(weak):
        yield f"Every signal is protected against noise, and against lies of {PROTECTED_SHARE:.0%} of its range."


def summary(section: dict[str, Any]) -> str:
    config = SignalConfig.from_json(section)
    lines = [*_lines(config), *(f"Warning: {warning}." for warning in config.made["warnings"])]
    return printable("\n".join(lines))
