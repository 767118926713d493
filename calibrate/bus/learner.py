"""From clean logs to the `bus` section of a manifest. Logs are taken a stretch at a time, so memory stays flat."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain, islice
from typing import TYPE_CHECKING, Any

import numpy as np

from ...edge.bus import protocols
from ...edge.bus.config import BusConfig, Checksum, MessageRule, SpeedSignal
from ...edge.bus.silence import FAST_PERIOD_S, SHARE_AT_IGNITION
from ...firmware_interface.errors import CanwardenError
from ...firmware_interface.frames import Frame
from .contents import Contents, clustered
from .timing import IdTiming

if TYPE_CHECKING:
    from ...firmware_interface.dbc import Dbc

STRETCH_FRAMES = 100_000  # about a minute of a car's bus
MOST_IDS = 4096
HOLE_S = 2.0  # what a longer silence of the whole bus, or a step of the clock, counts as
LEAST_SHARING = 3  # messages with one checksum, before it is tried on the rest
LEAST_FRAMES = 10  # to know an id's lengths


class Evidence:
    """Of one id."""

    def __init__(self, earlier: MessageRule | None) -> None:
        self.earlier, self.timing, self.contents = earlier, IdTiming(earlier), Contents(earlier)
        self.lengths: Counter[int] = Counter()
        self.length = earlier.lengths[0] if earlier and earlier.lengths else None  # the one that `contents` is for
        self.runs: set[int] = set()  # lengths that came in frames close together
        self.requests: set[bytes] = set()
        self.iso_tp_frames = self.iso_tp_starts = 0

    def add(self, key: int, times_s: np.ndarray, payloads: list[bytes], absences_s: np.ndarray) -> None:
        lengths = Counter(map(len, payloads))
        self.lengths += lengths
        if len(lengths) > 1:
            sizes = np.array(list(map(len, payloads)))
            self.runs |= {length for length in lengths if clustered(sizes == length, 4)}
        period_s = self.timing.add(times_s, absences_s)
        if protocols.may_be_diagnostic(key):
            self._add_requests(key, payloads)
        if self.length is None and lengths:
            self.length = lengths.most_common(1)[0][0]
        if self.length and lengths[self.length]:
            if len(lengths) > 1:
                times_s = times_s[[len(payload) == self.length for payload in payloads]]
                payloads = [payload for payload in payloads if len(payload) == self.length]
            self.contents.add(payloads, np.diff(times_s) < 1.5 * (period_s or 0))

    def _add_requests(self, key: int, payloads: list[bytes]) -> None:
        for payload, count in Counter(payloads).items():
            if message := protocols.iso_tp(key, payload):
                self.iso_tp_frames += count
                self.iso_tp_starts += message[0] > 0 and message[1][0] in protocols.USUAL_SERVICES
                if protocols.changing_request(key, *message):
                    self.requests.add(message[1][:2])

    def is_diagnostic(self, key: int) -> bool:
        """Diagnostic ids get no rule, so that they are checked as diagnostics and may come and go with a dongle."""
        if self.earlier:
            return False
        if protocols.is_standard_diagnostic(key):
            return self.iso_tp_frames >= 0.9 * self.lengths.total()
        return (
            protocols.is_makers_diagnostic(key)
            and self.iso_tp_starts > 0
            and self.iso_tp_frames == self.lengths.total()
        )

    def rule(self) -> MessageRule:
        earlier, frames = self.earlier or MessageRule(), self.lengths.total()
        if not frames:
            return earlier
        # A length that is rare and comes singly is a frame that a bus error cut short.
        lengths = {length for length, count in self.lengths.items() if length in self.runs or count > 0.02 * frames}
        known = earlier.lengths if self.earlier else frames >= LEAST_FRAMES
        lengths = lengths | set(earlier.lengths) if known else set()
        timing: dict[str, Any] = self.timing.fields()
        steady, plain = bool(timing.get("period_s")), lengths == {self.length}
        return MessageRule(
            name=earlier.name,
            frames=earlier.frames + frames,
            lengths=tuple(sorted(lengths)),
            most_changed_bits=self.contents.most_changed_bits if steady and plain else None,
            counter=self.contents.counter if steady and plain else None,
            checksum=self.contents.checksum if plain else None,
            **timing,
        )


class BusLearner:
    """`earlier` is the section of a bundle to add logs to. Its rules are only ever loosened, and its edits are kept."""

    def __init__(self, earlier: Mapping[str, Any] | None = None) -> None:
        try:
            self._config = BusConfig.from_json(earlier) if earlier else BusConfig(messages={})
        except (LookupError, TypeError, ValueError, AttributeError) as error:
            raise CanwardenError(f"the bundle's `bus` section is not valid ({error}); undo the edit") from error
        self._evidence = {key: Evidence(rule) for key, rule in self._config.messages.items()}
        self._names = {address: set(names) for address, names in self._config.address_names.items()}
        self._made = Counter({name: self._config.made.get(name, 0) for name in ("logs", "frames", "seconds")})
        self._heard: set[int] = set()  # in this log
        self._usually_going = 0.0

    @property
    def keys(self) -> frozenset[int]:
        return frozenset(self._evidence)

    def add_log(self, frames: Iterable[Frame]) -> None:
        for _ in self._stretches(iter(frames)):
            pass

    def tap(self, frames: Iterable[Frame]) -> Iterator[Frame]:
        """`add_log`, for a caller who wants the frames too."""
        return chain.from_iterable(self._stretches(iter(frames)))

    def _stretches(self, frames: Iterator[Frame]) -> Iterator[list[Frame]]:
        self._made["logs"] += 1
        self._heard, self._usually_going = set(), 0.0
        stretch = list(islice(frames, STRETCH_FRAMES))
        while stretch:
            # A short end says little by itself, so it joins the stretch before it.
            following = list(islice(frames, STRETCH_FRAMES // 2))
            if len(following) < STRETCH_FRAMES // 2:
                stretch, following = stretch + following, []
            self._learn(stretch)
            yield stretch
            stretch = following
            stretch += islice(frames, STRETCH_FRAMES // 2)

    def _learn(self, frames: list[Frame]) -> None:
        steps_s = np.diff(np.array([frame[0] for frame in frames]), prepend=frames[0][0])
        times_s = np.maximum.accumulate(np.where((steps_s < -0.5) | (steps_s > HOLE_S), HOLE_S, steps_s).cumsum())
        self._made.update(frames=len(frames), seconds=round(times_s[-1]))
        places: dict[int, list[int]] = defaultdict(list)
        for place, frame in enumerate(frames):
            places[frame[1]].append(place)
        if len(places.keys() | self._evidence.keys()) > MOST_IDS:
            raise CanwardenError(
                f"the logs have more than {MOST_IDS:,} ids, the limit; no clean bus has so many, so give logs "
                "with no fuzzing in them, of one bus"
            )
        self._heard |= places.keys()
        idle_s = self._idle_seconds((times_s[own] for own in places.values()), times_s[-1])
        for key in self._heard:
            own_s, payloads = times_s[places[key]], [frames[place][2] for place in places[key]]
            if protocols.is_j1939_service(key):
                if protocols.pdu_format(key) == protocols.ADDRESS_CLAIM and key & 0xFF < protocols.NULL_ADDRESS:
                    self._names.setdefault(key & 0xFF, set()).update(name for name in payloads if len(name) == 8)
                continue
            edges_s = np.concatenate([[0], own_s, times_s[-1:]])
            absences_s = np.diff(edges_s)
            idle = np.searchsorted(idle_s, edges_s[1:] + HOLE_S) > np.searchsorted(idle_s, edges_s[:-1] - HOLE_S - 1)
            if key not in self._evidence:
                self._evidence[key] = Evidence(None)
            self._evidence[key].add(key, own_s, payloads, absences_s[~idle | (absences_s < 1)])

    def _idle_seconds(self, times_by_key: Iterable[np.ndarray], end_s: float) -> np.ndarray:
        """Those in which so many of the fast messages had stopped that the detector takes it for the ignition."""
        seconds = int(end_s)
        going = np.zeros(seconds)
        for times_s in times_by_key:
            going += np.bincount(times_s.astype(int), minlength=seconds)[:seconds] >= 1 / FAST_PERIOD_S
        if seconds:
            self._usually_going = max(self._usually_going, float(np.quantile(going, 0.9)))
        return np.flatnonzero(going < (1 - SHARE_AT_IGNITION) * self._usually_going)

    def _share_checksums(self) -> None:
        """A maker uses one kind of checksum, at the same end of most messages."""
        habits: Counter[tuple[Checksum, bool]] = Counter()
        for evidence in self._evidence.values():
            if (checksum := evidence.contents.checksum) and not checksum.counter and evidence.length:
                from_end = 2 * checksum.byte >= evidence.length
                habits[replace(checksum, byte=checksum.byte - evidence.length * from_end, constants=()), from_end] += 1
        for habit in [habit for habit, count in habits.most_common() if count >= LEAST_SHARING]:
            for evidence in self._evidence.values():
                evidence.contents.borrow(*habit)

    def section(self, dbc: "Dbc | None" = None, speeds: Sequence[SpeedSignal] | None = None) -> dict[str, Any]:
        """With no `speeds`, the earlier ones stay."""
        self._share_checksums()
        diagnostic = {key for key, evidence in self._evidence.items() if evidence.is_diagnostic(key)}
        messages = {key: evidence.rule() for key, evidence in self._evidence.items() if key not in diagnostic}
        if not messages:
            raise CanwardenError(
                "the logs have no broadcast frames to learn from; record the car's own bus with the ignition on, "
                "since an OBD port behind a gateway shows only diagnostics"
            )
        for spec in dbc.signals.values() if dbc else ():
            if spec.key in messages:
                messages[spec.key] = replace(messages[spec.key], name=spec.name.partition(".")[0])
        requests = {(key, start) for key in diagnostic for start in self._evidence[key].requests}
        return replace(
            self._config,
            messages=messages,
            allow_requests=self._config.allow_requests | requests,
            address_names={address: frozenset(names) for address, names in self._names.items()},
            speeds=self._config.speeds if speeds is None else tuple(speeds),
            made=dict(self._made),
        ).to_json()
