"""Wheel speeds as SAE J1939 sends them, which is the same on every truck and bus."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from ..firmware_interface.dbc import Dbc, load_dbc
from ..firmware_interface.frames import pgn_key
from ..firmware_interface.signals import SignalSpec
from ..firmware_interface.wheel_names import Wheels

EBC2_PGN = 0xFEBF  # the front axle's speed, and each wheel's difference from it
HRW_PGN = 0xFE6E  # four whole speeds
_AXLE_KPH = 1 / 256
# The top byte says `error` with FE and `not available` with FF. Senders fill the other with zeros or ones.
_NO_BYTE = (0xFB, 0xFC, 0xFD, 0xFE, 0xFF)
_NO_WORD = (0xFE00, 0xFEFE, 0xFEFF, 0xFF00, 0xFFFE, 0xFFFF)


def _pgn(key: int) -> int | None:
    return None if pgn_key(key) is None else key >> 8 & 0x3FFFF


def standard_dbc() -> Dbc:
    return replace(load_dbc(Path(__file__).parent / "data" / "j1939.dbc"), path=Path("SAE J1939"))


def sends_wheels(keys: Iterable[int]) -> bool:
    return any(_pgn(key) in (EBC2_PGN, HRW_PGN) for key in keys)


def standard_wheels(dbc: Dbc) -> list[Wheels]:
    """By their places in HRW and EBC2, whatever the DBC calls them. HRW is the quicker and the finer."""
    placed = {(_pgn(spec.key), spec.key, spec.start_bit, spec.bits): spec for spec in dbc.signals.values()}
    sets = [
        tuple(placed.get((pgn, key, first + wheel * bits, bits)) for wheel in range(4))
        for pgn, first, bits in ((HRW_PGN, 0, 16), (EBC2_PGN, 16, 8))
        for key in sorted(dbc.keys)
        if _pgn(key) == pgn
    ]
    return [tuple(filter(None, four)) for four in sets if all(four)]


def _whole_speed(spec: SignalSpec) -> SignalSpec:
    if _pgn(spec.key) == HRW_PGN and spec.bits == 16:
        return replace(spec, invalid_raws=_NO_WORD)
    if _pgn(spec.key) != EBC2_PGN or spec.bits != 8:
        return spec
    relative = replace(spec, invalid_raws=_NO_BYTE)
    axle = replace(spec, start_bit=0, bits=16, byte_order="little", signed=False, scale=_AXLE_KPH, offset=0.0)
    return replace(axle, minimum=0.0, maximum=250.996, unit="km/h", invalid_raws=_NO_WORD, relative=relative)


def whole_speeds(wheels: Wheels) -> Wheels:
    """EBC2's differences become speeds, under their own names. Other wheels stay as they are."""
    return tuple(map(_whole_speed, wheels))
