"""Trips for the reports, made with the monitor's own health lines and events, without waiting for them to be driven."""

from collections import Counter

from canwarden.edge.events import Event
from canwarden.edge.live.health import Health
from canwarden.edge.trips import EVENTS, HEALTH, trip_name

BEGAN_S = 1.8e9


def write_trip(root, number, *, minutes=2, watching=True, kinds=(), **stamp):
    (trip := root / trip_name(number)).mkdir(parents=True)
    began_s, stamp = BEGAN_S + number * 3600, {"trip": number, "bundle": "ab" * 32} | stamp
    health, lines = Health(counts := Counter(), 0), []
    for minute in range(1, minutes + 1):
        counts.update(frames=120_000, updates=6000 * watching)
        health.tick(60 * minute, False, watching)
        lines.append(health.line(time=began_s + 60 * minute, uptime_s=60 * minute, **stamp, final=minute == minutes))
        health.next_line()
    (trip / HEALTH).write_text("".join(lines))
    events = [
        Event(began_s + at_s, edge, kind, "wheels", ("WHEELS.FL",), f"a reason for {kind}").to_line(
            uptime_s=at_s, **stamp
        )
        for place, kind in enumerate(kinds)
        for at_s, edge in ((10 * place + 1, "start"), (10 * place + 4, "end"))
    ]
    (trip / EVENTS).write_text("".join(events))
    return trip
