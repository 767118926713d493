from pathlib import Path

import click

from .options import PATH, claim_outputs, interpreter_option, overwrite_option


@click.command("demo")
@click.option("--out", type=PATH, default="canwarden-demo", help="Folder for the log, DBC, CSV, events and report.")
@interpreter_option
@overwrite_option
def command(out: Path, interpreter: str | None, force: bool) -> None:
    """Attack a simulated drive, and catch the lies with the shipped model."""
    from ..scan.demo import FILES, run_demo

    claim_outputs([out / name for name in FILES], [], force)
    click.echo("\n".join(run_demo(out, interpreter).lines()))
