"""Keeping to one channel of a log. The same id means different things on different buses."""

from collections import Counter, defaultdict

from .blocks import Block, Notice, Unreadable

_CLEAR_LEAD = 4  # times as many frames


class OneChannel:
    """Passes the frames of the named channel, or else of the one that clearly has the most of what is wanted."""

    def __init__(self, name: str | None, warn: Notice) -> None:
        self.name, self.named, self.warn = name, name is not None, warn
        self.frames: Counter[str] = Counter()
        self.keys: defaultdict[str, set[int]] = defaultdict(set)
        self.told = False

    def keep(self, block: Block) -> Block:
        """`block` holds wanted frames only."""
        channels = block.channels.tolist()
        if not channels or not channels[0]:
            return block
        if channels.count(channels[0]) == len(channels) and self.name in (None, channels[0]):
            self.name = channels[0]
            self.frames[self.name] += len(channels)
            self.keys[self.name].update(block.keys.tolist())
            return block
        self.frames.update(channels)
        for channel, key in set(zip(channels, block.keys.tolist())):
            self.keys[channel].add(key)
        if not self.named:
            self._choose()
        return block.where(block.channels == self.name)

    def _choose(self) -> None:
        name = self.name = self.name or max(self.frames, key=lambda name: (len(self.keys[name]), self.frames[name]))
        for rival in self.frames.keys() - {name}:
            more_keys = len(self.keys[name]) - len(self.keys[rival])
            if more_keys < 0 or (more_keys == 0 and self.frames[name] < _CLEAR_LEAD * self.frames[rival]):
                raise Unreadable(f"the frames are on several channels ({self._names()}); choose one with --channel")
        if not self.told:
            self.told = True
            self.warn(f"the frames are on several channels ({self._names()}); only {name} is read (see --channel)")

    def _names(self) -> str:
        return ", ".join(ascii(name)[1:-1] for name in sorted(self.frames)[:8])

    def finish(self) -> None:
        if self.frames and self.name not in self.frames:
            raise Unreadable(f"the frames are not on channel {self.name}; give --channel one of {self._names()}")
