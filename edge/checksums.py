"""The kinds of checksum that cars use.

Each kind maps the rest of a payload and the checksum to a number whose low bits are the same in every honest frame.
That number takes in the start value, the final XOR and the id, so none of them has to be known.
"""

from binascii import crc_hqx
from collections.abc import Callable
from functools import reduce
from operator import xor

from ..firmware_interface.crc import AUTOSAR, SAE_J1850, SMBUS, crc8

Fold = Callable[[bytes, int], int]

_NIBBLE_SUMS = bytes((byte >> 4) + (byte & 15) for byte in range(256))
_NIBBLE_XORS = bytes((byte >> 4) ^ (byte & 15) for byte in range(256))

# For these, the rest is the payload with the checksum's bits cleared.
FOLDS: dict[str, Fold] = {
    "xor of bytes": lambda rest, value: reduce(xor, rest, value),
    "xor of nibbles": lambda rest, value: reduce(xor, rest.translate(_NIBBLE_XORS), value),
    "sum of bytes": lambda rest, value: sum(rest) - value,
    "sum of nibbles": lambda rest, value: sum(rest.translate(_NIBBLE_SUMS)) - value,
    "negated sum of bytes": lambda rest, value: sum(rest) + value,
    "negated sum of nibbles": lambda rest, value: sum(rest.translate(_NIBBLE_SUMS)) + value,
    "sum of bytes with carry": lambda rest, value: (sum(rest) - value) % 255,
}


def _crc8(polynomial: int, data_id: bytes = b"") -> Fold:
    return lambda rest, value: crc8(polynomial, rest + data_id) ^ value


# With its width in bits. For these, the rest is the payload less the CRC's bytes, and a CRC of two bytes is read
# low byte first. A CRC is linear, so zeros can stand for a data id that follows the payload.
CRCS: dict[str, tuple[int, Fold]] = {
    "CRC-8 SAE J1850": (8, _crc8(SAE_J1850)),  # also AUTOSAR profiles 1 and 11, whose data id comes first
    "CRC-8 AUTOSAR": (8, _crc8(AUTOSAR)),
    "CRC-8 SMBus": (8, _crc8(SMBUS)),
    "AUTOSAR profile 2": (8, _crc8(AUTOSAR, bytes(1))),  # and 22
    "AUTOSAR profile 5": (16, lambda rest, value: crc_hqx(rest + bytes(2), 0) ^ value),
    "AUTOSAR profile 6": (16, lambda rest, value: crc_hqx(rest + bytes(2), 0) ^ (value >> 8 | (value & 255) << 8)),
}
