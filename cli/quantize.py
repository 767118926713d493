from pathlib import Path

import click

from .options import PATH, force_option


@click.command()
@click.argument("bundle_path", metavar="BUNDLE", type=PATH)
@click.option("--out", type=PATH, required=True, help="Folder for the new bundle; with --force it may be BUNDLE.")
@force_option
def command(bundle_path: Path, out: Path, force: bool) -> None:
    """Convert a bundle's float weights to INT8 again. Needs the [train] extra."""
    import shlex

    from ..train.rework import rework

    for line in rework(bundle_path, out, force):
        click.echo(line)
    click.echo(f"Wrote {out}\nNext: canwarden verify {shlex.quote(str(out))}")
