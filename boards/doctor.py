"""Diagnosing a board or a bench, from the driver up. It listens, and changes nothing."""

import json
import shutil
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from ..bench.rig.record_probe import only_diagnostics
from ..edge.bundle import Bundle, open_bundle
from ..edge.detector import Row, Sinks
from ..edge.engine import Engine
from ..edge.events import Event
from ..edge.self_check import verify_models
from ..firmware_interface.errors import CanwardenError
from ..firmware_interface.frames import key_text
from ..firmware_interface.links.link import ACK_HINT, LinkRequest, LinkSettings, link_settings, open_link
from ..firmware_interface.links.state import (
    SLCAND_FAULT,
    TIMING,
    LinkState,
    as_sudo,
    controller_words,
    inspect_link,
    setup_commands,
)
from ..forward.settings import FAILING
from .installer import BOOT_PATH, CURRENT_PATH, MANIFEST
from .units import FORWARD_UNIT, MONITOR_UNIT

RATE_TOLERANCE = 0.25
ERRORS_PER_FRAME = 0.01  # a healthy bus has next to none
LATENCY_SHARE = 0.95
FEWEST_FRAMES = 5  # for a rate to mean something


class CheckResult(NamedTuple):
    check: str
    result: str  # ok, FAIL, or skip where there was nothing to check
    text: str

    def __str__(self) -> str:
        return f"{self.result:4}  {self.check:11}  {self.text}"


class _Skip(Exception):
    """The check does not apply here, or what it needs has failed."""


