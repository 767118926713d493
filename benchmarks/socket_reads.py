"""What reading many frames in one system call gains over Python's own recvmsg.

python benchmarks/socket_reads.py            a Unix datagram socket, whose system calls cost what they do natively
python benchmarks/socket_reads.py vcan0      SocketCAN
"""

import socket
import struct
import sys
import time
from statistics import median

from canwarden.firmware_interface.links.batch import FRAME_BYTES, BatchReader
from canwarden.firmware_interface.links.socketcan import SO_TIMESTAMP

FRAME, TIMEVAL = struct.Struct("=IB3x"), struct.Struct("@ll")
CONTROL_BYTES = socket.CMSG_SPACE(TIMEVAL.size)
READER = BatchReader()


def in_one_call(source):
    return [(seconds + micros / 1e6, key, data[:size]) for key, size, data, seconds, micros in READER.read(source)[1]]


def one_by_one(source):
    frames = []
    try:
        while True:
            data, ((_, _, stamp),), _, _ = source.recvmsg(FRAME_BYTES, CONTROL_BYTES)
            (key, size), (seconds, micros) = FRAME.unpack_from(data), TIMEVAL.unpack(stamp)
            frames.append((seconds + micros / 1e6, key, data[8 : 8 + size]))
    except BlockingIOError:
        return frames


def main():
    if sys.argv[1:]:
        sender, source = (socket.socket(socket.AF_CAN, socket.SOCK_RAW, socket.CAN_RAW) for _ in range(2))
        for end in (sender, source):
            end.bind((sys.argv[1],))
    else:
        sender, source = socket.socketpair(type=socket.SOCK_DGRAM)
    source.setblocking(False)
    source.setsockopt(socket.SOL_SOCKET, SO_TIMESTAMP, 1)
    print("frames waiting   recvmmsg   recvmsg   (median us a frame)")
    for waiting in (1, 45, 120):  # 45 arrive on a full 500 kbit/s bus between two reads
        spent_us = {in_one_call: [], one_by_one: []}
        for _ in range(200):
            for read, times_us in spent_us.items():
                for _ in range(waiting):
                    sender.send(FRAME.pack(0x123, 8) + bytes(8))
                start_s = time.perf_counter()
                count = len(read(source))
                times_us.append((time.perf_counter() - start_s) * 1e6 / count)
        print(f"{waiting:14}", *(f"{median(times_us):9.2f}" for times_us in spent_us.values()))


if __name__ == "__main__":
    main()
