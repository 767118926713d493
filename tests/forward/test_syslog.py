import json
import signal
import socket
import threading
from itertools import islice

import pytest
from forward_tools import Rsyslog, add_events, forwarder, numbers, without_repeats
from hypothesis import given, settings
from hypothesis import strategies as st
from rig import PATIENCE_S, wait_for

from canwarden.forward.syslog import syslog_message


@pytest.mark.parametrize("scheme", ["udp", "tcp", "tls"])
def test_rsyslog_parses_each_line_and_gets_it_once(scheme, canwarden, trips, keys, tmp_path):
    before = {path: path.stat().st_mtime_ns for path in trips.rglob("*")}
    with Rsyslog(tmp_path / "server", scheme, keys / "server") as server:
        command = [
            "forward",
            trips,
            "--once",
            "--syslog",
            server.url,
            *["--ca-file", keys / "ca.pem"] * (scheme == "tls"),
        ]
        assert "sent 5 events and 2 health lines" in canwarden(*command).output
        assert "sent 0 events and 0 health lines" in canwarden(*command).output
        assert before == {path: path.stat().st_mtime_ns for path in trips.rglob("*")}
        add_events(trips, 2, [5], vehicle="car-7", time=3.5, event="end", severity="info")
        canwarden(*command, "--vehicle", "renamed")
        wait_for(lambda: len(server.lines) == 8, "the lines")
    first, *_, health, last = server.lines
    assert list(first.values())[:-1] == ["1", "crit", "2025-06-15T15:06:40.000000Z", "car-7", "canwarden", "attack"]
    assert (health["msgid"], health["syslogseverity-text"]) == ("health", "info")
    assert last["hostname"] == "renamed" and not last["timereported"].startswith("1970")
    wanted = {"type": "event", "vehicle": "car-7", "check": "leap", "severity": "critical", "ids": ["0AA"], "line": 1}
    assert wanted.items() <= server.messages[0].items()
    assert numbers(without_repeats(server.messages)) == list(range(6))


@pytest.mark.parametrize("scheme", ["udp", "tcp"])
def test_once_fails_while_the_server_is_down_and_loses_nothing(scheme, canwarden, trips, tmp_path):
    server = Rsyslog(tmp_path / "server", scheme)
    refusal = canwarden("forward", trips, "--once", "--syslog", server.url, exit_code=1)
    assert f"{server.url}: Connection refused" in refusal.output
    with server:
        canwarden("forward", trips, "--once", "--syslog", server.url)
        wait_for(lambda: len(server.lines) == 7, "the lines")
    assert numbers(server.messages) == list(range(5))


@pytest.mark.parametrize(
    ("certificate", "authority", "cause"),
    [("server", "stranger", "refused"), ("server", None, "refused"), ("elsewhere", "ca", "mismatch")],
)
def test_a_wrong_certificate_is_refused(certificate, authority, cause, canwarden, trips, keys, tmp_path):
    with Rsyslog(tmp_path / "server", "tls", keys / certificate) as server:
        options = ["--ca-file", keys / f"{authority}.pem"] if authority else []
        output = canwarden("forward", trips, "--once", "--syslog", server.url, *options, exit_code=1).output
    assert "its certificate is refused" in output and cause in output and not server.lines


def test_a_server_that_turns_the_vehicle_away_has_confirmed_nothing(canwarden, trips, keys, tmp_path):
    with Rsyslog(tmp_path / "server", "tls", keys / "server", keys / "ca.pem") as server:
        command = ["forward", trips, "--once", "--syslog", server.url, "--ca-file", keys / "ca.pem"]
        canwarden(*command, exit_code=1)
        canwarden(*command, "--cert-file", keys / "car.pem", "--key-file", keys / "car.key")
    assert numbers(server.messages) == list(range(5))


@pytest.mark.parametrize("scheme", ["tcp", "tls"])
def test_what_a_hung_server_never_read_is_sent_again(scheme, trips, keys, tmp_path):
    def has_unread_lines():
        with open("/proc/net/tcp") as table:  # our close has come too, so the state is CLOSE_WAIT
            return any(row[1].endswith(f":{server.port:04X}") and row[3] == "08" for row in map(str.split, table))

    server = Rsyslog(tmp_path / "server", scheme, keys / "server")
    options = ["--ca-file", keys / "ca.pem"] * (scheme == "tls")
    with server, forwarder(trips, "--syslog", server.url, *options):
        wait_for(lambda: len(server.lines) == 7, "the first lines")
        server.process.send_signal(signal.SIGSTOP)
        add_events(trips, 2, range(5, 9))
        wait_for(has_unread_lines, "the lines to reach the server's queue")
        server.stop()
        server.start()
        wait_for(lambda: numbers(without_repeats(server.messages)) == list(range(9)), "the rest")


def test_a_server_that_dies_just_after_reading_has_confirmed_nothing(canwarden, trips, monkeypatch):
    monkeypatch.setattr("canwarden.forward.syslog.SETTLE_S", 60)  # however late the thread below runs

    def read_and_die():
        with listener.accept()[0] as connection, connection.makefile() as lines:
            assert len([next(lines) for _ in range(7)]) == 7

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=read_and_die).start()
        url = f"tcp://127.0.0.1:{listener.getsockname()[1]}"
        assert "sent 0 events" in canwarden("forward", trips, "--once", "--syslog", url, exit_code=1).output


def test_a_link_that_breaks_after_every_few_lines_still_carries_them_all(trips):
    messages = []
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(PATIENCE_S)
        with forwarder(trips, "--syslog", f"tcp://127.0.0.1:{listener.getsockname()[1]}"):
            while len(without_repeats(messages)) < 7:
                assert len(messages) < 100, "it makes no headway"
                with listener.accept()[0] as connection, connection.makefile() as lines:
                    messages += [json.loads(line.split(" ", 7)[7]) for line in islice(lines, 4)]
    assert numbers(without_repeats(messages)) == list(range(5))


def test_a_dbc_cannot_break_a_line(canwarden, tmp_path):
    names = ['A"]\n<2>1 - other canwarden - attack - {}', "\x00\x1b[2J\r\u2028ü\ud800"]
    add_events(tmp_path / "trips", 1, [0], signals=names, kind="two words\n", vehicle="a b\n")
    add_events(tmp_path / "trips", 1, [1], signals=["x" * 20_000])
    with Rsyslog(tmp_path / "server") as server:
        canwarden("forward", tmp_path / "trips", "--once", "--syslog", server.url)
    odd, long = server.messages
    assert odd["signals"] == names and (server.lines[0]["hostname"], server.lines[0]["msgid"]) == ("a-b-", "-")
    assert long["truncated"] and long["reason"] == "1"


TEXTS = st.text('a "\\\n\0ü')
VALUES = TEXTS | st.integers() | st.none() | st.lists(TEXTS)


@settings(derandomize=True, max_examples=50, deadline=None, database=None)
@given(st.dictionaries(st.sampled_from(["time", "severity", "reason", "signals", "x" * 300]), VALUES), TEXTS)
def test_any_message_is_one_short_line_of_json_that_keeps_its_id(fields, kind):
    text = syslog_message(fields | {"id": "1", "type": "event", "vehicle": "car", "kind": kind}, 200)
    assert len(text) <= 200 and text.decode("ascii").isprintable()
    assert json.loads(text.split(b" ", 7)[7])["id"] == "1"
