from pathlib import Path

import click

from .options import PATH, claim_outputs, overwrite_option


@click.command("report")
@click.argument("folder", type=PATH)
@click.option("--out", type=PATH, default="trips.html", help="The HTML page to write.")
@overwrite_option
def command(folder: Path, out: Path, force: bool) -> None:
    """Turn what a board wrote into one page.

    FOLDER is what `run --out` wrote, or a card's boot partition. Give one trip's folder to see its drive plotted too.
    """
    import shlex

    from tqdm import tqdm

    from ..bench.reports.trips import read_results, write_results

    results = read_results(folder)
    claim_outputs([out], [*results.notes.values(), *(trip.path for trip in results.trips)], force)
    files = len(results.trips[0].rows) if results.drawn else 0
    with tqdm(total=files, unit="file", leave=False, disable=None if files else True) as bar:
        write_results(results, out, bar.update)
    click.echo("\n".join(results.lines()))
    click.echo(f"Next: open {out} in a browser")
    if not results.drawn and (plottable := [trip for trip in results.trips if trip.alarms and trip.rows]):
        again = shlex.join(["canwarden", "report", str(plottable[-1].path), "--out", "trip.html"])
        click.echo(f"To plot the last trip with an alarm: {again}")
