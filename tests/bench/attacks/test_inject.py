import csv
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from canwarden.bench.attacks.inject import (
    SIGNAL_KINDS,
    WHEEL_KINDS,
    Attack,
    inject,
    plan_attacks,
    signal_target,
    survey,
    wheel_targets,
)
from canwarden.bench.attacks.labels import label_of, read_labels, write_labels
from canwarden.bench.attacks.run import run_engine
from canwarden.bench.series import read_series
from canwarden.bench.sim.drive import DBC_PATH, simulate_drive
from canwarden.edge.bundle import SHIPPED_PATH, open_bundle, write_bundle
from canwarden.edge.wheels.config import WheelConfig
from canwarden.firmware_interface.dbc import load_dbc
from canwarden.firmware_interface.frames import EXTENDED_FLAG
from canwarden.firmware_interface.logs.reader import read_log, write_log
from canwarden.firmware_interface.signals import SignalSpec, compile_decoder

WHEELS = wheel_targets(WheelConfig.from_json(open_bundle(SHIPPED_PATH).section("wheels")))


@pytest.fixture(scope="module")
def frames():
    return list(simulate_drive(1, 20, "motorway").frames())


@pytest.fixture(scope="module")
def log(frames, tmp_path_factory):
    write_log(path := tmp_path_factory.mktemp("inject") / "drive.log", frames)
    return path


def values(frames, target):
    return read_series(frames, [target.spec])[target.spec.name]


def one_attack(frames, kind, size, target=WHEELS[1], **more):
    start_s = frames[0][0] + 8
    return Attack(kind=kind, start_s=start_s, end_s=start_s + 2, targets=(target,), sizes=(size,), **more)


@pytest.mark.parametrize(
    ("kind", "size", "expected"),
    [
        ("offset", -6, lambda t, v, past: v - 6),
        ("drift", 8, lambda t, v, past: v + 8 * np.minimum(t / 0.73, 1)),
        ("creep", 1.5, lambda t, v, past: v + 1.5 * t),
        ("gain", 0.2, lambda t, v, past: 1.2 * v),
        ("wave", 3, lambda t, v, past: v + 3 * np.sin(2 * np.pi * t)),
        ("zero", 0, lambda t, v, past: 0 * v),
        ("freeze", 0, lambda t, v, past: 0 * v + v[0]),
        ("plateau", 33, lambda t, v, past: 0 * v + 33),
        ("replay", 5, lambda t, v, past: past(5)),
        ("offset", -500, lambda t, v, past: 0 * v),
    ],
)
def test_a_lie_has_its_shape_and_touches_nothing_else(frames, kind, size, expected):
    attack = one_attack(frames, kind, size)
    forged = list(inject(frames, [attack]))
    (times_s, true), (_, sent) = values(frames, WHEELS[1]), values(forged, WHEELS[1])
    span = (times_s >= attack.start_s) & (times_s <= attack.end_s)

    def past(age_s):
        return true[np.searchsorted(times_s, times_s[span] - age_s, "right") - 1]

    wanted = expected(times_s[span] - attack.start_s, true[span], past)
    assert np.abs(sent[span] - wanted)[1:].max() < 0.011
    assert np.array_equal(sent[~span], true[~span])
    spec = WHEELS[1].spec

    def blanked(some):
        return [(time_s, key, spec.with_raw(data, 0) if key == spec.key else data) for time_s, key, data in some]

    assert blanked(forged) == blanked(frames)


def test_noise_fills_its_range(frames):
    spec = load_dbc(DBC_PATH).find("THROTTLE")
    target = signal_target(spec, 20, 30)
    for kind, (low, high) in {"noise": (20, 30), "full-noise": target.limits}.items():
        attack = one_attack(frames, kind, 0, target)
        times_s, sent = values(inject(frames, [attack]), target)
        sent = sent[(times_s >= attack.start_s) & (times_s <= attack.end_s)]
        assert low - 0.5 <= sent.min() < low + 0.1 * (high - low)
        assert high - 0.1 * (high - low) < sent.max() <= high + 0.5


@pytest.mark.parametrize(("kind", "added", "extra"), [("offset", True, 200), ("flooding", False, 800)])
def test_added_frames_go_between_the_true_ones(frames, kind, added, extra):
    attack = one_attack(frames, kind, 9, added=added)
    forged = list(inject(frames, [attack]))
    new = set(forged) - set(frames)
    assert [frame for frame in forged if frame not in new] == frames
    assert len(new) == pytest.approx(extra, abs=5)
    assert all(attack.start_s <= time_s <= attack.end_s for time_s, _, _ in new)
    assert np.diff([time_s for time_s, _, _ in forged]).min() >= 0


