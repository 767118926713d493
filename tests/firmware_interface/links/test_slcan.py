"""Serial adapters, against a peer on a pty that acts like each firmware."""

import re
import threading
import time
from collections import Counter
from dataclasses import replace
from itertools import takewhile

import can
import cantools
import pytest
import serial
from hypothesis import given, settings
from hypothesis import strategies as st
from live_tools import WHEEL_KEY, Adapter, Monitor, attacked_drive, clean_drive, lie, scan_rows, serial_server, verdicts
from rig import wait_for

from canwarden.bench.attacks.inject import inject
from canwarden.bench.rig.record_probe import Probe
from canwarden.edge.bundle import SHIPPED_PATH, open_bundle
from canwarden.edge.wheels.config import WheelConfig
from canwarden.firmware_interface.errors import CanwardenError
from canwarden.firmware_interface.frames import frame_key
from canwarden.firmware_interface.links import slcan
from canwarden.firmware_interface.links.keeper import KeptLink
from canwarden.firmware_interface.links.link import CannotListenOnly, LinkRequest, LinkSettings, open_link
from canwarden.firmware_interface.links.slcan_lines import SlcanParser, frame_line
from canwarden.firmware_interface.logs.reader import read_log, write_log
from canwarden.firmware_interface.verdict_frame import DBC_PATH

KEYS = st.one_of(st.integers(0, 0x7FF), st.integers(0, (1 << 29) - 1).map(lambda number: frame_key(number, True)))
PAYLOADS = st.sampled_from(can.util.CAN_FD_DLC).flatmap(lambda size: st.binary(min_size=size, max_size=size))


def options(adapter):
    return ["-i", "slcan", "-c", adapter.port, "-b", 500_000]


def link_settings(adapter, bitrate=500_000):
    # A long wait for the peer's answer, in case its thread gets no turn.
    return LinkSettings(interface="slcan", channel=str(adapter.port), bitrate=bitrate, options={"sleep_after_open": 99})


@pytest.fixture(autouse=True)
def patient_handshake(monkeypatch):
    monkeypatch.setenv("CAN_CONFIG", '{"sleep_after_open": 99}')
    monkeypatch.setattr(slcan, "ANSWER_S", 99)


@pytest.fixture
def adapter(tmp_path):
    with Adapter(tmp_path / "ttyACM0") as adapter:
        yield adapter


@settings(derandomize=True, deadline=None, max_examples=100, database=None)
@given(st.lists(st.tuples(KEYS, PAYLOADS), max_size=8), st.binary(max_size=300), st.integers(1, 50))
def test_frames_survive_any_split_and_any_junk_before_them(frames, junk, size):
    parser, data = SlcanParser(Counter()), b"".join(frame_line(*frame) for frame in frames)
    parser.feed(junk + b"\r")
    assert [frame for at in range(0, len(data), size) for frame in parser.feed(data[at : at + size])] == frames


def test_the_parser_reads_what_python_can_writes():
    messages = [
        can.Message(arbitration_id=0x123, is_extended_id=False, data=b"\x01\x02"),
        can.Message(arbitration_id=0x123, is_extended_id=True, data=bytes(range(8))),
        can.Message(arbitration_id=0x7FF, is_extended_id=False, is_fd=True, data=bytes(range(48))),
    ]
    with can.Bus("loop://", "slcan", sleep_after_open=0) as bus:
        bus.flush()
        for message in messages:
            bus.send(message)
        data = bus.serialPortOrig.read(1000)
    expected = [(frame_key(one.arbitration_id, one.is_extended_id), bytes(one.data)) for one in messages]
    assert SlcanParser(Counter()).feed(data) == expected


@pytest.mark.parametrize("firmware", ["canable 2.5", "weact", "lawicel"])
def test_the_adapter_is_listen_only_unless_it_may_acknowledge(tmp_path, firmware):
    with Adapter(tmp_path / "tty", firmware) as adapter:
        for mode, silent in (("listen", True), ("ack", False)):
            with open_link(LinkRequest(settings=link_settings(adapter), mode=mode)) as link:
                adapter.wait_open()
                assert (adapter.silent, adapter.ever_acknowledged) == (silent, not silent)
                adapter.deliver(b"t1232BEEF\r")
                assert link.read(60)[0][1:] == (0x123, b"\xbe\xef")
            adapter.wait_closed()


