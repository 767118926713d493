from pathlib import Path
from typing import Any

import click

from .link_options import (
    DRIVE_SECONDS,
    RATE,
    attack_option,
    busy_bus_option,
    link_options,
    log_channel_option,
    publish_id_option,
)
from .options import PATH, claim_outputs, interpreter_option, notice, overwrite_option, seed_option


@click.command("bench")
@click.argument("log", type=PATH, required=False)
@click.option("--bundle", "bundle_path", type=PATH, help="The monitor's bundle. [default: the simulated car's]")
@link_options
@click.option(
    "--monitor-channel", help="Run the monitor here, on this second adapter. [default: a board is the monitor]"
)
@click.option("--verdict-channel", help="Read a board's verdicts on this second adapter. [default: on --channel]")
@click.option("--second-interface", help="The second adapter's interface. [default: the same as --interface]")
@click.option("--second-bitrate", type=RATE, help="The second adapter's bit rate. [default: --bitrate]")
@publish_id_option
@attack_option(help="A kind that inject has. Repeatable. [default: a few plain ones]")
@click.option("--seconds", type=DRIVE_SECONDS, help="Length of the drive. [default: all of LOG, or 30]")
@click.option("--max-lost", type=click.IntRange(min=0), default=0, help="Updates that may go without a verdict.")
@click.option("--max-latency-ms", type=click.FloatRange(min=0), default=50.0, help="Limit on the 99th percentile.")
@click.option("--junit", type=PATH, help="Write the checks as JUnit XML.")
@click.option("--report", type=PATH, help="Write an HTML page.")
@seed_option
@log_channel_option
@busy_bus_option
@interpreter_option
@overwrite_option
def command(
    log: Path | None,
    bundle_path: Path | None,
    monitor_channel: str | None,
    verdict_channel: str | None,
    second_interface: str | None,
    second_bitrate: int | None,
    publish_id: str,
    kinds: tuple[str, ...],
    seconds: float | None,
    max_lost: int,
    max_latency_ms: float,
    junit: Path | None,
    report: Path | None,
    seed: int,
    log_channel: str | None,
    allow_busy_bus: bool,
    interpreter: str | None,
    force: bool,
    **link: Any,
) -> None:
    """Test a monitor over a bus: send a clean LOG, or a simulated drive, with attacks, and judge the verdicts.

    With no --channel it needs no hardware, and uses python-can's virtual bus. It exits 1 if a check fails.
    """
    from ..bench.rig.bench_test import choose_wiring, run_bench
    from ..bench.rig.bench_test_checks import Limits
    from ..bench.rig.bench_test_output import result_text, write_junit, write_report
    from ..bench.rig.replay_drive import choose_attacks, choose_drive, kinds_to_test
    from ..edge.bundle import SHIPPED_PATH, open_bundle
    from ..edge.live.notify import stop_signals
    from ..edge.live.service import favour_latency
    from ..firmware_interface.links.link import link_settings
    from ..firmware_interface.verdict_frame import parse_key

    if monitor_channel and verdict_channel:
        raise click.UsageError("give --monitor-channel for a monitor here, or --verdict-channel for a board, not both")
    claim_outputs([junit, report], [log, bundle_path], force)
    for path in filter(None, (junit, report)):
        if path.is_dir() or not path.parent.is_dir():
            raise click.UsageError(f"{path}: cannot write it; give a file in a folder that exists")
    if not link["channel"] and link["interface"] in (None, "virtual"):
        link |= {"interface": "virtual", "channel": "canwarden-bench"}
    wiring = choose_wiring(link_settings(**link), monitor_channel, verdict_channel, second_interface, second_bitrate)
    wiring = wiring._replace(verdict_key=parse_key(publish_id), allow_busy=allow_busy_bus)
    bundle = open_bundle(bundle_path or SHIPPED_PATH)
    source = choose_drive(log, bundle, seconds, seed, log_channel, notice)
    attacks = choose_attacks(source, bundle, kinds_to_test(bundle, kinds), seed, notice)
    notice(f"Sending {source.name} with {len(attacks)} attacks on {wiring.sender.interface} {wiring.sender.channel}.")
    favour_latency()
    with stop_signals() as stop:
        limits = Limits(max_lost, max_latency_ms)
        result = run_bench(bundle, source, attacks, wiring, limits, stop, notice, interpreter)
    click.echo(result_text(result))
    if junit:
        write_junit(junit, result)
    if report:
        write_report(report, result, source.name)
    click.echo(f"Next: open {report}" if report else "Next: add --report bench.html for the plots, or --junit for CI.")
    if not result.passed:
        raise SystemExit(1)
