"""Attacks that are shaped against the signals detector."""

import json
import math
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from signal_tools import TORQUE, starts

from canwarden.bench.attacks.labels import read_labels
from canwarden.bench.attacks.run import only
from canwarden.bench.search.signal_search import Budget, attack_signals
from canwarden.bench.search.signal_stage import Scene
from canwarden.bench.series import read_series
from canwarden.bench.sim.drive import DBC_PATH
from canwarden.edge.bundle import SHIPPED_PATH, open_bundle
from canwarden.firmware_interface.dbc import load_dbc
from canwarden.firmware_interface.logs.reader import read_log


def successes(scene, aim, budgets, **options):
    stages = list(scene.stages(range(len(scene.targets)), 12, 0, lying=aim != "false-alarm"))
    results = attack_signals(scene, stages, aim, map(Budget, budgets), **options)
    return [sum(episode.succeeded for episode in result.episodes) / len(stages) for result in results]


def test_more_budget_never_helps_the_defender_and_an_unlimited_one_succeeds(scene):
    shares = successes(scene, "false-alarm", [0, 0.02, 0.1, 0.3, math.inf], queries=20)
    assert shares == sorted(shares) and (shares[0], shares[-1]) == (0, 1)


def test_the_search_hides_lies_that_are_caught_unshaped(scene):
    # No budget shrinks a lie below a tenth of the range. So the model is dulled until it barely catches the drawn ones.
    def stages_of(scene):
        return list(scene.stages(range(len(scene.targets)), 12, 0, lying=True))

    def with_threshold(level):
        section = scene.bundle.section("signals") | {
            "most_steps": [],
            "most_activity": [],
            "most_leaps": [],
            "jitter": [],
        }
        section["thresholds"] = [level] * len(scene.targets)
        return Scene(replace(scene.bundle, detectors=scene.bundle.detectors | {"signals": section}), scene.frames)

    peaks = [stage.margins(stage.lie).max() + 20 for stage in stages_of(with_threshold(20))]
    dulled = with_threshold(float(np.median(peaks)) - 1)
    stages = stages_of(dulled)
    results = list(attack_signals(dulled, stages, "hide", map(Budget, [0, 0.02, 0.2, math.inf]), queries=20))
    caught = [sum(not episode.succeeded for episode in result.episodes) for result in results]
    assert caught == sorted(caught, reverse=True) and caught[0] >= 6 and caught[-1] <= caught[0] - 2
    for stage, episode in zip(stages, results[-1].episodes):
        assert abs(episode.version - stage.true).max() >= 0.999 * stage.least_lie


def test_the_search_does_not_beat_the_gradients_by_much(scene):
    from canwarden.train.signals.attacks import proposer

    propose = proposer(scene.bundle, ["pgd"], restarts=2)
    lowered = []
    for stage in scene.stages(range(len(scene.targets)), 4, 0, lying=True):
        bounds = stage.bounds(0.3 * stage.span)
        shaped = stage.realisable(next(propose(stage, "hide", bounds)), bounds)
        lowered.append(stage.margins(stage.lie).max() - stage.margins(shaped).max())
    assert max(lowered) > 1  # not each: the gradient knows nothing of the envelope
    for aim, budget in (("hide", 0.3), ("false-alarm", 0.1)):
        by_gradient = successes(scene, aim, [0, budget], queries=0, propose=propose)
        assert by_gradient[1] > by_gradient[0] or aim == "hide"  # with a tenth of the range left, every lie may be seen
        assert successes(scene, aim, [budget], queries=60)[0] <= by_gradient[1] + 0.1


def test_an_attack_is_written_out_and_touches_one_signal_within_its_budget(home, canwarden, tmp_path):
    out, labels = tmp_path / "forged.log", tmp_path / "labels.csv"
    command = ["attack", home / "2.log", "--bundle", home / "both", "--signals", TORQUE, "--aim", "false-alarm"]
    command += ["--budget", 60, "--episodes", 4, "--queries", 10, "--out", out, "--labels", labels, "--json"]
    code = "import sys; sys.modules['tensorflow'] = None; from canwarden.cli.main import main; main()"
    (result,) = json.loads(subprocess.check_output([sys.executable, "-c", code, *map(str, command)]))
    specs = load_dbc(DBC_PATH).signals.values()
    true, forged = (read_series(read_log(log), specs) for log in (home / "2.log", out))
    moved = {name: abs(forged[name][1] - true[name][1]).max() for name in true}
    assert 0 < moved.pop(TORQUE) <= 60 and not any(moved.values())
    alarms_s = [event.time for event in starts(only(open_bundle(home / "both"), "signals"), read_log(out))]
    raised = [
        any(span.start_s <= at_s <= span.end_s + 1e-6 for at_s in alarms_s) for span in read_labels(labels, out)[0]
    ]
    assert sum(raised) == result["succeeded"] > 0


@pytest.mark.parametrize(
    ("arguments", "words"),
    [([], "--detector"), (["--detector", "signals"], "LOG"), (["--detector", "wheels", "--budget", "nan"], "--budget")],
)
def test_attack_asks_for_what_it_lacks(home, canwarden, arguments, words):
    assert words in canwarden("attack", "--bundle", home / "both", *arguments, exit_code=1).output


def test_attack_on_wheels_needs_no_log(canwarden):
    output = canwarden("attack", "--bundle", SHIPPED_PATH, "--budget", 1, 100, "--episodes", 2, "--queries", 8).output
    assert "With 100 km/h of shaping, 2 of 2 attacks raised no alarm" in output
