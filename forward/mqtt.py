"""Publishing to an MQTT broker at QoS 1, with a retained status that the last will turns to offline."""

import json
import socket
import ssl
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from paho.mqtt.client import Client, MQTTv5, MQTTv311
from paho.mqtt.enums import CallbackAPIVersion
from paho.mqtt.reasoncodes import ReasonCode

from .lines import Record
from .messages import to_json
from .settings import TIMEOUT_S, Server

KEEPALIVE_S = 30  # the broker sends the will after one and a half times this
MAX_IN_FLIGHT = 20
MAX_PAYLOAD_BYTES = 2**16
TOPICS = {"event": "events", "health": "health"}


class MqttSender:
    """Each connection has a new client and a clean session, since the trips themselves are the queue."""

    max_burst = 200

    def __init__(self, server: Server, tls: ssl.SSLContext | None, password: str | None, vehicle: str) -> None:
        self.server, self._tls, self._password, self._vehicle = server, tls, password, vehicle
        self._status_topic = f"{server.topic_prefix}/{vehicle}/status"
        # Under 3.1.1, a broker acknowledges even a message that its access list makes it drop.
        self._protocol = MQTTv5
        self._client: Client | None = None
        self._answer: ReasonCode | None = None
        self._in_flight: dict[int, str] = {}  # topics, by message id
        self._max_in_flight, self._refusal = MAX_IN_FLIGHT, ""

    def _status(self, status: str) -> str:
        return json.dumps({"vehicle": self._vehicle, "status": status})

    def _on_connect(self, _client: Client, _data: Any, _flags: Any, answer: ReasonCode, properties: Any) -> None:
        self._answer = answer
        self._max_in_flight = min(MAX_IN_FLIGHT, getattr(properties, "ReceiveMaximum", MAX_IN_FLIGHT))

    def _on_publish(self, _client: Client, _data: Any, message_id: int, answer: ReasonCode, _properties: Any) -> None:
        topic = self._in_flight.pop(message_id)
        if answer.is_failure:
            self._refusal = f"the broker refused a message on {topic} ({answer}); check its access list and limits"

    def _connect(self) -> None:
        # With the same id, a new connection ends the old one at once, whose will would otherwise come later.
        client = Client(
            CallbackAPIVersion.VERSION2,
            f"canwarden-{self._vehicle}",
            protocol=self._protocol,
            reconnect_on_failure=False,
        )
        client.on_connect, client.on_publish, client.connect_timeout = self._on_connect, self._on_publish, TIMEOUT_S
        client.will_set(self._status_topic, self._status("offline"), qos=1, retain=True)
        if self._tls:
            client.tls_set_context(self._tls)
        if self.server.user:
            client.username_pw_set(self.server.user, self._password)
        self._client, self._answer, self._in_flight, self._refusal = client, None, {}, ""
        client.connect(*self.server.address, keepalive=KEEPALIVE_S)
        if isinstance(connection := client.socket(), socket.socket):
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._wait(lambda: self._answer is not None)
        assert self._answer is not None
        if self._answer == "Unsupported protocol version" and self._protocol == MQTTv5:
            self.close(orderly=False)
            self._protocol = MQTTv311
            self._connect()
        elif self._answer.is_failure:
            raise ConnectionError(
                f"the broker refused the connection ({self._answer}); check the user in the URL and --password-file"
            )
        else:
            self._publish(self._status_topic, self._status("online"), retain=True)
            self.confirm()

    def _turn(self, seconds: float) -> bool:
        """Let the client read and write. False if the connection has gone."""
        assert self._client
        try:
            return not self._client.loop(seconds)
        except OSError:
            raise
        except Exception as error:  # paho lets out whatever a malformed packet causes
            raise ConnectionError("its answer is not MQTT; check the port") from error

    def _wait(self, done: Callable[[], bool]) -> None:
        end_s = time.monotonic() + TIMEOUT_S
        while not self._refusal and not done():
            if not self._turn(1.0) and not done():
                raise ConnectionError(
                    "the broker hung up; check its access list, and whether it wants mqtts:// or --cert-file"
                )
            if time.monotonic() > end_s:
                raise TimeoutError
        if self._refusal:
            raise ConnectionError(self._refusal)

    def _publish(self, topic: str, payload: bytes | str, retain: bool = False) -> None:
        assert self._client
        self._wait(lambda: len(self._in_flight) < self._max_in_flight)
        self._in_flight[self._client.publish(topic, payload, qos=1, retain=retain).mid] = topic

    def keep_alive(self) -> None:
        if not self._client:
            self._connect()
        elif not self._turn(0):
            raise ConnectionError("the connection was lost")

    def send(self, messages: Sequence[Record]) -> None:
        for message in messages:
            topic = f"{self.server.topic_prefix}/{message['vehicle']}/{TOPICS[message['type']]}"
            self._publish(topic, to_json(message, MAX_PAYLOAD_BYTES))

    def confirm(self) -> None:
        self._wait(lambda: not self._in_flight)

    def close(self, orderly: bool) -> None:
        if not self._client:
            return
        if orderly:
            with suppress(OSError):
                self._publish(self._status_topic, self._status("offline"), retain=True)
                self.confirm()
                self._client.disconnect()
        if connection := self._client.socket():
            connection.close()
        self._client = None
