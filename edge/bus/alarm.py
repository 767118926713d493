"""One episode for one attack, however many ids and checks it touches, and a limit on how many episodes there are."""

from collections.abc import Callable, Iterable, Sequence

from ..events import Episode, Event

HOLD_S = 1.0  # the alarm ends after this long with no cause
MOST_IDS = 32  # named in an event
# An attacker who comes and goes must not fill a disk: past a first run of episodes, each lasts at least this long.
EPISODE_RUN, EPISODE_EVERY_S = 20, 5.0


class Alarm:
    def __init__(self, emit: Callable[[Event], object]) -> None:
        self._episode = Episode("attack", "bus", emit)
        self._keys: set[int] = set()
        self._checks: dict[str, None] = {}
        self.active = False
        self._until_s = 0.0
        self._paid_until_s = float("-inf")

    def sound(
        self,
        time_s: float,
        check: str,
        keys: Iterable[int],
        reason: str,
        signals: Sequence[str] = (),
        period_s: float = 0,
    ) -> None:
        """`period_s` is how long it may take for the cause to show again, if the attack is on one slow message."""
        if not self.active:
            self._keys, self._checks, self.active, self._until_s = set(), {}, True, time_s
            self._paid_until_s = max(self._paid_until_s, time_s) + EPISODE_EVERY_S
        room = MOST_IDS - len(self._keys)
        new = [key for key in keys if key not in self._keys][:room] if room else []
        if new or signals or check not in self._checks:
            self._keys.update(new)
            self._checks[check] = None
            self._episode.start(time_s, signals, f"{check.replace('_', ' ')}: {reason}", check=check, keys=new)
        hold_s = HOLD_S + (period_s if len(self._keys) == 1 else 0)
        self._until_s = max(self._until_s, time_s + hold_s, self._paid_until_s - EPISODE_RUN * EPISODE_EVERY_S)

    def review(self, time_s: float) -> None:
        if self.active and time_s >= self._until_s:
            self.end(self._until_s, "the bus is as it was learnt again")

    def end(self, time_s: float, reason: str) -> None:
        if self.active:
            self.active = False
            self._episode.end(time_s, f"{reason}; checks that failed: {', '.join(self._checks)}")

    def step_clock(self, by_s: float) -> None:
        """An episode and the limit on episodes outlive a step of the clock."""
        self._until_s += by_s
        self._paid_until_s += by_s
