"""Running arrays of wheel speeds through the real engine, as frames of the simulated car."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np

from canwarden.bench.sim.drive import START_S, simulate_drive
from canwarden.edge.bundle import SHIPPED_PATH, open_bundle
from canwarden.edge.detector import Sinks
from canwarden.edge.engine import Engine


def shipped(**settings):
    bundle = open_bundle(SHIPPED_PATH)
    return replace(bundle, detectors={"wheels": bundle.section("wheels") | settings})


def scan(frames, bundle=None, flags=None):
    """`flags` stands in for the network: given the number of the row, it returns the mask that it is sure of."""
    rows, events, notices = [], [], []

    def infer():
        mask = flags(len(rows))
        return (*(64 if mask >> wheel & 1 else -64 for wheel in range(4)), 64 if mask else -64)

    def probe(stage, function):
        return infer if flags and stage == "model" else function

    sinks = Sinks(row=rows.append, event=events.append, notice=notices.append, probe=probe)
    engine = Engine(bundle or shipped(), sinks)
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
        ranges_kph=np.array([row[8:] for row in rows], float),
        starts=[(event.kind, event.check) for event in events if event.event == "start"],
    )


def wheel_frames(drive):
    return list(drive.frames(context=False))


def forged(drive, lie_kph):
    """The drive with `lie_kph`, which broadcasts to [update, wheel], added to its wheels."""
    return replace(drive, wheels_kph=(drive.wheels_kph + lie_kph).clip(0))


def during(drive, start_s, end_s, mask=0b1111):
    """1 for those wheels between those seconds of the drive, else 0."""
    age_s = drive.times_s - drive.times_s[0]
    return np.outer((age_s >= start_s) & (age_s < end_s), [mask >> wheel & 1 for wheel in range(4)])


def cruise(seconds, seed=1):
    return simulate_drive(seed, seconds, "motorway")


def age_s(drive):
    """The seconds since the drive began, as a column."""
    return (drive.times_s - drive.times_s[0])[:, None]


def planned(*knots, turn=0.0, seed=0):
    """A car at 100 Hz that follows (seconds, km/h) with a little noise. `turn` is its sides' gap over its speed."""
    times_s = np.arange(0, knots[-1][0], 0.01)
    speed_kph, turn = np.interp(times_s, *zip(*knots)), np.broadcast_to(turn, times_s.shape)
    rear = np.stack([1 - turn / 2, 1 + turn / 2], 1)
    wheels_kph = speed_kph[:, None] * np.hstack([np.hypot(rear, 1.75 * turn[:, None]), rear])
    noise_kph = np.random.default_rng(seed).normal(0, 0.04, wheels_kph.shape) * (wheels_kph > 0)
    numbers, wheels_kph = np.arange(len(times_s)), (wheels_kph + noise_kph).clip(0)
    return replace(cruise(1), numbers=numbers, times_s=START_S + times_s, wheels_kph=wheels_kph, speed_kph=speed_kph)


def without(drive, start_s, end_s):
    """The drive with no frames between those seconds."""
    kept = ~during(drive, start_s, end_s).any(1)
    return replace(
        drive, **{name: getattr(drive, name)[kept] for name in ("numbers", "times_s", "wheels_kph", "speed_kph")}
    )