@pytest.mark.parametrize("firmware", ["stock canable", "stock canable with answers", "mute"])
def test_an_adapter_that_cannot_listen_only_is_never_opened_without_ack(tmp_path, canwarden, monkeypatch, firmware):
    if firmware == "mute":
        monkeypatch.setenv("CAN_CONFIG", '{"sleep_after_open": 0}')
        monkeypatch.setattr(slcan, "ANSWER_S", 0.05)
    with Adapter(tmp_path / "tty", firmware) as adapter:
        run = ["run", "--bundle", SHIPPED_PATH, *options(adapter), "--seconds", 0.1]
        for command in (run, ["record", "-i", "slcan", "-c", adapter.port, "--out", tmp_path / "car.log"]):
            (said,) = canwarden(*command, exit_code=1).output.splitlines()
            assert "--ack" in said and "candleLight" in said
        assert b"O" not in adapter.commands and {b"S6"} >= {line for line in adapter.commands if line[:1] == b"S"}
        assert "acknowledging" in canwarden(*run, "--ack").output
        wait_for(lambda: adapter.ever_acknowledged, "the adapter to be opened")


def test_an_adapter_that_is_plugged_in_later_is_refused_aloud(tmp_path):
    said, settings = (
        [],
        LinkSettings(interface="slcan", channel=str(tmp_path / "tty"), options={"sleep_after_open": 99}),
    )
    with (
        KeptLink(LinkRequest(settings=settings, notice=said.append)),
        Adapter(tmp_path / "tty", "stock canable") as late,
    ):
        wait_for(lambda: late.commands.count(b"V") > 2 and said, "more tries")
        assert len(said) == 1 and "cannot listen only" in said[0] and not late.ever_acknowledged


def test_an_adapter_that_answers_nothing_is_taken_as_silent_only_if_its_frames_start_with_l(tmp_path, monkeypatch):
    monkeypatch.setattr(slcan, "ANSWER_S", 2)
    with Adapter(tmp_path / "tty", "mute with L") as adapter:
        adapter.keep_playing(clean_drive())
        request = LinkRequest(settings=replace(link_settings(adapter, None), options={"sleep_after_open": 0}))
        adapter.rate_code = b"S6"
        with open_link(request) as link:
            assert link.read(60) and not adapter.ever_acknowledged
        adapter.wait_closed()
        monkeypatch.setattr(slcan, "VERSION_S", 2)
        with adapter.stuck, pytest.raises(CannotListenOnly, match="ignores commands"):
            adapter.open = True
            open_link(request)


@pytest.mark.parametrize(
    ("firmware", "timing", "expected"),
    [
        ("lawicel", {"bitrate": 800_000}, [b"S7"]),
        ("weact", {"bitrate": 800_000}, [b"S7"]),
        ("stock canable", {"bitrate": 750_000}, [b"S7"]),
        ("lawicel", {"bitrate": 750_000}, "has 800000 bit/s in place of 750000"),
        ("stock canable", {"bitrate": 800_000}, "has 750000 bit/s in place of 800000"),
        ("weact", {"data_bitrate": 2_000_000}, [b"S6", b"Y2"]),
        ("weact", {"sample_point": 0.8}, "only CANable 2.5 firmware"),
        # 160 MHz / 4 / (1 + 63 + 16) is 500 kbit/s at 80%, and 160 MHz / 4 / (1 + 13 + 6) is 2 Mbit/s at 70%.
        ("canable 2.5", {"data_bitrate": 2_000_000, "data_sample_point": 0.7}, [b"s4,63,16,16", b"y4,13,6,6"]),
    ],
)
def test_the_bit_timing_is_the_one_asked_for_or_is_refused(tmp_path, firmware, timing, expected):
    with Adapter(tmp_path / "tty", firmware) as adapter:
        request = LinkRequest(settings=replace(link_settings(adapter), **timing), mode="ack")
        if isinstance(expected, str):
            with pytest.raises(CanwardenError, match=expected):
                open_link(request)
            assert not adapter.ever_acknowledged
        else:
            with open_link(request):
                adapter.wait_open()
            assert [line for line in adapter.commands if line[:1] in b"SsYy"] == expected


