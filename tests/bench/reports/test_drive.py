"""What a long drive keeps, and what its timestamps are taken to say."""

import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from canwarden.bench.reports import thinning as report_thinning
from canwarden.bench.reports.drive import EPISODES_LISTED
from canwarden.bench.reports.quality import Quality
from canwarden.bench.reports.rows import redraw
from canwarden.bench.reports.thinning import AXIS, SPEED, UNTRUSTED, Thinned
from canwarden.bench.reports.timeline import Timeline
from canwarden.edge.events import Event


def noisy_block(rows):
    times_s = np.arange(rows) / 100
    speeds_kph = 80 + 60 * np.sin(times_s / 5) + np.random.default_rng(0).normal(0, 0.1, (7, rows))
    return np.vstack((times_s, np.zeros(rows), speeds_kph))


def thin(block, marks_s=()):
    thinned = Thinned()
    for part in np.array_split(block, block.shape[1] // 1000, axis=1):
        thinned.add(part)
        for mark_s in marks_s:
            if part[AXIS, 0] <= mark_s <= part[AXIS, -1] + 0.005:
                thinned.mark(part[AXIS, -1])
    return thinned


def quality_of(times_s, parts=7):
    quality = Quality()
    for part in np.array_split(times_s, parts):
        quality.add(part)
    return quality


def test_a_short_drive_stays_whole():
    block = noisy_block(20_000)
    assert np.array_equal(thin(block).block(), block)


def test_thinning_keeps_single_rows_that_matter():
    block = noisy_block(600_000)
    block[3, 1234] = 300  # early, so that it has to outlive each halving
    block[6, 400_001] = 0
    block[4, 314_160] += 2  # on the steepest slope, where it is no wheel's extreme
    block[UNTRUSTED, 77_777] = 2
    block[SPEED:, 500_003] = np.nan
    kept = thin(block).block()
    assert kept.shape[1] <= report_thinning.KEPT_ROWS
    assert np.isin(block[AXIS, [0, 1234, 400_001, 314_160, 77_777, 500_003, -1]], kept[AXIS]).all()
    assert np.array_equal(kept, block[:, np.round(kept[AXIS] * 100).astype(int)], equal_nan=True)


@pytest.mark.parametrize("marks", [3, 250])
def test_every_event_keeps_its_detail_within_the_cap(marks):
    block = noisy_block(300_000)
    marks_s = 9.99 + 10 * np.linspace(1, 298, marks).round()
    thinned = thin(block, marks_s)
    kept = thinned.block()
    assert kept.shape[1] <= report_thinning.KEPT_ROWS + report_thinning.DETAIL_ROWS
    assert thinned.margin_s == 5 if marks == 3 else 0.5 < thinned.margin_s < 5
    for mark_s in marks_s:
        assert np.isin(block[AXIS, abs(block[AXIS] - mark_s) < thinned.margin_s - 0.01], kept[AXIS]).all()
    assert (np.diff(kept[AXIS]) > 0).all()


@pytest.mark.parametrize("period_s", [0.01, 0])
def test_memory_is_flat_even_with_a_stuck_clock(period_s):
    thinned, block, peaks = Thinned(), noisy_block(4000), []
    thinned.mark(0.0)
    tracemalloc.start()
    for start in range(400):
        block = block.copy()
        block[AXIS] = (start * 4000 + np.arange(4000)) * period_s
        thinned.add(block)
        peaks.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert max(peaks[100:]) < 1.1 * max(peaks[:100])


def test_lost_updates_are_told_from_jitter():
    rng = np.random.default_rng(0)
    times_s = 1.7e9 + np.arange(30_000) / 83 + rng.normal(0, 0.001, 30_000)
    assert quality_of(times_s).lost == 0
    quality = quality_of(np.delete(times_s, rng.choice(np.arange(1, 29_999), 300, replace=False)))
    assert quality.lost == pytest.approx(300, abs=10)
    assert quality.rate_hz == pytest.approx(83 * 0.99, rel=1e-3)


def test_a_loggers_heavy_jitter_is_not_called_loss():
    times_s = np.arange(5000) / 83 + np.random.default_rng(0).uniform(0, 0.011, 5000)
    assert quality_of(times_s).lost is None


def test_timestamps_in_batches_give_a_rate_but_no_count_of_losses():
    quality = quality_of(np.arange(4000) // 4 * 0.04)
    assert quality.lost is None
    assert quality.rate_hz == pytest.approx(100, rel=0.01)


@pytest.mark.parametrize("parts", [1, 2, 201])
def test_a_gap_is_not_lost_updates(parts):
    quality = quality_of(np.r_[np.arange(100) / 100, np.nan, 10.99 + np.arange(100) / 100], parts)
    assert (quality.lost, quality.updates) == (0, 200)


def test_clock_steps_are_closed_up():
    second = np.arange(100) / 100
    timeline = Timeline()
    for time_s in np.r_[5 + second, 1.8e9 + second, 20 + second]:
        timeline.reach(time_s)
    assert timeline.end_s == pytest.approx(3 * 0.99)
    assert [size_s for _, size_s in timeline.steps] == pytest.approx([1.8e9, -1.8e9])


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(st.lists(st.sampled_from([0, 0.25, -0.25, -0.5, 1, 1.5, -3, 4000]), min_size=1, max_size=20), st.integers(1, 20))
def test_the_timeline_is_the_same_one_by_one_and_many_at_once(intervals_s, at_once):
    times_s, single, batched, done = np.cumsum(intervals_s, dtype=float), Timeline(), Timeline(), 0
    for time_s in times_s:
        single.reach(time_s)
    while done < len(times_s):
        done += batched.reach_until_step(times_s[done : done + at_once])
    assert vars(single) == vars(batched)


SPEEDS = st.none() | st.floats()
TIMES = st.floats(-1e12, 1e12) | st.floats(0, 3)
ROWS = st.tuples(TIMES, st.sampled_from(["ok", "attack", "stale"]), st.integers(0, 15), *[SPEEDS] * 7)
EVENTS = st.builds(
    Event, TIMES, st.sampled_from(["start", "end"]), st.just("attack"), st.just("wheels"), st.just(()), st.text()
)


@settings(max_examples=40, derandomize=True, deadline=None, database=None)
@given(st.lists(ROWS | EVENTS, max_size=12))
def test_any_rows_and_events_give_a_page(tmp_path_factory, items):
    report = redraw([item for item in items if type(item) is tuple], [item for item in items if type(item) is Event])
    report.write(path := tmp_path_factory.getbasetemp() / "any.html", "any")
    starts = sum(isinstance(item, Event) and item.event == "start" for item in items)
    assert path.read_bytes().count(b'<span class="tag attack">attack<') == starts


def test_a_flood_of_faults_does_not_hide_a_later_alarm(tmp_path):
    events = [
        Event(time_s + late_s, edge, "stale", "wheels", (), "silent")
        for time_s in range(EPISODES_LISTED + 50)
        for late_s, edge in ((0, "start"), (0.5, "end"))
    ]
    redraw([], [*events, Event(2000, "start", "attack", "wheels", (), "the last lie")]).write(
        tmp_path / "r.html", "flood"
    )
    page = (tmp_path / "r.html").read_text("utf-8")
    assert "the last lie" in page
    assert "The first 1,000 of 1,050 stale events" in page
