"""The options that name a vehicle and its servers, which `run`, `forward` and `flash` share."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import click

from ..edge.vehicle import check_vehicle_name
from .options import PATH

METRICS_PORT = "9464"
_OPTIONS: dict[str, dict[str, Any]] = {
    "syslog": {"metavar": "URL", "help": "Send to this syslog server: tls://, tcp:// or udp://HOST[:PORT]."},
    "mqtt": {"metavar": "URL", "help": "Publish to this broker: mqtts:// or mqtt://[USER@]HOST[:PORT][/PREFIX]."},
    "metrics": {
        "metavar": "[[ADDRESS:]PORT]",
        "is_flag": False,
        "flag_value": METRICS_PORT,
        "help": f"Serve Prometheus metrics, on 127.0.0.1:{METRICS_PORT} unless told otherwise.",
    },
    "ca_file": {"type": PATH, "help": "The authority that signed the servers' certificates.  [default: the system's]"},
    "cert_file": {"type": PATH, "help": "This vehicle's certificate, for a server that asks for one."},
    "key_file": {"type": PATH, "help": "The key of that certificate."},
    "password_file": {"type": PATH, "help": "A file that holds the MQTT user's password."},
}


def vehicle_option(text: str) -> Callable[..., Any]:
    def checked(_context: click.Context, _option: click.Parameter, name: str | None) -> str | None:
        return None if name is None else check_vehicle_name(name)

    return click.option("--vehicle", metavar="NAME", callback=checked, help=text)


def forwarding_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """The command gets them checked, as `forwarding`, which is None if none was given."""

    @wraps(command)
    def gathered(**options: Any) -> Any:
        from ..forward.settings import plan_forwarding

        forwarding = plan_forwarding(**{name: options.pop(name) for name in _OPTIONS})
        return command(forwarding=forwarding, **options)

    for name, settings in reversed(_OPTIONS.items()):
        click.option(f"--{name.replace('_', '-')}", **settings)(gathered)
    return gathered
