"""CRC-8, at a speed that keeps up with a bus."""

from functools import cache

SAE_J1850, AUTOSAR, SMBUS = 0x1D, 0x2F, 0x07  # polynomials


@cache
def _table(polynomial: int) -> bytes:
    """The library works bit by bit, which is too slow, so it only fills the table."""
    from crccheck.crc import Crc

    kind = Crc(8, polynomial)
    return bytes(kind.calc([byte]) for byte in range(256))


def crc8(polynomial: int, data: bytes, crc: int = 0) -> int:
    """From the start value `crc`, and with no final XOR."""
    table = _table(polynomial)
    for byte in data:
        crc = table[crc ^ byte]
    return crc
