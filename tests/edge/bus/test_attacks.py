import random
import tracemalloc

import pytest
from bus_car import COUNTED, PLAIN, SLOW, SUMMED, TEN_HZ, alarms, changed, drive, engine_for, learn, rules, sent

from canwarden.edge.bus.config import BusConfig
from canwarden.firmware_interface.frames import EXTENDED_FLAG, key_text

RNG = random.Random(0)
FROZEN = next(payload for time_s, key, payload in drive() if key == COUNTED and time_s > 5)


def doubled(key, end_s=7):
    return [(t + 0.004, k, b"\xee" + p[1:]) for t, k, p in drive() if k == key and 5 < t < end_s]


def random_frames(pick):
    return [(time_s, pick(), RNG.randbytes(8)) for time_s, _, _ in sent(0, b"", 50)]


ATTACKS = {
    "flood": (drive() + sent(0, bytes(8), 2000), "flood", 0, 0.05),
    "unknown id": (drive() + sent(0x123, bytes(8), 20), "stranger", 0x123, 1),
    "an idle unit's id": (drive() + sent(0x292, b"\0", 30, 0, 5) + sent(0x292, b"\1", 30), "stranger", 0x292, 1),
    "random ids": (drive() + random_frames(lambda: RNG.randrange(0x100)), "stranger", None, 0.5),
    "random payloads": (drive() + random_frames(lambda: RNG.choice(PLAIN)), "rate", None, 0.5),
    "added": (drive() + doubled(TEN_HZ), "rate", TEN_HZ, 1),
    "added to a slow message": (drive() + doubled(SLOW, 15), "rate", SLOW, 5),
    "a stream over a slow message": (drive() + sent(SLOW, b"\xee" * 8, 10, seconds=10), "rate", SLOW, 5),
    "flood of a rare id": (drive() + sent(0x500, b"\1", 200), "rate", 0x500, 1),
    "flood of requests": (drive() + sent(0x7DF, bytes.fromhex("02010D0000000000"), 2000), "flood", 0x7DF, 0.05),
    "length": (changed(TEN_HZ, lambda payload: payload[:7]), "length", TEN_HZ, 1),
    "counter": (changed(COUNTED, lambda _: FROZEN), "counter", COUNTED, 1),
    "crc": (changed(COUNTED, lambda payload: payload[:4] + b"\1" + payload[5:]), "checksum", COUNTED, 1),
    "sum": (changed(SUMMED, lambda payload: payload[:4] + b"\1" + payload[5:]), "checksum", SUMMED, 1),
    "missing": (changed(PLAIN[0], lambda _: None), "missing", PLAIN[0], 1.1),
    "a silenced unit": (changed(PLAIN[:3], lambda _: None, end_s=12), "missing", PLAIN[1], 3.3),
}


@pytest.mark.parametrize("name", ATTACKS)
def test_an_attack_is_one_episode_that_names_its_id(name):
    frames, check, key, within_s = ATTACKS[name]
    (alarm,) = alarms(frames)
    assert alarm.check == check and 5 <= alarm.time < 5 + within_s
    assert key is None or key_text(key) in alarm.ids


def test_frame_by_frame_gives_the_same_events():
    frames, events = sorted(ATTACKS["crc"][0] + sent(0, bytes(8), 1000, 12, 0.2)), []
    engine = engine_for(rules(), events)
    for frame in frames:
        engine.feed(*frame)
    assert events[::2] == alarms(frames) and len(events) == 4


def test_an_alarm_ends_on_a_silent_bus():
    engine = engine_for(rules(), events := [])
    engine.feed_all(sent(0, bytes(8), 2000, seconds=0.5))
    engine.poll(7)
    assert [event.event for event in events] == ["start", "end"]


def test_a_slow_message_among_many_does_not_prolong_the_alarm():
    first = sent(0, bytes(8), 1000, 5, 0.5) + sent(SLOW, b"", 20, 5, 0.5)
    assert len(alarms(drive() + first + sent(0, bytes(8), 1000, 6.8, 0.1))) == 2


