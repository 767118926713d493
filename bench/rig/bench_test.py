"""The bench test: send a drive with known attacks, take a monitor's verdicts from the bus, and judge them."""

import threading
import time
from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from tqdm import tqdm

from ...edge.bundle import Bundle
from ...edge.detector import Row
from ...edge.live.publish import verdict_of
from ...edge.live.service import Service
from ...edge.wheels.config import WheelConfig
from ...firmware_interface.errors import CanwardenError
from ...firmware_interface.frames import Frame
from ...firmware_interface.links.link import LinkRequest, LinkSettings, open_link
from ...firmware_interface.verdict_frame import DEFAULT_KEY, VerdictFrame, source_tag, unpack_verdict
from ..attacks.inject import AnyAttack, inject
from ..attacks.run import Run, Truth, run_attacked
from ..attacks.sources import Source
from ..scoring.score import score_alarm
from .replay import Listener, Played, open_sender, play
from .replay_drive import attack_text

# Each is plain enough that a working monitor must catch it, so a miss points at the installation.
DEFAULT_KINDS = ("offset", "majority", "zero")
LATEST_S = 1.0  # a verdict that takes longer counts as lost


class Wiring(NamedTuple):
    sender: LinkSettings
    monitor: LinkSettings | None = None  # a second adapter, watched by a monitor in this process
    verdicts: LinkSettings | None = None  # where a board publishes, if not on the sender's bus
    verdict_key: int = DEFAULT_KEY
    allow_busy: bool = False


class Limits(NamedTuple):
    lost: int = 0
    latency_ms: float = 50.0  # at the 99th percentile


class Update(NamedTuple):
    """A wheel frame as it was sent. Of wheels in two messages, either may be the one that gets the verdict."""

    time_s: float  # on the drive's clock
    sent_s: float
    tag: int


class Check(NamedTuple):
    name: str
    passed: bool
    detail: str


@dataclass(frozen=True)
class BenchResult:
    checks: list[Check]
    played: Played
    answered: list[tuple[Update, float, VerdictFrame]]  # with when the verdict came
    start_s: float

    @property
    def passed(self) -> bool:
        return all(check.passed for check in self.checks)

    @property
    def latencies_ms(self) -> np.ndarray:
        return np.array([1e3 * (came_s - update.sent_s) for update, came_s, _ in self.answered])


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


def match(
    updates: Sequence[Update], verdicts: Sequence[tuple[float, VerdictFrame]]
) -> list[tuple[Update, float, VerdictFrame]]:
    """Pair each verdict with the earliest unanswered update that has its tag. Both keep their order."""
    waiting: dict[int, deque[int]] = defaultdict(deque)
    for place, update in enumerate(updates):
        waiting[update.tag].append(place)
    pairs, last = [], -1
    for came_s, verdict in verdicts:
        places = waiting[verdict.source_tag]
        while places and (places[0] <= last or updates[places[0]].sent_s < came_s - LATEST_S):
            places.popleft()
        if verdict.state != "stale" and places and updates[places[0]].sent_s <= came_s:
            last = places.popleft()
            pairs.append((updates[last], came_s, verdict))
    return pairs


def _detection_checks(
    result: BenchResult, expected: Run, truths: Sequence[Truth], attacks: Sequence[AnyAttack]
) -> list[Check]:
    times_s = np.array([update.time_s for update, _, _ in result.answered])
    alarm = np.array([verdict.state == "attack" or verdict.signal_alarm for _, _, verdict in result.answered], bool)
    texts, checks = {attack.start_s: attack_text(attack) for attack in attacks}, []
    for truth in truths:
        if score_alarm(expected.times_s, expected.alarm, [truth]).attacks:  # not a lie too small to matter
            score = score_alarm(times_s, alarm, [truth])
            name = f"attack at {truth.label.start_s - result.start_s:.1f} s: {texts[truth.label.start_s]}"
            checks.append(
                Check(name, score.caught > 0, f"caught in {score.mean_delay_ms:.0f} ms" if score.caught else "missed")
            )
    if not checks:
        checks.append(
            Check("attacks", False, "none was large enough to count; give a drive that moves, or another --seed")
        )
    score = score_alarm(times_s, alarm, truths)
    return [
        *checks,
        Check(
            "false alarms", not score.false_alarms, f"{score.false_alarms} in {score.clean_s:.0f} s of clean driving"
        ),
    ]


def _link_checks(result: BenchResult, updates: int, limits: Limits) -> list[Check]:
    lost = max(0, updates - len(result.answered))
    losses = Check(
        "lost frames", lost <= limits.lost, f"{lost} of {updates} updates had no verdict (at most {limits.lost})"
    )
    if not result.answered:
        return [
            losses,
            Check("latency", False, "no verdict came; check the monitor's bundle, --publish and the wiring"),
        ]
    median, high, worst = np.percentile(result.latencies_ms, (50, 99, 100))
    detail = f"median {median:.2f} ms, 99% within {high:.2f} ms (at most {limits.latency_ms:g}), worst {worst:.2f} ms"
    return [losses, Check("latency", bool(high <= limits.latency_ms), detail)]


def _start_monitor(
    stack: ExitStack,
    bundle: Bundle,
    settings: LinkSettings,
    verdicts: list[tuple[float, VerdictFrame]],
    interpreter: str | None,
) -> None:
    def keep(row: Row, source: Frame, signal_alarm: bool) -> None:
        verdicts.append((time.perf_counter(), verdict_of(row, source, signal_alarm)))

    service, stop = Service(bundle, settings, ack=True, interpreter=interpreter, on_verdict=keep), threading.Event()
    thread = threading.Thread(target=service.run, args=(stop,))
    thread.start()
    stack.callback(thread.join)
    stack.callback(stop.set)
    if fault := service.link.fault:
        raise CanwardenError(fault)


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
    if wiring.monitor and wiring.monitor.interface == "slcan" and wiring.monitor.same_channel(wiring.sender):
        raise CanwardenError(
            f"{wiring.sender.channel} cannot both send and watch; give --monitor-channel another adapter"
        )
    wheel_keys = {spec.key for spec in WheelConfig.from_json(bundle.section("wheels")).wheels}
    expected, truths = run_attacked(bundle, source.frames(), attacks, interpreter=interpreter)
    if (np.diff(expected.times_s) < -LATEST_S).any():
        raise CanwardenError(f"{source.name}: its clock steps back; give fewer --seconds, or another log")
    due = deque(expected.times_s.tolist())
    updates: list[Update] = []
    verdicts: list[tuple[float, VerdictFrame]] = []

    def on_send(frame: Frame, sent_s: float) -> None:
        if frame[1] in wheel_keys:
            updates.append(Update(frame[0], sent_s, source_tag(frame)))
        while due and due[0] <= frame[0]:
            due.popleft()
            bar.update()

    with ExitStack() as stack:
        link = stack.enter_context(open_sender(wiring.sender, wiring.verdict_key, wiring.allow_busy, stop, notice))
        sender = reader = stack.enter_context(Listener(link, wiring.verdict_key, not wiring.allow_busy, keep=True))
        if wiring.monitor:
            _start_monitor(stack, bundle, wiring.monitor, verdicts, interpreter)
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
    if not wiring.monitor:
        verdicts = [(came_s, sound[0]) for came_s, payload in reader.verdicts if (sound := unpack_verdict(payload))]
    result = BenchResult([], played, match(updates, verdicts), float(expected.times_s[0]))
    result.checks.extend(
        _detection_checks(result, expected, truths, attacks) + _link_checks(result, len(expected.times_s), limits)
    )
    return result
