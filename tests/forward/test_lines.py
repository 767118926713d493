"""What is read from the trips, and what is remembered."""

import shutil

import pytest
from forward_tools import Rsyslog, add_events, add_health, append, event_line, forwarder, health_line, numbers

from canwarden.edge.trips import EVENTS, MINUTE
from canwarden.forward.lines import BATCH_LINES, MAX_LINE_BYTES, Follower


def drain(follower):
    follower.look()
    return [line for batch in iter(follower.take, []) for line in batch]


def reasons(follower):
    return [int(line.record["reason"]) for line in drain(follower) if line.name == EVENTS]


def test_a_line_waits_until_it_is_whole_and_a_damaged_one_blocks_nothing(tmp_path):
    notices = []
    follower = Follower(tmp_path, {}, notices.append)
    append(tmp_path, 1, EVENTS, event_line(0)[:30])
    assert reasons(follower) == []
    append(tmp_path, 1, EVENTS, event_line(0)[30:-1])
    assert reasons(follower) == [0]
    junk = ["\n", "\0" * 99 + "\n", "[1]\n", "[" * 9999 + "\n", "x" * MAX_LINE_BYTES, "\n"]
    append(tmp_path, 1, EVENTS, *junk, event_line(1, extra=float("nan")).replace("\n", "\r\n"), event_line(2)[:30])
    add_events(tmp_path, 2, [3])
    after, last = drain(follower)
    assert (after.number, after.record["extra"], last.record["reason"]) == (6, None, "3")
    assert follower.damaged_lines == 4 and len(notices) == 1 and "events.jsonl:2" in notices[0]


def test_a_new_alarm_goes_ahead_of_old_health(tmp_path):
    add_health(tmp_path, 1, range(3 * BATCH_LINES))
    follower = Follower(tmp_path, {}, print)
    follower.look()
    assert len(follower.take()) == BATCH_LINES
    add_events(tmp_path, 2, [0])
    alarm, *health = drain(follower)
    assert alarm.name == EVENTS and [line.number - 1 for line in health] == list(range(BATCH_LINES, 3 * BATCH_LINES))


def test_the_minute_that_a_power_cut_left_is_sent_unless_a_health_line_counts_it(tmp_path):
    for trip, minute in ((1, 1.5), (2, 0.9), (3, 1.5)):
        add_health(tmp_path, trip, [1])
        append(tmp_path, trip, MINUTE, health_line(minute))
    lines = drain(Follower(tmp_path, {}, print))
    assert [(line.trip, line.record["uptime_s"]) for line in lines] == [(1, 60), (1, 90), (2, 60), (3, 60)]


def test_an_older_trip_that_grows_or_comes_late_is_found(trips):
    follower = Follower(trips, {}, print)
    drain(follower)
    add_events(trips, 0, [7])
    add_events(trips, 1, [8])
    follower.look(everywhere=True)
    assert reasons(follower) == [7, 8]


@pytest.fixture
def send(canwarden, trips, tmp_path):
    """Forward once, and give the messages that this added."""

    def run(*options):
        before = len(server.messages)
        canwarden("forward", trips, "--once", "--syslog", server.url, *options)
        return server.messages[before:]

    with Rsyslog(tmp_path / "server") as server:
        run.url = server.url
        yield run


def test_trips_that_start_again_at_one_are_new_and_a_shortened_file_is_not(send, trips):
    first = send()
    (trips / "trip-000002" / EVENTS).write_text(event_line(3, 2, vehicle="car-7"))  # the power went before a sync
    assert send() == []
    shutil.rmtree(trips)
    add_events(trips, 1, [10, 11, 12, 13], vehicle="car-7")
    second = send()
    assert numbers(second) == [10, 11, 12, 13] and len({message["id"] for message in first + second}) == 11


def test_a_damaged_record_only_causes_repeats_with_the_same_ids(send, state, tmp_path):
    first = send()
    (path,) = state.iterdir()
    path.write_bytes(b"\xff" * 5000)
    assert send() == first and send() == []
    other = send("--state", tmp_path / "other", "--vehicle", "twin")
    assert not {message["id"] for message in first} & {message["id"] for message in other}


def test_a_second_forwarder_to_one_server_is_refused(send, canwarden, trips):
    with forwarder(trips, "--syslog", send.url):
        assert "another `forward`" in canwarden("forward", trips, "--once", "--syslog", send.url, exit_code=1).output


def test_a_file_that_cannot_be_read_holds_up_no_other_and_fails_once(send, canwarden, trips):
    (trips / "trip-000000" / EVENTS).mkdir(parents=True)
    output = canwarden("forward", trips, "--once", "--syslog", send.url, exit_code=1).output
    assert "sent 5 events" in output and "trip-000000/events.jsonl cannot be read" in output


def test_events_of_an_older_release_gain_the_new_fields(send, trips):
    send()
    line = '{"time": 1, "event": "start", "kind": "attack", "detector": "wheels", "signals": [], "reason": "", '
    append(trips, 3, EVENTS, line + '"trip": 3, "uptime_s": 1, "bundle": "f00d"}\n')
    (message,) = send()
    assert (message["severity"], message["check"], message["ids"]) == ("critical", "attack", []) and message["vehicle"]