def test_mended_counters_and_checksums_pass():
    rule = BusConfig.from_json(rules()).messages[COUNTED]
    assert not alarms(changed(COUNTED, lambda payload: rule.checksum.mended(payload[:4] + b"\1" + payload[5:])))


@pytest.mark.parametrize(
    ("key", "request_hex", "changes"),
    [
        (0x7DF, "021101", True),
        (0x7E0, "021002", True),
        (0x7E0, "021085", True),
        (0x726, "022701", True),
        (0x7E1, "10142EF190414243", True),
        (0x7E0, "000A2EF19001020304050607", True),
        (0x6F1, "12021101", True),
        (0x18DA10F1 | EXTENDED_FLAG, "0431010203", True),
        (0x18DB33F1 | EXTENDED_FLAG, "03280301", True),
        (0x7E0, "021001", False),
        (0x7E0, "0322F190", False),
        (0x7DF, "023E80", False),
        (0x7E8, "025101", False),
        (0x7E8, "2110022711000000", False),
        (0x620, "0711000000000000", False),
    ],
)
def test_only_requests_that_change_a_unit_raise_the_alarm(key, request_hex, changes):
    found = alarms([*drive(1, 6), (5, key, bytes.fromhex(request_hex).ljust(8, b"\0"))])
    assert [(alarm.check, alarm.ids) for alarm in found] == [("diagnostic", (key_text(key),))] * changes


def test_a_tester_and_an_id_can_be_allowed():
    frames = drive() + sent(0x7E0, bytes.fromhex("021101"), 1) + sent(0x123, b"", 50) + doubled(TEN_HZ)
    allowed = rules() | {"allow_ids": ["123", "0x300"], "allow_testers": ["7e0"]}
    assert not alarms(frames, allowed)
    assert alarms([*frames, (9, 0x7E1, bytes.fromhex("021101"))], allowed)[0].ids == ("7E1",)


def test_a_dongle_in_the_clean_log_allows_only_what_it_asked_for():
    polls = sent(0x7E0, bytes.fromhex("0322F190"), 10, 0, 20) + sent(0x7E0, bytes.fromhex("021003"), 1)
    section = learn(sorted(drive(0) + polls))
    assert not alarms(drive() + polls, section) and not alarms(drive() + polls[:50], section)
    assert alarms([*drive(), (9, 0x7E0, bytes.fromhex("021002"))], section)[0].check == "diagnostic"


def test_a_claim_on_a_working_address_is_an_attack_and_an_answer_is_not():
    def j1939(time_s, can_id, payload):
        return time_s, can_id | EXTENDED_FLAG, bytes.fromhex(payload)

    truck = sent(0x0CF00400 | EXTENDED_FLAG, bytes(8), 50, 0, 10)
    own, forged = "F4B84E0100000000", "0100000000000000"
    asked = [j1939(4, 0x18EAFFF9, "00EE00"), j1939(4.1, 0x18EEFF00, own), j1939(5, 0x18EEFFF9, "1122334400000080")]
    assert not alarms(truck + asked, learn(truck))
    for before in ([], asked, [*asked, j1939(7.9, 0x18EAFFF9, "00EE00")]):
        (alarm,) = alarms([*truck, *before, j1939(8, 0x18EEFF00, forged)], learn(truck))
        assert (alarm.check, alarm.ids, alarm.time) == ("address_claim", ("18EEFF00",), 8)
    assert not alarms([*truck, j1939(8, 0x18EEFF00, own)], learn(sorted(truck + asked)))


def test_events_are_rate_limited():
    resets = sent(0x7E0, bytes.fromhex("021101"), 0.8, 0, 600)
    assert 100 < len(alarms(resets)) < len(resets) / 3


def test_memory_stays_bounded_under_random_29_bit_ids():
    def fuzz(start, count):
        return ((number / 2000, RNG.getrandbits(29) | EXTENDED_FLAG, b"") for number in range(start, start + count))

    engine = engine_for(rules(), events := [], notices := [])
    tracemalloc.start()
    engine.feed_all(fuzz(0, 30_000))
    held_bytes = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    engine.finish()
    assert held_bytes < 600_000 and len(events) == 2 and len(events[1].ids) <= 32 and len(notices) < 10
