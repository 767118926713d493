from itertools import product

import numpy as np
import pytest

from canwarden.bench.scoring.request import EvaluateRequest, evaluate
from canwarden.edge.bundle import SHIPPED_PATH, open_bundle, write_bundle
from canwarden.edge.wheels.config import CLASS_MASKS
from canwarden.edge.wheels.paper_model import mix
from canwarden.edge.wheels.published_recovery import RECOVERIES, make_recovery
from canwarden.train.paper.wheels_data import paper_windows


@pytest.mark.parametrize("name", RECOVERIES)
def test_no_rule_uses_a_forged_wheel(name):
    recover = make_recovery(name)
    for mask, braking in product(range(15), (False, True)):
        assert recover(mask, braking, *(999 if mask >> wheel & 1 else 50 for wheel in range(4))) == pytest.approx(50)
    assert recover(15, False, 1, 2, 3, 4) is None


def test_the_rules_give_the_published_sums():
    table, recursive, voting = map(make_recovery, ("paper", "recursive", "voting"))
    assert table(0, False, 60, 62, 50, 52) == 51
    assert table(CLASS_MASKS[1], True, 99, 40, 50, 60) == pytest.approx(0.9 * 40 + 0.05 * 110)
    assert [recursive(0, False, *[kph] * 4) for kph in (10, 20)] == pytest.approx([10, 18])
    assert voting(0, False, 55, 50, 50.3, 50.6) == pytest.approx(50.3)
    assert voting(0, True, 55, 50, 50.3, 50.6) == pytest.approx(51.475)


def test_the_change_of_basis_loses_nothing():
    assert np.linalg.matrix_rank(np.array(mix(*np.eye(4)))) == 4


def test_each_class_has_one_run_of_twenty_attacks():
    training, validation = paper_windows(0)
    assert training.x.shape[1:] == (90, 4) and len(training.x) == 3 * len(validation.x)
    assert np.bincount(training.classes)[1:].tolist() == [20 * 73] * 14


def test_the_published_model_trains_resumes_and_runs_in_the_engine(tmp_path):
    pytest.importorskip("tensorflow")
    from canwarden.train.paper.wheels import requantize, train_paper

    record, files = train_paper(0, epochs=1, checkpoints=tmp_path / "checkpoints")
    assert record["int8_validation_accuracy"] == pytest.approx(record["validation_accuracy"], abs=0.01)
    shipped = open_bundle(SHIPPED_PATH)
    section = shipped.section("wheels") | {"model": record, "recovery": "paper"}
    bundle = write_bundle(tmp_path / "paper", {"wheels": section}, files, shipped.car_keys)
    request = EvaluateRequest(kinds=["additive"], minutes=1, scenario="straight")
    additive = evaluate(bundle, None, request).detectors["wheels"].scores["additive"]
    assert additive.accuracy > 0.9 and additive.caught == additive.attacks > 10
    assert requantize(bundle)["wheels.reference.npz"] == files["wheels.reference.npz"]

    (checkpoint,) = (tmp_path / "checkpoints").iterdir()
    saved_at = checkpoint.stat().st_mtime_ns
    assert train_paper(0, epochs=1, checkpoints=tmp_path / "checkpoints")[0] == record
    assert checkpoint.stat().st_mtime_ns == saved_at
