"""The parts of the live service that need no bus: the clock, the verdict frame, clips, trips and the disk cap."""

import json
from collections import Counter

import cantools
import pytest
from crccheck.crc import Crc8SaeJ1850
from hypothesis import given, settings
from hypothesis import strategies as st
from live_tools import lie

from canwarden.bench.attacks.inject import inject
from canwarden.bench.attacks.run import run_engine
from canwarden.bench.sim.drive import START_S, simulate_drive
from canwarden.edge.bundle import SHIPPED_PATH, open_bundle
from canwarden.edge.detector import Sinks
from canwarden.edge.engine import Engine
from canwarden.edge.events import Event
from canwarden.edge.live.clips import Clips
from canwarden.edge.live.health import Health
from canwarden.edge.live.publish import verdict_of
from canwarden.edge.live.trip_folder import SUMMARY_BYTES, SummaryFolder, TripFolder, claim_trip
from canwarden.edge.live.writer import LineFile
from canwarden.edge.rows import CSV_HEADER
from canwarden.edge.trips import EVENTS, HEALTH, ROWS, read_trips
from canwarden.edge.wheels.config import CLASS_MASKS, WHEELS
from canwarden.firmware_interface.errors import CanwardenError
from canwarden.firmware_interface.links.clock import SteadyClock, uptime_s
from canwarden.firmware_interface.logs.reader import read_log
from canwarden.firmware_interface.verdict_frame import (
    DBC_PATH,
    DEFAULT_KEY,
    STATES,
    VerdictFrame,
    pack_verdict,
    parse_key,
    source_tag,
    unpack_verdict,
)

DATABASE = cantools.database.load_file(DBC_PATH)
SPEEDS = st.one_of(st.none(), st.floats(-50, 400), st.floats())


@settings(derandomize=True, deadline=None, max_examples=200, database=None)
@given(st.sampled_from(STATES), SPEEDS, st.integers(0, 15), st.booleans(), st.integers(0, 999), st.integers(0, 63))
def test_the_verdict_frame_matches_its_dbc_and_its_crc_finds_a_flipped_bit(state, kph, number, alarm, counter, bit):
    mask = CLASS_MASKS[number]
    payload = pack_verdict(VerdictFrame(state, kph, number, mask, alarm, 0x1234, 0.5), counter)
    signals = DATABASE.decode_message(DEFAULT_KEY, payload)
    doubted = [name for place, name in enumerate(WHEELS) if mask >> place & 1]
    assert signals["STATE"] == state and signals["CLASS"] == {0: "none", 15: "all_four"}.get(number, "_".join(doubted))
    assert [name for name in WHEELS if signals[f"UNTRUSTED_{name.upper()}"]] == doubted
    assert (signals["SIGNAL_ALARM"], signals["COUNTER"], signals["SOURCE_TAG"]) == (alarm, counter % 256, 0x1234)
    if state != "stale" and kph is not None and -100 <= kph <= 555:
        assert signals["SPEED_VALID"] and signals["SPEED"] == pytest.approx(kph, abs=0.0051)
        assert unpack_verdict(payload)[0].speed_kph == pytest.approx(signals["SPEED"])
    elif state == "stale" or kph is None or not -100 <= kph <= 556:
        assert not signals["SPEED_VALID"] and signals["SPEED"] == "not_available"
    assert unpack_verdict((int.from_bytes(payload, "little") ^ 1 << bit).to_bytes(8, "little")) is None


@pytest.mark.parametrize(
    ("state", "width_kph", "doubt", "valid"),
    [
        ("ok", 0.4, "up_to_1_kph", 1),
        ("ok", 17, "up_to_20_kph", 1),
        ("attack", 10, "up_to_10_kph", 1),
        ("attack", 11, "up_to_20_kph", 0),
    ],
)
def test_the_frame_carries_the_doubt_and_a_wide_range_in_an_alarm_is_not_valid(state, width_kph, doubt, valid):
    row = (0.0, state, 1, 50.0, 50.0, 50.0, 50.0, 50.0, 50.0, 50.0 + width_kph)
    signals = DATABASE.decode_message(DEFAULT_KEY, pack_verdict(verdict_of(row, (0.0, 1, b""), False), 0))
    assert (signals["DOUBT"], signals["SPEED_VALID"]) == (doubt, valid)


