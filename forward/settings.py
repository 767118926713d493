"""Where to forward to, and with which credentials. `forward` and `flash` check them alike."""

import ipaddress
import re
import ssl
from dataclasses import dataclass, fields
from pathlib import Path
from typing import NamedTuple, NoReturn
from urllib.parse import quote, unquote, urlsplit

from ..firmware_interface.errors import CanwardenError

PORTS = {"syslog": {"udp": 514, "tcp": 514, "tls": 6514}, "mqtt": {"mqtt": 1883, "mqtts": 8883}}
MQTT_ALIASES = {"tcp": "mqtt", "tls": "mqtts", "ssl": "mqtts"}  # as other MQTT clients write them
TOPIC_PREFIX = "canwarden"
LOOPBACK = "127.0.0.1"
MAX_CREDENTIAL_BYTES = 2**20
MAX_PASSWORD_BYTES = 2**16 - 1  # MQTT's own limit
SECRETS = ("password_file", "key_file")
FAILING = "cannot deliver to "  # how the unit's status starts while a server fails
TIMEOUT_S = 15.0  # for a server to show any progress


class Address(NamedTuple):
    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @property
    def is_loopback(self) -> bool:
        try:
            return ipaddress.ip_address(self.host).is_loopback
        except ValueError:
            return self.host == "localhost"


@dataclass(frozen=True, kw_only=True)
class Server:
    scheme: str
    address: Address
    user: str = ""
    topic_prefix: str = ""

    @property
    def uses_tls(self) -> bool:
        return self.scheme in ("tls", "mqtts")

    @property
    def url(self) -> str:
        """With the user."""
        return str(self).replace("//", f"//{quote(self.user, safe='')}@", 1) if self.user else str(self)

    def __str__(self) -> str:
        return f"{self.scheme}://{self.address}" + f"/{self.topic_prefix}" * bool(self.topic_prefix)


def _address(netloc: str, default_port: int) -> Address:
    """Raises ValueError."""
    parts = urlsplit(f"//{netloc}")
    host = (parts.hostname or "").encode("idna").decode()
    if not re.fullmatch(r"[\w.:%-]+", host) or parts.port == 0 or parts.netloc != netloc:
        raise ValueError(netloc)
    return Address(host, parts.port or default_port)


def parse_server(protocol: str, url: str) -> Server:
    """No message quotes the URL, in case it holds a password."""
    ports, is_mqtt = PORTS[protocol], protocol == "mqtt"
    forms = " or ".join(f"{scheme}://{'[USER@]' * is_mqtt}HOST[:PORT]{'[/PREFIX]' * is_mqtt}" for scheme in ports)
    if re.match(r"[^/]*//[^/]*:.*@", url):
        raise CanwardenError(
            f"--{protocol}: the URL holds a password, which every user of this machine can see; "
            + ("put it in a file, and pass --password-file" if is_mqtt else "syslog has none, so leave it out")
        )
    try:
        match = re.fullmatch(r"(\w+)://(?:([^/\s]+)@)?([^/\s@]+)(?:/([\w./-]*))?", url.strip(), re.ASCII)
        if not match or (not is_mqtt and (match[2] or match[4])):
            raise ValueError(url)
        scheme = MQTT_ALIASES.get(match[1].lower(), match[1].lower()) if is_mqtt else match[1].lower()
        address = _address(match[3], ports[scheme])
    except (ValueError, KeyError):
        raise CanwardenError(f"--{protocol}: the URL is not valid; give {forms}") from None
    prefix = ((match[4] or "").strip("/") or TOPIC_PREFIX) if is_mqtt else ""
    return Server(scheme=scheme, address=address, user=unquote(match[2] or ""), topic_prefix=prefix)


def parse_listener(text: str) -> Address:
    """PORT, :PORT or HOST:PORT. Only a host that is spelt out opens it to the network."""
    host, _, port = text.strip().rpartition(":")
    try:
        return _address(f"{host or LOOPBACK}:{int(port)}", 0)
    except ValueError:
        raise CanwardenError(f"--metrics {text!r}: give PORT, or ADDRESS:PORT to listen beyond loopback") from None


