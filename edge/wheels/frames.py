"""From wheel frames to updates of four speeds, and the checks that need frames rather than speeds."""

from collections.abc import Callable
from typing import Any

from ...firmware_interface.signals import SignalSpec, compile_decoder
from ..detector import Handler, chained
from ..frame_checks import RATE_SLACK, CountingRule, Strikes, frames_ahead
from .config import ALL_FOUR, Counter, WheelConfig

# (time_s, mask of wheels whose sensor reports a fault, fl, fr, rl, rr in km/h as received)
Update = Callable[[float, int, float, float, float, float], object]

RATE_LIMIT = 1.6  # of the usual rate: above what a lossy logger hides, below a forged frame for each true one
BURST_S = 0.4  # a driver may hold back frames for this long and then deliver them at once
SURPLUS_FRAMES = 8
REPEATED_COUNTS = 3  # one damaged frame makes two
DOUBLED_S = 0.001  # a gateway or a logger that doubles a frame does so at once


def _invalid_raws(spec: SignalSpec, kph_per_unit: float, highest_kph: float) -> set[int]:
    top = spec.raw_range[1]
    beyond = (raw for raw in (top, top - 1) if (raw * spec.scale + spec.offset) * kph_per_unit > highest_kph + 1e-6)
    return {*spec.invalid_raws, *beyond}


class WheelMessage:
    """One message that carries wheels, and the signs that frames are being added to it."""

    def __init__(self, config: WheelConfig, key: int, wheels: list[int]) -> None:
        self.wheels, self.places = wheels, [(wheel, place) for place, wheel in enumerate(wheels)]
        self.mask = sum(1 << wheel for wheel in wheels)
        self.counter: Counter | None = next((one for one in config.counters if one.spec.key == key), None)
        self.counting = CountingRule(self.counter.modulus, [self.counter.step]) if self.counter else None
        self.lead_s = 0.0  # the usual time since the wheel frame before
        self.frames = 0
        self.surplus = float("-inf")
        self.last_count: int | None = None
        self.repeats = Strikes(REPEATED_COUNTS)

    def count(self, value: int) -> None:
        """A skipped count is a lost frame. A count that stands still or steps back means a second sender."""
        if self.last_count is not None and self.counting:
            self.repeats.add(self.counting.broken(self.last_count, value))
        self.last_count = value

    def added_frames(self, elapsed_s: float, period_s: float | None) -> str | None:
        """Why frames seem to have been added since the last call, if they do."""
        frames, self.frames = self.frames, 0
        if period_s:
            # The period is taken as shorter than it is, to allow RATE_LIMIT in place of the usual slack.
            surplus = frames_ahead(
                self.surplus, elapsed_s, period_s * RATE_SLACK / RATE_LIMIT, frames, BURST_S / period_s
            )
            self.surplus = min(surplus, SURPLUS_FRAMES + 4)
            if self.surplus > SURPLUS_FRAMES:
                return f"rate: received over {RATE_LIMIT / period_s:.0f} frames a second, expected {1 / period_s:.0f}"
        if self.repeats.too_many and self.counter:
            return f"counter: received {self.last_count} again or out of turn, expected steps of {self.counter.step}"
        return None


class WheelFrames:
    def __init__(self, config: WheelConfig, update: Update, probe: Callable[[str, Any], Any]) -> None:
        self.config, self.update = config, update
        groups: dict[tuple[int, tuple[int, ...]], list[int]] = {}
        for wheel, spec in enumerate(config.wheels):
            groups.setdefault((spec.key, spec.multiplexer_raws), []).append(wheel)
        self.messages = [WheelMessage(config, key, wheels) for (key, _), wheels in groups.items()]
        self.raws, self.faults = [0] * 4, 0
        self.handlers: dict[int, Handler] = {}
        for (key, _), message in zip(groups, self.messages):
            self.handlers[key] = chained(self.handlers.get(key), self._handler(message, probe))
        self.arrived, self.last_s = 0, 0.0

    def added(self, elapsed_s: float, period_s: float | None) -> tuple[int, str] | None:
        """The wheels of a message to which frames seem to have been added since the last call, and why."""
        added = None
        for message in self.messages:
            if reason := message.added_frames(elapsed_s, period_s):
                added = (message.mask, reason)
        return added

    def _handler(self, message: WheelMessage, probe: Callable[[str, Any], Any]) -> Handler:
        config, update, wheels, gather = self.config, self.update, message.wheels, self._gather
        flagged = [(wheel, fault) for wheel in wheels if (fault := config.faults[wheel])]
        specs = [config.wheels[wheel] for wheel in wheels] + [fault for _, fault in flagged]
        specs += [message.counter.spec] if message.counter else []
        decode = probe("decode", compile_decoder(specs))
        counted, whole, flags = bool(message.counter), len(wheels) == 4, slice(len(wheels), len(wheels) + len(flagged))
        no_faults = (0,) * len(flagged)
        s_fl, s_fr, s_rl, s_rr = (spec.scale * config.kph_per_unit for spec in config.wheels)
        o_fl, o_fr, o_rl, o_rr = (spec.offset * config.kph_per_unit for spec in config.wheels)
        invalid = [_invalid_raws(config.wheels[w], config.kph_per_unit, config.valid_range(w)[1]) for w in range(4)]
        all_valid = frozenset().union(*invalid).isdisjoint
        last_s, last_payload = 0.0, b""

        def handle(time_s: float, payload: bytes) -> None:
            nonlocal last_s, last_payload
            if payload == last_payload and abs(time_s - last_s) < DOUBLED_S:
                last_payload = b""  # a third copy counts
                return
            last_s, last_payload = time_s, payload
            raws = decode(payload)
            if raws is None:
                return
            message.frames += 1
            faults = 0
            if counted:
                message.count(raws[-1])
            if flagged and raws[flags] != no_faults:
                faults = sum(1 << wheel for (wheel, _), flag in zip(flagged, raws[flags]) if flag)
            if whole:
                fl, fr, rl, rr = raws = raws[:4]
            elif gather(time_s, message, raws, faults):
                fl, fr, rl, rr = raws = self.raws
                faults = self.faults
            else:
                return
            if not all_valid(raws):
                faults |= sum(1 << wheel for wheel in range(4) if raws[wheel] in invalid[wheel])
            update(time_s, faults, fl * s_fl + o_fl, fr * s_fr + o_fr, rl * s_rl + o_rl, rr * s_rr + o_rr)

        return handle

    def _gather(self, time_s: float, message: WheelMessage, raws: tuple[int, ...], faults: int) -> bool:
        """Wheels in several messages make one update, closed by the message that follows the others most closely."""
        lead_s, self.last_s = time_s - self.last_s, time_s
        if 0 <= lead_s < 0.25:
            message.lead_s += 0.1 * (lead_s - message.lead_s)
        else:
            self.arrived = 0
        for wheel, place in message.places:
            self.raws[wheel] = raws[place]
        self.faults = self.faults & ~message.mask | faults
        self.arrived |= message.mask
        if self.arrived != ALL_FOUR:
            return False
        for other in self.messages:
            if message.lead_s > 3 * other.lead_s + 0.0003:
                return False
        self.arrived = 0
        return True
