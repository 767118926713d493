import random

import pytest
from bus_car import BUTTON, COUNTED, SUMMED, TEN_HZ, alarms, changed, drive, engine_for, learn, rules, sent
from cantools.autosar import end_to_end
from crccheck.crc import Crc8Autosar, Crc8SaeJ1850, Crc16CcittFalse

from canwarden.calibrate.bus import learner
from canwarden.edge.bus.config import BusConfig
from canwarden.firmware_interface.errors import CanwardenError
from canwarden.firmware_interface.frames import EXTENDED_FLAG

DATA_IDS = random.Random(1).randbytes(16)


def nibbles(data):
    return sum((byte >> 4) + (byte & 15) for byte in data)


def with_carry(total):
    total = (total >> 8) + (total & 255)
    return (total >> 8) + (total & 255)


# From seven bytes, the first with a counter in its low half, to a payload.
SENDERS = {
    "xor of bytes": lambda d: d + bytes([d[0] ^ d[1] ^ d[2] ^ d[3] ^ d[4] ^ d[5] ^ d[6]]),
    "sum of bytes": lambda d: d + bytes([sum(d) + 0x32 & 255]),
    "sum of bytes with carry": lambda d: bytes([with_carry(sum(d) + 0xAA)]) + d,
    "negated sum of nibbles": lambda d: d + bytes([8 - nibbles(d) & 15]),
    "CRC-8 SAE J1850": lambda d: bytes([Crc8SaeJ1850.calc(b"\x23\x01" + d)]) + d,
    "CRC-8 AUTOSAR": lambda d: d + bytes([Crc8Autosar.calc(d)]),
    "AUTOSAR profile 2": lambda d: bytes([end_to_end.compute_profile2_crc(b"\0" + d, DATA_IDS[d[0] & 15])]) + d,
    "AUTOSAR profile 5": lambda d: end_to_end.compute_profile5_crc(bytes(2) + d, 0x1234).to_bytes(2, "little") + d,
    "AUTOSAR profile 6": lambda d: Crc16CcittFalse.calc(d + b"\x12\x34").to_bytes(2, "big") + d,
}


def message(make, seed=0, count=400):
    rng = random.Random(seed)
    return [(at / 50, 1, make(bytes([at % 16]) + rng.randbytes(4) + bytes(2))) for at in range(count)]


def rule_of(*logs):
    return BusConfig.from_json(learn(*logs)).messages[1]


@pytest.mark.parametrize("kind", SENDERS)
def test_each_kind_of_checksum_is_found_and_can_be_mended(kind):
    rule = rule_of(message(SENDERS[kind]))
    assert (rule.checksum.kind, rule.counter.modulus) == (kind, 16)
    for _, _, payload in message(SENDERS[kind], seed=1, count=40):
        forged = payload[:4] + bytes([payload[4] ^ 1]) + payload[5:]
        assert rule.checksum.fits(payload) and not rule.checksum.fits(forged)
        mended = rule.checksum.mended(forged)
        assert rule.checksum.fits(mended) and mended[2:7] == forged[2:7]


def test_noise_and_copies_are_no_checksum_and_a_distance_is_no_counter():
    assert rule_of(message(lambda d: d + b"\0")).checksum is None
    assert rule_of(message(lambda d: d[1:3] + d[1:3])).checksum is None
    steady, slowing = ([(at / 50, 1, bytes([int(at * rate) % 256])) for at in range(600)] for rate in (1, 0.9))
    assert rule_of(steady).counter and not rule_of(slowing).counter and not rule_of(steady, slowing).counter


def test_a_message_that_hardly_varies_gets_the_checksum_of_the_others():
    make = SENDERS["CRC-8 AUTOSAR"]
    quiet = message(lambda d: make(d[:1] + bytes(3)))
    others = [(time_s, key, payload) for time_s, _, payload in message(make) for key in (2, 3, 4)]
    assert rule_of(quiet).checksum is None
    assert rule_of(sorted(quiet + others)).checksum.fits(make(b"\1\2\3\4"))


def test_a_checksum_that_counts_along_is_not_held_to_counting():
    def frames(level):
        return [(at / 50, 1, bytes([at % 16, level(at), at + level(at) & 15])) for at in range(500)]

    parked = learn(frames(lambda _: 0))
    assert not alarms(frames(lambda at: at * at % 251), parked)
    assert alarms([(time_s, key, bytes(3)) for time_s, key, _ in frames(int.bit_length)], parked)


def test_the_rules_of_a_small_car():
    messages = BusConfig.from_json(rules()).messages
    assert messages[COUNTED].counter.place == "byte 6 bits 0-3" and messages[COUNTED].counter.modulus == 15
    assert messages[SUMMED].checksum.place == "byte 5" and messages[SUMMED].counter is None
    assert messages[TEN_HZ].period_s == pytest.approx(0.1, rel=0.02) and messages[BUTTON].period_s is None


