"""The physics that need not run at every update: following the car, and the checks that need no network.

It is cut into jobs, which take turns, so that no one update bears the whole cost.
"""

from collections.abc import Callable, Sequence

from .config import ALL_FOUR, WheelConfig
from .context import Context
from .envelope import Envelope
from .recovery import Recovery
from .tether import Tether
from .trust import Trust
from .turn import believed_lateral_kph

# (time_s, logits, the wheels in km/h, the mask of those left out, the last good speed in km/h)
Job = Callable[[float, Sequence[int], Sequence[float], int, float], None]


def spread(jobs: Sequence[Job], updates: int) -> list[Sequence[Job]]:
    """The jobs for each of so many updates, in order and as evenly as they go. The last job is in the last."""
    return [
        [job for at, job in enumerate(jobs) if ((at + 1) * updates - 1) // len(jobs) == turn] for turn in range(updates)
    ]


class Review:
    def __init__(self, config: WheelConfig, context: Context, trust: Trust, recovery: Recovery) -> None:
        self.context, self.trust, self.recovery = context, trust, recovery
        yaw_error_kph = config.context["yaw"].error if "yaw" in config.context else 0
        self.envelope = Envelope(config.wheelbase_per_track, yaw_error_kph)
        self.tether = Tether(recovery.driven)
        self.step_s = self.age_s = 0.0
        self.sensed: dict[str, float] = {}
        self.jobs: list[Job] = [self._follow_car, self._follow_spin]
        if trust.physics:
            self.jobs += [self._check_envelope, self._check_tether]

    def _follow_car(self, time_s: float, _: Sequence[int], now: Sequence[float], mask: int, speed_kph: float) -> None:
        if self.context.readings:
            self.sensed = self.context.read(time_s, self.age_s)
        if mask != ALL_FOUR:
            self.recovery.track(self.step_s, mask, now, speed_kph, self.sensed)

    def _follow_spin(self, _: float, __: Sequence[int], now: Sequence[float], mask: int, speed_kph: float) -> None:
        if mask != ALL_FOUR:
            self.recovery.follow_spin(self.step_s, mask, now)

    def _check_envelope(
        self, _: float, logits: Sequence[int], now: Sequence[float], mask: int, speed_kph: float
    ) -> None:
        if mask == ALL_FOUR:
            return
        trust, tether = self.trust, self.tether
        envelope, sensed, acceleration = self.envelope, self.sensed, self.recovery.acceleration_kph_per_s
        breach = envelope.check(self.step_s, now, speed_kph, acceleration, sensed.get("yaw"), trust.alarm)
        if tether.breach and not breach and trust.alarm and self._together(speed_kph):
            tether.breach = None
        if breach or tether.breach or trust.breach:
            trust.set_breach(breach or tether.breach, logits)
        if "acceleration" in sensed and (
            creep_kph := envelope.creep(self.step_s, speed_kph, acceleration, sensed["acceleration"])
        ):
            trust.hold_all_four(creep_kph)

    def _check_tether(self, _: float, logits: Sequence[int], now: Sequence[float], mask: int, speed_kph: float) -> None:
        if mask == ALL_FOUR:
            return
        if self.trust.alarm:
            self.tether.rest(now)
        elif breach := self.tether.check(self.step_s, now, self.recovery.expected_kph(now, speed_kph, self.sensed)):
            self.trust.set_breach(breach, logits)

    def _together(self, speed_kph: float) -> bool:
        envelope = self.envelope
        off_side_kph = envelope.side_kph - believed_lateral_kph(envelope.side_kph, self.sensed, speed_kph)
        apart_kph = abs(envelope.twist_kph) + abs(envelope.axle_kph) + abs(off_side_kph)
        return apart_kph < 1.5 + 0.01 * speed_kph + envelope.slip_kph

    def restart(self) -> None:
        """The wheels have new ratios."""
        self.envelope.restart()
        self.tether.breach = self.trust.breach = None
