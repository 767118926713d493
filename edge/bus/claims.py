"""J1939 address claims. The lower NAME wins an address, so one forged claim can silence a control unit."""

from collections.abc import Iterable, Mapping
from math import inf

from .message import MessageWatch
from .protocols import ADDRESS_CLAIM, CLAIM_PGN, NULL_ADDRESS, REQUEST, pdu_format

ANSWER_S = 1.25  # J1939-21's longest wait for an answer
WORKING_S = 1.5  # every unit broadcasts something at least once a second


class Claims:
    def __init__(self, names: Mapping[int, frozenset[bytes]], messages: Iterable[MessageWatch]) -> None:
        self._learnt, self._names = names, dict(names)
        self._messages: dict[int, list[MessageWatch]] = {}
        for message in messages:
            if pdu_format(message.key) is not None:
                self._messages.setdefault(message.key & 0xFF, []).append(message)
        self.restart()

    def restart(self) -> None:
        self._asked_s = -inf

    def hear(self, time_s: float, key: int, payload: bytes, waking: bool) -> str | None:
        """The reason for an alarm, if this frame claims a working unit's address and is not that unit's own claim."""
        address, kind = key & 0xFF, pdu_format(key)
        if kind == REQUEST and payload.startswith(CLAIM_PGN):
            self._asked_s = time_s
        if kind != ADDRESS_CLAIM or len(payload) != 8 or address >= NULL_ADDRESS:
            return None
        names = self._names.get(address, frozenset())
        if payload in names:
            return None
        working = any(time_s - message.last_s < WORKING_S for message in self._messages.get(address, ()))
        # A unit gives its NAME as it starts and when asked. No real NAME lacks both a maker and a serial number.
        expected = (waking or time_s - self._asked_s < ANSWER_S) and any(payload[:4])
        if working and (names or not expected):
            return (
                f"NAME {payload[::-1].hex().upper()} claims address {address:02X}, which a working control unit has; "
                + ("that unit has another NAME" if names else "nobody asked for a claim")
            )
        if address not in self._learnt:
            self._names[address] = frozenset([payload])
        return None
