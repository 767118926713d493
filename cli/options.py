"""Options and output that several verbs share."""

from pathlib import Path

import click

PATH = click.Path(path_type=Path, readable=False)

bundle_option = click.option("--bundle", "bundle_path", type=PATH, required=True, help="Folder made by init or train.")
interpreter_option = click.option(
    "--interpreter",
    type=click.Choice(["litert", "litert-exact", "tflite-runtime"]),
    help="litert-exact is slower, and rounds alike on every CPU.  [default: the first that is installed]",
)
seed_option = click.option("--seed", type=click.IntRange(min=0), default=0, help="The same seed gives the same result.")
force_option = click.option("--force", is_flag=True, help="Replace a bundle that is already at --out.")


def notice(text: str) -> None:
    click.echo(text, err=True)