def option_of(field_name: str) -> str:
    return "--" + field_name.replace("_", "-")


def read_credential(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_CREDENTIAL_BYTES + 1)
    except OSError as error:
        raise CanwardenError(f"{path}: cannot read it ({error.strerror}); check the path and its owner") from error
    if len(content) > MAX_CREDENTIAL_BYTES:
        raise CanwardenError(f"{path}: it is over 1 MiB, so it is no password, key or certificate; check the path")
    return content


@dataclass(frozen=True, kw_only=True)
class Credentials:
    """Files, each named as its option is."""

    ca_file: Path | None = None
    cert_file: Path | None = None
    key_file: Path | None = None
    password_file: Path | None = None

    @property
    def files(self) -> dict[str, Path]:
        return {field.name: path for field in fields(self) if (path := getattr(self, field.name))}

    def password(self) -> str | None:
        if not self.password_file:
            return None
        try:
            password = read_credential(self.password_file).decode("utf-8-sig").strip("\r\n")
        except UnicodeDecodeError:
            password = ""
        if not password or re.search("[\r\n\0]", password) or len(password.encode()) > MAX_PASSWORD_BYTES:
            raise CanwardenError(f"{self.password_file}: it must hold the password alone, as one line of UTF-8 text")
        return password

    def tls_context(self) -> ssl.SSLContext:
        """It checks the server's certificate and name, against the system's authorities unless there is a `ca_file`."""

        def refuse_prompt() -> NoReturn:
            raise CanwardenError(f"{self.key_file}: the key has a passphrase; remove it with `openssl pkey`")

        for name, path in self.files.items():
            if name != "password_file" and b"PRIVATE KEY" in read_credential(path) and name != "key_file":
                raise CanwardenError(f"{path}: it holds a private key; keep that in a file of its own, for --key-file")
        try:
            context = ssl.create_default_context(cafile=self.ca_file)
        except ssl.SSLError as error:
            raise CanwardenError(f"{self.ca_file}: it holds no certificate; give the authority's, as PEM") from error
        try:
            if self.cert_file:
                context.load_cert_chain(self.cert_file, self.key_file, refuse_prompt)
        except ssl.SSLError as error:
            raise CanwardenError(
                f"{self.cert_file} and {self.key_file}: they are not a certificate and its key; give both as PEM"
            ) from error
        return context


@dataclass(frozen=True, kw_only=True)
class Forwarding:
    syslog: Server | None = None
    mqtt: Server | None = None
    metrics: Address | None = None
    credentials: Credentials = Credentials()

    @property
    def servers(self) -> list[Server]:
        return [server for server in (self.syslog, self.mqtt) if server]

    def check(self) -> None:
        """Raise for what could never work, or would not be as safe as the user believes."""
        files = self.credentials.files
        if any(server.uses_tls for server in self.servers):
            if ("cert_file" in files) != ("key_file" in files):
                raise CanwardenError("--cert-file and --key-file go together; give both")
            self.credentials.tls_context()
        elif unused := [name for name in files if name != "password_file"]:
            raise CanwardenError(f"{option_of(unused[0])} is for TLS; give --syslog tls://HOST or --mqtt mqtts://HOST")
        if self.credentials.password():
            if not self.mqtt or not self.mqtt.user:
                raise CanwardenError("--password-file needs a user to go with it; give --mqtt mqtts://USER@HOST")
            if not self.mqtt.uses_tls and not self.mqtt.address.is_loopback:
                raise CanwardenError(f"{self.mqtt} would send the password in the clear; use mqtts://")


def plan_forwarding(
    syslog: str | None, mqtt: str | None, metrics: str | None, **files: Path | None
) -> Forwarding | None:
    """From the options as typed. None if they ask for nothing."""
    forwarding = Forwarding(
        syslog=None if syslog is None else parse_server("syslog", syslog),
        mqtt=None if mqtt is None else parse_server("mqtt", mqtt),
        metrics=None if metrics is None else parse_listener(metrics),
        credentials=Credentials(**files),
    )
    forwarding.check()
    return forwarding if forwarding.servers or forwarding.metrics else None
