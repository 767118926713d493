import random

import pytest

from canwarden.edge.rows import csv_line, csv_text


def random_rows(seed, start_s):
    rng = random.Random(seed)

    def kph():
        # The steps of real sensors put many values on, or a hair beside, half of the last decimal.
        step = rng.choice([0.0005, 0.00625, 1 / 256, 0.03125, rng.random() / 100])
        return rng.choice([rng.randrange(-3000, 30_000) * step, rng.randrange(-3, 3) * step, -0.0, 998.9996])

    for at in range(2000):
        speed, low, high = (kph(), kph(), kph()) if rng.random() < 0.9 else (None,) * 3
        wheels = [kph() for _ in range(4)] if speed is not None or rng.random() < 0.5 else [None] * 4
        time_s = start_s + at * rng.choice([0.01, 0.0100005, 1 / 128, rng.random()])
        yield (time_s, rng.choice(["ok", "suspect", "stale"]), rng.randrange(16), speed, *wheels, low, high)


@pytest.mark.parametrize("start_s", [0.0, 1_700_000_000.0, -5.0, 1e12])
def test_many_rows_at_once_give_the_same_text_as_one_at_a_time(start_s):
    rows = list(random_rows(1, start_s))
    assert csv_text(rows).splitlines() == "".join(map(csv_line, rows)).splitlines()


@pytest.mark.parametrize("kph", [999.9996, -1e30, float("inf")])
def test_a_speed_that_no_car_has_is_still_written(kph):
    rows = [*random_rows(2, 0.0), (9.0, "attack", 1, 50.0, kph, *[50.0] * 5)]
    assert csv_text(rows).splitlines()[-1] + "\n" == csv_line(rows[-1])
