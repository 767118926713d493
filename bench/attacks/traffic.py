"""What an attacker learns by listening to a whole bus: which ids are in use, and which come steadily."""

import math
from collections import Counter
from collections.abc import Iterable
from itertools import groupby, islice
from typing import NamedTuple

from ...firmware_interface.frames import Frame

LEAST_STEADY_HZ = 5
STEADY_SPREAD = 0.1  # of the count per second; a message that is sent on change varies more
MOST_IDS = 4096  # with the next, keeps memory flat on any log
MOST_FRAMES_A_SECOND = 50_000


class Sample(NamedTuple):
    """One frame of a message."""

    key: int
    payload: bytes


class Traffic(NamedTuple):
    stretches: list[tuple[float, float]]  # (begin_s, end_s) of unbroken traffic, in rising order
    keys: frozenset[int]
    steady: list[Sample]


def survey_traffic(frames: Iterable[Frame]) -> Traffic:
    stretches: list[list[float]] = []
    payloads: dict[int, bytes] = {}
    sums, squares, seconds = Counter[int](), Counter[int](), 0
    pending, last_second = Counter[int](), -math.inf
    for second, group in groupby(frames, lambda frame: frame[0] // 1):
        times_s, keys, data = zip(*islice(group, MOST_FRAMES_A_SECOND))
        if len(payloads) < MOST_IDS:
            payloads.update(zip(keys, data))
        if second > last_second + 1:
            stretches.append([times_s[0], times_s[-1]])
            pending = Counter()
        elif second > last_second:
            # A second is counted once the next has begun, because a stretch's first and last are not whole.
            stretches[-1][1], seconds = times_s[-1], seconds + bool(pending)
            sums.update(pending)
            squares.update({key: count**2 for key, count in pending.items()})
            pending = Counter(filter(payloads.__contains__, keys))
        elif second >= last_second - 1 and pending:  # frames logged a little out of order
            pending.update(filter(payloads.__contains__, keys))
        last_second = max(last_second, second)

    def is_steady(key: int) -> bool:
        mean = sums[key] / seconds
        return mean >= LEAST_STEADY_HZ and squares[key] / seconds - mean**2 <= (STEADY_SPREAD * mean) ** 2

    steady = [Sample(key, payloads[key]) for key in sorted(sums) if payloads[key] and is_steady(key)]
    return Traffic([(begin_s, end_s) for begin_s, end_s in stretches], frozenset(payloads), steady)
