"""SocketCAN, with the link's mode checked against the kernel and the kernel's drops counted.

The frames that a detector needs have a socket of their own, so a flood of others cannot push them out of its queue.
"""

import errno
import os
import select
import shlex
import socket
import struct
import subprocess
import time
from collections import Counter
from contextlib import suppress
from dataclasses import replace

from ..errors import CanwardenError
from ..frames import Frame, key_masks
from .batch import SLOTS, BatchReader
from .clock import uptime_s
from .link import ACK_HINT, CannotListenOnly, Link, LinkDown, LinkRequest
from .state import SLCAND_FAULT, LinkState, as_sudo, controller_words, inspect_link, setup_commands

# Numbers from linux/can.h, linux/can/raw.h, linux/can/error.h and asm-generic/socket.h.
REMOTE_FLAG, ERROR_FLAG, INVERSE_FILTER, ID_MASK = 0x4000_0000, 0x2000_0000, 0x2000_0000, 0x1FFF_FFFF
ERROR_CONTROLLER, ERROR_BUS_OFF, ERROR_RESTARTED, CONTROLLER_RX_OVERFLOW = 0x04, 0x40, 0x100, 0x01
RAW_FILTER, RAW_ERR_FILTER, RAW_FD_FRAMES, RAW_JOIN_FILTERS = 1, 2, 5, 6
SO_TIMESTAMP, SO_RCVBUFFORCE, SO_MEMINFO = 29, 33, 55
CLASSIC_BYTES, FD_BYTES, FD_BITRATE_SWITCH = 16, 72, 1
FRAME_HEADER = struct.Struct("=IBB2x")
QUEUE_BYTES = 4 << 20  # about 11,000 frames; without privilege, net.core.rmem_max caps it
MAX_BATCH = 12_000  # more than a full queue
INSPECT_S = 1.0  # some drivers read the chip over SPI to answer
MAX_FILTERS = 512  # CAN_RAW_FILTER_MAX
EXAMPLE_BITRATE = 500_000  # shown in a remedy, and never set unasked


def _configure(commands: list[list[str]]) -> bool:
    path = f"{os.environ.get('PATH', '')}:/usr/sbin:/sbin"
    with suppress(OSError, subprocess.SubprocessError):
        for command in commands:
            subprocess.run(command, env={"PATH": path}, check=True, capture_output=True, timeout=30)
        return True
    return False


def _prepare_physical(request: LinkRequest, state: LinkState) -> None:
    """Bring the link into the state that was asked for, or raise with the commands that would."""
    settings, name, listen = request.settings, state.name, request.mode == "listen"
    bitrate, mismatch = settings.bitrate or state.bitrate, state.mismatch(settings)
    wrong_mode = not state.silent if listen else state.listen_only
    bus_off = state.state == "bus-off"
    if state.up and not (wrong_mode or mismatch or bus_off):
        return
    words = controller_words(replace(settings, bitrate=bitrate or EXAMPLE_BITRATE), listen if wrong_mode else None)
    commands = setup_commands(name, words)
    remedy = as_sudo(commands)
    if wrong_mode and request.mode == "transmit":
        raise CanwardenError(
            f"{name} is listen-only, so what is sent there vanishes; if it is no car's bus, run: {remedy}"
        )
    # Whoever changes a link that we have had open means it. A new interface, or bus-off, is ours to mend.
    ours_to_set = not state.restart_ms if bus_off else request.seen_index != state.index
    if ours_to_set and bitrate:
        if _configure(commands):
            request.notice(f"{name}: ran {shlex.join(commands[1])}")
            return
        if state.up:
            _configure(setup_commands(name))  # a driver that refused the change must not stay down
    if bus_off or not state.up:
        raise LinkDown(f"{name} is {'bus-off; check the wiring and bit rate' if bus_off else 'down'}; run: {remedy}")
    if wrong_mode and listen and not state.bitrate:
        raise CannotListenOnly(f"{name} {SLCAND_FAULT}; or, {ACK_HINT}")
    if wrong_mode and listen:
        raise CannotListenOnly(f"{name} is not listen-only, so it acknowledges frames; run: {remedy}; or, {ACK_HINT}")
    if mismatch:
        raise CanwardenError(f"{mismatch}; leave that option out, or run: {remedy}")
    request.notice(f"{name} is listen-only and will not acknowledge; to change that, run: {remedy}")


def connect(request: LinkRequest, counts: Counter[str]) -> Link:
    name = request.settings.channel
    if not hasattr(socket, "AF_CAN"):
        raise CanwardenError("SocketCAN needs Linux; give --interface, such as slcan, pcan or kvaser")
    try:
        state = inspect_link(name)
        if state and not state.is_can:
            raise CanwardenError(f"{name} is not a CAN interface; `ip link show type can` lists those")
        if state and not state.virtual:
            _prepare_physical(request, state)
            state = inspect_link(name)
        if state is None:
            raise LinkDown(f"{name} does not exist; plug the adapter in, or see `ip link` for its name")
        if not state.up:
            raise LinkDown(f"{name} is down; run: {as_sudo(setup_commands(name))}")
        if request.mode == "listen" and not (state.virtual or state.silent):
            raise CannotListenOnly(f"{name} did not become listen-only; use another adapter, or, {ACK_HINT}")
        if mismatch := state.mismatch(request.settings):
            raise CanwardenError(f"{mismatch}, and its controller comes no nearer; give that value")
        request.seen_index = state.index
        return SocketLink(request, counts, state)
    except OSError as error:
        raise LinkDown(f"{name}: {error.strerror}; check that the kernel has the can_raw module") from error


