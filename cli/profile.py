"""canwarden profile"""

import sys
from pathlib import Path
from typing import Any

import click

from .options import PATH, bundle_option, claim_outputs, interpreter_option, notice, overwrite_option, seed_option

OVER_BUDGET_EXIT_CODE = 3


@click.command("profile")
@click.argument("log", type=PATH, required=False)
@bundle_option
@click.option(
    "--budget-us",
    type=click.FloatRange(0, 1e9, min_open=True),
    help=f"Exit with {OVER_BUDGET_EXIT_CODE} if over 0.1% of updates take longer.  [default: show the bundle's budget]",
)
@click.option("--seconds", type=click.FloatRange(1, 2000), default=120.0, help="Driving to run in the hot loop.")
@click.option(
    "--paced-seconds", type=click.FloatRange(0.1, 2000), default=10.0, help="The part of it to run in real time, twice."
)
@click.option("--json", "json_path", type=PATH, help="Write all the figures and the histograms' bins.")
@click.option("--report", type=PATH, help="Write an HTML page with the histogram.")
@click.option("--channel", help="The channel to read in a log that has several, as the log names it.")
@interpreter_option
@seed_option
@overwrite_option
def command(
    log: Path | None, bundle_path: Path, json_path: Path | None, report: Path | None, force: bool, **options: Any
) -> None:
    """Measure whether this machine keeps up with a bundle.

    It times each update of LOG, or of a simulated drive, with attacks injected so that accuracy is measured too.
    """
    import json
    from contextlib import ExitStack

    from ..bench.profile.measure import profile
    from ..bench.profile.text import profile_lines, write_profile_page
    from ..edge.bundle import open_bundle
    from ..firmware_interface.files import replacing

    claim_outputs([json_path, report], [log, bundle_path], force)
    with ExitStack() as stack:
        json_file = json_path and stack.enter_context(replacing(json_path))  # a bad path fails before the long run
        result = profile(open_bundle(bundle_path), log, notice=notice, **options)
        click.echo("\n".join(profile_lines(result.record)))
        if json_file:
            json.dump(result.record, json_file, indent=1)
        if report:
            write_profile_page(report, result)
    if result.record["passed"]:
        click.echo("Next: canwarden bench, which adds the adapter and the bus to these times")
    else:
        click.echo("Next: stop other work, choose the performance governor, and profile again")
        if options["budget_us"]:
            sys.exit(OVER_BUDGET_EXIT_CODE)
