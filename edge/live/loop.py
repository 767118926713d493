"""What `run` and `record` share: read a link until told to stop, and account for every second and every fault."""

import threading

from ...firmware_interface.frames import Frame
from ...firmware_interface.links.clock import SteadyClock, uptime_s
from ...firmware_interface.links.keeper import KeptLink
from ..events import Episode, Event
from ..trips import SECONDS
from .destinations import Destinations
from .health import Health, Tally, follow
from .notify import Watchdog, notify

WAIT_S = 0.01  # for a frame; also the most by which `stale` is noticed late
TICK_S = 0.1
# By the name of the link's count: the event's kind and detector, and what is counted.
TALLIES = {
    "dropped": ("overrun", "receive", "frames lost to a full receive queue"),
    "error_frames": ("link", "errors", "error frames (wrong bit rate, wiring or termination?)"),
    "junk": ("link", "serial", "damaged lines from the adapter"),
}


class LiveLoop:
    """A subclass supplies `take` and the two lines. Times are on the steady clock until they are written."""

    def __init__(self, link: KeptLink, destinations: Destinations) -> None:
        self.link, self.destinations, self.counts = link, destinations, link.counts
        self.clock = SteadyClock(self._on_clock_step)
        self.health = Health(self.counts, uptime_s())
        self.time_s = self.clock.at(uptime_s())
        self.watching = True
        self._tick_s = 0.0
        self._link_episode = Episode("link", "link", self.emit)
        self.tallies = {name: Tally(kind, source, self.emit, what) for name, (kind, source, what) in TALLIES.items()}  # type: ignore[arg-type]
        self._write_tallies = {name: Tally("overrun", name, self.emit, "writes lost") for name in destinations.writers}

    def take(self, frames: list[Frame]) -> None:
        raise NotImplementedError

    def opening_line(self) -> str:
        raise NotImplementedError

    def closing_line(self) -> str:
        raise NotImplementedError

    def idle(self, now_s: float) -> None:
        """Every frame up to `time_s` has been taken."""

    def tick(self) -> None:
        self.link.check()
        follow(self._link_episode, self.time_s, self.link.fault)
        for name, tally in self.tallies.items():
            tally.update(self.time_s, self.counts[name])
        for name, writer in self.destinations.writers.items():
            self._write_tallies[name].update(self.time_s, writer.failures, writer.cause)

    def finish(self) -> None:
        self._link_episode.end(self.time_s, "the monitor has stopped")
        for tally in (*self.tallies.values(), *self._write_tallies.values()):
            tally.end(self.time_s)

    def emit(self, event: Event, **extra: str) -> None:
        self._tick_s = 0.0  # the rows that go with an event are written at once
        ago_s = max(0.0, self.clock.at(uptime_s()) - event.time)
        self.destinations.event(event._replace(time=event.time + self.clock.shift_s), ago_s, **extra)

    def _on_clock_step(self, step_s: float) -> None:
        episode = Episode("link", "clock", self.emit)
        episode.start(self.time_s, (), f"the frames' clock jumped by {step_s:+.3f} s")
        episode.end(self.time_s, "watching goes on across the jump")

    def run(self, stop: threading.Event, seconds: float | None = None) -> None:
        """Work until `stop` is set or `seconds` have passed, then close the link and the outputs."""
        link, clock, watchdog = self.link, self.clock, Watchdog()
        end_s, last = uptime_s() + (seconds or float("inf")), False
        self.destinations.log(self.opening_line())
        notify("READY=1")
        try:
            while not last:
                last = stop.is_set() or uptime_s() >= end_s  # one more read takes in what has arrived by now
                earliest_s = link.drained_s
                frames = link.read(WAIT_S)
                now_s = uptime_s()
                if frames:
                    self.counts["frames"] += len(frames)
                    for run in clock.runs(frames, earliest_s, now_s, link.host_clock):
                        self.take(run)
                # Not the time now: after a stall, the frames of the meantime are still waiting in the queue.
                self.time_s = clock.at(link.drained_s)
                self.idle(now_s)
                if now_s >= self._tick_s or last:
                    self._tick_s = now_s + TICK_S
                    self.tick()
                    self.health.tick(now_s, bool(link.fault), self.watching)
                    self.destinations.flush(self.health, self.time_s + clock.shift_s)
                    watchdog.feed(now_s, link.fault or SECONDS[self.health.spending])
            notify("STOPPING=1")
            self.finish()
            self.destinations.flush(self.health, self.time_s + clock.shift_s, final=True)
            self.destinations.log(self.closing_line())
        finally:
            link.close()
            self.destinations.close()
