import random

import pytest
from bus_car import COUNTED, PERIODS_S, PLAIN, SLOW, SUMMED, alarms, changed, drive, learn, rules, sent

from canwarden.firmware_interface.frames import EXTENDED_FLAG

RNG = random.Random(0)
OFF_S = {key: RNG.uniform(8, 10) for key in PERIODS_S}
ON_S = {key: RNG.uniform(11, 13) for key in PERIODS_S}


def moved(by_s):
    return [(time_s + by_s, key, payload) for time_s, key, payload in drive(2)]


def dongle():
    polls = sent(0x7DF, bytes.fromhex("02010D0000000000"), 50, 3, 9) + sent(0x7E8, bytes.fromhex("03410D28"), 50, 3, 9)
    return polls + sent(0x7E8, bytes.fromhex("2101020304050607"), 2000, 14, 0.2)


def truck_dongle():
    pgns = range(0xFE00, 0xFE20)
    requests = [(5 + at / 20, 0x18EAFFF9 | EXTENDED_FLAG, pgn.to_bytes(3, "little")) for at, pgn in enumerate(pgns)]
    return requests + [(5.01 + at / 20, 0x18000000 | pgn << 8 | EXTENDED_FLAG, bytes(8)) for at, pgn in enumerate(pgns)]


def stands_at_ignition_off():
    frozen = next(payload for time_s, key, payload in drive() if key == COUNTED and time_s > 5)
    return changed(COUNTED, lambda _: frozen, end_s=10, frames=changed(PLAIN[:9], lambda _: None, end_s=20))


HONEST = {
    "clean": drive(),
    "ignition off": [frame for frame in drive() if frame[0] < OFF_S.get(frame[1], 0)],
    "ignition off, while the body stays awake": changed(PLAIN[:9], lambda _: None, end_s=20),
    "off and on again": [f for f in drive() if f[1] in PLAIN[:6] or not OFF_S.get(f[1], 0) < f[0] < ON_S.get(f[1], 0)],
    "a counter that stands with the ignition": stands_at_ignition_off(),
    "sleep": drive() + [frame for frame in moved(25) if frame[1] != SUMMED or frame[0] > 28],
    "new ids as the bus wakes": drive() + [(0.5, 0x480 + node, bytes(8)) for node in range(20)],
    "an idle unit that the clean log lacks": drive() + sent(0x292, bytes(8), 30, 0, 20),
    "holes": [frame for frame in drive() if frame[0] % 3 > 0.9],
    "most frames lost": [frame for frame in drive() if RNG.random() < 0.3],
    "stamped in batches": [(time_s // 0.1 * 0.1, key, payload) for time_s, key, payload in drive()],
    "a stall": [(5.8 if 5 < time_s < 5.8 else time_s, key, payload) for time_s, key, payload in drive()],
    "filtered": [frame for frame in changed(SUMMED, lambda _: None, end_s=20) if frame[1] in (*PLAIN[:4], SUMMED)],
    "OBD dongle": drive() + dongle(),
    "J1939 dongle": drive() + truck_dongle(),
    "sent on change": drive() + [(5 + at / 12, SLOW, bytes([at % 2] * 8)) for at in range(100)],
    "a blinker": changed(SLOW, lambda _: bytes(8)) + [(5 + at / 3, SLOW, bytes([at % 2] * 8)) for at in range(40)],
}


@pytest.mark.parametrize("name", HONEST)
def test_honest_trouble_raises_nothing(name):
    assert not alarms(HONEST[name])


def test_joined_logs_raise_nothing():
    assert not alarms(drive() + moved(-100) + moved(1e6), in_order=True)


@pytest.mark.parametrize("damage", [lambda p: p[:3], lambda p: p[:3] + b"\xff" * (len(p) - 3), lambda p: b""])
def test_a_damaged_frame_now_and_then_raises_nothing_and_is_not_learnt(damage):
    frames = [(t, key, damage(payload) if at % 401 == 0 else payload) for at, (t, key, payload) in enumerate(drive())]
    resent = [(t + 0.0003, key, payload) for t, key, payload in drive()[::401]]
    assert not alarms(frames) and not alarms(frames + resent)
    for field in ("lengths", "counter", "checksum"):
        assert learn(frames)["messages"]["100"][field] == rules()["messages"]["100"][field]


def test_a_rare_id_is_one_notice():
    assert not alarms(
        drive() + sent(0x555, b"\1", 20, 5, 0.25) + sent(0x555, b"\1", 20, 12, 0.25), notices=(told := [])
    )
    assert len(told) == 1 and "555" in told[0]


@pytest.mark.parametrize("name", ["ignition off, while the body stays awake", "holes", "stamped in batches"])
def test_trouble_in_the_clean_log_leaves_the_timeouts(name):
    assert [alarm.check for alarm in alarms(changed(PLAIN[0], lambda _: None, end_s=10), learn(HONEST[name]))] == [
        "missing"
    ]