def _open_socket(name: str, filters: list[int], options: dict[int, int]) -> socket.socket:
    raw = socket.socket(socket.AF_CAN, socket.SOCK_RAW | socket.SOCK_NONBLOCK, socket.CAN_RAW)
    try:
        raw.setsockopt(socket.SOL_CAN_RAW, RAW_FILTER, struct.pack(f"={len(filters)}I", *filters))
        for option, value in {RAW_FD_FRAMES: 1, **options}.items():
            raw.setsockopt(socket.SOL_CAN_RAW, option, value)
        raw.setsockopt(socket.SOL_SOCKET, SO_TIMESTAMP, 1)
        # The least that the kernel allows, about six frames: what waits longer than that is too old to send.
        raw.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 0)
        try:
            raw.setsockopt(socket.SOL_SOCKET, SO_RCVBUFFORCE, QUEUE_BYTES)
        except PermissionError:
            raw.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, QUEUE_BYTES)
        raw.bind((name,))
    except OSError:
        raw.close()
        raise
    return raw


class SocketLink(Link):
    def __init__(self, request: LinkRequest, counts: Counter[str], state: LinkState) -> None:
        super().__init__(request, counts)
        self.state, self.bitrate = state, state.bitrate
        filters = key_masks(set(request.keys))[:MAX_FILTERS]  # any more arrive with the others
        ours = [word for key, mask in filters for word in (key, mask | REMOTE_FLAG)]
        others = [word for key, mask in filters for word in (key | INVERSE_FILTER, mask | REMOTE_FLAG)]
        self._ours = _open_socket(self.name, ours, {})
        # Our own sends leave by this socket, which therefore never receives them.
        self._others = _open_socket(self.name, others or [0, 0], {RAW_JOIN_FILTERS: bool(others)})
        # With joined filters, raw_rcv in net/can/raw.c wants a match for each, and an error frame has only one.
        self._errors = _open_socket(self.name, [], {RAW_ERR_FILTER: ID_MASK})
        self._reader = BatchReader()
        self._drops = {self._ours: 0, self._others: 0}
        self._early: list[Frame] = []
        self._inspect_s = 0.0

    def _drain(self, source: socket.socket, cut_s: float, frames: list[Frame]) -> None:
        for _ in range(MAX_BATCH // SLOTS):
            sizes, slots = self._reader.read(source)
            for key, length, data, seconds, microseconds in slots:
                if key & (ERROR_FLAG | REMOTE_FLAG):
                    self._note_special(key, data)
                else:
                    frames.append((seconds + microseconds / 1e6, key, data[:length]))
            if fd_frames := sizes.count(FD_BYTES):
                self.counts["fd_frames"] += fd_frames
            # Chasing frames that came after the cut would, under overload, leave the other queue to overflow.
            if len(sizes) < SLOTS or (frames and cut_s < frames[-1][0] <= time.time()):
                return

    def _note_special(self, key: int, payload: bytes) -> None:
        if not key & ERROR_FLAG:
            self.counts["remote_frames"] += 1
            return
        self.counts["error_frames"] += 1
        if key & ERROR_CONTROLLER and payload[1] & CONTROLLER_RX_OVERFLOW:
            self.counts["dropped"] += 1
        if key & (ERROR_BUS_OFF | ERROR_RESTARTED):
            self.bus_off = bool(key & ERROR_BUS_OFF)

    def read(self, timeout_s: float) -> list[Frame]:
        frames, was_off = self._early, self.bus_off
        try:
            if not frames:
                select.select([self._ours], [], [], timeout_s)
            self.drained_s, cut_s = uptime_s(), time.time()
            for source in (self._ours, self._others, self._errors):
                self._drain(source, cut_s, frames)
        except OSError as error:
            raise self._down(error) from error
        if was_off and frames:
            self.bus_off = False
        # Merge the two queues. Frames from the future were stamped before the clock was set back, so they go first.
        now_s = time.time()
        frames.sort(key=lambda frame: (frame[0] <= now_s, frame[0]))
        # Frames that came during the read wait for the next one, since the other queue may now hold earlier ones.
        self._early = []
        while frames and cut_s < frames[-1][0] <= now_s:
            self._early.insert(0, frames.pop())
        return frames

    def _down(self, error: OSError) -> LinkDown:
        causes = {errno.ENETDOWN: "went down", errno.ENODEV: "was removed", errno.ENXIO: "was removed"}
        return LinkDown(f"{self.name} {causes.get(error.errno or 0, f'failed ({error.strerror})')}")

    def send(self, key: int, payload: bytes) -> bool:
        fd = len(payload) > 8
        if fd and not self.state.fd:
            raise CanwardenError(f"{self.name} cannot send a frame of {len(payload)} bytes; give --data-bitrate for FD")
        frame = FRAME_HEADER.pack(key, len(payload), FD_BITRATE_SWITCH * fd) + payload
        try:
            self._others.send(frame.ljust(FD_BYTES if fd else CLASSIC_BYTES, b"\0"))
        except OSError as error:
            if error.errno in (errno.ENOBUFS, errno.EAGAIN):
                return False
            raise self._down(error) from error
        return True

    def _count_drops(self) -> None:
        for source, before in self._drops.items():
            self._drops[source] = struct.unpack("9I", source.getsockopt(socket.SOL_SOCKET, SO_MEMINFO, 36))[8]
            if new := (self._drops[source] - before) % (1 << 32):
                self.counts.update(dropped=new, dropped_ours=new * (source is self._ours))

    def check(self) -> None:
        self._count_drops()
        if self.state.virtual or uptime_s() < self._inspect_s:
            return
        self._inspect_s = uptime_s() + INSPECT_S
        with suppress(OSError):
            if (state := inspect_link(self.name)) and state.state == "bus-off":
                raise LinkDown(f"{self.name} is bus-off")

    def close(self) -> None:
        self._count_drops()
        for source in (self._ours, self._others, self._errors):
            source.close()
