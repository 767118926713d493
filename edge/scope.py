"""What a bundle covers and what it does not, in its detectors' own words."""

import json
from typing import NamedTuple

from .engine import Engine


class Scope(NamedTuple):
    digest: str
    covers: dict[str, list[str]]  # sentences, by detector
    misses: dict[str, list[str]]

    @classmethod
    def of(cls, engine: Engine) -> "Scope":
        detectors = engine.detectors.items()
        covers = {name: list(filter(None, detector.covers())) for name, detector in detectors}
        return cls(engine.bundle.digest, covers, {name: list(detector.misses()) for name, detector in detectors})

    @classmethod
    def from_text(cls, text: bytes) -> "Scope | None":
        """None if a power cut tore it."""
        try:
            record = json.loads(text)
            covers, misses = (
                {name: list(map(str, record[part][name])) for name in record["covers"]} for part in ("covers", "misses")
            )
            return cls(str(record["digest"]), covers, misses)
        except (ValueError, LookupError, TypeError, RecursionError):
            return None


def scope_text(engine: Engine) -> str:
    """What a board leaves beside its trips, so that their report needs no bundle."""
    return json.dumps(Scope.of(engine)._asdict(), indent=1) + "\n"
