from dataclasses import replace

import numpy as np
import pytest

from canwarden.bench.attacks.inject import inject
from canwarden.bench.attacks.labels import read_labels
from canwarden.bench.attacks.lies import PAPER_OFFSET_KPH
from canwarden.bench.attacks.run import run_engine
from canwarden.bench.attacks.sources import with_wheel_settings
from canwarden.bench.scoring.score import within
from canwarden.bench.search.wheel_search import DROPPED, INVALID, attack_wheels
from canwarden.bench.search.wheel_slow_lies import IMITATIONS, RATES_KPH_S, SlowLie, Sweep, forge
from canwarden.bench.search.wheel_stage import Scene, Stage
from canwarden.bench.series import read_series
from canwarden.bench.sim.drive import SPLIT_DBC_PATH, Sensors, simulate_drive
from canwarden.calibrate.wheel_bundle import calibrate_wheels
from canwarden.edge.bundle import SHIPPED_PATH, open_bundle
from canwarden.firmware_interface.errors import CanwardenError
from canwarden.firmware_interface.logs.reader import read_log, write_log

BUNDLE = open_bundle(SHIPPED_PATH)
DRIVE = simulate_drive(1, 30, "motorway")


@pytest.fixture(scope="module")
def log(tmp_path_factory):
    write_log(path := tmp_path_factory.mktemp("search") / "drive.log", DRIVE.frames())
    return path


@pytest.fixture(scope="module")
def scene():
    return Scene(with_wheel_settings(BUNDLE, context={}), DRIVE.frames())


def wheels_kph(frames, scene):
    series = read_series(frames, [target.spec for target in scene.targets])
    return np.stack([values for _, values in series.values()], 1)


@pytest.mark.parametrize("aim", ["hide", "false-alarm"])
def test_an_unlimited_budget_succeeds_and_more_budget_never_helps_the_defender(log, aim):
    result, shares = None, []
    for budget_kph in (0, 1, 4, np.inf):
        result = attack_wheels(BUNDLE, log, aim, budget_kph, episodes=3, queries=12, start_from=result)
        shares.append(result.success_share)
    assert shares == sorted(shares) and (shares[0], shares[-1]) == (0, 1)


def test_blame_needs_a_budget(log):
    assert attack_wheels(BUNDLE, log, "blame", 0, episodes=2).success_share == 0
    assert attack_wheels(BUNDLE, log, "blame", np.inf, episodes=2, queries=60).success_share > 0


def test_the_written_log_keeps_to_the_budget_and_gives_the_reported_result(log, scene, tmp_path):
    def far_too_large(problem):
        return [np.full_like(problem.wheels_kph, -99.0)]

    out, labels = tmp_path / "attacked.log", tmp_path / "labels.csv"
    result = attack_wheels(
        BUNDLE, log, "hide", 7.5, episodes=3, queries=0, propose=far_too_large, out=out, labels=labels
    )
    moved_kph = wheels_kph(read_log(out), scene) - wheels_kph(read_log(log), scene)
    expected_kph, run, hidden = np.zeros_like(moved_kph), run_engine(BUNDLE, read_log(out)), []
    for label in read_labels(labels, out)[0]:
        rows = (DRIVE.times_s >= label.start_s) & (DRIVE.times_s <= label.end_s + 1e-6)
        for wheel, target in enumerate(scene.targets):
            expected_kph[rows, wheel] = (PAPER_OFFSET_KPH[wheel] - 7.5) * (target.spec.name in label.signals)
        hidden.append(not run.alarm[within(run.times_s, [label])].any())
    assert np.abs(moved_kph - expected_kph).max() < 0.011
    assert hidden == [episode.succeeded_in_log for episode in result.episodes]


def test_a_lie_lands_on_its_updates_when_the_wheels_come_in_two_messages():
    drive = simulate_drive(1, 10, "motorway", sensors=Sensors(split=True))
    scene = Scene(with_wheel_settings(BUNDLE, **calibrate_wheels(SPLIT_DBC_PATH).to_json()), drive.frames())
    stage = Stage(scene, scene.begin_s + 5, 1)
    lie_kph = np.arange(stage.wheels_kph.size).reshape(-1, 4) / 100 + 1
    moved_kph = wheels_kph(inject(scene.frames, [stage.attack("test", range(4), lie_kph)]), scene) - scene.wheels_kph
    assert moved_kph[np.abs(moved_kph).max(1) > 0.1] == pytest.approx(lie_kph, abs=0.006)


def test_a_short_log_is_refused(tmp_path):
    write_log(tmp_path / "short.log", simulate_drive(1, 3).frames())
    with pytest.raises(CanwardenError, match="longer log"):
        attack_wheels(BUNDLE, tmp_path / "short.log", "hide", 1)


def test_the_grid_has_every_set_sign_rate_and_shape(scene):
    grid = list(Sweep(scene).grid())
    assert len({(lie.wheels, lie.sign, lie.rate_kph_s) for lie in grid if lie.shape == "ramp"}) == 15 * 2 * len(
        RATES_KPH_S
    )
    assert len({(lie.wheels, lie.sign, lie.shape) for lie in grid}) == 15 * 2 * (1 + len(IMITATIONS))


def test_the_error_is_what_the_lie_moved_before_the_alarm(scene):
    sweep = Sweep(scene)
    lie = SlowLie(shape="ramp", wheels=(0, 1, 2, 3), sign=1, rate_kph_s=0.5, level_kph=2, start_s=10)
    unseen = sweep.measure(lie)  # with no other sensor, four wheels that agree are a car that speeds up
    assert unseen.alarm_after_s is None and unseen.error_kph == pytest.approx(2, abs=0.1)
    seen = sweep.measure(replace(lie, wheels=(2,), rate_kph_s=5, level_kph=40))
    assert seen.alarm_after_s < 2 and seen.error_kph < 1


def test_an_imitated_turn_keeps_the_wheels_on_one_rigid_car(scene):
    stage = Stage(scene, scene.begin_s + 10, 5)
    lie = SlowLie(shape="turn", wheels=(0, 1, 3), sign=1, rate_kph_s=5, level_kph=8, start_s=10)
    fl, fr, rr = (offsets[-1] for offsets in forge(lie, stage).offsets)
    speed_kph = np.median(stage.wheels_kph[-1])
    assert rr == pytest.approx(8)
    assert (speed_kph + fr) ** 2 - (speed_kph + fl) ** 2 == pytest.approx(
        (speed_kph + rr) ** 2 - speed_kph**2, rel=0.01
    )


def test_a_shaping_can_drop_frames_or_mark_wheels_invalid(scene):
    stage = Stage(scene, scene.begin_s + 10, 1)
    lie_kph = np.zeros_like(stage.wheels_kph)
    lie_kph[10:30], lie_kph[50:60] = DROPPED, INVALID
    outcome = stage.play([stage.attack("hide", (0, 2), lie_kph)])
    assert len(outcome.masks) == len(lie_kph) - 20 and (outcome.masks[30:40] == 5).all() and not outcome.alarm.any()
