"""A bundle that a release wrote opens, whole, in every later one. Never write these files again.

Commit a33f817 made tests/data/format-1 from simulated driving, with `simulate`, `init` and `train signals`.
"""

import json
from dataclasses import replace
from pathlib import Path

import pytest

from canwarden import Monitor, read_log
from canwarden.edge.bundle import SHIPPED_PATH, open_bundle
from canwarden.edge.detector import Sinks
from canwarden.edge.engine import Engine
from canwarden.edge.migrations import WHEEL_MODEL_FILES

STORED = Path(__file__).parents[1] / "data" / "format-1"
BUNDLE, LOG = STORED / "bundle", STORED / "simulated.log.gz"


def test_it_verifies_and_keeps_its_calibration(canwarden):
    assert "passes" in canwarden("verify", BUNDLE).output
    stored = json.loads((BUNDLE / "manifest.json").read_text())["detectors"]
    shown = json.loads(canwarden("info", BUNDLE, "--json").stdout)
    assert len(shown["wheels"]) == len(shown["signals"]) == 4
    for name in ("ratios", "weights", "wheelbase_per_track", "driven"):
        assert shown["detectors"]["wheels"][name] == stored["wheels"][name]


def test_it_gets_todays_wheel_model_and_its_folder_is_left_alone():
    todays = open_bundle(SHIPPED_PATH).file("wheels.tflite")
    assert open_bundle(BUNDLE).file("wheels.tflite") == todays != (BUNDLE / "wheels.tflite").read_bytes()


def test_a_model_of_its_own_runs_without_the_features_that_came_later():
    bundle, rows = open_bundle(BUNDLE), []
    own = {name: (BUNDLE / name).read_bytes() for name in WHEEL_MODEL_FILES if (BUNDLE / name).exists()}
    Engine(replace(bundle, files=bundle.files | own), Sinks(row=rows.append)).feed_all(read_log(LOG))
    assert len(rows) == 1200 and {row[1] for row in rows[100:]} <= {"ok", "suspect"}


def test_it_is_silent_on_clean_driving():
    events = []
    verdicts = list(Monitor(BUNDLE, on_event=events.append).scan(read_log(LOG)))
    assert not events and len(verdicts) == 1200
    assert all(abs(verdict.speed_kph - (verdict.rl_kph + verdict.rr_kph) / 2) < 2 for verdict in verdicts)


@pytest.mark.parametrize(
    ("detector", "signal", "kind"),
    [("wheels", "WHEEL_SPEEDS.WHEEL_SPEED_FR", "additive"), ("signals", "ENGINE.THROTTLE", "full-noise")],
)
def test_each_detector_names_a_lie(canwarden, tmp_path, detector, signal, kind):
    forged, events = tmp_path / "forged.log", []
    lie = ["--signals", signal, "--kind", kind, "--start", 6, "--count", 1]
    canwarden("inject", LOG, "--bundle", BUNDLE, *lie, "--out", forged)
    list(Monitor(BUNDLE, on_event=events.append).scan(read_log(forged)))
    assert [(event.detector, event.kind, event.signals[0]) for event in events] == [(detector, "attack", signal)] * 2
