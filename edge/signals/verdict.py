"""From each tick's scores to attack episodes that name the forged signal."""

from collections.abc import Iterable, Sequence

import numpy as np

from ..detector import Sinks
from ..events import Episode
from .envelope import BREACHES
from .features import MOST_CAUTION
from .memory import LieMemory
from .scorer import SignalScorer

HOLD_S = 0.5  # the alarm ends after this long with no cause
RELEASE_MARGIN = 2.0  # once on, it stays on until every score is this far under its threshold
DOUBT_MARGIN = 1.5  # a second signal is named if its score is this close to the highest
JOINING_TICKS = 25  # a signal that leads this long joins an episode that is under way
UNFAMILIAR_TICKS = 50


class Accuser:
    def __init__(self, scorer: SignalScorer, sinks: Sinks) -> None:
        self.episode = Episode("attack", "signals", sinks.event)
        self._scorer, self._config, self._sinks = scorer, scorer.config, sinks
        self._thresholds, self._names = np.array(scorer.config.thresholds), scorer.config.names
        self._memory = LieMemory()
        self._lead = (0, 0)  # the signal with the highest score, and for how many ticks
        self._remembered_ticks = 0  # for which the memory has kept the alarm on, with no score over its threshold
        self._unfamiliar_ticks: int | None = None if scorer.needs_every_input else 0  # None: nothing more to say
        self.began_s = self.quiet_from_s = 0.0

    def margins(self) -> list[float]:
        """Each signal's score less its threshold. The published model has one score for all."""
        margins = (self._scorer.scores - self._thresholds).tolist()
        return margins * (len(self._names) // len(margins))

    def accuse(self, time_s: float, names: Sequence[str], reason: str, keys: Iterable[int] = ()) -> None:
        """`reason` begins with the name of the check, and a colon."""
        if not self.episode.active:
            self.began_s = time_s
        self.episode.start(time_s, names, reason, check=reason.partition(":")[0], keys=keys)
        self.quiet_from_s = time_s + HOLD_S

    def end(self, time_s: float, reason: str) -> None:
        self.episode.end(time_s, reason)
        self._memory.forget()

    def judge(self, time_s: float, raws: Sequence[float]) -> None:
        scorer, margins = self._scorer, self.margins()
        if self._sinks.scores:
            self._sinks.scores(time_s, "signals", margins)
        worst = max(margins)
        if self._config.is_paper:
            if worst > 0:
                self.accuse(time_s, (), f"published LSTM: logit {worst:.2f}, expected under 0; it names no signal")
        elif self.episode.active:
            remembered = self._memory.goes_on(scorer.recent, scorer.reading.errors[0], scorer.judged)
            if remembered or worst > -RELEASE_MARGIN:
                self.quiet_from_s = time_s + HOLD_S
            is_old = self._remembered_ticks * self._config.tick_s > HOLD_S
            if worst > 0 and is_old and self._names[margins.index(worst)] not in self.episode.signals:
                # An alarm that only the memory keeps on must not hide a new lie. The memory goes on.
                self.episode.end(time_s, "the alarm goes on, for another signal")
                self._begin(time_s, margins, raws)
            elif worst > 0:
                self._follow_lead(time_s, margins.index(worst))
            self._remembered_ticks = 0 if worst > 0 or not remembered else self._remembered_ticks + 1
        elif worst > 0:
            self._begin(time_s, margins, raws)
        elif self._unfamiliar_ticks is not None and scorer.judging:
            self._mention_unfamiliar(self._unfamiliar_ticks)

    def _name(self, time_s: float, signals: Sequence[int], reason: str) -> None:
        specs = [self._config.signals[signal] for signal in signals]
        self.accuse(time_s, [spec.name for spec in specs], reason, [spec.key for spec in specs])
        scorer = self._scorer
        self._memory.remember(signals[0], scorer.recent, scorer.reading.errors[0], reason.startswith("envelope"))

    def _begin(self, time_s: float, margins: list[float], raws: Sequence[float]) -> None:
        first, *others = sorted(range(len(margins)), key=margins.__getitem__, reverse=True)
        spec, scorer = self._config.signals[first], self._scorer
        reason = f"model: {spec.name} does not fit the other signals and its own past"
        if scorer.broken is not None and scorer.broken[:, first].any():
            reason = f"envelope: {spec.name} {BREACHES[scorer.broken[:, first].argmax()]}"
        reason += f"; received {raws[first] * spec.scale + spec.offset:.5g}"
        if scorer.judged[first]:
            reason += f", expected about {scorer.expected(first):.4g}"
        doubts = [other for other in others[:1] if margins[other] > max(margins[first] - DOUBT_MARGIN, 0)]
        self._name(time_s, [first, *doubts], f"{reason} {spec.unit}".rstrip())
        self._lead, self._remembered_ticks = (first, JOINING_TICKS), 0

    def _follow_lead(self, time_s: float, first: int) -> None:
        self._lead = (first, self._lead[1] + 1 if first == self._lead[0] else 1)
        if self._lead[1] == JOINING_TICKS and self._names[first] not in self.episode.signals:
            self._name(time_s, [first], "")

    def _mention_unfamiliar(self, ticks: int) -> None:
        """One liar leaves the others familiar. Only other driving makes every signal's witnesses strange at once."""
        self._unfamiliar_ticks = ticks + 1 if self._scorer.reading.caution.min() > MOST_CAUTION / 2 else 0
        if self._unfamiliar_ticks == UNFAMILIAR_TICKS:
            self._unfamiliar_ticks = None
            self._sinks.notice(
                "This driving is unlike any that the signals detector was trained on. While it is, only larger lies "
                "raise the alarm. If it is clean, add it with `canwarden train signals LOG --extend --out BUNDLE`."
            )
