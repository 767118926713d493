"""canwarden train signals"""

import math
from pathlib import Path

import click

from .list_options import WithLists
from .options import PATH, notice, seed_option


@click.command("signals", cls=WithLists)
@click.argument("logs", metavar="LOG...", type=PATH, nargs=-1, required=True)
@click.option("--dbc", "dbc_path", type=PATH, help="The car's DBC. Only a CSV in SynCAN's layout needs none.")
@click.option("--signals", "names", metavar="NAME...", multiple=True, help="What to watch.  [default: a proposed set]")
@click.option("--out", type=PATH, required=True, help="Folder for the bundle. Other detectors that are there stay.")
@click.option("--extend", is_flag=True, help="Add these logs to the signals detector at --out, and train it further.")
@click.option("--model", type=click.Choice(["default", "paper"]), help="paper: the published LSTM.")
@click.option(
    "--false-alarms-per-hour",
    type=click.FloatRange(0.001, 100),
    help="What the thresholds aim at; a higher aim sees smaller lies.  [default: 2]",
)
@click.option("--harden/--no-harden", default=True, help="Retrain against an attacker who has the model.")
@click.option(
    "--steps",
    "--epochs",
    type=click.IntRange(1, 1_000_000),
    help="Training steps, or the LSTM's epochs.  [default: to suit the logs; 50 epochs]",
)
@click.option(
    "--optimiser",
    "--optimizer",
    type=click.Choice(["adam", "rmsprop", "adagrad", "sgd"], case_sensitive=False),
    help="For the published LSTM.  [default: adam]",
)
@click.option("--channel", help="The channel to read, in a log that has several.")
@seed_option
@click.option("--force", is_flag=True, help="Replace a signals detector that is already at --out.")
def command(
    logs: tuple[Path, ...],
    dbc_path: Path | None,
    names: tuple[str, ...],
    out: Path,
    extend: bool,
    model: str | None,
    false_alarms_per_hour: float | None,
    harden: bool,
    steps: int | None,
    optimiser: str | None,
    channel: str | None,
    seed: int,
    force: bool,
) -> None:
    """Train, harden, quantize and verify a detector for any signals, on clean logs of your car."""
    import shlex

    from ..firmware_interface.files import refuse_overwriting_inputs
    from ..train.hardening import Recipe
    from ..train.signals.bundle import Unverified, keep_float_model, others_at, save, summary
    from ..train.signals.extend import prepare_extension
    from ..train.signals.request import open_logs, prepare_files

    if false_alarms_per_hour is not None and math.isnan(false_alarms_per_hour):
        raise click.BadParameter("it must be a number", param_hint="--false-alarms-per-hour")
    refuse_overwriting_inputs([out / "signals.dbc"], [None if extend else dbc_path, *logs])
    if extend:
        if names or model:
            raise click.UsageError("--extend keeps the bundle's signals and model; use --force to choose others")
        prepared = prepare_extension(out, open_logs(logs, channel, notice), ", ".join(map(str, logs[:3])))
    else:
        listed = [name for word in names for name in word.split(",") if name]
        prepared = prepare_files(dbc_path, logs, listed, model or "default", channel, notice, others_at(out, force))
    notice(f"Training on {prepared.config.made['clean_seconds']} s of {len(prepared.config.signals)} signals.")

    from ..train.signals.chain import train  # TensorFlow loads only once the input is known to be good

    try:
        section, files = train(
            prepared,
            recipe=Recipe(name="repository" if prepared.config.is_paper else "pgd", seed=seed) if harden else None,
            false_alarms_per_hour=false_alarms_per_hour,
            steps=steps,
            optimiser=optimiser,
            seed=seed,
        )
    except Unverified as failure:
        raise keep_float_model(failure, out, prepared.car_keys, others_at(out, force or extend)) from failure
    others = others_at(out, force or extend)
    save(out, section, files, prepared.car_keys, others)
    click.echo(f"Wrote {out}{', beside its other detectors' if others else ''}\n{summary(section)}")
    click.echo(f"Next: canwarden scan LOG --bundle {shlex.quote(str(out))}")
