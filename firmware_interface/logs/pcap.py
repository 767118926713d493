"""Captures by tcpdump and Wireshark, as pcap or pcapng, by dpkt."""

import struct
from collections.abc import Iterator
from typing import Any, Literal

from dpkt import pcap, pcapng

from ..frames import EXTENDED_FLAG
from .blocks import MAX_EXTENDED_ID, NO_KEY, Record, Unreadable, data_key

Order = Literal["little", "big"]
Packet = tuple[float, int, Order, str, bytes]  # (time_s, link type, the file's byte order, interface, content)

_SOCKETCAN = 227
# Linux cooked headers, by link type: the size, and the places of the protocol and of the packet type's low byte.
_COOKED = {113: (16, 14, 1), 276: (20, 0, 10)}
_CAN_PROTOCOLS = (b"\x00\x0c", b"\x00\x0d")  # classic and FD
_OUTGOING = 4  # the kernel shows a frame that it sent twice: going out, and looped back
_NOT_DATA = 0x6000_0000  # the flags of a remote frame and an error frame
_MAX_BLOCK_BYTES = 1 << 24


def _pcap_packets(file: Any) -> Iterator[Packet]:
    order: Order = "big" if file.peek(1)[0] == 0xA1 else "little"
    reader = pcap.Reader(file)
    link = reader.datalink()
    return ((float(time_s), link, order, "", content) for time_s, content in reader)


def _interface(block: Any, number: int, order: Order) -> tuple[int, str, int, int]:
    """Its link type, name, ticks in a second, and offset in seconds."""
    options = {option.code: option.data for option in block.opts}
    resolution = options.get(pcapng.PCAPNG_OPT_IF_TSRESOL, b"\6")[0]
    offset_s = int.from_bytes(options.get(pcapng.PCAPNG_OPT_IF_TSOFFSET, b""), order, signed=True)
    name = options.get(pcapng.PCAPNG_OPT_IF_NAME, b"").rstrip(b"\0").decode(errors="replace") or str(number)
    return block.linktype, name, (2 if resolution & 0x80 else 10) ** (resolution & 0x7F), offset_s


def _pcapng_packets(file: Any) -> Iterator[Packet]:
    """dpkt's own reader takes every packet for one of the first interface, which would mix buses."""
    order: Order = "little"
    interfaces: list[tuple[int, str, int, int]] = []
    while start := file.read(12):
        if int.from_bytes(start[:4], order) == pcapng.PCAPNG_BT_SHB:
            order, interfaces = "big" if start[8] == 0x1A else "little", []
        little = order == "little"
        kind, size = struct.unpack_from("<II" if little else ">II", start)
        if not 12 <= size <= _MAX_BLOCK_BYTES:
            raise ValueError(f"a block claims {size:,} bytes")
        content = start + file.read(size - 12)
        if kind == pcapng.PCAPNG_BT_IDB:
            block = (pcapng.InterfaceDescriptionBlockLE if little else pcapng.InterfaceDescriptionBlock)(content)
            interfaces.append(_interface(block, len(interfaces), order))
        elif kind == pcapng.PCAPNG_BT_EPB:
            block = (pcapng.EnhancedPacketBlockLE if little else pcapng.EnhancedPacketBlock)(content)
            link, name, ticks_per_s, offset_s = interfaces[block.iface_id]
            yield offset_s + (block.ts_high << 32 | block.ts_low) / ticks_per_s, link, order, name, block.pkt_data


def _record(time_s: float, link: int, order: Order, channel: str, content: bytes) -> Record | None:
    if link in _COOKED:
        size, protocol, packet_type = _COOKED[link]
        if content[protocol : protocol + 2] not in _CAN_PROTOCOLS or content[packet_type] == _OUTGOING:
            return None
        if protocol == 0:  # the second version numbers the interface, which parts the buses of `tcpdump -i any`
            channel = str(int.from_bytes(content[4:8], "big"))
        content = content[size:]
    elif link == _SOCKETCAN:
        order = "big"
    else:
        return None
    word, length = int.from_bytes(content[:4], order), content[4]
    if word & _NOT_DATA or length > 64:  # a CAN XL frame has its flags in place of the length
        return time_s, NO_KEY, b"", channel
    if len(content) < 8 + length:
        raise EOFError("a frame is not whole")
    return time_s, data_key(word & MAX_EXTENDED_ID, bool(word & EXTENDED_FLAG)), content[8 : 8 + length], channel


def pcap_records(file: Any) -> Iterator[Record]:
    packets, found = (_pcapng_packets if file.peek(1)[0] == 0x0A else _pcap_packets)(file), False
    for packet in packets:
        if record := _record(*packet):
            found = True
            yield record
    if not found:
        raise Unreadable("this capture has no SocketCAN frames; capture a CAN interface, as in `tcpdump -i can0`")
