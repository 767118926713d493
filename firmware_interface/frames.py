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
