"""A CAN data frame, as every layer passes it."""

from collections.abc import Set

# (time in seconds, key, payload). A plain tuple, because one is made for each frame on the bus.
Frame = tuple[float, int, bytes]

# A key is the CAN id, with this bit set for a 29-bit id, as in SocketCAN and in DBC files.
EXTENDED_FLAG = 0x8000_0000


def frame_key(can_id: int, extended: bool) -> int:
    return can_id | EXTENDED_FLAG if extended else can_id


def key_text(key: int) -> str:
    """The id as candump writes it: three hex digits, or eight for a 29-bit id."""
    return f"{key ^ EXTENDED_FLAG:08X}" if key & EXTENDED_FLAG else f"{key:03X}"


PGN_MASK = EXTENDED_FLAG | 0x03FF_FF00  # all but the priority and the source address
_NULL_ADDRESS = 0xFE  # no J1939 node sends from it, so databases use it to mean any node


def pgn_key(key: int) -> int | None:
    """What all the senders of a J1939 broadcast have in common. None for any other frame."""
    pdu_format = key >> 16 & 0x2FF
    # Each maker gives the proprietary PGNs (format 0xFF) its own meaning, so there the sender matters.
    shared = 0xF0 <= pdu_format < 0xFF or (pdu_format == 0xFF and key & 0xFF == _NULL_ADDRESS)
    return key & PGN_MASK if key & EXTENDED_FLAG and shared else None


def same_pgn(key: int) -> list[int]:
    """The keys of this J1939 message at every priority and from every source address."""
    return [key & PGN_MASK | priority << 26 | source for priority in range(8) for source in range(256)]


def key_masks(keys: Set[int]) -> list[tuple[int, int]]:
    """Filters of (key, mask) that pass just these keys. A PGN from any source takes one, as drivers hold few."""
    whole = {pgn for pgn in {key & PGN_MASK for key in keys if key & EXTENDED_FLAG} if keys >= set(same_pgn(pgn))}
    single = (key for key in keys if key & PGN_MASK not in whole)
    return sorted([*((pgn, PGN_MASK) for pgn in whole), *((key, EXTENDED_FLAG | 0x1FFF_FFFF) for key in single)])
