"""The car's own speed signals, held to the speed that the wheel detector recovers."""

from collections import deque
from collections.abc import Mapping, Sequence

from ...firmware_interface.signals import compile_decoder
from ..detector import Row
from ..frame_checks import Strikes
from .alarm import Alarm
from .config import SpeedSignal
from .message import MessageWatch

LAG_S = 1.5  # a speedometer is damped, and may be sent only twice a second
SHARE = 0.05  # of the speed: a speedometer's error is not one ratio over its whole scale
FRESH_S = 0.25
REVERSING_KPH = 15.0  # many speed signals read zero in reverse and at a crawl
WRONG_FRAMES = 4


class Speeds:
    def __init__(self, signals: Sequence[SpeedSignal], messages: Mapping[int, MessageWatch], alarm: Alarm) -> None:
        self._watches = [
            (signal, messages[signal.spec.key], compile_decoder([signal.spec]), Strikes(WRONG_FRAMES, forgiven=0.5))
            for signal in signals
            if signal.spec.key in messages
        ]
        self._alarm = alarm
        self._ranges: deque[tuple[float, float, float]] = deque()  # time, and the least and most km/h
        self._reviewed_s = 0.0

    def review(self, time_s: float, row: Row | None) -> None:
        ranges, since_s, self._reviewed_s = self._ranges, self._reviewed_s, time_s
        if not self._watches or row is None or row[3] is None or row[1] == "warmup" or abs(time_s - row[0]) > FRESH_S:
            ranges.clear()
            return
        # The car may work its speed out from a wheel that spins or lies. That is for the wheel detector to judge.
        speeds = [abs(kph) for kph in row[3:] if kph is not None]
        ranges.append((time_s, min(speeds), max(speeds)))
        if time_s - ranges[0][0] < LAG_S:
            return
        ranges.popleft()
        low, high = min(kph for _, kph, _ in ranges), max(kph for _, _, kph in ranges)
        for signal, message, decode, strikes in self._watches:
            spec = signal.spec
            raws = decode(message.payload) if message.last_s >= since_s else None
            if raws is None or raws[0] in spec.invalid_raws:
                continue
            kph = abs(raws[0] * spec.scale + spec.offset) * signal.kph_per_unit
            # The top raw values mean "this fast or faster", or "not available" at start-up and with a failed sensor.
            at_top = raws[0] >= spec.raw_range[1] - 1 and (kph < high or low < REVERSING_KPH or row[2])
            if at_top or (not kph and low < REVERSING_KPH):
                continue
            if strikes.add(
                not (1 - SHARE) * low - signal.tolerance_kph <= kph <= (1 + SHARE) * high + signal.tolerance_kph
            ):
                reason = f"{spec.name} says {kph:.1f} km/h, and the wheels say {abs(row[3]):.1f}"
                self._alarm.sound(time_s, "speed", (spec.key,), reason, (spec.name,), message.rule.period_s or 0)
