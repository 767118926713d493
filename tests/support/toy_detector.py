"""The least that a detector must be."""

from canwarden.edge.detector import Detector
from canwarden.edge.events import Episode


class HornDetector(Detector):
    def __init__(self, bundle, sinks, interpreter):
        key, self.alarm = (
            bundle.section("horn")["key"],
            Episode(bundle.section("horn").get("kind", "attack"), "horn", sinks.event),
        )
        self.keys, self.handlers = frozenset([key]), {key: self.hear}

    def hear(self, time_s, payload):
        if any(payload):
            self.alarm.start(time_s, (), "the horn sounds", check="horn", keys=self.keys)
        else:
            self.alarm.end(time_s, "silence")
