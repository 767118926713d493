"""A made-up bus with the habits of real ones, and short ways to learn and scan it."""

import json
import random
from functools import cache
from pathlib import Path

from crccheck.crc import Crc8SaeJ1850

from canwarden.calibrate.bus.learner import BusLearner
from canwarden.edge.bundle import Bundle
from canwarden.edge.detector import Sinks
from canwarden.edge.engine import Engine

COUNTED, SUMMED, TEN_HZ, SLOW, BUTTON = 0x100, 0x101, 0x300, 0x400, 0x500
PLAIN = range(0x200, 0x210)
PERIODS_S = {COUNTED: 0.02, SUMMED: 0.02, TEN_HZ: 0.1, SLOW: 1.0} | dict.fromkeys(PLAIN, 0.05)


def _payload(key, number, rng):
    if key == COUNTED:
        body = rng.randbytes(3) + bytes([0, 0, 0, 0x30 | number % 15])
        return body + bytes([Crc8SaeJ1850.calc(body)])
    if key == SUMMED:
        body = rng.randbytes(3) + bytes(2)
        return body + bytes([sum(body) + 7 & 255])
    return bytes([number // 50 % 256, rng.randrange(2) * (key in PLAIN), 0, 0, 0, 0, 0, key & 255])


@cache
def drive(seed=1, seconds=20):
    rng = random.Random(seed)
    frames = [(rng.uniform(0, seconds), BUTTON, b"\1") for _ in range(4)]
    for key, period_s in PERIODS_S.items():
        phase_s = rng.uniform(0, period_s)
        for number in range(round(seconds / period_s)):
            frames.append((phase_s + number * period_s + rng.uniform(0, 0.002), key, _payload(key, number, rng)))
    return sorted(frame for frame in frames if frame[0] < seconds)


def learn(*logs, earlier=None):
    learner = BusLearner(earlier)
    for log in logs:
        learner.add_log(log)
    return json.loads(json.dumps(learner.section()))


@cache
def rules():
    return learn(drive(0))


def engine_for(section, events, notices=None):
    bundle = Bundle(Path("car"), "", {"bus": section}, {}, frozenset(), 5000)
    return Engine(bundle, Sinks(event=events.append, notice=([] if notices is None else notices).append))


def alarms(frames, section=None, notices=None, in_order=False):
    events = []
    engine = engine_for(section or rules(), events, notices)
    engine.feed_all(frames if in_order else sorted(frames, key=lambda frame: frame[0]))
    engine.finish()
    assert [event.event for event in events] == ["start", "end"] * (len(events) // 2)
    return events[::2]


def sent(key, payload, hz, start_s=5.0, seconds=2.0):
    return [(start_s + number / hz, key, payload) for number in range(round(hz * seconds))]


def changed(key, change, start_s=5.0, end_s=7.0, frames=None):
    """The drive with these frames' payloads changed. None leaves the frame out."""
    keys = {key} if isinstance(key, int) else set(key)
    edited = ((t, k, change(p) if k in keys and start_s < t < end_s else p) for t, k, p in frames or drive())
    return [frame for frame in edited if frame[2] is not None]