def test_the_checksums_are_the_standard_ones_and_an_empty_frame_is_not_sound():
    payload = pack_verdict(VerdictFrame("ok", 50.0), 7)
    assert (payload[7], source_tag((0.0, 0, b"123456789"))) == (Crc8SaeJ1850.calc(payload[:7]), 0x31C3)
    assert unpack_verdict(bytes(8)) is None and unpack_verdict(b"\xff" * 8) is None


def test_ids_are_read_as_hex():
    assert [parse_key(text) for text in ("6ca", "0x6CA", "000006CA")] == [0x6CA, 0x6CA, 0x800006CA]
    for text in ("", "xyz", "-1", "20000000"):
        with pytest.raises(CanwardenError, match="not a CAN id"):
            parse_key(text)


@pytest.mark.parametrize("host_clock", [True, False])
def test_the_steady_clock_hides_steps_but_neither_silence_nor_a_stall(host_clock):
    steps, start_s = [], uptime_s() + 100
    clock, steady = SteadyClock(steps.append), []

    def arrive(earliest_s, latest_s, *stamps):
        frames = [(stamp, 1, b"") for stamp in stamps]
        for run in clock.runs(frames, start_s + earliest_s, start_s + latest_s, host_clock):
            steady.extend((time_s, time_s + clock.shift_s) for time_s, _, _ in run)

    arrive(0, 0.01, 5.0)  # a clock that starts at the adapter's boot
    arrive(0.01, 3, 5.01, 6, 7.99)  # a stall
    assert clock.at(start_s + 3) == steady[-1][0]
    arrive(8, 8.01, 13.0)  # silence
    assert not steps
    arrive(8.01, 8.03, 13.01, 3613.02, 3613.02)  # the clock is set within a batch
    arrive(8.03, 8.04, 0.0)
    assert steps == pytest.approx([3600, -3613], abs=0.1)
    since_s = [time_s - steady[0][0] for time_s, _ in steady]
    assert since_s == pytest.approx([0, 0.01, 1, 2.99, 8, 8.01, 8.02, 8.02, 8.03], abs=0.021)
    assert [own_s for _, own_s in steady] == pytest.approx([5, 5.01, 6, 7.99, 13, 13.01, 3613.02, 3613.02, 0], abs=1e-6)


def test_a_clip_spans_its_alarms_on_one_clock():
    written = {}

    def put(name, text):
        written[name] = written.get(name, "") + (text if isinstance(text, str) else text())

    clips, names = Clips("can0", put), []
    for second in range(200):
        clips.add([(float(second), 0x123, b"\x01")], 1000.0 * (second >= 40))
        if second in (50, 55, 150):
            names.append(clips.alarm(second))
        clips.flush()
    times_s = {
        name: [float(line[1:].partition(")")[0]) for line in text.splitlines()] for name, text in written.items()
    }
    assert names[0] == names[1] != names[2]
    assert times_s == {names[0]: list(range(1020, 1067)), names[2]: list(range(1120, 1162))}


def test_a_clip_from_the_middle_of_a_trip_gives_its_alarm_again(tmp_path):
    def put(name, text):
        with (tmp_path / name).open("a") as clip:
            clip.write(text)

    def on_event(event):
        if (event.kind, event.event) == ("attack", "start"):
            alarms[clips.alarm(event.time)] = event

    bundle, clips, alarms = open_bundle(SHIPPED_PATH), Clips("can0", put), {}
    engine = Engine(bundle, Sinks(event=on_event))
    for frame in inject(simulate_drive(3, 60, "motorway").frames(), [lie(START_S + 45, START_S + 47)]):
        engine.feed(*frame)
        clips.add([frame], 0.0)
        clips.flush()
    ((name, alarm),) = alarms.items()
    frames = list(read_log(tmp_path / name))
    assert (frames[0][0] - alarm.time, frames[-1][0] - alarm.time) == pytest.approx((-30, 10), abs=0.02)
    again = next(event for event in run_engine(bundle, frames).events if event.kind == "attack")
    assert again.signals == alarm.signals and again.time == pytest.approx(alarm.time, abs=0.05)


