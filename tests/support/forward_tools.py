"""Real servers on loopback, certificates for them, and folders of trips to forward."""

import json
import os
import random
import shutil
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager, suppress

import pytest
from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion
from rig import PATIENCE_S, wait_for

from canwarden.edge.events import Event
from canwarden.edge.trips import EVENTS, HEALTH, trip_name

START_S = 1.75e9


def program(name):
    if not (path := shutil.which(name, path=f"{os.environ['PATH']}:/usr/sbin")):
        stop = pytest.fail if os.environ.get("CANWARDEN_REQUIRE_RIG") == "1" else pytest.skip
        stop(f"{name} is missing; .ci/run names the packages to install")
    return path


def free_port():
    """Below the ports that the kernel hands out, so that none takes it while its server is down."""
    while True:
        with socket.socket() as probe, suppress(OSError):
            probe.bind(("127.0.0.1", port := random.SystemRandom().randrange(20000, 32000)))
            return port


def make_certificates(folder):
    """An authority `ca`, with `server`, `elsewhere` (another host's) and `car` signed by it; and `stranger`."""

    def make(name, *options):
        command = [program("openssl"), "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes"]
        command += ["-subj", f"/CN={name}", "-keyout", f"{name}.key", "-out", f"{name}.pem", *options]
        subprocess.run(command, cwd=folder, check=True, capture_output=True)

    for name in ("ca", "stranger"):
        make(name, "-addext", "keyUsage=keyCertSign")
    signed = ("-CA", "ca.pem", "-CAkey", "ca.key", "-addext", "basicConstraints=CA:FALSE", "-addext")
    for name, host in (("server", "IP:127.0.0.1"), ("elsewhere", "DNS:elsewhere.invalid"), ("car", "DNS:car.invalid")):
        make(name, *signed, f"subjectAltName={host}")
    return folder


class Daemon:
    def __init__(self, folder):
        folder.mkdir()
        self.folder, self.port, self.process = folder, free_port(), None

    def start(self):
        with (self.folder / "log").open("a") as log:
            self.process = subprocess.Popen(self.command, stdout=log, stderr=log)
        wait_for(self._listens, f"{self.command[0]} to listen")
        return self

    def _listens(self):
        assert self.process.poll() is None, (self.folder / "log").read_text()
        with open(f"/proc/net/{'udp' if self.url.startswith('udp') else 'tcp'}") as table:
            return f"0100007F:{self.port:04X} 00000000:0000" in table.read()

    def stop(self, how=signal.SIGKILL):
        self.process.send_signal(how)
        self.process.wait()

    __enter__ = start

    def __exit__(self, *_):
        self.stop()


class Rsyslog(Daemon):
    """It writes what its own parser made of each message."""

    FIELDS = ("protocol-version", "syslogseverity-text", "timereported", "hostname", "app-name", "msgid", "msg")

    def __init__(self, folder, scheme="tcp", certificate=None, authority=None):
        """`certificate` is a path with no suffix. With `authority`, it asks for the client's too."""
        super().__init__(folder)
        self.url = f"{scheme}://127.0.0.1:{self.port}"
        module, settings, driver = "imudp" if scheme == "udp" else "imtcp", "", ""
        if scheme == "tls":
            files = {"Cert": f"{certificate}.pem", "Key": f"{certificate}.key"}
            files["CA"] = authority or certificate.with_name("ca.pem")
            settings = " ".join(f'DefaultNetstreamDriver{name}File="{path}"' for name, path in files.items())
            mode = "x509/certvalid" if authority else "anon"
            driver = f'StreamDriver.Name="gtls" StreamDriver.Mode="1" StreamDriver.AuthMode="{mode}"'
        line = "\\t".join(f"%{name}{':::date-rfc3339' * (name == 'timereported')}%" for name in self.FIELDS)
        # With no queue, what it has read is on disk, however late a busy machine lets it run.
        (folder / "conf").write_text(f"""
            global(workDirectory="{folder}" {settings})
            main_queue(queue.type="Direct")
            module(load="{module}" {driver})
            template(name="fields" type="string" string="\\n{line}\\n")
            input(type="{module}" address="127.0.0.1" port="{self.port}" ruleset="cars")
            ruleset(name="cars") {{ action(type="omfile" file="{folder}/received" template="fields") }}
        """)
        self.command = [program("rsyslogd"), "-n", "-iNONE", "-f", folder / "conf"]

    @property
    def lines(self):
        path = self.folder / "received"
        lines = path.read_text().split("\n")[:-1] if path.exists() else []
        return [dict(zip(self.FIELDS, line.split("\t"))) for line in lines if line]

    @property
    def messages(self):
        return [json.loads(line["msg"]) for line in self.lines]


