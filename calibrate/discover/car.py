"""From a recording of a whole bus to a DBC of the car's wheel speeds and motion sensors."""

from collections import defaultdict
from dataclasses import dataclass, replace
from pathlib import Path

from ...edge.wheels.config import WHEELS
from ...firmware_interface.dbc import Dbc, dbc_of, message_of
from ...firmware_interface.frames import key_text
from ..corners import Order, order_by_bumps, order_by_turns
from ..geometry import fit_ratios, fit_stagger
from ..recording import Recording
from ..updates import Updates
from .fields import Message, Scaled, covering, quick_messages
from .scale import TOP_KPH, Ruler, Unsettled, wheel_scale
from .sensors import ROLES, find_sensors
from .wheel_sets import WheelSet, wheel_sets

MAX_TRIED = 8
LEAST_TOP_KPH = 160
WHAT_TO_RECORD = "record a few minutes with a stop, a straight above 30 km/h, and slow, tight turns both ways"


@dataclass(frozen=True)
class FoundCar:
    dbc: Dbc
    unit: str  # where the wheels' scale comes from
    axles: str  # what told the front from the rear
    sides: str  # what named the left


def _corners(updates: Updates) -> tuple[Order, str]:
    if order := order_by_turns(updates):
        return order, "the front wheels outrun the rear in tight turns"
    if order := order_by_bumps(updates):
        return order, "the front wheels meet each bump before the rear"
    # Bumps are matched by distance, so a unit that is far off hides them.
    raise Unsettled("the driving does not show which is which; check the top speed, or record slow, tight turns")


def _database(wheels: list[Scaled], sensors: dict[str, Scaled]) -> Dbc:
    specs = [wheel.spec(f"WHEEL_SPEED_{corner.upper()}", "km/h") for corner, wheel in zip(WHEELS, wheels)]
    specs += [sensor.spec(*ROLES[role][:2]) for role, sensor in sensors.items()]
    by_key = defaultdict(list)
    for spec in specs:
        by_key[spec.key].append(spec)
    comment = "Found from logs by canwarden. Left and right may be the other way round."
    return dbc_of(Path("wheels.dbc"), [message_of(f"ID_{key_text(key)}", own, comment) for key, own in by_key.items()])


def _car(found: WheelSet, messages: list[Message], recording: Recording, ruler: Ruler, mirror: bool) -> FoundCar:
    (gain, zero), unit = wheel_scale(found, messages, recording, ruler)
    updates = Updates(found.updates.times_s, gain * (found.updates.kph - zero))
    updates = updates.where(updates.kph.min(1) >= 0)
    order, axles = _corners(updates)
    wheels = covering([found.fields[column] for column in order], gain, zero, 0, TOP_KPH)
    if wheels[0].shortfall(0, LEAST_TOP_KPH) > 1:
        raise Unsettled(f"they cannot hold 0 to {LEAST_TOP_KPH} km/h; check the unit, and record a faster drive")
    updates = Updates(updates.times_s, updates.kph[:, order])
    updates = updates.scaled(fit_stagger(updates))
    sensors = find_sensors(messages, [wheel.field for wheel in wheels], updates.scaled(fit_ratios(updates) or 1))
    # ISO 8855 counts a turn to the left as positive. Most makers follow it, and most send the left wheel first.
    sides = "the yaw rate's sign" if "yaw" in sensors else "the order in the message"
    if mirror != ("yaw" in sensors and sensors["yaw"].scale < 0):
        wheels = [wheels[column ^ 1] for column in range(4)]
        turning = {role: sensors[role] for role in ("yaw", "steering") if role in sensors}
        sensors |= {role: replace(sensor, scale=-sensor.scale) for role, sensor in turning.items()}
    return FoundCar(_database(wheels, sensors), unit, axles, "--mirror" if mirror else sides)


def find_car(recording: Recording, ruler: Ruler, mirror: bool = False) -> FoundCar:
    """Raises `Unsettled` unless the logs leave no doubt: a wrong pick is worse than none."""
    messages = quick_messages(recording)
    doubts = []
    for found in wheel_sets(messages)[:MAX_TRIED]:
        try:
            return _car(found, messages, recording, ruler, mirror)
        except Unsettled as doubt:
            ids = " and ".join(dict.fromkeys(key_text(field.message.key) for field in found.fields))
            doubts.append(f"four fields of id {ids} may be the wheel speeds, but {doubt}")
    none = f"no four fields move together as wheel speeds do; on the bus of the brakes, {WHAT_TO_RECORD}"
    raise Unsettled(doubts[0] if doubts else none)
