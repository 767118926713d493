"""Sending frames onto a bus at their true pace, and only onto a bus that is not a car's."""

import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import NamedTuple

from tqdm import tqdm

from ...edge.detector import ignore
from ...firmware_interface.errors import CanwardenError
from ...firmware_interface.frames import Frame, key_text
from ...firmware_interface.links.link import CannotListenOnly, Link, LinkRequest, LinkSettings, open_link
from ...firmware_interface.verdict_frame import unpack_verdict
from ..attacks.inject import AnyAttack, inject
from ..attacks.sources import Source
from .record_probe import LISTEN_S, listen
from .replay_drive import attack_text

LONGEST_GAP_S = 10.0  # a longer one, or a step back, is a break in the recording and is not waited out
LONGEST_BURST_S = 0.1
RETRY_S, RETRIES = 0.0005, 6000  # for room in the transmit queue
OVERRIDE = "if you are sure that it is not, pass --allow-busy-bus"


class Played(NamedTuple):
    frames: int
    seconds: float
    worst_lag_s: float


def _refuse_strangers(name: str, frames: Iterable[Frame], verdict_key: int) -> None:
    keys = sorted({key for _, key, payload in frames if not (key == verdict_key and unpack_verdict(payload))})
    if keys:
        ids = ", ".join(map(key_text, keys[:5]))
        raise CanwardenError(f"{name} carries other traffic (ids {ids}), so it may be a car's bus; {OVERRIDE}")


def _check_quiet(link: Link, verdict_key: int, stop: threading.Event) -> None:
    _refuse_strangers(link.name, listen(link, LISTEN_S, stop), verdict_key)
    if link.counts["remote_frames"] or link.counts["error_frames"]:
        raise CanwardenError(
            f"{link.name} carries remote or error frames, so it may be a car's bus at another bit rate; {OVERRIDE}"
        )


class Listener:
    """Reads a link in a thread. It keeps the verdict frames with their arrival, and stops at anyone else's frame."""

    def __init__(self, link: Link, verdict_key: int, guard: bool, keep: bool = False) -> None:
        self.link, self._verdict_key, self._guard, self._keep = link, verdict_key, guard, keep
        self.verdicts: list[tuple[float, bytes]] = []  # on the performance counter
        self.own_keys: set[int] = set()  # some interfaces echo what is sent
        self.error: CanwardenError | None = None
        self._done = threading.Event()
        self._thread = threading.Thread(target=self._listen, daemon=True)

    def _listen(self) -> None:
        try:
            while not self._done.is_set():
                frames, now_s = self.link.read(0.02), time.perf_counter()
                if self._keep:
                    self.verdicts += [(now_s, payload) for _, key, payload in frames if key == self._verdict_key]
                if self._guard:
                    strange = (frame for frame in frames if frame[1] not in self.own_keys)
                    _refuse_strangers(self.link.name, strange, self._verdict_key)
        except CanwardenError as error:
            self.error = error

    def __enter__(self) -> "Listener":
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._done.set()
        self._thread.join()


def open_sender(
    settings: LinkSettings, verdict_key: int, allow_busy: bool, stop: threading.Event, notice: Callable[[str], object]
) -> Link:
    """A link to send on, once the bus has shown nothing but the monitor's verdicts."""
    checked = allow_busy
    # Where it costs only reopening, listen without even acknowledging.
    if not checked and settings.interface not in ("socketcan", "virtual"):
        with suppress(CannotListenOnly), open_link(LinkRequest(settings=settings)) as link:
            _check_quiet(link, verdict_key, stop)
            checked = True
    link = open_link(LinkRequest(settings=settings, mode="transmit", keys=[verdict_key], notice=notice))
    try:
        if not checked:
            _check_quiet(link, verdict_key, stop)
    except CanwardenError:
        link.close()
        raise
    return link


def _send(link: Link, key: int, payload: bytes) -> None:
    for _ in range(RETRIES):
        if link.send(key, payload):
            return
        time.sleep(RETRY_S)
    raise CanwardenError(
        f"{link.name}: the transmit queue stays full, so nobody acknowledges; check the wiring and the bit rate, "
        "and start a lone monitor with --ack"
    )


def play(
    listener: Listener,
    frames: Iterable[Frame],
    stop: threading.Event,
    on_send: Callable[[Frame, float], object] = ignore,
) -> Played:
    """Send on the listener's link. `on_send` gets each frame and the performance counter just before it goes."""
    started_s = due_s = time.perf_counter()
    count, worst_lag_s, last_s = 0, 0.0, None
    for frame in frames:
        time_s, key, payload = frame
        if last_s is None:  # reading the first frame may have taken a while
            started_s = due_s = time.perf_counter()
            last_s = time_s
        # A logger's slight disorder is no break.
        if not -1 < time_s - last_s <= LONGEST_GAP_S:
            last_s = time_s
        elif time_s > last_s:
            due_s, last_s = due_s + time_s - last_s, time_s
        while (wait_s := due_s - time.perf_counter()) > 0 and not stop.is_set():
            time.sleep(min(wait_s, 0.1))
        if -wait_s > LONGEST_BURST_S:  # catching up in one burst would look like an attack
            due_s -= wait_s
        if listener.error:
            raise listener.error
        if stop.is_set():
            break
        listener.own_keys.add(key)
        on_send(frame, time.perf_counter())
        _send(listener.link, key, payload)
        count, worst_lag_s = count + 1, max(worst_lag_s, -wait_s)
    played = Played(count, time.perf_counter() - started_s, worst_lag_s)
    time.sleep(0.05)  # closing the link would discard what the adapter has not sent yet
    return played


def replay(
    settings: LinkSettings,
    source: Source,
    attacks: Sequence[AnyAttack],
    verdict_key: int,
    allow_busy: bool,
    stop: threading.Event,
    notice: Callable[[str], object],
) -> Played:
    """Send a drive once, and say when each attack begins."""
    coming = deque(attacks)

    def announce(frame: Frame, _: float) -> None:
        bar.update()
        while coming and frame[0] >= coming[0].start_s:
            attack = coming.popleft()
            with bar.external_write_mode():
                notice(f"{time.time():.3f} {attack_text(attack)} for {attack.end_s - attack.start_s:.1f} s")

    with (
        open_sender(settings, verdict_key, allow_busy, stop, notice) as link,
        Listener(link, verdict_key, guard=not allow_busy) as listener,
        tqdm(desc="sending", unit=" frames", disable=None, leave=False) as bar,
    ):
        return play(listener, inject(source.frames(), attacks), stop, announce)
