"""A bundle whose features have no linear forecasts runs as it did. Never write its files again.

Commit fc9938d made tests/data/signals-mixture from simulated driving, with `train signals`.
"""

from pathlib import Path

import pytest

from canwarden import read_log
from canwarden.bench.attacks.run import run_engine
from canwarden.edge.bundle import open_bundle

DATA = Path(__file__).parents[2] / "data"
BUNDLE, LOG = DATA / "signals-mixture", DATA / "format-1" / "simulated.log.gz"


def test_it_verifies_and_gives_the_scores_that_it_gave(canwarden):
    assert "passes" in canwarden("verify", BUNDLE).output
    run = run_engine(open_bundle(BUNDLE), read_log(LOG), scores=True)
    stored = [-13.83, -12.85, -11.29, -12.79, -13.01, -11.81, -3.8]
    assert not run.events and run.scores["signals"][1][50::80] == pytest.approx(stored, abs=0.5)


def test_it_names_a_lie(canwarden, tmp_path):
    lie = ["--signals", "ENGINE.THROTTLE", "--kind", "full-noise", "--start", 6, "--count", 1]
    canwarden("inject", LOG, "--bundle", BUNDLE, *lie, "--out", tmp_path / "forged.log")
    events = run_engine(open_bundle(BUNDLE), read_log(tmp_path / "forged.log")).events
    assert [(event.kind, event.signals[0]) for event in events] == [("attack", "ENGINE.THROTTLE")] * 2
