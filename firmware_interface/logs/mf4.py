"""ASAM MF4 files by asammdf: logs of the raw bus, and tables of decoded signals."""

import gc
import logging
import sys
from collections.abc import Iterator
from contextlib import redirect_stdout
from importlib.util import find_spec
from typing import Any

import numpy as np

from ..frames import EXTENDED_FLAG
from .blocks import MAX_EXTENDED_ID, MAX_STANDARD_ID, Block, Keys, Notice, Unreadable, merged, until_damage

_RECORDS_PER_READ = 20_000
_FRAME = "CAN_DataFrame"


def open_mf4(source: Any) -> Any:
    """`source` is a path or an open file."""
    if sys.modules.get("asammdf") is None:
        sys.modules.pop("asammdf", None)  # the command line hides it from python-can
    if not find_spec("asammdf"):
        raise Unreadable("reading MF4 needs asammdf; install canwarden with its [mf4] extra")
    from asammdf import MDF

    # Given a damaged file, asammdf prints tracebacks, and leaves an object whose destructor prints another.
    hook, sys.unraisablehook = sys.unraisablehook, lambda _: None
    logging.getLogger("asammdf").disabled = True
    try:
        try:
            with redirect_stdout(None):
                return MDF(source)
        except Exception as error:
            cause = ascii(str(error))[1:-1][:200]
        gc.collect()
        raise Unreadable(f"it is damaged before its first frame ({cause}); copy or export it again")
    finally:
        sys.unraisablehook = hook


def frame_groups(mdf: Any) -> list[int]:
    return sorted({group for group, _ in mdf.whereis(_FRAME) if mdf.groups[group].channel_group.cycles_nr})


def _group_blocks(mdf: Any, group: int, keys: Keys) -> Iterator[Block]:
    start_s = mdf.header.start_time.timestamp()
    for offset in range(0, mdf.groups[group].channel_group.cycles_nr, _RECORDS_PER_READ):
        signal = mdf.get(_FRAME, group, record_offset=offset, record_count=_RECORDS_PER_READ)
        fields = {name.rpartition(".")[2]: signal.samples[name] for name in signal.samples.dtype.names}
        # A field that a logger derives by a conversion rule arrives as a float.
        ids, extended, sizes, buses = (
            np.broadcast_to(fields.get(name, 0), len(signal)).astype(np.int64)
            for name in ("ID", "IDE", "DataLength" if "DataLength" in fields else "DLC", "BusChannel")
        )
        block = Block.blank(len(signal))
        block.times_s[:] = signal.timestamps + start_s
        if not np.isfinite(block.times_s).all():
            raise ValueError("a time is not a number")
        block.keys[:] = ids & MAX_EXTENDED_ID | ((extended != 0) | (ids > MAX_STANDARD_ID)) * np.int64(EXTENDED_FLAG)
        for bus in np.unique(buses):
            block.channels[buses == bus] = str(bus)
        wanted = np.arange(len(ids)) if keys is None else np.flatnonzero(np.isin(block.keys, list(keys)))
        payloads = (row[:size].tobytes() for row, size in zip(fields["DataBytes"][wanted], sizes[wanted].tolist()))
        block.payloads[wanted] = np.fromiter(payloads, object, len(wanted))
        yield block


def read_mf4_frames(mdf: Any, keys: Keys, warn: Notice) -> Iterator[Block]:
    return until_damage(merged([_group_blocks(mdf, group, keys) for group in frame_groups(mdf)]), warn)
