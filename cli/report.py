"""canwarden report"""

from pathlib import Path

import click

from .options import PATH, claim_outputs, notice, overwrite_option


@click.command("report")
@click.argument("folder", type=PATH)
@click.option("--out", type=PATH, default="trips.html", help="The HTML page to write.")
@click.option(
    "--bundle", "bundle_paths", type=PATH, multiple=True, help="Say what this bundle covers, if the trips do not."
)
@overwrite_option
def command(folder: Path, out: Path, bundle_paths: tuple[Path, ...], force: bool) -> None:
    """Turn what boards wrote into one page.

    FOLDER is what `run --out` wrote, a card's boot partition, or a folder with one of those for each vehicle. Give one
    trip's folder to see its drive plotted too.
    """
    from tqdm import tqdm

    from ..bench.reports.fleet import open_report
    from ..edge.bundle import open_bundle
    from ..edge.detector import Sinks
    from ..edge.engine import Engine
    from ..edge.scope import Scope
    from ..firmware_interface.errors import printable

    scopes = [Scope.of(Engine(open_bundle(path), Sinks())) for path in bundle_paths]
    report = open_report(folder)
    claim_outputs([out], [*report.inputs, *bundle_paths], force)
    tqdm.monitor_interval = 0  # no thread, as the workers are forked
    with tqdm(total=report.steps, unit=report.unit, leave=False, disable=None if report.steps else True) as bar:
        report.write(out, {scope.digest: scope for scope in scopes}, bar.update)
    for path, scope in zip(bundle_paths, scopes):
        if scope.digest not in report.digests:
            notice(f"{path}: warning: the trips ran with another bundle, so the page does not describe this one")
    click.echo(printable("\n".join([*report.lines(), f"Next: open {out} in a browser"])))
