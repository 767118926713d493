from pathlib import Path

import click

from .options import PATH, claim_outputs, interpreter_option, overwrite_option


@click.command("demo")
@click.option("--out", type=PATH, default="canwarden-demo", help="Folder for the log, the bundle and the results.")
@interpreter_option
@overwrite_option
def command(out: Path, interpreter: str | None, force: bool) -> None:
    """Attack a simulated drive, and catch the forged wheel speeds and frames."""
    from ..demo.drive import demo_paths, run_demo

    claim_outputs(demo_paths(out), [], force)
    click.echo("\n".join(run_demo(out, interpreter).lines()))