def test_an_adapter_behind_a_socket_receives_and_sends(adapter):
    with serial_server(adapter.port) as url:
        settings = replace(link_settings(adapter), channel=url)
        with open_link(LinkRequest(settings=settings, mode="transmit")) as link:
            adapter.deliver(b"t1232BEEF\r")
            assert [frame[1:] for frame in wait_for(lambda: link.read(1), "the frame")] == [(0x123, b"\xbe\xef")]
            assert link.send(0x321, b"\x01")
            assert wait_for(lambda: adapter.sent, "our frame") == [b"t321101"]


def test_a_port_with_no_descriptor_is_read_as_on_windows():
    port = serial.serial_for_url("loop://", timeout=0)
    with slcan.SerialLink(
        LinkRequest(settings=LinkSettings(interface="slcan", channel="COM3")), Counter(), port
    ) as link:
        assert link.read(0.01) == []
        assert link.send(0x123, b"\x01") and link.send(0x124, b"\x02")
        assert [frame[1:] for frame in link.read(0.01)] == [(0x123, b"\x01"), (0x124, b"\x02")]


def check_against_scan(tmp_path, canwarden, adapter, frames, bundle):
    write_log(tmp_path / "drive.log", frames)
    original = scan_rows(canwarden, tmp_path / "drive.log", bundle)
    with (
        Adapter(tmp_path / "ttyACM1") as second,
        Monitor(tmp_path, *options(adapter), "--publish", second.port, bundle=bundle) as monitor,
    ):
        adapter.wait_open()
        adapter.play(frames)
        monitor.wait_updates(len(original))
        monitor.wait(lambda: monitor.rows[-1]["state"] == "stale", "stale")
        monitor.stop()
    (clip,) = monitor.trip.clips
    assert [frame[1:] for frame in read_log(clip)] == [frame[1:] for frame in frames]
    assert verdicts(monitor.rows) == verdicts(scan_rows(canwarden, clip, bundle))
    assert ("attack", "1", "0", "0", "0") in verdicts(monitor.rows)
    assert not adapter.ever_acknowledged and not adapter.sent
    database = cantools.database.load_file(DBC_PATH)
    decoded = [database.decode_message(int(line[1:4], 16), bytes.fromhex(line[5:].decode())) for line in second.sent]
    assert ("attack", "fl") in {(one["STATE"].name, one["CLASS"].name) for one in decoded}


def test_a_simulated_drive_gives_the_verdicts_of_scan(tmp_path, canwarden, adapter):
    check_against_scan(tmp_path, canwarden, adapter, attacked_drive(), SHIPPED_PATH)


def test_a_real_drive_gives_the_verdicts_of_scan(tmp_path, canwarden, adapter, shared):
    car = shared / "drives/rav4"
    canwarden("init", "--dbc", car / "car.dbc", car / "first.log.gz", "--out", bundle := tmp_path / "car.bundle")
    start_s = next(read_log(car / "second.log.gz"))[0]
    frames = takewhile(lambda frame: frame[0] < start_s + 5, read_log(car / "second.log.gz"))
    config = WheelConfig.from_json(open_bundle(bundle).section("wheels"))
    frames = list(inject(frames, [lie(start_s + 2, start_s + 3.5, config)]))
    check_against_scan(tmp_path, canwarden, adapter, frames, bundle)