def test_suppress_drops_only_that_message(frames):
    attack = one_attack(frames, "suppress", 0)
    dropped = set(frames) - set(inject(frames, [attack]))
    assert dropped == {f for f in frames if f[1] == WHEELS[1].spec.key and attack.start_s <= f[0] <= attack.end_s}


def test_injection_streams(frames):
    source = iter(frames)
    next(inject(source, [one_attack(frames, "replay", 5)]))
    assert len(list(source)) == len(frames) - 1


@settings(max_examples=200, deadline=None, derandomize=True)
@given(
    bits=st.integers(2, 20),
    signed=st.booleans(),
    scale=st.sampled_from([0.01, 1.0, -0.5]),
    value=st.floats(-1e9, 1e9),
)
def test_a_forged_value_fits_its_field_and_is_never_the_invalid_one(bits, signed, scale, value):
    top = (1 << bits - signed) - 1
    fields = {"start_bit": 3, "bits": bits, "signed": signed, "scale": scale, "invalid_raws": (top,)}
    spec = SignalSpec(name="M.S", key=1, message_bytes=4, byte_order="little", **fields)
    attack = Attack(kind="plateau", start_s=0, end_s=1, targets=(signal_target(spec, 0, 0),), sizes=(value,))
    ((_, _, payload),) = inject([(0.5, 1, bytes(4))], [attack])
    assert compile_decoder([spec])(payload) == (min(spec.to_raw(value), top - 1),)


def test_a_false_range_in_the_dbc_does_not_cut_the_lie():
    spec = SignalSpec(
        name="M.S", key=1, message_bytes=1, start_bit=0, bits=8, byte_order="little", minimum=0, maximum=1
    )
    assert signal_target(spec, 0, 1).limits == (0, 1)
    assert signal_target(spec, 0, 90).limits == (0, 255)


@pytest.mark.parametrize("kind", WHEEL_KINDS | SIGNAL_KINDS)
def test_plans_are_seeded_and_never_forge_a_wheel_twice_at_once(kind):
    attacks = plan_attacks(WHEELS, [kind], 100, 700, seed=3)
    assert attacks == plan_attacks(WHEELS, [kind], 100, 700, seed=3) != plan_attacks(WHEELS, [kind], 100, 700, seed=4)
    assert attacks[0].start_s >= 102 and attacks[-1].end_s <= 700
    for wheel in WHEELS:
        own = [attack for attack in attacks if wheel in attack.targets]
        assert own and all(before.end_s < after.start_s for before, after in zip(own, own[1:]))


def test_the_published_schedule_has_the_published_rate_and_sizes():
    attacks = plan_attacks(WHEELS, ["additive"], 0, 5000)
    assert len(attacks) / 5000 == pytest.approx(0.4 / 1.073, rel=0.08)  # a wheel that is busy is not attacked again
    assert {(each.targets[0].wheel, each.sizes[0]) for each in attacks} == {
        (0, 7.875),
        (1, 8.625),
        (2, 7.75),
        (3, 7.75),
    }


def test_a_jump_of_the_clock_splits_the_driving(frames):
    later = [(time_s + 1e8, key, payload) for time_s, key, payload in frames]
    stretches = survey([*frames, *later, *frames], [WHEELS[0].spec]).stretches
    assert [round(end_s - begin_s) for begin_s, end_s in stretches] == [20, 20]


def test_labels_survive_a_round_trip(tmp_path):
    attacks = plan_attacks(WHEELS, list(WHEEL_KINDS), 1.7e9, 1.7e9 + 100)
    write_labels(tmp_path / "labels.csv", attacks)
    assert read_labels(tmp_path / "labels.csv", tmp_path)[0] == list(map(label_of, attacks))


def test_the_verb_forges_what_it_is_told(canwarden, log, frames, tmp_path):
    out = tmp_path / "forged.log.gz"
    options = ["--kind", "offset", "--start", 5, "--length", 3, "--size", -7, "--count", 1, "--together"]
    signals = ["--signals", "WHEEL_SPEED_FR", "WHEEL_SPEED_RL"]
    canwarden("inject", log, "--bundle", SHIPPED_PATH, "--out", out, *signals, *options)
    with (tmp_path / "forged.labels.csv").open() as file:
        (label,) = csv.DictReader(file)
    assert label["signals"].split() == [WHEELS[1].spec.name, WHEELS[2].spec.name]
    assert float(label["start"]) - frames[0][0] == pytest.approx(5, abs=0.02)
    forged = list(read_log(out))
    moved = [(values(forged, wheel)[1] - values(frames, wheel)[1]).sum() for wheel in WHEELS]
    assert moved == pytest.approx([0, -2100, -2100, 0], abs=8)