class Mosquitto(Daemon):
    """The forwarder's listener takes `settings`. Subscribers have an open one."""

    def __init__(self, folder, *settings):
        super().__init__(folder)
        self.open_port = free_port()
        self.url = f"mqtt{'s' * any('certfile' in line for line in settings)}://127.0.0.1:{self.port}"
        lines = ["per_listener_settings true", "user root", "max_queued_messages 0", "set_tcp_nodelay true"]
        lines += ["persistence true", f"persistence_location {folder}/"]
        for port, own in ((self.open_port, ()), (self.port, settings)):
            anonymous = not any("password_file" in line for line in own)
            lines += [f"listener {port} 127.0.0.1", f"allow_anonymous {str(anonymous).lower()}", *own]
        (folder / "conf").write_text("\n".join([*lines, ""]))
        self.command = [program("mosquitto"), "-c", folder / "conf"]

    @contextmanager
    def subscriber(self, topic="#", name=""):
        """A list that fills with what is published. With a name, the broker keeps for it what it misses."""
        received, subscribed = [], []
        client = Client(CallbackAPIVersion.VERSION2, name, clean_session=not name)
        client.on_message = lambda _client, _data, message: received.append(message)
        client.on_subscribe = lambda *_: subscribed.append(True)
        client.connect("127.0.0.1", self.open_port)
        client.subscribe(topic, qos=1)
        client.loop_start()
        try:
            wait_for(lambda: subscribed, "the subscription")
            yield received
        finally:
            client.disconnect()
            client.loop_stop()


def guarded_broker(folder, keys, password):
    """With TLS, for the user `car`. Its `url` names that user."""
    (users := folder.with_name("users")).write_text(f"car:{password}\n")
    subprocess.run([program("mosquitto_passwd"), "-U", users], check=True)
    broker = Mosquitto(folder, f"certfile {keys}/server.pem", f"keyfile {keys}/server.key", f"password_file {users}")
    broker.url = broker.url.replace("//", "//car@")
    return broker


def payloads(received, ending=""):
    return [json.loads(message.payload) for message in received if message.topic.endswith(ending)]


def event_line(number, trip=1, **fields):
    """An alarm whose reason is its number."""
    event = Event(START_S + number, "start", "attack", "wheels", ("WHEELS.FL",), str(number), "leap", ("0AA",))
    return event.to_line(**{"trip": trip, "uptime_s": 10.0 + number, "bundle": "f00d"} | fields)


def health_line(minute, trip=1, **fields):
    line = {"time": START_S + 60 * minute, "trip": trip, "uptime_s": 60.0 * minute, "bundle": "f00d", "final": False}
    line |= {"detectors": ["wheels"], "bus": "watched", "now": "watched", "seconds": 60.0, "watched_s": 60.0}
    return json.dumps(line | {"frames": 6000, "updates": 6000, "late": 1, "worst_latency_us": 900} | fields) + "\n"


def append(root, trip, name, *lines):
    (root / trip_name(trip)).mkdir(parents=True, exist_ok=True)
    with (root / trip_name(trip) / name).open("a", newline="") as file:
        file.write("".join(lines))


def add_events(root, trip, numbers, **fields):
    append(root, trip, EVENTS, *(event_line(number, trip, **fields) for number in numbers))


def add_health(root, trip, minutes, **fields):
    append(root, trip, HEALTH, *(health_line(minute, trip, **fields) for minute in minutes))


def numbers(messages):
    return [int(message["reason"]) for message in messages if message["type"] == "event"]


def without_repeats(messages):
    """As a receiver would drop them."""
    return list({message["id"]: message for message in messages}.values())


@contextmanager
def forwarder(root, *options):
    """`canwarden forward` in a process of its own, once it has started."""
    command = list(map(str, [sys.executable, "-m", "canwarden", "forward", root, *options]))
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            assert any(line.startswith("forwarding") for line in process.stderr)
            yield process
        finally:
            process.terminate()
            log = process.communicate(timeout=PATIENCE_S)[1]
        assert process.returncode in (0, -signal.SIGKILL) and "Traceback" not in log, log
