"""A simulated car whose wheel speeds lie anywhere in its messages, among fields that look a little like them."""

import heapq
from dataclasses import dataclass

import numpy as np

from canwarden.bench.sim.drive import DBC_PATH, Drive, random_car, simulate_drive
from canwarden.firmware_interface.dbc import load_dbc
from canwarden.firmware_interface.signals import SignalSpec

TOP_KPH = 260


@dataclass
class Layout:
    drive: Drive
    wheels: list[SignalSpec]
    frames: list


def _decoy(rng, drive):
    """Raw values, which the field's width then wraps."""
    kph, count = drive.speed_kph, len(drive.times_s)
    kinds = [
        lambda: np.full(count, rng.choice((0, -1, rng.integers(1 << 16)))),
        lambda: drive.numbers,
        lambda: rng.integers(1 << 16, size=count),
        lambda: kph * rng.choice((1, 10, 100)),
        lambda: np.cumsum(drive.wheels_kph[:, rng.integers(4)]) / rng.uniform(5, 500),
        lambda: -1 * drive.braking,
        lambda: np.cumsum(rng.normal(0, 2, count)) + 1000,
    ]
    return kinds[rng.integers(len(kinds))]()


def _spread(rng, widths, length):
    """Where fields of these widths start, counted from the top, with random room between them."""
    room = 8 * length - sum(widths)
    gaps = rng.multinomial(room, rng.dirichlet(np.full(len(widths) + 1, 0.5)))[:-1]
    return (np.cumsum(gaps) + np.cumsum([0, *widths[:-1]])).tolist()


def _message(rng, drive, key, length, byte_order, placed, early_s):
    """`placed` holds (top, bits, raws). Decoys fill the rest."""
    words, free = np.zeros(len(drive.times_s), object), 0
    for top, bits, raws in [*placed, (8 * length, 0, 0)]:
        while free < top:
            width = min(top - free, int(rng.choice((1, 2, 4, 8, 12, 16))))
            words = words << width | (_decoy(rng, drive).astype(int) & (1 << width) - 1).astype(object)
            free += width
        words, free = words << bits | np.asarray(raws).astype(object), free + bits
    return [(at_s - early_s, key, word.to_bytes(length, byte_order)) for at_s, word in zip(drive.times_s, words)]


def random_layout(seed, seconds=60, scenario=None):
    rng = np.random.default_rng([seed, 17])
    scenario = scenario or str(rng.choice(("town", "town", "mixed", "straight", "motorway")))
    drive = simulate_drive(seed, seconds, scenario, *random_car(seed))
    bits, byte_order = int(rng.integers(10, 17)), str(rng.choice(("big", "little")))
    scale = TOP_KPH * rng.uniform(1.3, 2.2) / 2**bits
    zero = int(rng.uniform(0, 0.2) * 2**bits) * int(rng.random() < 0.4)
    raws = np.rint(drive.wheels_kph / scale).astype(int) + zero
    keys = rng.choice(np.arange(0x20, 0x180), 4, replace=False).tolist()
    wheels, streams = {}, []
    for key, group in zip(keys, rng.permutation(4).reshape(rng.choice((1, 2)), -1).tolist()):
        tops = _spread(rng, [bits] * len(group), 8)
        placed = [(top, bits, raws[:, wheel]) for top, wheel in zip(tops, group)]
        streams.append(_message(rng, drive, key, 8, byte_order, placed, 0.0002 * len(streams)))
        for top, wheel in zip(tops, group):
            start = top ^ 7 if byte_order == "big" else 64 - top - bits
            place = {"key": key, "message_bytes": 8, "start_bit": start, "bits": bits, "byte_order": byte_order}
            wheels[wheel] = SignalSpec(name=f"TRUE.{wheel}", scale=scale, offset=-zero * scale, **place)
    # Four noisy copies of the car's speed agree with each other, but are no wheels.
    copies = np.rint(100 * drive.speed_kph * rng.normal(1, 0.003, (4, len(raws)))).astype(int)
    streams.append(_message(rng, drive, keys[2], 8, "big", [(16 * at, 16, copies[at]) for at in range(4)], 0.001))
    streams.append(_message(rng, drive, keys[3], 8, byte_order, [], 0.002))
    sensors = {spec.key for spec in load_dbc(DBC_PATH).signals.values() if not spec.name.startswith("WHEEL")}
    streams.append([frame for frame in drive.frames() if frame[1] in sensors])
    return Layout(drive, [wheels[wheel] for wheel in range(4)], list(heapq.merge(*streams)))
