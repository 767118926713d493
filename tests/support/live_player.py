"""Plays a log like a car: it goes on through any fault of the link, and never catches up in a burst after a stall.

As a program, `live_player.py LOG CHANNEL` plays onto SocketCAN. It needs only the standard library, to start quickly.
"""

import socket
import struct
import sys
import time


def paced(frames):
    due_s, last_s = time.monotonic(), None
    for time_s, key, payload in frames:
        due_s, last_s = max(due_s + time_s - (last_s or time_s), time.monotonic() - 0.02), time_s
        time.sleep(max(0, due_s - time.monotonic()))
        yield key, payload


def main(log, channel):
    with open(log) as lines, socket.socket(socket.AF_CAN, socket.SOCK_RAW, socket.CAN_RAW) as bus:
        fields = (line.replace("#", " ").split() for line in lines)
        frames = ((float(stamp[1:-1]), int(key, 16), bytes.fromhex(data)) for stamp, _, key, data in fields)
        for key, payload in paced(frames):
            try:
                bus.sendto(struct.pack("=IB3x8s", key, len(payload), payload), (channel,))
            except OSError:
                continue


if __name__ == "__main__":
    main(*sys.argv[1:])
