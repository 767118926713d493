"""The live panel on a terminal."""

from rich.console import Console, Group
from rich.live import Live
from rich.panel import Panel
from rich.table import Table
from rich.text import Text

from ...firmware_interface.errors import printable
from ..trips import SECONDS
from ..wheels.config import WHEELS
from .service import Service

CONSOLE = Console(stderr=True)
STYLES = {"ok": "bold green", "suspect": "bold yellow", "attack": "bold white on red"}


def _kph(value: float | None) -> str:
    return "--" if value is None else f"{value:.1f} km/h"


def render(service: Service) -> Panel:
    row, counts = service.row, service.counts
    state = "attack" if service.alarmed else row[1] if row else "ok" if service.watching else "waiting"
    headline = Text.assemble((f" {state.upper()} ", STYLES.get(state, "bold reverse")))
    wheels = Table.grid(padding=(0, 4))
    if row:
        headline.append(f"  speed {_kph(row[3])}", "bold")
        cells = []
        for place, name in enumerate(WHEELS):
            doubted = row[2] >> place & 1 and row[1] != "stale"
            text = f"{name.upper()} {_kph(row[4:][place]):>11} {'untrusted' if doubted else '':9}"
            cells.append(Text(text, "bold red" if doubted else ""))
        wheels.add_row(*cells[:2])
        wheels.add_row(*cells[2:])
    # A copy, since this runs in a thread of its own.
    alarms = [
        Text(printable(f"{name}: {event.reason}"), "red", no_wrap=True, overflow="ellipsis")
        for name, event in service.alarms.copy().items()
    ]
    figures = Text(
        f"latency {service.latency_s * 1e3:.2f} ms   late {counts['late']}   frames {counts['frames']}   "
        f"lost {counts['dropped']}   alarms {counts['alarms']}\n"
        f"bus: {service.link.fault or SECONDS[service.health.spending]}"
    )
    return Panel(
        Group(headline, wheels, *alarms, figures), title=Text(service.link.name), subtitle="Ctrl-C stops", width=76
    )


def print_line(text: str) -> None:
    """Above the panel."""
    CONSOLE.print(Text(text), soft_wrap=True)


def live_panel(service: Service) -> Live:
    """A context that redraws from a thread of its own."""
    return Live(console=CONSOLE, get_renderable=lambda: render(service), refresh_per_second=4, redirect_stdout=False)
