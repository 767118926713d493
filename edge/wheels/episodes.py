"""The wheel detector's events: when each begins and ends, whom it names, and in what words."""

from collections.abc import Callable, Sequence

from ..events import Episode, Event
from .arbiter import Arbiter
from .config import ALL_FOUR, CORNERS, WHEELS_IN, WheelConfig
from .turn import TURN_ROLES
from .tyres import Tyres

QUIET_S = 10.0  # trouble that comes back sooner is the same episode


class Episodes:
    def __init__(self, config: WheelConfig, emit: Callable[[Event], object]) -> None:
        self.config = config
        self.attack, self.stale = Episode("attack", "wheels", emit), Episode("stale", "wheels", emit)
        self.sensor, self.tyre = Episode("fault", "wheels", emit), Episode("fault", "wheels", emit)
        self.troubled_s: dict[Episode, float] = {}  # episodes that end after QUIET_S, and when they last had cause
        self.silent = False
        self.back_s = float("-inf")
        self.named = self.forged = 0

    @property
    def open(self) -> bool:
        return bool(self.troubled_s)

    def _start(self, episode: Episode, time_s: float, mask: int, check: str, words: str, *roles: str) -> None:
        specs = [self.config.wheels[wheel] for wheel in WHEELS_IN[mask]] + [self.config.context[r].spec for r in roles]
        names, keys = [spec.name for spec in specs], [spec.key for spec in specs]
        episode.start(time_s, names, f"{check}: {words}", check=check, keys=keys)

    def alarm(self, time_s: float, arbiter: Arbiter, wheels_kph: Sequence[float]) -> None:
        forged, steady, self.forged = arbiter.forged, arbiter.forged == self.forged, arbiter.forged
        if not arbiter.alarm:
            self.attack.end(time_s, "the wheels agree again")
            self.named = 0
            return
        if self.attack.active and not (steady and forged & ~self.named):
            return
        self.named |= forged
        mask, roles = forged or ALL_FOUR, []
        received = ", ".join(f"{wheels_kph[wheel]:.2f}" for wheel in WHEELS_IN[mask])
        words = f"received {received} km/h, expected about {arbiter.recovery.rolled_kph:.2f}"
        if arbiter.alarm == "frames" and arbiter.added_frames:
            check, _, words = arbiter.added_frames[1].partition(": ")
            self._start(self.attack, time_s, forged or arbiter.added_frames[0], check, words)
            return
        if arbiter.alarm == "context" and arbiter.contradicted:
            wanted = TURN_ROLES if arbiter.contradicted == "turn" else ("acceleration",)
            roles = [role for role in wanted if role in arbiter.context][:1]
            name = self.config.context[roles[0]].spec.name
            words = f"received {received} km/h, which agree, but expected the {arbiter.contradicted} that {name} shows"
        self._start(self.attack, time_s, mask, arbiter.alarm, words, *roles)

    def frames_stopped(self, time_s: float, timeout_s: float, period_s: float) -> None:
        self.silent = True
        words = f"received no wheel frame for {timeout_s:.3f} s, expected one every {period_s:.3f} s"
        self._start(self.stale, time_s, ALL_FOUR, "timeout", words)

    def frames_are_back(self, time_s: float, gap_s: float) -> None:
        if self.silent:
            if abs(time_s - gap_s - self.back_s) < QUIET_S:
                self.troubled_s[self.stale] = time_s
            else:
                self.troubled_s.pop(self.stale, None)
                self.stale.end(time_s, f"wheel frames are back after {gap_s:.3f} s")
            self.silent, self.back_s = False, time_s

    def sensors(self, time_s: float, invalid: int) -> None:
        self.troubled_s[self.sensor] = time_s
        if invalid:
            corners = ", ".join(CORNERS[wheel] for wheel in WHEELS_IN[invalid])
            words = (
                f"received a fault flag or an impossible value ({corners}); it looks like a failed or starting sensor"
            )
            self._start(self.sensor, time_s, invalid, "sensor", words)

    def rollers(self, time_s: float, standing: int) -> None:
        self.troubled_s[self.sensor] = time_s
        words = (
            "one axle has not turned on this trip while the other does; it looks like a dynamometer, or dead sensors"
        )
        self._start(self.sensor, time_s, standing, "axle", words)

    def follow(self, time_s: float, tyres: Tyres) -> None:
        if finding := tyres.finding():
            self.troubled_s[self.tyre] = time_s
            self._start(self.tyre, time_s, finding[0], "tyre", finding[1])
        for episode, since_s in list(self.troubled_s.items()):
            if abs(time_s - since_s) > QUIET_S:
                episode.end(time_s, f"it has not come back for {QUIET_S:g} s")
                del self.troubled_s[episode]

    def finish(self, time_s: float) -> None:
        for episode in (self.attack, self.sensor, self.tyre, self.stale):
            episode.end(time_s, "the input ended")
