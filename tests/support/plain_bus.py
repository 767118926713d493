"""A small made-up bus: eleven steady messages, of which one has a counter and a checksum, and one sent on change."""

import random

STEADY = {0x110: 0.01, 0x220: 0.02} | dict.fromkeys(range(0x330, 0x339), 0.05)  # key: period in seconds
PROTECTED, ON_CHANGE = 0x220, 0x440


def plain_bus(seconds, seed=0, start_s=1000.0):
    rng, frames = random.Random(seed), []
    for key, period_s in STEADY.items():
        for number in range(round(seconds / period_s)):
            body = rng.randbytes(6) + bytes([number % 16 if key == PROTECTED else 0])
            last = sum(body) % 256 if key == PROTECTED else 0
            frames.append((round(start_s + number * period_s + key * 1e-6, 6), key, body + bytes([last])))
    frames += [(round(start_s + rng.uniform(0, seconds), 6), ON_CHANGE, b"\1") for _ in range(int(seconds))]
    return sorted(frames)
