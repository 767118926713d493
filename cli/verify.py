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
    from ..edge.self_check import open_model

    bundle = open_bundle(bundle_path)
    engine = Engine(bundle, Sinks(), interpreter)
    for detector in (name for name, each in engine.detectors.items() if each.has_model):
        model, agreement = open_model(bundle, detector, interpreter, steps=None)
        click.echo(f"{detector}: on {model.interpreter_name}, {agreement}")
    click.echo(f"{bundle_path} passes.\nNext: canwarden scan LOG --bundle {bundle_path}")