def test_a_health_line_each_minute_says_how_it_was_spent():
    counts, lines = Counter(), []
    health = Health(counts, 0.0)
    for second in range(1, 241):
        minute = (second - 1) // 60
        counts["frames"] += minute < 2
        health.tick(second, link_down=minute == 3, watching=minute == 0)
        if health.due:
            lines.append(json.loads(health.line()))
            health.next_line()
    assert [line["bus"] for line in lines] == ["watched", "no wheel frames", "asleep", "link down"]
    assert [(line["seconds"], line["frames"]) for line in lines] == [(60, 60), (60, 60), (60, 0), (60, 0)]


def event_line(edge="start", uptime=5.0, **more):
    return Event(1.0, edge, "attack", "wheels", ("A.FL",), "why").to_line(uptime_s=uptime, **more)


def test_the_cap_drops_rows_then_clips_and_never_events(tmp_path):
    def fill(stream, kilobytes):
        folder = TripFolder(tmp_path, claim_trip(tmp_path), 100_000, print)
        for number in range(kilobytes):
            folder.append(stream.format(number // 10), "x" * 999 + "\n")
        folder.close()
        sizes = Counter()
        for path in tmp_path.glob("*/*"):
            sizes[path.name[:4]] += path.stat().st_size // 1000
        return sizes

    assert fill("clip-{:06d}.log", 30) == {"clip": 30}
    sizes = fill(ROWS, 300)
    assert sizes["clip"] == 30 and 60 <= sizes["rows"] <= 70
    assert all(path.read_text().startswith(CSV_HEADER) for path in read_trips(tmp_path)[1].rows)
    sizes = fill("clip-{:06d}.log", 90)
    assert not sizes["rows"] and 90 <= sizes["clip"] <= 100 and len(read_trips(tmp_path)[2].clips) == 9
    assert fill(EVENTS, 150) == {"even": 150}
    assert fill(ROWS, 10) == {"even": 150}


def test_the_summary_is_written_rarely_and_stays_small(tmp_path):
    (tmp_path / "trip-000007").mkdir()
    (tmp_path / "trip-000007" / HEALTH).write_bytes(bytes(SUMMARY_BYTES + 1))
    number = claim_trip(tmp_path / "out", tmp_path)
    summary = SummaryFolder(tmp_path, number)
    summary.append(HEALTH, '{"uptime_s": 9, "seconds": 9}\n')
    summary.sync()
    assert number == 8 and not summary.path.exists()
    for _ in range(2):
        summary.append(EVENTS, event_line())
        summary.sync()
    assert [(trip.number, len(trip.events), len(trip.health)) for trip in read_trips(tmp_path)] == [(8, 1, 1)]


def test_a_trip_that_a_power_cut_tore_reads_back(tmp_path):
    (trip := tmp_path / "trip-000001").mkdir()
    (trip / EVENTS).write_text(event_line() + event_line("end", 7) + "[]\n" + event_line(uptime=50) + '{"time": 1\0\0')
    (trip / "minute.json").write_text('{"uptime_s": 58, "seconds": 55, "watched_s": 54}\n')
    (found,) = read_trips(tmp_path)
    assert [(alarm.duration_s, alarm.cut_off) for alarm in found.alarms] == [(2, False), (8, True)]
    assert (found.damaged_lines, found.total("watched_s"), found.stopped_cleanly) == (2, 54, False)
    file = LineFile(trip / EVENTS)
    file.append(EVENTS, event_line("end", 59))
    file.close()
    assert not read_trips(trip)[0].alarms[1].cut_off
