"""Many SocketCAN frames in one system call. Python's socket module has no recvmmsg.

On a busy bus it halves the cost of reading a frame, and gains far more where system calls are slow, as in the tests'
guest. benchmarks/socket_reads.py measures both.
"""

import ctypes
import errno
import os
import socket
import struct
from collections.abc import Iterator

SLOTS, FRAME_BYTES = 128, 72


class _Message(ctypes.Structure):
    _fields_ = (
        *(("name", ctypes.c_void_p), ("name_bytes", ctypes.c_uint)),
        *(("parts", ctypes.c_void_p), ("part_count", ctypes.c_size_t)),
        *(("control", ctypes.c_void_p), ("control_bytes", ctypes.c_size_t), ("flags", ctypes.c_int)),
    )


class _Entry(ctypes.Structure):
    _fields_ = (("message", _Message), ("received_bytes", ctypes.c_uint))


class BatchReader:
    """For sockets that do not block and have SO_TIMESTAMP on."""

    def __init__(self) -> None:
        # A slot is a canfd_frame, then the control message that holds its timeval.
        self._slot = struct.Struct(f"@IB3x64s{socket.CMSG_LEN(0)}xll")
        self._memory = ctypes.create_string_buffer(SLOTS * self._slot.size)
        self._parts, self._entries = (ctypes.c_size_t * 2 * SLOTS)(), (_Entry * SLOTS)()
        for place, (part, entry) in enumerate(zip(self._parts, self._entries)):
            at = ctypes.addressof(self._memory) + place * self._slot.size
            part[:] = at, FRAME_BYTES
            entry.message = _Message(
                None, 0, ctypes.addressof(part), 1, at + FRAME_BYTES, self._slot.size - FRAME_BYTES
            )
        words = memoryview(self._entries).cast("B").cast("I")
        self._lengths = words[_Entry.received_bytes.offset // 4 :: ctypes.sizeof(_Entry) // 4]
        self._recvmmsg = ctypes.CDLL(None, use_errno=True).recvmmsg

    def read(self, source: socket.socket) -> tuple[list[int], Iterator[tuple[int, int, bytes, int, int]]]:
        """Up to SLOTS frames: their sizes on the socket, and each (id word, length, data, seconds, microseconds)."""
        count = self._recvmmsg(source.fileno(), self._entries, SLOTS, 0, None)
        if count < 0 and (code := ctypes.get_errno()) not in (errno.EAGAIN, errno.EINTR):
            raise OSError(code, os.strerror(code))
        count = max(count, 0)
        return self._lengths[:count].tolist(), self._slot.iter_unpack(
            memoryview(self._memory)[: count * self._slot.size]
        )