def test_junk_batches_a_stall_and_unplugging_stop_nothing(tmp_path, adapter):
    with Monitor(tmp_path, *options(adapter)) as monitor:
        adapter.keep_playing(clean_drive(), batch=4)
        monitor.wait_ok()
        rows = monitor.rows
        assert any(one["time"] == two["time"] for one, two in zip(rows, rows[1:]))
        for junk in (b"\xff", b"t%03X8ZZ27000010270000\r" % WHEEL_KEY, b"t%03X81027\r" % WHEEL_KEY):
            adapter.deliver(junk)
            monitor.wait_ok(10)
        monitor.wait_event("link", "start", "serial")
        monitor.signal("STOP")
        time.sleep(0.8)
        monitor.signal("CONT")
        monitor.wait_event("overrun", "start", "latency")
        monitor.wait_ok()
        adapter.unplug()
        assert "ttyACM0" in monitor.wait_event("link", "start", "link")["reason"]
        monitor.wait(lambda: monitor.rows[-1]["state"] == "stale", "stale")
        time.sleep(1.1)  # long enough to be a new trip, as the drive starts again
        with Adapter(adapter.port) as again:
            again.keep_playing(clean_drive())
            monitor.wait_event("link", "end", "link")
            monitor.wait_ok()
            monitor.stop()
    assert not again.ever_acknowledged and not monitor.events("attack")
    assert monitor.trip.total("junk") == 3


def test_what_piled_up_during_a_stall_is_spread_over_it(adapter):
    with open_link(LinkRequest(settings=link_settings(adapter))) as link:
        adapter.wait_open()
        link.read(0.01)
        adapter.deliver(b"t1230\r" * 50)
        time.sleep(0.5)
        times_s = [frame[0] for frame in link.read(0.01)]
    gaps_s = [later - earlier for earlier, later in zip(times_s, times_s[1:])]
    assert len(times_s) == 50 and min(gaps_s) > 0.009 and max(gaps_s) < 1.01 * min(gaps_s)


def test_sending_to_an_adapter_that_takes_nothing_neither_waits_nor_tears_a_line(adapter):
    with open_link(LinkRequest(settings=link_settings(adapter), mode="transmit")) as link:
        adapter.wait_open()
        with adapter.stuck:
            queued = next(number for number in range(1 << 20) if not link.send(0x123, number.to_bytes(3, "big")))
        wait_for(lambda: link.send(0x123, queued.to_bytes(3, "big")), "room")
        wait_for(lambda: len(adapter.sent) > queued, "the frames")
    assert adapter.sent == [b"t1233%06X" % number for number in range(queued + 1)]


def test_record_finds_the_bit_rate_without_acknowledging(tmp_path, canwarden):
    with Adapter(tmp_path / "tty", bus_rate_code=b"S5") as adapter:
        adapter.keep_playing(clean_drive())
        said = canwarden("record", "-i", "slcan", "-c", adapter.port, "--out", tmp_path / "car.log", "--seconds", 2)
        assert "traffic at 250000 bit/s" in said.output
        assert {key for _, key, _ in read_log(tmp_path / "car.log")} == {WHEEL_KEY}
        with pytest.raises(CanwardenError, match="wrong bit rate: nothing at 500000, but traffic at 250000"):
            Probe(link_settings(adapter), False, threading.Event(), print).find(0.1)
        assert not adapter.ever_acknowledged


def test_bench_between_two_adapters(tmp_path, canwarden, adapter):
    with Adapter(tmp_path / "ttyACM1", "lawicel") as second:
        adapter.peer, second.peer = second, adapter
        limits = ["--max-latency-ms", 1000, "--max-lost", 350]
        drive = ["--seconds", 7, "--attack", "zero"]
        said = canwarden("bench", *options(adapter), "--monitor-channel", second.port, *drive, *limits).output
    assert re.search(r"PASS +attack at .* caught", said) and not second.sent


def test_replay_does_not_even_acknowledge_on_a_car(canwarden, adapter):
    adapter.keep_playing(clean_drive())
    assert "may be a car" in canwarden("replay", *options(adapter), "--seconds", 1, exit_code=1).output
    assert not adapter.ever_acknowledged and not adapter.sent
