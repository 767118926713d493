from dataclasses import replace

import numpy as np
import pytest
from wheel_tools import cruise, shipped, wheel_frames

from canwarden import CanwardenError, Monitor
from canwarden.edge.bundle import SHIPPED_PATH
from canwarden.edge.detector import Sinks
from canwarden.edge.engine import Engine
from canwarden.edge.wheels.config import WheelConfig
from canwarden.firmware_interface.frames import EXTENDED_FLAG


@pytest.fixture(scope="module")
def frames():
    return list(wheel_frames(cruise(2)))


def test_a_log_of_which_nothing_is_judged_raises(frames):
    with pytest.raises(CanwardenError, match="none of the frames"):
        list(Monitor(SHIPPED_PATH).scan((time_s, 0x7AB, payload) for time_s, _, payload in frames))
    with pytest.raises(CanwardenError, match="never has all four wheel speeds"):
        list(Monitor(SHIPPED_PATH).scan((time_s, key, payload[:2]) for time_s, key, payload in frames))


def test_scan_reads_no_further_than_the_verdict_needs(frames):
    remaining = iter(frames)
    next(Monitor(SHIPPED_PATH).scan(remaining))
    assert list(remaining) == frames[1:]


@pytest.mark.parametrize("payload", [np.full(4, 50.0), 8, "0011223344556677", [50] * 8])
def test_feed_takes_only_bytes(frames, payload):
    with pytest.raises(CanwardenError, match="give bytes"):
        Monitor(SHIPPED_PATH).feed(0.0, frames[0][1], payload)


@pytest.mark.parametrize("any_source", [True, False])
def test_a_j1939_message_is_taken_by_its_pgn(frames, any_source):
    config = WheelConfig.from_json(shipped().section("wheels"))
    wheels = tuple(replace(spec, key=0x18FE6EFE | EXTENDED_FLAG, any_source=any_source) for spec in config.wheels)
    config = replace(config, wheels=wheels, counters=(), faults=(None,) * 4)
    bundle = replace(shipped(), detectors={"wheels": config.to_json()})
    for can_id, count in ((0x08FE6E0B, len(frames) * any_source), (0x18FE6FFE, 0)):
        sent = [(time_s, can_id | EXTENDED_FLAG, payload) for time_s, _, payload in frames]
        rows = []
        Engine(bundle, Sinks(row=rows.append)).feed_all(sent)
        assert len(rows) == count