def test_the_verb_forges_any_signal_of_a_dbc(canwarden, log, frames, tmp_path):
    canwarden("inject", log, "--dbc", DBC_PATH, "--signals", "THROTTLE", "--out", tmp_path / "forged.log")
    changed = {key for _, key, _ in set(read_log(tmp_path / "forged.log")) ^ set(read_log(log))}
    assert changed == {load_dbc(DBC_PATH).find("THROTTLE").key}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--kind", "wobble"], "choose from"),
        (["--signals", "WHEEL_SPEED_F"], "nearest names"),
        (["--start", 500], "no attack fits"),
        (["--size", "nan"], "--size"),
        (["--labels", "/nowhere/labels.csv"], "cannot write"),
    ],
)
def test_a_refused_injection_writes_nothing(canwarden, log, tmp_path, options, message):
    result = canwarden("inject", log, "--bundle", SHIPPED_PATH, "--out", tmp_path / "f.log", *options, exit_code=1)
    assert message in result.output and result.output.count("\n") == 1
    assert not list(tmp_path.iterdir())


def test_the_input_is_never_replaced(canwarden, log):
    before = log.read_bytes()
    canwarden("inject", log, "--bundle", SHIPPED_PATH, "--out", log, exit_code=1)
    assert log.read_bytes() == before


@pytest.mark.parametrize("name", ["forged.log", "forged.labels.csv"])
def test_a_users_file_is_replaced_only_by_force_but_an_earlier_result_freely(canwarden, log, tmp_path, name):
    (tmp_path / name).write_text("the user's own")
    command = ["inject", log, "--bundle", SHIPPED_PATH, "--out", tmp_path / "forged.log"]
    assert "--force" in canwarden(*command, exit_code=1).output
    assert [path.read_text() for path in tmp_path.iterdir()] == ["the user's own"]
    canwarden(*command, "--force")
    canwarden(*command)


@pytest.mark.parametrize("size", [400, -400])
def test_a_huge_lie_is_an_attack_and_never_a_sensor_fault(canwarden, log, tmp_path, size):
    lie = ["--kind", "offset", "--size", size, "--signals", "WHEEL_SPEED_FR"]
    canwarden("inject", log, "--bundle", SHIPPED_PATH, "--out", tmp_path / "forged.log", *lie)
    labels, _ = read_labels(tmp_path / "forged.labels.csv", log)
    events = run_engine(open_bundle(SHIPPED_PATH), read_log(tmp_path / "forged.log")).events
    starts = [event for event in events if event.event == "start"]
    assert [event.kind for event in starts] == ["attack"] * len(labels) and labels
    assert all(label.start_s <= event.time <= label.end_s for label, event in zip(labels, starts))


def test_a_j1939_message_is_forged_whichever_node_sends_it(canwarden, frames, tmp_path):
    shipped = open_bundle(SHIPPED_PATH)
    config = WheelConfig.from_json(shipped.section("wheels"))
    wheels = tuple(replace(spec, key=0x18FE6EFE | EXTENDED_FLAG, any_source=True) for spec in config.wheels)
    section = replace(config, wheels=wheels, counters=(), faults=(None,) * 4, context={}).to_json()
    bundle = write_bundle(tmp_path / "truck.bundle", {"wheels": section}, shipped.files, ()).path
    sent = 0x08FE6E0B | EXTENDED_FLAG
    write_log(
        clean := tmp_path / "clean.log", [(at_s, sent, data) for at_s, key, data in frames if key == WHEELS[0].spec.key]
    )
    canwarden("inject", clean, "--bundle", bundle, "--kind", "offset", "--out", forged := tmp_path / "forged.log")
    assert {key for _, key, _ in read_log(forged)} == {sent}
    canwarden("scan", clean, "--bundle", bundle, "--fail-on-attack")
    canwarden("scan", forged, "--bundle", bundle, "--fail-on-attack", exit_code=3)
    assert "offset" in canwarden("evaluate", clean, "--bundle", bundle, "--kind", "offset").output
