"""canwarden harden"""

from pathlib import Path
from typing import Any

import click

from .options import DETECTOR, PATH, force_option, seed_option


@click.command("harden")
@click.argument("bundle_path", metavar="BUNDLE", type=PATH)
@click.option("--out", type=PATH, required=True, help="Folder for the new bundle; with --force it may be BUNDLE.")
@click.option("--detector", type=DETECTOR, help="[default: all that the bundle has]")
@click.option(
    "--recipe",
    "name",
    type=click.Choice(["pgd", "repository"]),
    default="pgd",
    help="PGD training, or the published retraining on a growing repository of adversarial examples.",
)
@click.option("--examples", "-N", type=click.IntRange(1, 10_000), default=200, help="Examples attacked in a step.")
@click.option("--rounds", type=click.IntRange(1, 10_000), default=100, help="Rounds, at most.")
@click.option(
    "--stable-rounds",
    type=click.IntRange(0),
    default=0,
    help="Stop once the validation figure has held still for this many rounds; 0 runs them all.",
)
@click.option("--stable-within", type=click.FloatRange(0, 1), default=0.005, help="What counts as holding still.")
@click.option(
    "--budget",
    metavar="AMOUNT",
    help="Shaping to train against: km/h for wheels, or a share of the range such as 2%.  [default: 2%]",
)
@seed_option
@force_option
def command(
    bundle_path: Path, out: Path, detector: str | None, budget: str | None, force: bool, **options: Any
) -> None:
    """Retrain a bundle's models against an attacker who has them, and quantize again. Needs the [train] extra."""
    import shlex

    from ..train.harden_request import harden
    from ..train.hardening import Recipe

    for line in harden(bundle_path, out, force, Recipe(**options), detector, budget):
        click.echo(line)
    click.echo(f"Wrote {out}\nNext: canwarden attack LOG --bundle {shlex.quote(str(out))} --method all")
