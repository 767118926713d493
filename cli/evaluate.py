"""canwarden evaluate"""

from pathlib import Path
from typing import Any

import click

from .list_options import WithLists
from .options import (
    DETECTOR,
    PATH,
    bundle_option,
    claim_outputs,
    interpreter_option,
    notice,
    overwrite_option,
    seed_option,
)

_WITH_A_LOG = {"labels", "skip_s", "reference", "channel"}
_SIMULATED = {"minutes", "clean_hours", "scenario", "random_cars"}
_INJECTING = {"kinds", "signals", "added", "rounds"}


def _check_options(context: click.Context, log: Path | None) -> None:
    flags = {each.name: each.opts[0] for each in context.command.params if each.name}
    given = {name for name in flags if context.get_parameter_source(name) == click.core.ParameterSource.COMMANDLINE}
    for applies, misplaced, cause in (
        (log, _SIMULATED, "is for simulated driving; leave it or LOG out"),
        (not log, _WITH_A_LOG, "needs a LOG"),
        ("labels" in given, _INJECTING, "is for attacks that evaluate injects; leave it or --labels out"),
        ("labels" not in given, {"against"}, "needs --labels; `canwarden inject` writes a forged log and its labels"),
        ("clean_hours" in given, _INJECTING | {"minutes"}, "does not go with --clean-hours; leave one out"),
    ):
        if applies and (wrong := sorted(given & misplaced)):
            raise click.UsageError(f"{flags[wrong[0]]} {cause}")
    if len(context.params["thresholds"]) not in (0, len(context.params["against"])):
        raise click.UsageError("give one --threshold for each --against, or none")


@click.command("evaluate", cls=WithLists)
@click.argument("log", type=PATH, required=False)
@bundle_option
@click.option("--detector", type=DETECTOR, help="[default: all that the bundle has]")
@click.option("--kind", "kinds", multiple=True, metavar="KIND...", help="Attacks, as for inject.  [default: all]")
@click.option("--signals", multiple=True, metavar="NAME...", help="Attack only these.")
@click.option("--add", "added", is_flag=True, help="Put the forged frames between the true ones.")
@click.option("--rounds", type=click.IntRange(1, 1000), default=1, help="Attack schedules for each kind.")
@click.option("--labels", type=PATH, help="LOG already holds attacks: a start,end CSV, HCRL, SynCAN or ROAD labels.")
@click.option("--against", type=PATH, multiple=True, help="Another detector's time,score CSV, to score beside ours.")
@click.option("--threshold", "thresholds", type=float, multiple=True, help="Of each --against.  [default: matched]")
@click.option("--skip", "skip_s", type=click.FloatRange(0, 1e9), default=0.0, help="Seconds of LOG to leave unscored.")
@click.option("--reference", type=PATH, help="A time,speed_kph CSV of the true speed, for the squared error.")
@click.option("--channel", help="The bus to read, if the log has several.")
@click.option("--minutes", type=click.FloatRange(0.25, 600), default=2.5, help="Simulated driving for each kind.")
@click.option("--clean-hours", type=click.FloatRange(0.01, 1000), help="Only count false alarms, over this many hours.")
@click.option(
    "--scenario",
    type=click.Choice(["mixed", "parking", "town", "motorway", "hard", "straight"]),
    default="mixed",
    help="Of simulated driving; mixed includes hard manoeuvres.",
)
@click.option("--random-cars", is_flag=True, help="Simulate another car, uncalibrated, for each trip.")
@click.option("--recovery", type=click.Choice(["weighted", "paper", "recursive", "voting"]), help="Try another rule.")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
@click.option("--report", type=PATH, help="Write an HTML page, with ROC and PR curves.")
@seed_option
@interpreter_option
@overwrite_option
def command(
    log: Path | None,
    bundle_path: Path,
    reference: Path | None,
    as_json: bool,
    report: Path | None,
    force: bool,
    **options: Any,
) -> None:
    """Measure a bundle: inject attacks into a clean LOG or into simulated driving, or score a labelled LOG."""
    import json
    import shlex

    from ..bench.scoring.output import to_json, to_text, write_report
    from ..bench.scoring.request import EvaluateRequest, evaluate
    from ..edge.bundle import open_bundle

    _check_options(click.get_current_context(), log)
    claim_outputs([report], [log, bundle_path, reference, options["labels"], *options["against"]], force)
    if reference:
        from ..calibrate.reference import read_reference_csv

        options["reference"] = read_reference_csv(reference)
    evaluation = evaluate(open_bundle(bundle_path), log, EvaluateRequest(**options), notice)
    click.echo(json.dumps(to_json(evaluation), indent=1) if as_json else to_text(evaluation))
    if report:
        write_report(report, evaluation)
        notice(f"Wrote {report}.")
    if not as_json:
        click.echo(f"\nNext: canwarden attack --bundle {shlex.quote(str(bundle_path))} --help")