class Doctor:
    """Each check returns what it saw, or raises CanwardenError with the cause and the remedy."""

    def __init__(
        self, bundle_path: Path | None, link: dict[str, Any], ack: bool, seconds: float, interpreter: str | None
    ) -> None:
        """On an installed board, what is not given is what the service uses."""
        manifest_path = Path(CURRENT_PATH, MANIFEST)
        installed = json.loads(manifest_path.read_bytes()) if manifest_path.is_file() else {}
        if not (bundle_path or installed):
            raise CanwardenError("canwarden is not installed as a service here; give --bundle and --channel")
        self.bundle_path = bundle_path or Path(CURRENT_PATH, "bundle")
        watch = installed.get("watch", {})
        self.installed: dict[str, Any] = {}
        if watch and link["channel"] in (None, watch["channel"]) and link["interface"] in (None, "socketcan"):
            link = link | {"interface": "socketcan", "channel": watch["channel"]}
            link |= {name: link[name] or watch[name] for name in TIMING}
            self.installed, ack = installed, ack or watch["ack"]
        self.link, self.ack, self.seconds, self.interpreter = link, ack, seconds, interpreter
        self.settings: LinkSettings | None = None
        self.state: LinkState | None = None
        self.errors = 0
        self.arrivals_s: dict[int, list[float]] = {}
        self.latencies_s: list[float] = []
        self.rows: list[Row] = []
        self.events: list[Event] = []
        self.bundle: Bundle | None = None
        self.engine: Engine | None = None
        self.bundle_error: CanwardenError | None = None
        try:
            self.bundle = open_bundle(self.bundle_path)
            self.engine = Engine(self.bundle, Sinks(row=self.rows.append, event=self.events.append), interpreter)
        except CanwardenError as error:
            self.bundle_error = error  # told in its turn

    def driver(self) -> str:
        if not self.installed.get("driver"):
            raise _Skip("no HAT or Jetson was installed for this channel")
        driver, lines, config = self.installed["driver"], self.installed["config_lines"], Path(BOOT_PATH, "config.txt")
        present = config.read_text(errors="replace").split() if config.is_file() else []
        if missing := [line for line in lines if line not in present]:
            raise CanwardenError(f"{config} lacks {missing[0]}; flash the card again, and reboot")
        if inspect_link(self.link["channel"]):
            return f"{self.link['channel']} is there{', and so are the overlay lines' if lines else ''}"
        if not Path("/sys/module", driver).exists():
            remedy = "reboot, so that the overlay loads" if lines else "see: systemctl status canwarden-pins"
            raise CanwardenError(f"the driver {driver} is not loaded; {remedy}")
        raise CanwardenError(
            f"{driver} is loaded but made no {self.link['channel']}; check that the hardware is seated and is a "
            f"{self.installed['board']}, and see: dmesg | grep -i -e can -e spi"
        )

    def _setup(self, state: LinkState, settings: LinkSettings) -> str:
        if self.installed:
            return f"sudo systemctl restart canwarden-link-{state.name}"
        words = controller_words(replace(settings, bitrate=settings.bitrate or state.bitrate or 500_000), not self.ack)
        return as_sudo(setup_commands(state.name, () if state.virtual else words))

    def link_is_up(self) -> str:
        settings = link_settings(**self.link)
        name, ack = settings.channel, self.ack
        if (
            settings.interface == "socketcan"
            and sys.platform == "linux"
            and (state := inspect_link(name))
            and state.is_can
        ):
            if not state.up:
                raise CanwardenError(f"{name} is down; run: {self._setup(state, settings)}")
            if state.state == "bus-off":
                raise CanwardenError(
                    f"{name} is bus-off; check the wiring and the bit rate, and run: {self._setup(state, settings)}"
                )
            if not (state.virtual or state.bitrate) and (state.listen_only or not ack):
                raise CanwardenError(f"{name} {SLCAND_FAULT}")
            # Asked for just as it stands, the link is left as it stands.
            self.state, ack = state, not state.listen_only
        self.settings = settings
        unset: dict[str, Any] = dict.fromkeys(TIMING)
        asked = replace(settings, **unset) if self.state else settings
        self._listen(
            LinkRequest(
                settings=asked, mode="ack" if ack else "listen", keys=self.engine.urgent_keys if self.engine else ()
            )
        )
        return f"{settings.interface} {name} is up"

    def _listen(self, request: LinkRequest) -> None:
        """Frames go to the engine as they come, so that its latency is the one with cold caches."""
        counts: Counter[str] = Counter()
        engine = self.engine
        guarded = {key for detector in engine.detectors.values() for key in detector.keys} if engine else set()
        with open_link(request, counts) as link:
            end_s = link.drained_s + self.seconds
            while link.drained_s < end_s:
                for time_s, key, payload in link.read(0.02):
                    self.arrivals_s.setdefault(key, []).append(time_s)
                    if engine:
                        start_s = time.perf_counter()
                        engine.feed(time_s, key, payload)
                        if key in guarded:
                            self.latencies_s.append(time.perf_counter() - start_s)
        self.errors = counts["error_frames"] + counts["junk"]
        if self.state and (after := inspect_link(self.state.name)):
            gained = (after.bus_errors - self.state.bus_errors, after.rx_errors - self.state.rx_errors)
            self.state, self.errors = after, max(self.errors, *gained)

    @property
    def frame_count(self) -> int:
        return sum(map(len, self.arrivals_s.values()))

    def bitrate(self) -> str:
        state, settings = self.state, self.settings
        assert settings
        if state and state.virtual:
            raise _Skip("a virtual link has no bit rate")
        if state and (mismatch := state.mismatch(settings)):
            raise CanwardenError(f"{mismatch}; run: {self._setup(state, settings)}")
        bitrate = state.bitrate if state else settings.bitrate
        seen = f"{f'{bitrate} bit/s, ' if bitrate else ''}{self.errors} errors in {self.seconds:g} s"
        if state and state.state:
            seen += f", {state.state}, error counters {state.rx_error_counter} in and {state.tx_error_counter} out"
        if self.errors > ERRORS_PER_FRAME * self.frame_count or (
            state and state.state in ("error-warning", "error-passive")
        ):
            raise CanwardenError(
                f"{seen}; check the bit rate (canwarden record finds it), the HAT's crystal, the termination, "
                "the sample points of a CAN FD bus, and that CAN-H and CAN-L are not swapped"
            )
        return seen

    def listen_only(self) -> str:
        state, settings = self.state, self.settings
        assert settings
        if not state:
            return "the adapter acknowledges, as asked" if self.ack else "opened to listen only"
        if state.virtual:
            raise _Skip("a virtual link acknowledges nothing")
        if not state.listen_only and not self.ack:
            raise CanwardenError(
                f"{state.name} is not listen-only, so it acknowledges frames; "
                f"run: {self._setup(state, settings)}; or, {ACK_HINT}"
            )
        if state.listen_only and self.ack:
            raise CanwardenError(
                f"{state.name} is listen-only, but should acknowledge; run: {self._setup(state, settings)}"
            )
        return "on" if state.listen_only else "off, as asked"

    def frames_arrive(self) -> str:
        if not self.arrivals_s:
            raise CanwardenError(
                f"the bus is silent: no frames in {self.seconds:g} s; turn the ignition on, check the wiring and the "
                "bit rate, and tap behind the gateway. A wrong --board is silent too, and so is a two-node bench "
                "without --ack"
            )
        if only_diagnostics(self.arrivals_s):
            raise CanwardenError("only diagnostic frames arrive, as at a gateway's OBD-II port; tap the bus behind it")
        return f"{self.frame_count} frames with {len(self.arrivals_s)} ids in {self.seconds:g} s"

    def frames_fit(self) -> str:
        if not (self.bundle and self.engine):
            raise _Skip("the bundle does not load")
        remedy = "this is the wrong car's bundle or the wrong bus; tap another, or make one with canwarden init"
        known = (
            f"{len(self.bundle.car_keys & set(self.arrivals_s))} of the bus's {len(self.arrivals_s)} ids are in its DBC"
        )
        seen = []
        for name, detector in self.engine.detectors.items():
            if detector.sees_every_frame:  # its rare ids need not come while we listen
                learnt = len(detector.keys & set(self.arrivals_s))
                if 2 * learnt <= len(self.arrivals_s):
                    raise CanwardenError(f"only {learnt} of the bus's {len(self.arrivals_s)} ids were learnt: {remedy}")
                seen.append(f"{learnt} of the {len(detector.keys)} ids that the {name} detector learnt")
                continue
            for key in sorted(detector.keys):
                times_s, period_s = self.arrivals_s.get(key, []), _period_s(self.bundle, name, key)
                if not times_s:
                    raise CanwardenError(f"the bundle's frame {key_text(key)} never arrives, and {known}: {remedy}")
                if detector.gives_speed and self.rows:  # a multiplexed message takes several frames for one update
                    times_s = [row[0] for row in self.rows if row[1] != "stale"]
                if len(times_s) < FEWEST_FRAMES and not (period_s and period_s * FEWEST_FRAMES * 2 < self.seconds):
                    seen.append(f"{key_text(key)} arrives")
                    continue
                rate_hz = (len(times_s) - 1) / ((times_s[-1] - times_s[0]) or self.seconds)
                if period_s and abs(rate_hz * period_s - 1) > RATE_TOLERANCE:
                    raise CanwardenError(
                        f"frame {key_text(key)} arrives at {rate_hz:.0f} Hz and the bundle expects "
                        f"{1 / period_s:.0f} Hz: unless frames are being lost or added, {remedy}"
                    )
                seen.append(f"{key_text(key)} at {rate_hz:.0f} Hz{'' if period_s else ' (the bundle expects no rate)'}")
        if alarm := next((event for event in self.events if event.kind == "attack"), None):
            raise CanwardenError(f"its frames raise an alarm ({alarm.reason}): unless this is an attack, {remedy}")
        if self.engine.gives_speed and all(row[3] is None for row in self.rows):
            raise CanwardenError(f"the wheel frames give no speed (too short, or marked invalid): {remedy}")
        return f"{', '.join(dict.fromkeys(seen))}; {known}"

    def model(self) -> str:
        if self.bundle_error or not self.bundle:
            raise CanwardenError(f"the bundle or its model is damaged or missing: {self.bundle_error}")
        return "; ".join(verify_models(self.bundle, self.interpreter)) or "its files are whole; it has no model"

    def latency(self) -> str:
        if not (self.bundle and self.latencies_s):
            raise _Skip("no update was timed")
        latency_us = sorted(self.latencies_s)[int(LATENCY_SHARE * len(self.latencies_s))] * 1e6
        seen = (
            f"{LATENCY_SHARE:.0%} of {len(self.latencies_s)} updates took at most {latency_us:.0f} us, "
            f"and the budget is {self.bundle.latency_budget_us:g} us"
        )
        if latency_us > self.bundle.latency_budget_us:
            raise CanwardenError(f"{seen}; stop other work, check the power and the cooling, and see canwarden profile")
        return seen

    def service(self) -> str:
        status = ""
        if self.installed and shutil.which("systemctl"):
            status = subprocess.run(["systemctl", "is-active", MONITOR_UNIT], capture_output=True, text=True).stdout
        if not status:
            raise _Skip("no service to ask about")
        if status.strip() != "active":
            raise CanwardenError(f"{MONITOR_UNIT} is {status.strip()}; see why with: journalctl -u canwarden")
        return f"{MONITOR_UNIT} is active"

    def findings(self) -> Iterator[CheckResult]:
        """In order. After a fault on the way from the driver to the frames, the rest of that way is skipped."""
        bus = {"driver": self.driver, "link": self.link_is_up, "bitrate": self.bitrate}
        bus |= {"listen-only": self.listen_only, "frames": self.frames_arrive, "bundle": self.frames_fit}
        failed = ""
        for name, check in bus.items():
            finding = CheckResult(name, "skip", f"mend the {failed} first") if failed else _try(name, check)
            failed = name if finding.result == "FAIL" else failed
            yield finding
        for name, check in {"self-check": self.model, "latency": self.latency, "service": self.service}.items():
            yield _try(name, check)
        if self.installed and FORWARD_UNIT in self.installed.get("start", ()) and shutil.which("systemctl"):
            yield _try("forward", forwarding_status)


