"""What a bundle watches and how it was made, as a record and as text."""

import json
from collections.abc import Iterator
from typing import Any

from ..edge.bundle import FORMAT_VERSION, Bundle
from ..edge.detector import Sinks
from ..edge.engine import Engine
from ..edge.wheel_config import WHEELS, WheelConfig
from ..firmware_interface.errors import printable
from ..firmware_interface.frames import key_text

Entry = tuple[str, str]


def bundle_record(bundle: Bundle) -> dict[str, Any]:
    """Opens the engine, so a bundle that would not run is refused here too."""
    watched = {name: list(detector.signals) for name, detector in Engine(bundle, Sinks()).detectors.items()}
    return {
        "wheels": watched.get("wheels", []),
        "signals": watched.get("signals", []),
        "digest": bundle.digest,
        "format_version": FORMAT_VERSION,
        "latency_budget_us": bundle.latency_budget_us,
        "file_bytes": {name: len(content) for name, content in bundle.files.items()},
        "detectors": bundle.detectors,
    }


def _brief(record: Any) -> str:
    if not isinstance(record, dict):
        return json.dumps(record)
    texts = {name: value if isinstance(value, str) else json.dumps(value) for name, value in record.items() if value}
    return ", ".join(f"{name} {text}" for name, text in texts.items() if len(text) < 100)


def wheel_entries(config: WheelConfig) -> Iterator[Entry]:
    made = config.made if isinstance(config.made, dict) else {}
    for corner, spec in zip(("front left", "front right", "rear left", "rear right"), config.wheels):
        yield corner, f"{spec.name} (id {key_text(spec.key)})"
    yield "unit", f"{made.get('unit', 'as in the DBC')}; 1 = {config.kph_per_unit:.5g} km/h"
    yield "rate", f"{1 / config.period_s:.1f} updates a second" if config.period_s else "not known"
    counters = (f"{each.spec.name} (+{each.step} modulo {each.modulus})" for each in config.counters)
    yield "counters", ", ".join(counters) or "none confirmed"
    yield "fault flags", ", ".join(spec.name for spec in config.faults if spec) or "none"
    for role, signal in config.context.items():
        yield role, f"{signal.spec.name} x {signal.gain:.4g} {signal.bias:+.4g}"
    if not config.context:
        yield "context", "none; the wheels alone are used"
    yield "tyre ratios", ", ".join(f"{wheel} {ratio:.4f}" for wheel, ratio in zip(WHEELS, config.ratios))
    yield "wheelbase", f"{config.wheelbase_per_track:.2f} x the track"
    yield "driven axle", config.driven
    yield "recovery", config.recovery
    if made.get("reference"):
        yield "reference", f"{made['reference']}, late by {made.get('reference_lag_s')} s"
    if isinstance(made.get("fitted"), list):
        yield "fitted", f"{', '.join(map(str, made['fitted']))}; the rest are defaults" if made["fitted"] else "nothing"


def table(entries: list[Entry]) -> str:
    lines = (f"  {label:14}{text}" for label, text in entries)
    return printable("\n".join(line.replace("\n", "?") for line in lines))


def bundle_text(bundle: Bundle) -> str:
    record = bundle_record(bundle)
    files = ", ".join(f"{name} ({size / 1000:.1f} kB)" for name, size in record["file_bytes"].items())
    common = [("digest", bundle.digest[:16]), ("latency", f"{bundle.latency_budget_us:g} us budget"), ("files", files)]
    parts = [f"Bundle {bundle.path}, format {FORMAT_VERSION}", table(common)]
    for name, section in bundle.detectors.items():
        if name == "wheels":
            entries = list(wheel_entries(WheelConfig.from_json(section)))
        else:
            entries = [("watches", signal) for signal in record[name]]
        made = section["made"] if isinstance(section.get("made"), dict) else {}
        origin = {key: made[key] for key in made if key not in ("unit", "fitted", "warnings")}
        entries += [
            (label, _brief(value)) for label, value in (("model", section.get("model")), ("made", origin)) if value
        ]
        if isinstance(made.get("warnings"), list):
            entries += [("warning", str(warning)) for warning in made["warnings"]]
        parts += [f"Detector {name}", table(entries)]
    return "\n".join(parts)
