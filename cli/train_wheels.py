from pathlib import Path

import click

from .options import PATH, force_option, notice, seed_option


@click.command("wheels")
@click.argument("more_logs", metavar="", type=PATH, nargs=-1)
@click.option("--out", type=PATH, required=True, help="Folder for the bundle.")
@click.option("--logs", metavar="LOG...", type=PATH, multiple=True, help="Fine-tune on these clean logs of your car.")
@click.option("--bundle", "bundle_path", type=PATH, help="Your car's bundle, whose calibration is kept.")
@click.option("--dbc", "dbc_path", type=PATH, help="In place of --bundle: calibrate as init does.")
@click.option("--model", type=click.Choice(["default", "paper"]), default="default", help="paper: the published RNN.")
@click.option("--cell", type=click.Choice(["rnn", "lstm", "gru"]), default="rnn", help="For the published model.")
@click.option("--search", type=click.IntRange(0, 1000), default=0, help="Published model: best of N random settings.")
@click.option(
    "--steps",
    "--epochs",
    type=click.IntRange(1, 10_000_000),
    help="Training steps, or the published model's epochs.  [default: as the shipped model; 30 epochs]",
)
@click.option("--harden/--no-harden", default=True, help="Retrain the default model against an attacker who has it.")
@click.option("--checkpoints", type=PATH, help="Folder to resume from.  [default: OUT.checkpoints, removed at the end]")
@seed_option
@force_option
def command(
    more_logs: tuple[Path, ...],
    out: Path,
    logs: tuple[Path, ...],
    bundle_path: Path | None,
    dbc_path: Path | None,
    model: str,
    cell: str,
    search: int,
    steps: int | None,
    harden: bool,
    checkpoints: Path | None,
    seed: int,
    force: bool,
) -> None:
    """Train the wheel model on the simulator, or fine-tune it on your own car.

    An interrupted run resumes when the same command is given again.
    """
    import shlex

    from ..train.wheels.request import TrainingRequest, train_bundle

    request = TrainingRequest(model, cell, search, steps, harden, seed)
    agreement = train_bundle(out, request, bundle_path, dbc_path, (*logs, *more_logs), checkpoints, force, notice)
    click.echo(f"Wrote {out}. Its INT8 model gives {agreement}.")
    if bundle_path or dbc_path:
        click.echo(f"Next: canwarden scan LOG --bundle {shlex.quote(str(out))}")
    else:
        click.echo(f"Next: canwarden init --dbc FILE LOG --model {shlex.quote(str(out))} --out car.bundle")
