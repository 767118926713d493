import csv
from collections import Counter

import numpy as np
import pytest

from canwarden.bench.attacks.inject import inject
from canwarden.bench.attacks.labels import label_of, read_labels, write_labels
from canwarden.bench.attacks.sources import Source
from canwarden.bench.attacks.spool import write_spool
from canwarden.bench.attacks.victims import Guarded, find_victims
from canwarden.firmware_interface.frames import EXTENDED_FLAG
from canwarden.firmware_interface.logs.reader import read_log, write_log
from tests.support.plain_bus import ON_CHANGE, STEADY, plain_bus

FRAMES = plain_bus(20)


def forge(kind, frames=FRAMES, guarded=None, mend=False):
    """The first attack of a kind, the frames that it adds and those that it takes away."""
    guarded = guarded or Guarded()
    attack, *_ = find_victims(Source("bus", frames.copy), guarded, [kind]).plan([kind], 1)
    forged = list(inject(frames, [attack], rules=guarded.rules if mend else None))
    assert np.diff([time_s for time_s, _, _ in forged]).min() >= 0
    new, gone = sorted(set(forged) - set(frames)), sorted(set(frames) - set(forged))
    assert all(attack.start_s <= time_s <= attack.end_s for time_s, _, _ in new + gone)
    return attack, new, gone


@pytest.mark.parametrize(
    ("kind", "are_right"),
    [
        ("flood", lambda keys: keys == {0}),
        ("random-ids", lambda keys: len(keys) > 50),
        ("random-data", lambda keys: keys == set(STEADY)),
        ("unknown-id", lambda keys: len(keys) == 1 and not keys & {*STEADY, ON_CHANGE}),
    ],
)
def test_a_sender_keeps_its_rate_and_leaves_the_true_frames(kind, are_right):
    attack, new, gone = forge(kind)
    assert not gone and are_right({key for _, key, _ in new})
    assert len(new) == pytest.approx(attack.size * (attack.end_s - attack.start_s), abs=2)


@pytest.mark.parametrize(("kind", "lengths"), [("silence", set()), ("wrong-length", {7})])
def test_only_a_steady_message_is_a_victim(kind, lengths):
    attack, new, gone = forge(kind)
    (victim,) = attack.keys
    assert victim in STEADY and {len(payload) for _, _, payload in new} == lengths
    assert gone == [f for f in FRAMES if f[1] == victim and attack.start_s <= f[0] <= attack.end_s]


def test_a_replay_repeats_the_whole_bus():
    attack, new, gone = forge("bus-replay")
    heard = [(key, payload) for time_s, key, payload in FRAMES if attack.start_s <= time_s + 2 <= attack.end_s]
    assert not gone and Counter(frame[1:] for frame in new) == Counter(heard)


def test_a_truck_gets_long_ids_and_a_claim_on_a_working_address():
    truck = [(time_s, EXTENDED_FLAG | 0x18FE000B | key % 256 << 8, payload) for time_s, key, payload in FRAMES]
    ((_, claim, _),), ((_, tester, request),) = (forge(kind, truck)[1] for kind in ("address-claim", "diagnostics"))
    assert claim == EXTENDED_FLAG | 0x18EEFF0B
    assert tester >> 16 & 0xFF in (0xDA, 0xDB) and request[1] in (0x10, 0x11, 0x27, 0x28)


def test_labels_keep_the_ids(tmp_path):
    attacks = [forge(kind)[0] for kind in ("flood", "random-ids", "added-frames")]
    write_labels(tmp_path / "labels.csv", attacks)
    assert read_labels(tmp_path / "labels.csv", tmp_path)[0] == sorted(map(label_of, attacks))
    assert [label_of(attack).ids for attack in attacks[:2]] == [("000",), ()]


def test_the_verb_needs_nothing_but_a_log(canwarden, tmp_path):
    write_log(log := tmp_path / "bus.log", FRAMES)
    told = canwarden("inject", log, "--out", tmp_path / "forged.log").output
    with (tmp_path / "forged.labels.csv").open() as file:
        assert [row["kind"] for row in csv.DictReader(file)][:3] == ["flood", "random-ids", "random-data"]
    assert set(read_log(tmp_path / "forged.log")) > set(FRAMES) and "address-claim is left out" in told
    refused = canwarden("inject", log, "--out", tmp_path / "other.log", "--kind", "address-claim", exit_code=1)
    assert "needs J1939" in refused.output and not (tmp_path / "other.log").exists()


def test_a_spool_gives_the_frames_back_or_pieces_from_all_over(tmp_path):
    spool = write_spool(frames := plain_bus(100), tmp_path / "spool")
    assert list(spool.frames()) == frames and spool.sample(100, 10) == [spool]
    pieces = [[time_s - frames[0][0] for time_s, _, _ in piece.frames()] for piece in spool.sample(20, 10)]
    assert [end for piece in pieces for end in (piece[0], piece[-1])] == pytest.approx([20, 30, 70, 80], abs=2)
