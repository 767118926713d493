import numpy as np
import pytest

from canwarden.calibrate.counters import find_cycle
from canwarden.edge.frame_checks import CountingRule, Strikes, frames_ahead


def test_frames_counted_together_end_as_far_ahead_as_one_by_one():
    ahead = 5.0
    for _ in range(8):
        ahead = frames_ahead(ahead, 0.005, 0.01)
    assert frames_ahead(5.0, 0.04, 0.01, frames=8) == pytest.approx(ahead) and ahead > 5


def test_only_lost_frames_explain_a_counters_jump():
    rule = CountingRule(16, [1])
    assert [rule.broken(15, after, periods=1) for after in (0, 2, 7, 14, 15)] == [False, False, True, True, True]
    assert not rule.broken(15, 7, periods=8) and not rule.broken(15, 15, periods=16)
    assert CountingRule(2, [1]).broken(1, 1, periods=1) and not CountingRule(2, [1]).broken(1, 1, periods=2)
    assert [rule.broken(15, after) for after in (7, 14, 15)] == [False, True, True]


def test_strikes_add_up_only_when_they_come_close_together():
    seldom, often = Strikes(3), Strikes(3)
    assert not any(seldom.add(at % 20 < 2) for at in range(200)) and any(often.add(at % 2) for at in range(10))


@pytest.mark.parametrize(("modulus", "step"), [(16, 1), (15, 1), (16, 2), (4, 3), (256, 17)])
def test_a_cycle_is_found_through_lost_frames(modulus, step):
    cycle = find_cycle((np.arange(600) * step % modulus)[np.random.default_rng(0).random(600) > 0.05])
    assert (cycle.modulus, cycle.step, cycle.counts_every_frame) == (modulus, step, True)


def test_a_measurement_is_no_cycle():
    rng = np.random.default_rng(0)
    assert find_cycle(rng.integers(-1, 2, 600).cumsum()) is find_cycle(np.arange(600)) is None
