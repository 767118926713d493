"""Options and output that several verbs share."""

from collections.abc import Callable, Iterable
from functools import wraps
from pathlib import Path
from typing import Any

import click

from ..edge.registry import DETECTORS
from ..firmware_interface.files import claimed

PATH = click.Path(path_type=Path, readable=False)
DETECTOR = click.Choice(list(DETECTORS))
_STREAM_HELP = {
    "csv": "A row for each update of the wheels.",
    "events": "The start and end of each episode, as JSON Lines.",
    "scores": "The raw scores: time, the highest, and one for each signal.",
}

bundle_option = click.option("--bundle", "bundle_path", type=PATH, required=True, help="Folder made by init or train.")
interpreter_option = click.option(
    "--interpreter",
    type=click.Choice(["litert", "litert-exact", "tflite-runtime"]),
    help="litert-exact is slower, and rounds alike on every CPU.  [default: the first that is installed]",
)
seed_option = click.option("--seed", type=click.IntRange(min=0), default=0, help="The same seed gives the same result.")
force_option = click.option("--force", is_flag=True, help="Replace a bundle that is already at --out.")
overwrite_option = click.option("--force", is_flag=True, help="Replace files that are not this verb's own results.")


def claim_outputs(outputs: Iterable[Path | None], inputs: Iterable[Path | None], force: bool) -> None:
    """Every verb that writes files calls this first. `files.claimed` then holds until the verb ends."""
    context = click.get_current_context()
    context.with_resource(claimed(str(context.info_name), outputs, inputs, force=force))


def output_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """An option for each stream of `edge.outputs`. The command gets those that were given as `outputs`."""

    @wraps(command)
    def gathered(**options: Any) -> Any:
        paths = {name: path for name in _STREAM_HELP if (path := options.pop(name))}
        return command(outputs=paths, **options)

    for name, text in reversed(_STREAM_HELP.items()):
        click.option(f"--{name}", type=PATH, help=f"{text} - is standard output.")(gathered)
    return gathered


def notice(text: str) -> None:
    click.echo(text, err=True)
