"""Seeded simulated drives, as arrays and as CAN frames."""

import heapq
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np

from ...firmware_interface.frames import Frame
from ...firmware_interface.signals import SignalSpec
from .chassis import Chassis
from .motion import STEP_S, Motion, plan_motion, smooth, wander
from .sensors import Sensors, sample_wheels
from .wheels import wheel_speeds_kph

DBC_PATH = Path(__file__).parent / "data" / "simulated.dbc"
SPLIT_DBC_PATH = DBC_PATH.with_name("simulated-split.dbc")
WHEEL_SIGNALS = tuple(f"WHEEL_SPEEDS.WHEEL_SPEED_{wheel}" for wheel in ("FL", "FR", "RL", "RR"))
START_S = 1_700_000_000.0
CONTEXT_PERIOD_S = 0.02
BRAKING_MPS2 = -0.7  # more than the engine and the air take off
STEERING_RATIO = 15


@cache
def _specs(dbc_path: Path) -> dict[str, SignalSpec]:
    from ...firmware_interface.dbc import load_dbc

    return load_dbc(dbc_path).signals


def _message(dbc_path: Path, name: str, times_s: np.ndarray, signals: dict[str, np.ndarray]) -> Iterator[Frame]:
    words = np.zeros(len(times_s), "<u8")
    for signal, values in signals.items():
        spec = _specs(dbc_path)[f"{name}.{signal}"]
        raws = np.rint((values - spec.offset) / spec.scale).clip(*spec.raw_range).astype(np.int64)
        words |= (raws & (1 << spec.bits) - 1).astype("<u8") << np.uint64(spec.start_bit)
    packed = words.tobytes()
    return ((float(time_s), spec.key, packed[8 * at : 8 * at + 8]) for at, time_s in enumerate(times_s))


@dataclass(frozen=True)
class Drive:
    """The arrays have one entry for each update of the four wheels."""

    seed: int
    chassis: Chassis
    sensors: Sensors
    motion: Motion
    numbers: np.ndarray  # of the frames as sent; lost ones leave holes
    times_s: np.ndarray
    wheels_kph: np.ndarray
    speed_kph: np.ndarray  # the truth
    braking: np.ndarray

    @property
    def dbc_path(self) -> Path:
        return SPLIT_DBC_PATH if self.sensors.split else DBC_PATH

    def frames(self, context: bool = True) -> Iterator[Frame]:
        """The whole bus, or only the wheels, in order of time."""
        return heapq.merge(*self._wheel_messages(), *(self._context_messages() if context else ()))

    def _wheel_messages(self) -> Iterator[Iterator[Frame]]:
        layout = [("WHEEL_SPEEDS", range(4), 0.0)]
        if self.sensors.split:
            layout = [("WHEEL_SPEEDS_FRONT", range(2), 0.00025), ("WHEEL_SPEEDS_REAR", range(2, 4), 0.0)]
        for name, wheels, early_s in layout:
            signals = {WHEEL_SIGNALS[wheel].partition(".")[2]: self.wheels_kph[:, wheel] for wheel in wheels}
            yield _message(self.dbc_path, name, self.times_s - early_s, signals | {"COUNTER": self.numbers % 16})

    def _context_messages(self) -> Iterator[Iterator[Frame]]:
        rng, motion = np.random.default_rng([self.seed, 1]), self.motion
        speed_mps, pull_mps2 = motion.speed_mps, motion.acceleration_mps2
        yaw_rps = motion.curvature_per_m * speed_mps * motion.direction
        lateral_mps2 = motion.curvature_per_m * speed_mps**2
        steer_rad = np.arctan(motion.curvature_per_m * self.chassis.wheelbase_m) + 0.003 * lateral_mps2
        hill_mps2 = 0.25 * wander(rng, motion.times_s, 20)
        throttle = (14 * (pull_mps2 + hill_mps2 + 0.15) + 0.012 * speed_mps**2).clip(0, 100)
        gear = np.digitize(smooth(speed_mps, 1.0), (5, 11, 17, 24))
        engine_rpm = smooth(np.maximum(speed_mps * np.take((480, 270, 180, 130, 95), gear), 780 + 12 * throttle), 0.3)
        # For each signal: its values and its noise.
        messages: dict[str, dict[str, tuple[np.ndarray, float]]] = {
            "BRAKE": {
                "BRAKE_PRESSED": (pull_mps2 < BRAKING_MPS2, 0),
                "BRAKE_PRESSURE": ((-9 * pull_mps2 - 6).clip(0), 0),
            },
            "STEERING": {"STEERING_ANGLE": (np.degrees(steer_rad) * STEERING_RATIO, 0.05)},
            "INERTIAL": {
                "YAW_RATE": (np.degrees(yaw_rps) + rng.normal(0, 0.2), 0.15),
                "LONG_ACCEL": (pull_mps2 * motion.direction + hill_mps2, 0.08),
                "LAT_ACCEL": (lateral_mps2, 0.1),
            },
            "ENGINE": {
                "ENGINE_SPEED": (engine_rpm, 6),
                "THROTTLE": (throttle, 0),
                "ENGINE_TORQUE": (smooth(2.6 * throttle - 0.004 * engine_rpm, 0.2), 0.6),
            },
        }
        for order, (name, signals) in enumerate(messages.items(), 1):
            times_s = np.arange(order * 0.003, self.times_s[-1] - START_S, CONTEXT_PERIOD_S)
            steps = (times_s / STEP_S).astype(int)
            sampled = {signal: rng.normal(values[steps], noise) for signal, (values, noise) in signals.items()}
            yield _message(self.dbc_path, name, (START_S + times_s).round(6), sampled)


def simulate_drive(
    seed: int,
    seconds: float,
    scenario: str = "mixed",
    chassis: Chassis | None = None,
    sensors: Sensors | None = None,
) -> Drive:
    """A drive of the default car, unless `chassis` or `sensors` say otherwise."""
    rng = np.random.default_rng(seed)
    chassis, sensors = chassis or Chassis(), sensors or Sensors()
    motion = plan_motion(rng, seconds, scenario, chassis.tightest_radius_m)
    numbers, times_s, wheels_kph = sample_wheels(rng, sensors, wheel_speeds_kph(rng, motion, chassis), seconds)
    steps = np.rint(numbers / sensors.rate_hz / STEP_S).astype(int)
    speed_kph, braking = 3.6 * motion.speed_mps[steps], motion.acceleration_mps2[steps] < BRAKING_MPS2
    return Drive(seed, chassis, sensors, motion, numbers, START_S + times_s, wheels_kph, speed_kph, braking)


def random_car(seed: int) -> tuple[Chassis, Sensors]:
    rng = np.random.default_rng([seed, 2])
    return Chassis.draw(rng), Sensors.draw(rng)
