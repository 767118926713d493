"""canwarden evaluate"""

from pathlib import Path
from typing import Any

import click

from .attack_options import learn_rules, mend_option
from .list_options import WithLists
from .options import (
    DETECTOR,
    PATH,
    claim_outputs,
    interpreter_option,
    notice,
    overwrite_option,
    seed_option,
)

_WITH_A_LOG = {"labels", "skip_s", "until_s", "reference", "channel", "mend"}
_SIMULATED = {"clean_hours", "scenario", "random_cars"}
_INJECTING = {"kinds", "signals", "added", "mend", "context", "rounds", "minutes"}


def _check_options(context: click.Context, logs: tuple[Path, ...]) -> None:
    flags = {each.name: each.opts[0] for each in context.command.params if each.name}
    given = {name for name in flags if context.get_parameter_source(name) == click.core.ParameterSource.COMMANDLINE}
    for applies, misplaced, cause in (
        (logs, _SIMULATED, "is for simulated driving; leave it or LOG out"),
        (not logs, _WITH_A_LOG, "needs a LOG"),
        (len(logs) > 1, {"labels", "reference"}, "is for one LOG"),
        ("labels" in given, _INJECTING, "is for attacks that evaluate injects; leave it or --labels out"),
        ("labels" not in given, {"against"}, "needs --labels; `canwarden inject` writes a forged log and its labels"),
        ("clean_hours" in given, _INJECTING, "does not go with --clean-hours; leave one out"),
    ):
        if applies and (wrong := sorted(given & misplaced)):
            raise click.UsageError(f"{flags[wrong[0]]} {cause}")
    if len(context.params["thresholds"]) not in (0, len(context.params["against"])):
        raise click.UsageError("give one --threshold for each --against, or none")
    if len(context.params["bundle_paths"]) not in (1, max(len(logs), 1)):
        raise click.UsageError("give one --bundle, or one for each LOG in the same order")
    if (context.params["until_s"] or 1e10) <= context.params["skip_s"]:
        raise click.UsageError("--until must be later than --skip")


@click.command("evaluate", cls=WithLists)
@click.argument("logs", metavar="[LOG]...", type=PATH, nargs=-1)
@click.option(
    "--bundle",
    "bundle_paths",
    type=PATH,
    required=True,
    multiple=True,
    help="Made by init or train. One, or one for each LOG.",
)
@click.option("--detector", type=DETECTOR, help="[default: all that the bundle has]")
@click.option("--kind", "kinds", multiple=True, metavar="KIND...", help="Attacks, as for inject.  [default: all]")
@click.option("--signals", multiple=True, metavar="NAME...", help="Attack only these.")
@click.option("--add", "added", is_flag=True, help="Put the forged frames between the true ones.")
@mend_option
@click.option(
    "--no-context",
    "context",
    flag_value=False,
    default=True,
    show_default=False,
    help="Give a detector only the frames that it guards.",
)
@click.option("--rounds", type=click.IntRange(1, 1000), default=1, help="Attack schedules for each kind.")
@click.option("--labels", type=PATH, help="LOG already holds attacks: a start,end CSV, HCRL, SynCAN or ROAD labels.")
@click.option("--against", type=PATH, multiple=True, help="Another detector's time,score CSV, to score beside ours.")
@click.option("--threshold", "thresholds", type=float, multiple=True, help="Of each --against.  [default: matched]")
@click.option("--skip", "skip_s", type=click.FloatRange(0, 1e9), default=0.0, help="Seconds of LOG to leave unscored.")
@click.option("--until", "until_s", type=click.FloatRange(0.001, 1e9), help="Seconds into LOG at which to stop.")
@click.option("--reference", type=PATH, help="A time,speed_kph CSV of the true speed, for the squared error.")
@click.option("--channel", help="The bus to read, if the log has several.")
@click.option(
    "--minutes", type=click.FloatRange(0.25, 600), help="Driving for each kind.  [default: 2.5, or up to 10 of a LOG]"
)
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
    logs: tuple[Path, ...],
    bundle_paths: tuple[Path, ...],
    reference: Path | None,
    as_json: bool,
    report: Path | None,
    force: bool,
    **options: Any,
) -> None:
    """Measure a bundle: inject attacks into clean LOGs or into simulated driving, or score a labelled LOG.

    The figures of several LOGs are pooled.
    """
    import json
    import shlex
    from itertools import cycle

    from ..bench.scoring.output import to_json, to_text, write_report
    from ..bench.scoring.request import EvaluateRequest, evaluate, evaluate_logs
    from ..edge.bundle import open_bundle

    _check_options(click.get_current_context(), logs)
    claim_outputs([report], [*logs, *bundle_paths, reference, options["labels"], *options["against"]], force)
    if reference:
        from ..calibrate.reference import read_reference_csv

        options["reference"] = read_reference_csv(reference)
    bundles, request = list(map(open_bundle, bundle_paths)), EvaluateRequest(learn_rules=learn_rules, **options)
    if len(logs) > 1:
        evaluation = evaluate_logs(list(zip(logs, cycle(bundles))), request, notice)
    else:
        evaluation = evaluate(bundles[0], logs[0] if logs else None, request, notice)
    click.echo(json.dumps(to_json(evaluation), indent=1) if as_json else to_text(evaluation))
    if report:
        write_report(report, evaluation)
        notice(f"Wrote {report}.")
    if not as_json:
        following = ["canwarden", "bench", *(() if request.labels else logs[:1]), "--bundle", bundle_paths[0]]
        click.echo(f"\nNext: {shlex.join(map(str, following))}")
