"""The bench test: send a drive with known attacks, take a monitor's verdicts from the bus, and judge them."""

import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from tqdm import tqdm

from ...edge.bundle import Bundle
from ...edge.detector import Row, Sinks
from ...edge.engine import Engine
from ...edge.events import Event
from ...edge.live.publish import verdict_of
from ...edge.live.service import Service
from ...firmware_interface.errors import CanwardenError
from ...firmware_interface.frames import Frame
from ...firmware_interface.links.link import LinkRequest, LinkSettings, open_link
from ...firmware_interface.verdict_frame import DEFAULT_KEY, VerdictFrame, source_tag, unpack_verdict
from ..attacks.inject import AnyAttack, inject
from ..attacks.run import run_attacked
from ..attacks.sources import Source
from ..series import held
from .bench_test_checks import LATEST_S, BenchResult, Limits, Update, detection_checks, frames_check, link_checks, match
from .replay import Listener, open_sender, play


class Wiring(NamedTuple):
    sender: LinkSettings
    monitor: LinkSettings | None = None  # a second adapter, watched by a monitor in this process
    verdicts: LinkSettings | None = None  # where a board publishes, if not on the sender's bus
    verdict_key: int = DEFAULT_KEY
    allow_busy: bool = False


def choose_wiring(
    sender: LinkSettings,
    monitor_channel: str | None,
    verdict_channel: str | None,
    interface: str | None,
    bitrate: int | None,
) -> Wiring:
    """`interface` and `bitrate` are the second adapter's."""
    if verdict_channel:
        return Wiring(sender, verdicts=sender.sibling(interface, verdict_channel, bitrate or sender.bitrate))
    if monitor_channel:
        monitor = sender.sibling(interface, monitor_channel, bitrate or sender.bitrate)
        return Wiring(sender, replace(monitor, data_bitrate=sender.data_bitrate))
    return Wiring(sender, sender if sender.interface == "virtual" else None)  # no board can reach a virtual bus


class _Monitor:
    """A monitor in this process. It notes on the performance counter each verdict, and each change of its alarm."""

    def __init__(self, stack: ExitStack, bundle: Bundle, settings: LinkSettings, interpreter: str | None) -> None:
        self.verdicts: list[tuple[float, VerdictFrame]] = []
        self.open_alarms = [(-np.inf, 0)]
        self.service = Service(
            bundle, settings, ack=True, interpreter=interpreter, on_verdict=self._on_verdict, on_event=self._on_event
        )
        thread = threading.Thread(target=self.service.run, args=(stop := threading.Event(),))
        thread.start()
        stack.callback(thread.join)
        stack.callback(stop.set)
        if fault := self.service.link.fault:
            raise CanwardenError(fault)

    def _on_verdict(self, row: Row, source: Frame, other_alarm: bool) -> None:
        self.verdicts.append((time.perf_counter(), verdict_of(row, source, other_alarm)))

    def _on_event(self, event: Event) -> None:
        if event.kind == "attack":
            change = 1 if event.event == "start" else -1
            self.open_alarms.append((time.perf_counter(), self.open_alarms[-1][1] + change))


def _check_wiring(wiring: Wiring, engine: Engine) -> None:
    if wiring.monitor and wiring.monitor.interface == "slcan" and wiring.monitor.same_channel(wiring.sender):
        raise CanwardenError(
            f"{wiring.sender.channel} cannot both send and watch; give --monitor-channel another adapter"
        )
    if not wiring.monitor and not engine.gives_speed:
        raise CanwardenError(
            f"{engine.bundle.path}: it has no wheels detector, so a board publishes no verdicts; "
            "run the monitor here with --monitor-channel, or use `canwarden replay` and read the board's events"
        )


def run_bench(
    bundle: Bundle,
    source: Source,
    attacks: Sequence[AnyAttack],
    wiring: Wiring,
    limits: Limits,
    stop: threading.Event,
    notice: Callable[[str], object],
    interpreter: str | None = None,
) -> BenchResult:
    engine = Engine(bundle, Sinks(), interpreter)
    _check_wiring(wiring, engine)
    keys = engine.detectors[engine.main].keys
    expected, truths = run_attacked(bundle, source.frames(), attacks, interpreter=interpreter, scores=True)
    if not len(steps_s := expected.scores[engine.main][0]):
        raise engine.no_frames_error(source.name)
    if (np.diff(steps_s) < -LATEST_S).any():
        raise CanwardenError(f"{source.name}: its clock steps back; give fewer --seconds, or another log")
    due, updates, monitor = deque(steps_s.tolist()), list[Update](), None

    def on_send(frame: Frame, sent_s: float) -> None:
        if frame[1] in keys:
            updates.append(Update(frame[0], sent_s, source_tag(frame)))
        while due and due[0] <= frame[0]:
            due.popleft()
            bar.update()

    with ExitStack() as stack:
        link = stack.enter_context(open_sender(wiring.sender, wiring.verdict_key, wiring.allow_busy, stop, notice))
        sender = reader = stack.enter_context(Listener(link, wiring.verdict_key, not wiring.allow_busy, keep=True))
        if wiring.monitor:
            monitor = _Monitor(stack, bundle, wiring.monitor, interpreter)
        elif wiring.verdicts and not wiring.verdicts.same_channel(wiring.sender):
            request = LinkRequest(settings=wiring.verdicts, mode="ack", keys=[wiring.verdict_key], notice=notice)
            link = stack.enter_context(open_link(request))
            reader = stack.enter_context(Listener(link, wiring.verdict_key, guard=False, keep=True))
        bar = stack.enter_context(tqdm(desc="sending", total=len(due), unit=" updates", disable=None, leave=False))
        played = play(sender, inject(source.frames(), attacks), stop, on_send)
        if stop.wait(LATEST_S):
            raise CanwardenError("the bench test was stopped before its end, so there is no result")
        if reader.error:
            raise reader.error
    published = [(came_s, sound[0]) for came_s, payload in reader.verdicts if (sound := unpack_verdict(payload))]
    answered = match(updates, monitor.verdicts if monitor else published)
    if monitor and not engine.gives_speed:
        times_s, sent_s, _ = np.array(updates).T
        changes_s, states = np.array(monitor.open_alarms).T
        times_s, alarm = np.maximum.accumulate(times_s), held((changes_s, states), sent_s) > 0
    else:
        times_s = np.array([update.time_s for update, _, _ in answered])
        alarm = np.array([verdict.state == "attack" or verdict.signal_alarm for _, _, verdict in answered], bool)
    result = BenchResult([], played, answered, float(steps_s[0]), times_s, alarm, limits)
    result.checks.extend(detection_checks(result, truths, attacks))
    if monitor and not engine.gives_speed:
        result.checks.append(frames_check(result, monitor.service.counts["frames"]))
    else:
        result.checks.extend(link_checks(result, len(expected.times_s)))
    return result
