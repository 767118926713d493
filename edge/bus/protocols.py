"""Reading the frames that are not broadcasts: ISO-TP with UDS or KWP2000 on it, and J1939's own housekeeping."""

from ...firmware_interface.frames import EXTENDED_FLAG

ANY = range(2, 1 << 32)
# The services that change a control unit (ISO 14229-1 and ISO 14230-3), and the lengths of a real request.
CHANGING_SERVICES = {
    0x10: ("a diagnostic session", range(2, 4)),
    0x11: ("a reset", range(2, 3)),
    0x27: ("security access", ANY),
    0x28: ("communication control", range(1, 6)),
    0x2E: ("writing data", ANY[2:]),
    0x2F: ("input and output control", ANY[2:]),
    0x30: ("input and output control", ANY[1:]),
    0x31: ("a routine", ANY),
    0x34: ("a download", ANY[2:]),
    0x35: ("an upload", ANY[2:]),
    0x36: ("a data transfer", ANY),
    0x38: ("a file transfer", ANY[2:]),
    0x3B: ("writing data", ANY[1:]),
    0x3D: ("writing memory", ANY[2:]),
    0x85: ("fault code control", ANY),
    0x87: ("link control", range(2, 6)),
}
# Requests to read, and the tester's heartbeat. A maker's diagnostic id is known by these, or by answers to them.
_READING = (0x01, 0x09, 0x19, 0x1A, 0x21, 0x22, 0x3E)
USUAL_SERVICES = {*_READING, *CHANGING_SERVICES, *(service + 0x40 for service in (*_READING, *CHANGING_SERVICES)), 0x7F}
DEFAULT_SESSIONS = (b"\x10\x01", b"\x10\x81")  # a tester's goodbye
# Ids on which the first byte names the control unit and ISO-TP follows: BMW's tester and Toyota's body units.
ADDRESSED_KEYS = (0x6F1, 0x750, 0x758)

# J1939 PDU formats
ACKNOWLEDGE, REQUEST, TRANSPORT_DATA, TRANSPORT_CONTROL, ADDRESS_CLAIM = 0xE8, 0xEA, 0xEB, 0xEC, 0xEE
_J1939_SERVICES = (ACKNOWLEDGE, REQUEST, TRANSPORT_DATA, TRANSPORT_CONTROL, ADDRESS_CLAIM)
CLAIM_PGN = b"\x00\xee\x00"  # as a request carries it
NULL_ADDRESS = 0xFE


def pdu_format(key: int) -> int | None:
    """For a 29-bit id on J1939's first data page, which ISO 15765 also uses."""
    return key >> 16 & 0xFF if key & EXTENDED_FLAG and not key & 0x0300_0000 else None


def is_j1939_service(key: int) -> bool:
    return pdu_format(key) in _J1939_SERVICES


def is_standard_diagnostic(key: int) -> bool:
    return 0x7DF <= key <= 0x7EF or pdu_format(key) in (0xDA, 0xDB)


def is_makers_diagnostic(key: int) -> bool:
    """Makers put their other control units high among the 11-bit ids, where they delay no broadcast."""
    return 0x700 <= key <= 0x7FF or key in ADDRESSED_KEYS


def may_be_diagnostic(key: int) -> bool:
    """Below 700 some cars have diagnostics and many have broadcasts."""
    return 0x600 <= key <= 0x7FF or is_standard_diagnostic(key)


def iso_tp(key: int, payload: bytes) -> tuple[int, bytes] | None:
    """A message's length and its first bytes; (0, b"") for a later frame or flow control; None if it is not ISO-TP."""
    data = payload[key in ADDRESSED_KEYS :]
    if len(data) < 2:
        return None
    kind, low = divmod(data[0], 16)
    if kind == 0:
        length, rest = (data[1], data[2:]) if low == 0 and len(payload) > 8 else (low, data[1:])
        return (length, rest[:length]) if 0 < length <= len(rest) else None
    if kind == 1 and len(payload) >= 8:
        length = low << 8 | data[1]
        length, rest = (length, data[2:]) if length else (int.from_bytes(data[2:6], "big"), data[6:])
        return (length, rest) if length > len(rest) > 0 else None
    return (0, b"") if kind == 2 or (kind == 3 and low <= 2 and len(data) >= 3) else None


def changing_request(key: int, length: int, start: bytes) -> str | None:
    """What a request asks for, if that changes a control unit."""
    if not start or start[0] not in CHANGING_SERVICES or start[:2] in DEFAULT_SESSIONS:
        return None
    name, lengths = CHANGING_SERVICES[start[0]]
    # A control unit may take a request of the wrong length. On other ids, it is more likely a broadcast.
    return name if length in lengths or is_standard_diagnostic(key) else None
