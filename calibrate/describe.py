"""What a bundle watches and how it was made, as a record and as text."""

import json
from typing import Any

from ..edge.bundle import FORMAT_VERSION, Bundle
from ..edge.detector import Entry, Sinks
from ..edge.engine import Engine
from ..edge.registry import DETECTORS
from ..firmware_interface.errors import printable


def bundle_record(bundle: Bundle) -> dict[str, Any]:
    """Opens the engine, so a bundle that would not run is refused here too."""
    watched = {name: list(detector.signals) for name, detector in Engine(bundle, Sinks()).detectors.items()}
    return {
        **{name: watched.get(name, []) for name in DETECTORS},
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


def table(entries: list[Entry]) -> str:
    lines = (f"  {label:14}{text}" for label, text in entries)
    return printable("\n".join(line.replace("\n", "?") for line in lines))


def bundle_text(bundle: Bundle) -> str:
    detectors = Engine(bundle, Sinks()).detectors
    files = ", ".join(f"{name} ({len(content) / 1000:.1f} kB)" for name, content in bundle.files.items())
    common = [("digest", bundle.digest[:16]), ("latency", f"{bundle.latency_budget_us:g} us budget"), ("files", files)]
    parts = [f"Bundle {bundle.path}, format {FORMAT_VERSION}", table(common)]
    for name, section in bundle.detectors.items():
        entries = list(detectors[name].describe())
        made = section["made"] if isinstance(section.get("made"), dict) else {}
        origin = {key: made[key] for key in made if key not in ("unit", "fitted", "warnings")}
        entries += [
            (label, _brief(value)) for label, value in (("model", section.get("model")), ("made", origin)) if value
        ]
        if isinstance(made.get("warnings"), list):
            entries += [("warning", str(warning)) for warning in made["warnings"]]
        parts += [f"Detector {name}", table(entries)]
    return "\n".join(parts)
