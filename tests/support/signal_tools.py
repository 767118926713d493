"""Lies to tell the signals detector that the tests train, and what it says of them."""

import numpy as np

from canwarden.bench.attacks.inject import Attack, inject
from canwarden.bench.attacks.run import run_engine

SIGNALS = ["WHEEL_SPEED_RL", "WHEEL_SPEED_RR", "ENGINE_SPEED", "THROTTLE", "ENGINE_TORQUE", "LONG_ACCEL", "COUNTER"]
TORQUE = "ENGINE.ENGINE_TORQUE"


def starts(bundle, frames):
    return [event for event in run_engine(bundle, frames).events if event.event == "start"]


def alarms(bundle, frames):
    return [event for event in starts(bundle, frames) if (event.detector, event.kind) == ("signals", "attack")]


def until(frames, end_s):
    return [frame for frame in frames if frame[0] < end_s]


def forge(scene, kind, share=0.5, name=TORQUE, start_s=20.0, length_s=2):
    target, start_s = scene.targets[scene.config.names.index(name)], scene.frames[0][0] + start_s
    size = share * np.ptp(target.seen) + (target.seen[0] if kind == "plateau" else 0)
    attack = Attack(kind=kind, start_s=start_s, end_s=start_s + length_s, targets=(target,), sizes=(size,))
    return attack, inject(scene.frames, [attack])