def forwarding_status() -> str:
    command = ["systemctl", "show", "--property=ActiveState,StatusText", FORWARD_UNIT]
    lines = subprocess.run(command, capture_output=True, text=True).stdout.splitlines()
    unit = dict(line.split("=", 1) for line in lines)
    if not unit:
        raise _Skip("no service to ask about")
    if unit["ActiveState"] != "active":
        raise CanwardenError(f"{FORWARD_UNIT} is not running; see why with: journalctl -u canwarden-forward")
    if unit["StatusText"].startswith(FAILING):
        raise CanwardenError(unit["StatusText"])
    return unit["StatusText"]


def _period_s(bundle: Bundle, detector: str, key: int) -> float | None:
    section = bundle.section(detector)
    return next((rate["period_s"] for rate in section.get("rates", ()) if rate["key"] == key), section.get("period_s"))


def _try(name: str, check: Callable[[], str]) -> CheckResult:
    try:
        return CheckResult(name, "ok", check())
    except _Skip as reason:
        return CheckResult(name, "skip", str(reason))
    except CanwardenError as error:
        return CheckResult(name, "FAIL", str(error))


def conclusion(findings: list[CheckResult]) -> str:
    for finding in findings:
        if finding.result == "FAIL":
            return f"The first thing to mend is the {finding.check} check, above. Then run canwarden doctor again."
    return "Nothing is wrong."
