"""canwarden info"""

from pathlib import Path

import click

from .options import PATH


@click.command("info")
@click.argument("bundle_path", metavar="BUNDLE", type=PATH)
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
def command(bundle_path: Path, as_json: bool) -> None:
    """Show what a bundle watches and how it was made."""
    import json
    import shlex

    from ..calibrate.describe import bundle_record, bundle_text
    from ..edge.bundle import open_bundle

    bundle = open_bundle(bundle_path)
    if as_json:
        click.echo(json.dumps(bundle_record(bundle), indent=1))
    else:
        click.echo(bundle_text(bundle))
        click.echo(f"Next: canwarden scan LOG --bundle {shlex.quote(str(bundle_path))}")
