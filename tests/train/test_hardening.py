import numpy as np
import pytest

from canwarden.train.gradient_attacks import METHODS, pgd, run_attack
from canwarden.train.hardening import Recipe, retrain


def bowl(x):
    """Highest where every element is 3."""
    return -((x - 3) ** 2).sum(axis=1), -2 * (x - 3)


@pytest.mark.parametrize("method", METHODS)
def test_an_attack_climbs_as_far_as_its_budget_and_projection_allow(method):
    x, budget = np.zeros((2, 3), np.float32), np.float32([0, 1, 2])
    moved = run_attack(method, bowl, x, budget, lambda moved: moved.clip(max=1.5), rng=np.random.default_rng(0))
    assert moved == pytest.approx(np.array([[0, 1, 1.5]] * 2))


def test_restarts_leave_a_flat_start_and_keep_the_best_point():
    def valley(x):
        return (x**2).sum(axis=1), 2 * x

    x, rng = np.zeros((4, 2)), np.random.default_rng(0)
    assert not pgd(valley, x, 1.0, rng=rng, restarts=1).any()
    assert (abs(pgd(valley, x, 1.0, rng=rng, restarts=2)) == 1).all()
    assert (pgd(bowl, x, 10.0, rng=rng, start=x + 3) == 3).all()


def trained_on(recipe, figures):
    """The batches of a run in which each adversarial example carries minus the number of its round."""
    batches, figures = [], iter(figures)
    history = retrain(
        recipe,
        lambda count: (np.full(count, len(batches) + 1),),
        lambda batch: (-batch[0],),
        lambda batch: batches.append(batch[0]),
        lambda: next(figures),
    )
    return batches, history


def test_the_published_recipe_draws_from_every_round_so_far():
    batches, _ = trained_on(Recipe(name="repository", examples=50, rounds=4), range(9))
    assert [len(batch) for batch in batches] == [100] * 4
    assert set(batches[-1][:50]) == {4}
    assert set(batches[-1][50:]) == {-1, -2, -3, -4}


def test_pgd_training_uses_fresh_examples_only():
    batches, _ = trained_on(Recipe(examples=50, rounds=4), range(9))
    assert set(batches[-1]) == {4, -4}


def test_retraining_stops_once_the_figure_holds_still():
    _, history = trained_on(Recipe(rounds=8, stable_rounds=2), [0.1, 0.5, 0.9, 0.901, 0.902, 0.95, 1, 1, 1])
    assert history == [0.1, 0.5, 0.9, 0.901, 0.902]
