"""A CAN data frame, as every layer passes it."""

# (time in seconds, key, payload). A plain tuple, because one is made for each frame on the bus.
Frame = tuple[float, int, bytes]

# A key is the CAN id, with this bit set for a 29-bit id, as in SocketCAN and in DBC files.
EXTENDED_FLAG = 0x8000_0000


def frame_key(can_id: int, extended: bool) -> int:
    return can_id | EXTENDED_FLAG if extended else can_id


def key_text(key: int) -> str:
    """The id as candump writes it: three hex digits, or eight for a 29-bit id."""
    return f"{key ^ EXTENDED_FLAG:08X}" if key & EXTENDED_FLAG else f"{key:03X}"


_PGN_BITS = EXTENDED_FLAG | 0x03FF_FF00  # all but the priority and the source address


def pgn_key(key: int) -> int | None:
    """What all the senders of a J1939 broadcast have in common. None for any other frame."""
    return key & _PGN_BITS if key & EXTENDED_FLAG and key >> 16 & 0x2FF in range(0xF0, 0x100) else None


def same_pgn(key: int) -> list[int]:
    """The keys of this J1939 message at every priority and from every source address."""
    return [key & _PGN_BITS | priority << 26 | source for priority in range(8) for source in range(256)]
