"""Running arrays of wheel speeds through the real engine, as frames of the simulated car."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np

from canwarden.bench.sim.drive import simulate_drive
from canwarden.edge.bundle import SHIPPED_PATH, open_bundle
from canwarden.edge.detector import Sinks
from canwarden.edge.engine import Engine


def shipped(**settings):
    bundle = open_bundle(SHIPPED_PATH)
    return replace(bundle, detectors={"wheels": bundle.section("wheels") | settings})


def scan(frames, bundle=None):
    rows, events, notices = [], [], []
    engine = Engine(bundle or shipped(), Sinks(row=rows.append, event=events.append, notice=notices.append))
    engine.feed_all(frames)
    engine.finish()
    times_s, states, masks, speeds_kph = list(zip(*rows))[:4]
    return SimpleNamespace(
        rows=rows,
        events=events,
        notices=notices,
        times_s=np.array(times_s),
        states=np.array(states),
        alarm=np.array(states) == "attack",
        masks=np.array(masks),
        speeds_kph=np.array(speeds_kph, float),
    )


def wheel_frames(drive):
    return [frame for frame in drive.frames() if frame[1] in (0x1A0, 0x1A1, 0x1A2)]


def forged(drive, lie_kph):
    """The drive with `lie_kph`, which broadcasts to [update, wheel], added to its wheels."""
    return replace(drive, wheels_kph=(drive.wheels_kph + lie_kph).clip(0))


def during(drive, start_s, end_s, mask=0b1111):
    """1 for those wheels between those seconds of the drive, else 0."""
    age_s = drive.times_s - drive.times_s[0]
    return np.outer((age_s >= start_s) & (age_s < end_s), [mask >> wheel & 1 for wheel in range(4)])


def cruise(seconds, seed=1):
    return simulate_drive(seed, seconds, "motorway")
