"""Finding a message's rolling counter and checksum in its payloads, and dropping them if later frames disagree."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from ...edge.bus.config import Checksum, CounterField, MessageRule, PayloadField
from ...edge.checksums import CRCS, FOLDS
from ..counters import find_cycle

LEAST_COUNTS = 30
LEAST_PAYLOADS = 40  # different ones: a wrong kind fits so many by chance only if few bytes vary
MOST_PAYLOADS = 200
LEAST_VARYING_BYTES = 3
LEAST_BORROWED_VALUES = 4
SEARCHED_FRAMES = 1200
STRIDE = 3  # an alarm takes five wrong frames, so a check of every third meets any such run
_BITS_SET = np.array([byte.bit_count() for byte in range(256)], np.uint8)


def clustered(wrong: np.ndarray, within: int) -> bool:
    """Whether wrong frames come close together. One by itself is a bus error."""
    return bool((np.diff(np.flatnonzero(wrong)) <= within).any())


def _values(field: PayloadField, table: np.ndarray) -> np.ndarray:
    return (table[:, field.byte] & field.mask).astype(int) >> field.low_bit


def _overlap(field: PayloadField, counter: CounterField | None) -> bool:
    return bool(counter and counter.byte == field.byte and counter.mask & field.mask)


def _holds(counter: CounterField, table: np.ndarray, on_time: np.ndarray) -> bool:
    values = _values(counter, table) - counter.lowest
    in_cycle = (values >= 0) & (values < counter.modulus)
    wrong = (np.diff(values) % counter.modulus != counter.step) & in_cycle[1:] & in_cycle[:-1] & on_time
    at = np.flatnonzero(wrong)  # a damaged frame makes two in a row
    return len(at) <= 0.01 * len(wrong) + 2 and not (at[2:] - at[:-2] <= 8).any()


def _counters(table: np.ndarray, on_time: np.ndarray) -> Iterator[CounterField]:
    """From each bit that nearly always flips, the widest field that counts."""
    flips = (table[1:] ^ table[:-1])[on_time]
    for byte in range(table.shape[1]):
        covered = 0
        for low_bit in range(8):
            if covered >> low_bit & 1 or np.mean(flips[:, byte] >> low_bit & 1) < 0.6:
                continue
            for bits in range(8 - low_bit, 0, -1):
                field = PayloadField(byte=byte, low_bit=low_bit, bits=bits)
                # Less the rare values, which are damage or "invalid"
                values = _values(field, table)
                common = np.bincount(values)[values] * 4 * (1 << bits) >= len(values)
                cycle = (
                    find_cycle(values[common], on_time[common[1:]][-common.sum() + 1 :]) if common.sum() > 1 else None
                )
                if cycle and cycle.lowest <= 1 and 2 * cycle.modulus > 1 << bits and cycle.shares[cycle.step] > 0.97:
                    covered |= field.mask
                    yield CounterField(**vars(field), lowest=cycle.lowest, modulus=cycle.modulus, step=cycle.step)
                    break


def _places(table: np.ndarray, counter: CounterField | None) -> Iterator[Checksum]:
    """Each kind at each place that varies enough. A sum fits at any of its terms, so the likeliest comes first."""
    length = table.shape[1]
    fields = [
        PayloadField(byte=byte, low_bit=low, bits=bits)
        for bits, low in ((8, 0), (4, 0), (4, 4))
        for byte in range(length)
    ]
    likelihoods = {}
    for field in fields:
        values = _values(field, table)
        if len(np.unique(values)) > field.bits and not _overlap(field, counter):
            at_an_end = field.byte in (0, length - 1)
            likelihoods[field] = (field.bits, np.mean(np.diff(values) != 0) + 0.15 * at_an_end, field.byte)
    for field in sorted(likelihoods, key=likelihoods.__getitem__, reverse=True):
        for kind in FOLDS:
            if field.bits == 4 or "bytes" in kind:
                yield Checksum(**vars(field), kind=kind)
        for kind, (bits, _) in CRCS.items():
            if field.bits == 8 and field.byte + bits // 8 <= length:
                yield Checksum(byte=field.byte, low_bit=0, bits=bits, kind=kind)
                if counter and counter.modulus == 1 << counter.bits <= 16:
                    keyed_by = PayloadField(byte=counter.byte, low_bit=counter.low_bit, bits=counter.bits)
                    yield Checksum(byte=field.byte, low_bit=0, bits=bits, kind=kind, counter=keyed_by)


def _fitted(checksum: Checksum, payloads: Sequence[bytes]) -> Checksum | None:
    """The checksum with its constants, if all the payloads but a damaged one or two agree on them."""
    folds: list[list[int]] = [[] for _ in range(1 << checksum.counter.bits if checksum.counter else 1)]
    odd = 0
    for payload in payloads:
        group = folds[checksum.counter.read(payload) if checksum.counter else 0]
        fold = checksum.fold(payload)
        odd += bool(group) and fold not in group
        if odd > len(payloads) // 100 + 1:
            return None
        group.append(fold)
    if not all(folds):
        return None
    constants = tuple(max(group, key=group.count) for group in folds)
    wrong = sum(len(group) - group.count(constant) for group, constant in zip(folds, constants))
    return replace(checksum, constants=constants) if wrong <= len(payloads) // 100 + 1 else None


def _only_copies(varying: np.ndarray) -> bool:
    """A signal that is sent twice, or with its complement, cancels in a sum and passes for a checksum."""
    for column in range(varying.shape[1]):
        one, others = varying[:, column : column + 1], np.delete(varying, column, axis=1)
        if not any((np.ptp(mix, axis=0) == 0).any() for mix in (one ^ others, one + others, one - others)):
            return False
    return True


class Contents:
    """What the stretches of log so far say of one id's payloads."""

    def __init__(self, earlier: MessageRule | None) -> None:
        self.most_changed_bits = earlier.most_changed_bits if earlier else 0
        self.checksum = earlier.checksum if earlier else None
        self._counters = None if earlier is None else [earlier.counter] if earlier.counter else []
        self._searching = earlier is None  # for the checksum
        self._payloads: dict[bytes, None] = {}

    @property
    def counter(self) -> CounterField | None:
        if not self._counters:
            return None
        best = max(self._counters, key=lambda counter: (counter.step == 1, counter.bits))
        rivals = sum(counter.step == 1 and counter.bits > 1 for counter in self._counters)
        return replace(best, sure=best.sure and best.step == 1 and best.bits > 1 and rivals == 1)

    def add(self, payloads: Sequence[bytes], on_time: np.ndarray) -> None:
        """`payloads` have one length. `on_time` says of each but the first that no frame was lost before it."""
        table = np.frombuffer(b"".join(payloads), np.uint8).reshape(len(payloads), -1)
        if self.most_changed_bits is not None and len(table) > 1:
            changed = _BITS_SET[table[1:] ^ table[:-1]].sum(1)
            self.most_changed_bits = max(self.most_changed_bits, int(np.quantile(changed, 0.995)))
        if self._counters is None and on_time[: SEARCHED_FRAMES - 1].sum() >= LEAST_COUNTS:
            self._counters = list(_counters(table[:SEARCHED_FRAMES], on_time[: SEARCHED_FRAMES - 1]))
        if self._counters:
            self._counters = [counter for counter in self._counters if _holds(counter, table, on_time)]
        if self._searching:
            self._search(payloads)
        if self.checksum:
            sample = payloads[::STRIDE]
            wrong = {payload for payload in set(sample) if not self.checksum.fits(payload)}
            if wrong and clustered(np.array([payload in wrong for payload in sample]), 2):
                self.checksum = None

    def borrow(self, checksum: Checksum, from_end: bool) -> None:
        """Payloads that vary too little to tell their checksum can still confirm the one that other messages have."""
        payloads = list(self._payloads)
        if self.checksum or not payloads:
            return
        place = replace(checksum, byte=checksum.byte + len(payloads[0]) * from_end)
        counter = self.counter
        if not 0 <= place.byte <= len(payloads[0]) - (place.bits + 7) // 8 or _overlap(place, counter):
            return
        folds = set(map(place.fold, payloads))
        if len(folds) == 1 and len(set(map(place.read, payloads))) >= LEAST_BORROWED_VALUES:
            self.checksum = replace(place, constants=tuple(folds))

    def _search(self, payloads: Sequence[bytes]) -> None:
        different = list(self._payloads | dict.fromkeys(payloads))
        different = different[:: len(different) // MOST_PAYLOADS + 1]
        self._payloads = dict.fromkeys(different)
        table = np.frombuffer(b"".join(different), np.uint8).reshape(len(different), -1)
        varying = table[:, np.ptp(table, axis=0) > 0]
        if len(different) < LEAST_PAYLOADS or varying.shape[1] < LEAST_VARYING_BYTES or _only_copies(varying):
            return
        self.checksum = next(filter(None, (_fitted(each, different) for each in _places(table, self.counter))), None)
        self._searching, self._payloads = False, {}
