"""The monitor on a live bus: frames go to the engine, and its verdicts to files, the log and the publisher."""

import gc
import shlex
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack

from ...firmware_interface.frames import EXTENDED_FLAG, Frame, key_text
from ...firmware_interface.links.keeper import KeptLink
from ...firmware_interface.links.link import LinkRequest, LinkSettings, Mode
from ...firmware_interface.signals import compile_decoder
from ..bundle import Bundle
from ..detector import Row, Sinks, ignore
from ..engine import Engine
from ..events import Episode, Event
from .clips import Clips
from .destinations import Destinations, OutputOptions
from .health import Tally, follow
from .loop import LiveLoop
from .publish import Publisher, PublishOptions

UNFED_S = 5.0
ODD_FRAMES = {
    "remote_frames": "remote frames are on the bus; they carry no data and are only counted",
    "fd_frames": "CAN FD frames are on the bus; they are read like any other",
    "skipped_frames": "some wheel frames are too short, or have another multiplexer value; those are skipped",
    "lookalike_frames": "a watched id is also in use as an id of the other length (11 or 29 bits); that one is ignored",
}


def favour_latency() -> None:
    """For a process that does nothing else: keep its other threads and the collector from delaying a verdict."""
    sys.setswitchinterval(0.0005)
    gc.freeze()


