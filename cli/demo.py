from pathlib import Path

import click

from .options import PATH, interpreter_option


@click.command("demo")
@click.option("--out", type=PATH, default="canwarden-demo", help="Folder for the log, DBC, CSV, events and report.")
@interpreter_option
def command(out: Path, interpreter: str | None) -> None:
    """Attack a simulated drive, and catch the lies with the shipped model."""
    from ..scan.demo import run_demo

    click.echo("\n".join(run_demo(out, interpreter).lines()))
