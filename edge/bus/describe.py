"""What the rules do and do not protect, in words."""

from collections.abc import Callable, Iterator

from ...firmware_interface.frames import key_text
from ..detector import Entry
from .config import BusConfig, MessageRule
from .silence import LEAST_GOING, shows_bus_state, timeout_s

_PROTECTIONS: dict[str, Callable[[MessageRule], object]] = {
    "length": lambda rule: rule.lengths,
    "steady rate": lambda rule: rule.period_s,
    "timeout": timeout_s,
    "counter": lambda rule: rule.counter,
    "checksum": lambda rule: rule.checksum,
}


def _counts(config: BusConfig) -> dict[str, int]:
    rules = [rule for key, rule in config.messages.items() if key not in config.allow_ids]
    return {name: sum(bool(has(rule)) for rule in rules) for name, has in _PROTECTIONS.items()}


def _few_ids(config: BusConfig) -> bool:
    return sum(map(shows_bus_state, config.messages.values())) <= LEAST_GOING


def _rule_text(rule: MessageRule) -> str:
    parts = [f"{' or '.join(map(str, rule.lengths))} bytes"] if rule.lengths else []
    if rule.period_s:
        parts.append(f"every {1000 * rule.period_s:.4g} ms")
    if rule.most_hz:
        parts.append(f"under {rule.most_hz:.0f} a second")
    if wait_s := timeout_s(rule):
        parts.append(f"timeout {wait_s:.2g} s")
    if rule.counter:
        parts.append(f"counter in {rule.counter.place}")
    if rule.checksum:
        parts.append(f"{rule.checksum.kind} in {rule.checksum.place}")
    lacking = ", ".join(f"no {name}" for name, has in _PROTECTIONS.items() if not has(rule))
    return f"{rule.name}: " * bool(rule.name) + ", ".join(parts) + f"; {lacking}" * bool(lacking)


def bus_summary(config: BusConfig) -> list[Entry]:
    have = ", ".join(f"{count} with a {name}" for name, count in _counts(config).items() if name != "length")
    entries = [("bus", f"{len(config.messages)} ids: {have}")]
    entries += [("car's speed", f"{each.spec.name}, compared with the wheels") for each in config.speeds]
    requests = [f"{key_text(key)} {start.hex().upper()}" for key, start in sorted(config.allow_requests)]
    for label, texts in (
        ("allowed ids", list(map(key_text, sorted(config.allow_ids)))),
        ("testers", list(map(key_text, sorted(config.allow_testers)))),
        ("requests", [f"{request} is allowed" for request in requests]),
    ):
        entries += [(label, ", ".join(texts))] if texts else []
    if _few_ids(config):
        entries.append(("timeouts", "only while the wheels show motion: too few ids to tell a stop from the ignition"))
    return entries


def bus_entries(config: BusConfig) -> Iterator[Entry]:
    yield from bus_summary(config)
    for key, rule in sorted(config.messages.items()):
        yield key_text(key), "allowed, so not checked" if key in config.allow_ids else _rule_text(rule)


def covered(config: BusConfig, has_wheels: bool) -> Iterator[str]:
    counts, total = _counts(config), len(config.messages)
    yield "Floods, and unknown ids that come fast or in numbers."
    yield f"Frames added to a message with a steady rate: {counts['steady rate']} of {total} ids."
    yield f"A wrong length on {counts['length']} ids, counter on {counts['counter']}, checksum on {counts['checksum']}."
    if has_wheels or not _few_ids(config):
        yield f"A message that stops while the bus goes on: {counts['timeout']} ids."
    yield "UDS and KWP2000 requests that change a control unit, and J1939 claims on a working unit's address."
    if has_wheels and config.speeds:
        yield f"A forged speed in {', '.join(each.spec.name for each in config.speeds)}."


def missed(config: BusConfig, has_wheels: bool) -> Iterator[str]:
    yield "Forged contents, where the true sender is silenced and its rate, length, counter and checksum are kept."
    yield "A few frames added to any id, or sent on an unknown one."
    if unsteady := len(config.messages) - _counts(config)["steady rate"]:
        yield f"Frames added at a modest rate to the {unsteady} ids that have no steady rate."
    yield "Many messages silenced at once, which looks like the ignition."
    if not (has_wheels and config.speeds):
        yield "A forged dashboard speed: no speed signal is compared with the wheels."
    if config.allow_ids or config.allow_testers:
        allowed = ", ".join(map(key_text, sorted(config.allow_ids | config.allow_testers)))
        yield f"Attacks on the allowed ids: {allowed}."
