"""From scores to episodes, with the stored bundle's scorer and its scores set by hand."""

from pathlib import Path

import pytest

from canwarden.edge.bundle import open_bundle
from canwarden.edge.detector import Sinks
from canwarden.edge.signals.detector import SignalDetector
from canwarden.edge.signals.verdict import Accuser


@pytest.mark.parametrize(("second", "named"), [(2, [1, 2]), (1, [1])], ids=["another signal", "the same"])
def test_a_remembered_lie_does_not_hide_a_new_one(second, named):
    scorer = SignalDetector(open_bundle(Path(__file__).parents[2] / "data" / "signals-mixture"), Sinks(), None).scorer
    events, raws = [], [100] * 4
    accuser = Accuser(scorer, Sinks(event=events.append))
    scorer.recent[:], scorer.judged[:] = 0.5, True  # every signal is frozen
    for tick in range(101):
        scorer.scores[:] = -8
        if tick in (0, 100):
            scorer.scores[second if tick else 1] = 20
        accuser.judge(tick / 50, raws)
    assert [event.signals for event in events if event.event == "start"] == [(scorer.config.names[n],) for n in named]
    assert accuser.episode.active
