"""canwarden attack"""

from pathlib import Path
from typing import Any

import click

from .list_options import WithLists
from .options import (
    DETECTOR,
    PATH,
    bundle_option,
    claim_outputs,
    interpreter_option,
    notice,
    overwrite_option,
    seed_option,
)


@click.command("attack", cls=WithLists)
@click.argument("log", type=PATH, required=False)
@bundle_option
@click.option("--detector", type=DETECTOR, help="Which, if the bundle has both.")
@click.option(
    "--aim",
    type=click.Choice(["hide", "blame", "false-alarm"]),
    default="hide",
    help="Hide a lie, put the blame on an honest signal, or raise the alarm with a small disturbance.",
)
@click.option(
    "--method",
    type=click.Choice(["search", "fgsm", "bim", "pgd", "all"]),
    default="search",
    help="search needs only the bundle; the others need the [train] extra.",
)
@click.option(
    "--budget",
    "budgets",
    metavar="AMOUNT...",
    multiple=True,
    default=["2%"],
    help="Shaping of each frame: in km/h or the signal's unit, or a share of its range (100 km/h for a wheel).",
)
@click.option("--signals", multiple=True, metavar="NAME...", help="Attack only these, one at a time.")
@click.option("--episodes", type=click.IntRange(1, 1000), default=20, help="Places to attack, at most.")
@click.option("--queries", type=click.IntRange(1, 100_000), default=100, help="The search's tries at each place.")
@click.option(
    "--outages/--no-outages", default=True, help="For wheels: the search may drop frames or mark wheels invalid."
)
@click.option("--out", type=PATH, help="Write the forged log of the largest budget here.")
@click.option("--labels", type=PATH, help="Write its labels here.")
@click.option("--json", "as_json", is_flag=True, help="Print the results as JSON.")
@seed_option
@interpreter_option
@overwrite_option
def command(log: Path | None, bundle_path: Path, as_json: bool, force: bool, **options: Any) -> None:
    """Shape attacks against a bundle's INT8 model, on a clean LOG or, for wheels, on simulated driving."""
    import json

    from ..edge.bundle import open_bundle
    from ..train.attack_request import AttackRequest, attack

    request = AttackRequest(**options)
    claim_outputs([request.out, request.labels], [log, bundle_path], force)
    results = attack(open_bundle(bundle_path), log, request, notice)
    if as_json:
        # JSON has no infinity, so an unlimited budget is null.
        records = json.loads(json.dumps([result.to_json() for result in results]), parse_constant=lambda _: None)
        click.echo(json.dumps(records, indent=1))
        return
    for result in results:
        click.echo(str(result))
    wrote = f"Wrote {request.out}\n" if request.out else ""
    click.echo(f"{wrote}Next: try larger budgets, --method all, or `canwarden harden`")