def test_the_period_is_the_senders_and_not_a_lossy_loggers():
    rng = random.Random(0)
    section = learn([frame for frame in drive(0) if rng.random() < 0.5])
    assert section["messages"]["100"]["period_s"] == pytest.approx(0.02, rel=0.05)
    assert not alarms(drive(), section)


FALSE_ALARMS = {
    "a new id": drive() + sent(0x123, bytes(8), 50),
    "a faster spell": drive() + sent(TEN_HZ, bytes(8), 50),
    "another length": changed(SUMMED, lambda payload: payload[:4]),
    "a blank payload": changed(COUNTED, lambda _: bytes(8)),
    "a pause": changed(SUMMED, lambda _: None, end_s=6.5),
    "a long pause": changed(SUMMED, lambda _: None, end_s=15),
    "a session": drive() + sent(0x7E0, bytes.fromhex("021003"), 1),
}


@pytest.mark.parametrize("name", FALSE_ALARMS)
def test_adding_a_log_mends_its_false_alarm_and_keeps_the_rest(name):
    frames, edited = sorted(FALSE_ALARMS[name]), rules() | {"allow_ids": ["6CA"]}
    mended = learn(frames, earlier=edited)
    assert alarms(frames) and not alarms(frames, mended) and not alarms(drive(0), mended)
    assert mended["allow_ids"] == ["6CA"] and mended["made"]["logs"] == 2
    assert alarms(drive() + sent(0x200, bytes(8), 20), mended)[0].check == "rate"


def test_a_check_that_the_user_turned_off_stays_off():
    off = {"lengths": [], "counter": None, "checksum": None, "longest_gap_s": None, "period_s": None}
    edited = rules() | {"messages": rules()["messages"] | {"100": rules()["messages"]["100"] | off}}
    after = learn(drive(), earlier=edited)["messages"]["100"]
    assert {name: after[name] for name in off} == off and after["most_hz"] is None


def test_a_long_log_is_learnt_in_stretches_and_passed_on_whole(monkeypatch):
    monkeypatch.setattr(learner, "STRETCH_FRAMES", 2500)
    learning = learner.BusLearner()
    assert list(learning.tap(drive(0))) == drive(0)
    assert learning.section()["messages"]["100"]["checksum"]["kind"] == "CRC-8 SAE J1850"
    assert not alarms(drive(), learning.section())


@pytest.mark.parametrize(
    ("frames", "words"),
    [
        ([], "no broadcast frames"),
        (sent(0x7DF, bytes.fromhex("02010D"), 10), "gateway"),
        ([(0.0, EXTENDED_FLAG | key, b"") for key in range(5000)], "4,096 ids"),
    ],
)
def test_logs_that_cannot_teach_are_refused(frames, words):
    with pytest.raises(CanwardenError, match=words):
        learn(frames)


@pytest.mark.filterwarnings("error")
def test_any_frames_give_rules_that_open_and_run():
    rng = random.Random(0)
    for _ in range(60):
        step_s, length, top = rng.choice([0, 1e-6, 0.01, 0.5, 9]), rng.choice([0, 1, 8, 64]), rng.choice([1, 2, 256])
        frames = [
            (
                at * step_s * rng.choice([1, 1, 1, 1, -1] if top == 2 else [1]),
                rng.choice([1, 1, 1, 0x7E0, 0x18EEFF00 | EXTENDED_FLAG]) if at else 1,
                bytes(rng.randrange(top) for _ in range(length - (length and rng.random() < 0.01))),
            )
            for at in range(rng.choice([1, 2, 15, 100]))
        ]
        assert len(alarms(frames, learn(frames, earlier=learn(frames)), in_order=True)) <= len(frames)


@pytest.mark.parametrize(
    ("edit", "words"),
    [
        ({"allow_ids": "123"}, "square brackets"),
        ({"allow_ids": [123]}, "in hex and in quotes"),
        ({"allow_testers": ["7G0"]}, "not a CAN id"),
        ({"allow_id": []}, "`allow_id` is not one of"),
        ({"allow_requests": ["7E0"]}, "7E0 1003"),
        ({"messages": {"100": {"period_s": 0}}}, "message 100: `period_s`"),
        (
            {"messages": {"100": {"lengths": [2], "counter": {"byte": 2, "low_bit": 0, "bits": 4, "modulus": 16}}}},
            "`byte`",
        ),
    ],
)
def test_a_bad_edit_is_refused_by_name(edit, words):
    with pytest.raises(CanwardenError, match=words):
        engine_for(rules() | edit, [])
