from pathlib import Path

import click

from .options import PATH, interpreter_option


@click.command()
@click.argument("bundle_path", metavar="BUNDLE", type=PATH)
@interpreter_option
def command(bundle_path: Path, interpreter: str | None) -> None:
    """Check a bundle's INT8 models against their float originals."""
    from ..edge.bundle import open_bundle
    from ..edge.detector import Sinks
    from ..edge.engine import Engine
    from ..edge.self_check import verify_models

    bundle = open_bundle(bundle_path)
    Engine(bundle, Sinks(), interpreter)  # checks each detector's section
    for line in verify_models(bundle, interpreter):
        click.echo(line)
    click.echo(f"{bundle_path} passes.\nNext: canwarden scan LOG --bundle {bundle_path}")
