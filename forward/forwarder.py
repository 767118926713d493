"""The `forward` verb: a thread for each server, so that a dead one holds up no other, and the metrics."""

import os
import stat
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import cache, partial
from pathlib import Path

from ..edge.live.notify import notify
from ..edge.trips import EVENTS, HEALTH, trip_folders
from ..firmware_interface.errors import CanwardenError
from .courier import POLL_S, Courier, Sender
from .ledger import Ledger, default_state_folder
from .lines import Follower
from .messages import message_of, vehicle_of
from .settings import FAILING, SECRETS, Forwarding, Server
from .syslog import DatagramSender, StreamSender

STOP_S = 3.0  # for a delivery under way; what is cut short is sent again next time


def _check_folder(root: Path, once: bool, notice: Callable[[str], object]) -> None:
    if not root.exists() and not once:
        notice(f"{root} does not exist yet; waiting for `canwarden run --out` to make it")
    elif not root.is_dir():
        raise CanwardenError(f"{root}: not a folder; give the one that `canwarden run --out` writes")
    elif not os.access(root, os.R_OK | os.X_OK):
        raise CanwardenError(f"{root}: cannot read it; run as a user who can")
    elif not trip_folders(root):
        if (root / EVENTS).exists() or (root / HEALTH).exists():
            raise CanwardenError(f"{root}: this is one trip; give the folder that holds it")
        if inner := max(root.glob("*/trip-[0-9]*"), default=None):
            raise CanwardenError(f"{root}: it has no trips of its own; give a folder that has, such as {inner.parent}")
        notice(f"{root} has no trips yet")


def _sender(server: Server, forwarding: Forwarding, vehicle: str) -> Sender:
    tls = forwarding.credentials.tls_context() if server.uses_tls else None
    if server is forwarding.mqtt:
        from .mqtt import MqttSender

        return MqttSender(server, tls, forwarding.credentials.password(), vehicle)
    return DatagramSender(server) if server.scheme == "udp" else StreamSender(server, tls)


class Forwarder:
    def __init__(
        self,
        root: Path,
        forwarding: Forwarding,
        *,
        vehicle: str | None = None,
        state: Path | None = None,
        once: bool = False,
        notice: Callable[[str], object],
    ) -> None:
        if once and forwarding.metrics:
            raise CanwardenError("--once exits before Prometheus could ask; leave out --once or --metrics")
        _check_folder(root, once, notice)
        for name, path in forwarding.credentials.files.items():
            if name in SECRETS and os.name == "posix" and path.stat().st_mode & stat.S_IROTH:
                notice(f"{path}: every user of this machine can read it; run chmod 600 on it")
        self._root, self._metrics, self._once, self._notice = root, forwarding.metrics, once, notice
        self._name_vehicle = lambda: vehicle or vehicle_of(root)
        self.vehicle = self._name_vehicle()
        self._tell_once = cache(notice)  # each server's follower reads the same lines
        to_message = partial(message_of, vehicle=self.vehicle, rename=bool(vehicle))
        self.couriers: list[Courier] = []
        for server in forwarding.servers:
            ledger = Ledger(state or default_state_folder(), root, server, notice)
            follower = Follower(root, dict(ledger.places), self._tell_once)
            self.couriers.append(
                Courier(_sender(server, forwarding, self.vehicle), ledger, follower, to_message, notice)
            )

    def run(self, stop: threading.Event) -> None:
        """Work until `stop` is set, or with `once` until all is sent. That raises if something is left."""
        places = [str(courier.server) for courier in self.couriers]
        finished: list[Courier] = []

        def work(courier: Courier) -> None:
            courier.run(stop, self._once)
            finished.append(courier)

        threads = [threading.Thread(target=work, args=(courier,), daemon=True) for courier in self.couriers]
        with ExitStack() as stack:
            if self._metrics:
                from .metrics import serve_metrics

                listener = (self._metrics, self._root, self._name_vehicle, self.couriers, self._tell_once)
                stack.callback(serve_metrics(*listener))
                places.append(f"http://{self._metrics}/metrics")
            self._notice(f"forwarding {self._root} as {self.vehicle} to {' and '.join(places)}")
            notify("READY=1")
            for thread in threads:
                thread.start()
            # A thread that has crashed ends the process, which systemd then starts again.
            goes_on = any if self._once else all
            status = ""
            while goes_on(thread.is_alive() for thread in threads) and not stop.is_set():
                if status != (status := self._status()):
                    notify(f"STATUS={status}")
                time.sleep(POLL_S)
            stopped = stop.is_set()
            stop.set()
            end_s = time.monotonic() + STOP_S
            for thread in threads:
                thread.join(max(0.0, end_s - time.monotonic()))
        for courier in self.couriers:
            events, health = courier.delivered["event"], courier.delivered["health"]
            self._notice(f"{courier.server}: sent {events:,} events and {health:,} health lines")
        if self._once or not stopped:
            self._raise_for_leftovers(cut_short=stopped or len(finished) < len(threads))

    def _faults(self) -> list[str]:
        return [f"{courier.server}: {courier.fault}" for courier in self.couriers if courier.fault]

    def _status(self) -> str:
        """For `systemctl status` and `doctor`."""
        if faults := self._faults():
            return FAILING + ". ".join(faults)
        return f"{sum(courier.delivered.total() for courier in self.couriers):,} messages delivered"

    def _raise_for_leftovers(self, cut_short: bool) -> None:
        causes = self._faults()
        causes += {f"{path} cannot be read" for courier in self.couriers for path in courier.follower.unreadable}
        if causes or cut_short:
            raise CanwardenError(f"{'. '.join(causes) or 'stopped early'}. The next run sends what is left")
