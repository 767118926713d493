"""canwarden scan"""

import shlex
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from ..firmware_interface.errors import CanwardenError
from .options import PATH, bundle_option, claim_outputs, interpreter_option, notice, output_options, overwrite_option

if TYPE_CHECKING:
    from ..edge.bundle import Bundle
    from ..scan.one_log import OutputPaths
    from ..scan.summary import Summary

ATTACK_EXIT_CODE = 3  # 1 is an error, and 2 a wrong command line


@click.command("scan")
@click.argument("logs", metavar="LOG...", nargs=-1, required=True, type=PATH)
@bundle_option
@output_options
@click.option("--report", type=PATH, help="Write an HTML page that works offline.")
@click.option(
    "--fail-on-attack",
    is_flag=True,
    help=f"Exit with {ATTACK_EXIT_CODE} if there was an alarm, or a watched message was missing for over a second.",
)
@click.option("--channel", help="The channel to read in a log that has several, as the log names it.")
@click.option("--wheels", nargs=4, metavar="FL FR RL RR", help="In a table of decoded speeds, the wheels' columns.")
@click.option("--unit", help="Their unit: km/h, mph, m/s, or the km/h in one unit.  [default: the table's]")
@interpreter_option
@overwrite_option
def command(
    logs: tuple[Path, ...],
    bundle_path: Path,
    outputs: dict[str, Path],
    report: Path | None,
    fail_on_attack: bool,
    force: bool,
    **options: Any,
) -> None:
    """Run logs through the detectors.

    LOG is a log in any known format, a CSV or MF4 of decoded speeds, a folder, or - for a pipe. With several logs or
    a folder, each output option names a folder.
    """
    from ..edge.bundle import open_bundle
    from ..scan.one_log import REPORT
    from ..scan.text import failure

    bundle, outputs = open_bundle(bundle_path), outputs | ({REPORT: report} if report else {})
    if len(logs) == 1 and not logs[0].is_dir():
        summaries = [_scan_one(logs[0], bundle, outputs, force, options)]
    else:
        summaries = _scan_many(logs, bundle, outputs, force, options)
    if fail_on_attack and (cause := failure(summaries)):
        notice(cause)
        sys.exit(ATTACK_EXIT_CODE)


@contextmanager
def _bar(total: int, unit: str) -> Iterator[tuple[Callable[[int], object], Callable[..., object]]]:
    """A function that moves a progress bar to a position, and one that prints above it."""
    if not total or not sys.stderr.isatty():  # tqdm would hide itself, but only after a slow import
        yield (lambda _: None), click.echo
        return
    from tqdm import tqdm

    tqdm.monitor_interval = 0  # no thread, as the workers are forked
    with tqdm(total=total, unit=unit, unit_scale=unit == "B", leave=False) as bar:

        def echo(text: str, err: bool = False) -> None:
            bar.clear()
            click.echo(text, err=err)

        yield (lambda done: bar.update(done - bar.n)), echo


def _next_step(log: Path, bundle: "Bundle", outputs: "OutputPaths", page: Path | None) -> str:
    written = ", ".join(dict.fromkeys(str(path) for path in outputs.values() if str(path) != "-"))
    again = shlex.join(["canwarden", "scan", str(log), "--bundle", str(bundle.path), "--report", "report.html"])
    step = f"open {page} in a browser" if page else again
    return f"Wrote {written}.\nNext: {step}" if written else f"Next: {step}"


def _scan_one(log: Path, bundle: "Bundle", outputs: "OutputPaths", force: bool, options: dict[str, Any]) -> "Summary":
    from ..firmware_interface.files import descriptor_of
    from ..firmware_interface.logs.reader import STDIN
    from ..scan.one_log import STDOUT, scan_log
    from ..scan.text import event_text, summary_lines

    if outputs.get("report") == STDOUT:
        raise CanwardenError("--report -: the page is written to a file; give its name")
    claim_outputs(outputs.values(), [Path("/dev/stdin") if log == STDIN else log, bundle.path], force)
    stdout_taken = any(path == STDOUT or descriptor_of(path) == 1 for path in outputs.values())
    if log == STDIN:
        options["on_event"] = lambda event: notice(event_text(event, f"{event.time:.6f} {event.event:5}"))
    with _bar(log.stat().st_size if log.is_file() else 0, "B") as (move, echo):
        summary = scan_log(log, bundle, outputs, notice=partial(echo, err=True), on_bytes=move, **options)
    click.echo(
        "\n".join([*summary_lines(summary), _next_step(log, bundle, outputs, outputs.get("report"))]), err=stdout_taken
    )
    return summary


def _scan_many(
    logs: tuple[Path, ...], bundle: "Bundle", folders: "OutputPaths", force: bool, options: dict[str, Any]
) -> list["Summary"]:
    from ..scan.many_logs import plan_jobs, scan_all
    from ..scan.text import headline, total_lines

    jobs, summaries, failed = plan_jobs(logs, bundle, folders), [], 0
    claim_outputs([path for job in jobs for path in job.outputs.values()], [job.log for job in jobs], force)
    with _bar(len(jobs), "log") as (move, echo):
        for done, outcome in enumerate(scan_all(jobs, bundle, **options), 1):
            for text in outcome.notices:
                echo(text, err=True)
            if outcome.summary:
                summaries.append(outcome.summary)
                echo(headline(outcome.summary))
            else:
                failed += outcome.error is not None
                echo(outcome.error or f"{outcome.log}: skipped, as it is in no log format that we know", err=True)
            move(done)
    if summaries:
        worst = max(summaries, key=lambda summary: (summary.episodes["attack"], summary.outages))
        click.echo("\n".join(total_lines(summaries, failed, len(jobs) - len(summaries) - failed)))
        page = next(job for job in jobs if job.log == worst.log).outputs.get("report")
        click.echo(_next_step(worst.log, bundle, folders, page))
    if failed or not summaries:
        raise CanwardenError(
            f"{failed or len(jobs):,} of {len(jobs):,} files could not be scanned; see the lines above"
        )
    return summaries