class Service(LiveLoop):
    def __init__(
        self,
        bundle: Bundle,
        settings: LinkSettings,
        *,
        ack: bool = False,
        outputs: OutputOptions | None = None,
        publish: PublishOptions | None = None,
        interpreter: str | None = None,
        log: Callable[[str], object] = ignore,
        on_verdict: Callable[[Row, Frame, bool], object] | None = None,
        on_event: Callable[[Event], object] = ignore,
    ) -> None:
        """`on_verdict` is given each row, the frame that completed it, and whether another detector's alarm is on.

        `on_event` is given the detectors' events, on the steady clock.
        """
        if publish:
            publish.check(bundle, settings)
        self._notice, self._on_verdict, self._tell_event = log, on_verdict, on_event
        outputs = outputs or OutputOptions()
        on_scores = self._on_scores if "scores" in outputs.streams else None
        sinks = Sinks(row=self._on_row, event=self._on_event, notice=self._say, scores=on_scores)
        self.engine = Engine(bundle, sinks, interpreter)
        shared = bool(publish and publish.link.same_channel(settings))
        mode: Mode = "transmit" if shared else "ack" if ack else "listen"
        with ExitStack() as undo:
            link = KeptLink(LinkRequest(settings=settings, mode=mode, keys=self.engine.urgent_keys, notice=self._say))
            undo.callback(link.close)
            self.publisher = None
            if publish:
                request = LinkRequest(settings=publish.link, mode="transmit", notice=self._say)
                self.publisher = Publisher(publish, link if shared else KeptLink(request))
                undo.callback(self.publisher.link.close)
            super().__init__(link, Destinations(outputs, self.engine, log))
            undo.pop_all()
        self._notice = self.destinations.log
        self._clips = self.destinations.folder and Clips(settings.log_name, self.destinations.folder.put)
        self._guarded = self.engine.guarded_keys
        urgent = self.engine.urgent_keys
        self._lookalikes = {key ^ EXTENDED_FLAG for key in urgent} - urgent
        self._own_key = publish.key if publish else None
        self._noted = urgent | self._lookalikes | ({publish.key} if publish else set())
        self._wheel_decoders: dict[int, list[Callable[[bytes], object]]] = {}
        for spec in self.engine.detectors[self.engine.main].specs if self.engine.gives_speed else ():
            self._wheel_decoders.setdefault(spec.key, []).append(compile_decoder([spec]))
        self._budget_s = bundle.latency_budget_us / 1e6
        self.tallies["late"] = Tally(
            "overrun", "latency", self.emit, f"updates later than {bundle.latency_budget_us:g} us"
        )
        self.tallies["unsent"] = Tally("overrun", "publish", self.emit, "verdicts lost to a full transmit queue")
        self._publish_episode = Episode("link", "publish", self.emit)
        self._untold, self._told_unfed = dict(ODD_FRAMES), False
        self._open = {(kind, name): 0 for kind in ("attack", "stale") for name in self.engine.detectors}
        self._frame: Frame = (0.0, 0, b"")
        self._arrived_s, self._other_alarm = 0.0, False
        self.row: Row | None = None
        self.alarms: dict[str, Event] = {}  # by detector, the start of the alarm that is on
        self.latency_s = 0.0

    def _say(self, text: str) -> None:
        self._notice(text)

    @property
    def alarmed(self) -> bool:
        return any(self._open["attack", name] for name in self.engine.detectors)

    def take(self, frames: list[Frame]) -> None:
        # What to add to a frame's time to get its arrival on the performance counter. An adapter's own clock says
        # only how long a frame waited for the newest of its batch.
        now_s = time.time() - self.clock.shift_s if self.link.host_clock else frames[-1][0]
        to_arrival_s = time.perf_counter() - min(max(now_s, frames[-1][0]), self.clock.latest_possible())
        engine, noted, start = self.engine, self._noted, 0
        for at, frame in enumerate(frames):
            time_s, key, payload = frame
            if key not in noted:
                continue
            if engine.keys is None and at > start:
                engine.feed_all(frames[start:at])
            start = at + 1
            if key == self._own_key and self.publisher and self.publisher.heard_on_watched_bus(payload):
                continue
            self._frame, self._arrived_s = frame, time_s + to_arrival_s
            engine.feed(time_s, key, payload)
            if key in self._lookalikes:
                self.counts["lookalike_frames"] += 1
            elif key in self._guarded:
                self._count_update(key, payload, time.perf_counter() - self._arrived_s)
        if engine.keys is None:
            engine.feed_all(frames[start:])
            if not engine.urgent_keys:  # with only the bus detector, a batch of frames is an update
                self._count_batch(frames, to_arrival_s)
        if self._clips:
            self._clips.add(frames, self.clock.shift_s)

    def _count_batch(self, frames: list[Frame], to_arrival_s: float) -> None:
        if any(key in self._guarded for _, key, _ in frames):
            self.counts["updates"] += 1
            self.latency_s = time.perf_counter() - frames[-1][0] - to_arrival_s

    def _count_update(self, key: int, payload: bytes, latency_s: float) -> None:
        if key in self._wheel_decoders and not any(decode(payload) for decode in self._wheel_decoders[key]):
            self.counts["skipped_frames"] += 1
            return
        self.counts["updates"] += 1
        self.latency_s = latency_s
        if latency_s > self._budget_s:
            self.counts["late"] += 1
        if latency_s > self.health.worst_latency_s:
            self.health.worst_latency_s = latency_s

    def _on_row(self, row: Row) -> None:
        if self.publisher:
            self.publisher.on_row(row, self._frame, time.perf_counter() - self._arrived_s)
        if self._on_verdict:
            self._on_verdict(row, self._frame, self._other_alarm)
        before, self.row = self.row, row
        if before and before[3] is not None:
            self.health.amounts["distance_km"] += abs(before[3]) * min(row[0] - before[0], 1.0) / 3600
        shift_s = self.clock.shift_s
        self.destinations.row((row[0] + shift_s, *row[1:]) if shift_s else row)

    def _on_scores(self, time_s: float, detector: str, scores: Sequence[float]) -> None:
        self.destinations.outputs.scores(time_s + self.clock.shift_s, detector, scores)

    def _on_event(self, event: Event) -> None:
        self._tell_event(event)
        starts = event.event == "start"
        if event.kind == "attack" and starts:
            self.alarms[event.detector] = event
        elif event.kind == "attack":
            self.alarms.pop(event.detector, None)
        if (event.kind, event.detector) in self._open:
            self._open[event.kind, event.detector] += 1 if starts else -1
        self._other_alarm = any(
            self._open["attack", name] for name, each in self.engine.detectors.items() if not each.gives_speed
        )
        if self.publisher:
            self.publisher.signal_alarm = self._other_alarm
        if event.kind == "attack" and starts:
            self.counts["alarms"] += 1
            self.emit(event, **{"clip": self._clips.alarm(event.time)} if self._clips else {})
        else:
            self.emit(event)

    def idle(self, now_s: float) -> None:
        self.engine.poll(self.time_s)
        if self.publisher:
            self.publisher.beat(now_s)

    def tick(self) -> None:
        if publisher := self.publisher:
            if publisher.link is not self.link:
                publisher.link.read(0)  # nothing there is for us, but it must not pile up, and it may show a fault
                publisher.link.check()
            self.counts["unsent"] = publisher.unsent
            follow(self._publish_episode, self.time_s, publisher.fault)
        super().tick()
        if self._clips:
            self._clips.flush()
        for name in [name for name in self._untold if self.counts[name]]:
            self._say(self._untold.pop(name))
        fed = self.row is not None if self.engine.gives_speed else self.counts["updates"] > 0
        if not fed and not self._told_unfed and self.health.amounts["seconds"] > UNFED_S and not self.link.fault:
            self._told_unfed = True
            check = (
                "that this is the bundle's car and bus" if self.counts["frames"] else "the ignition and the bit rate"
            )
            ids = ", ".join(map(key_text, sorted(self._guarded)[:12]))
            self._say(f"no frame with id {ids} has come yet; check {check}")
        self.watching = fed and not self._open["stale", self.engine.main]

    def finish(self) -> None:
        self.engine.finish()
        if self.publisher:
            self.publisher.send_stale()
            self._publish_episode.end(self.time_s, "the monitor has stopped")
            if self.publisher.link is not self.link:
                self.publisher.link.close()
        super().finish()

    def opening_line(self) -> str:
        settings = self.link.request.settings
        how = "listen-only" if self.link.request.mode == "listen" else "acknowledging"
        parts = [f"watching {settings.interface} {settings.channel} ({how}) with {' and '.join(self.engine.detectors)}"]
        if self.destinations.folder:
            parts.append(f"writing {self.destinations.folder.destination.name}")
        if self.publisher:
            parts.append(f"publishing id {key_text(self.publisher.options.key)} on {self.publisher.link.name}")
        return ", ".join(parts)

    def closing_line(self) -> str:
        amounts, counts, folder = self.health.amounts, self.counts, self.destinations.folder
        step = (
            f"canwarden report {shlex.quote(folder.destination.name)}"
            if folder
            else "pass --out to keep trips and clips"
        )
        return (
            f"watched {amounts['watched_s']:.0f} of {amounts['seconds']:.0f} s and {amounts['distance_km']:.2f} km: "
            f"{counts['alarms']} alarms, {counts['frames']} frames, {counts['dropped']} lost, "
            f"{counts['late']} of {counts['updates']} updates late\nNext: {step}"
        )
