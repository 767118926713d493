"""canwarden inject"""

from pathlib import Path
from typing import Any

import click

from .attack_options import learn_rules, mend_option
from .list_options import WithLists
from .options import DETECTOR, PATH, claim_outputs, notice, overwrite_option, seed_option


@click.command("inject", cls=WithLists)
@click.argument("log", type=PATH)
@click.option("--out", type=PATH, required=True, help="The forged log, in candump's format.")
@click.option("--labels", type=PATH, help="CSV of the attacks.  [default: beside --out, as NAME.labels.csv]")
@click.option("--bundle", "bundle_path", type=PATH, help="Attack what this bundle guards.")
@click.option("--detector", type=DETECTOR, help="Whose attacks to make, if the bundle has several.")
@click.option("--dbc", "dbc_path", type=PATH, help="Instead of a bundle: forge --signals of this DBC.")
@click.option("--signals", multiple=True, metavar="NAME...", help="The signals to choose from.")
@click.option(
    "--kind",
    "kinds",
    multiple=True,
    metavar="KIND...",
    help="Wheels: additive random drift offset majority held small zero freeze gain creep replay all-four. "
    "Any signal: full-noise noise plateau drift playback suppress flooding offset wave. "
    "Whole frames: flood random-ids random-data unknown-id added-frames bus-replay wrong-length standing-counter "
    "wrong-checksum silence diagnostics address-claim dashboard-speed.  [default: each in turn]",
)
@click.option("--add", "added", is_flag=True, help="Keep the true frames, and put the forged ones between them.")
@mend_option
@click.option("--together", is_flag=True, help="Forge all the signals in every attack.")
@click.option("--start", "start_s", type=click.FloatRange(0, 1e9), help="Seconds into the log of the first attack.")
@click.option("--length", "length_s", type=click.FloatRange(0.001, 1e9), help="Seconds that each attack lasts.")
@click.option("--size", type=click.FloatRange(-1e30, 1e30), help="In km/h, the signal's unit or frames a second.")
@click.option("--count", type=click.IntRange(min=1), help="Stop after this many attacks.")
@click.option("--channel", help="The bus to read, if the log has several.")
@seed_option
@overwrite_option
def command(
    log: Path,
    out: Path,
    labels: Path | None,
    bundle_path: Path | None,
    detector: str | None,
    dbc_path: Path | None,
    signals: tuple[str, ...],
    force: bool,
    **options: Any,
) -> None:
    """Write a copy of a log with forged frames in it, and a labels file. Nothing is sent on a bus.

    With neither --bundle nor --dbc it attacks whole frames, which needs nothing but the log.
    """
    import shlex
    from collections import Counter

    from ..bench.attacks.inject_log import inject_log
    from ..bench.attacks.victims import Guarded, choose_guarded
    from ..edge.bundle import open_bundle

    labels = labels or out.parent / f"{Path(out.name.removesuffix('.gz')).stem}.labels.csv"
    claim_outputs([out, labels], [log, bundle_path, dbc_path], force)
    if bundle_path and not dbc_path:
        _, guarded = choose_guarded(open_bundle(bundle_path), detector, signals)
    elif dbc_path and signals and not bundle_path:
        from ..firmware_interface.dbc import load_dbc

        guarded = Guarded(specs=tuple(dict.fromkeys(map(load_dbc(dbc_path).find, signals))))
    elif dbc_path or signals or detector:
        raise click.UsageError("give either --bundle, or --dbc with --signals")
    else:
        guarded = Guarded()
    guarded = guarded.knowing_rules(lambda: learn_rules(log, options["channel"]), options["kinds"], options["mend"])
    attacks = inject_log(log, out, labels, guarded, notice=notice, **options)
    counts = ", ".join(f"{count} {kind}" for kind, count in Counter(attack.kind for attack in attacks).items())
    following = ["canwarden", "evaluate", out, "--bundle", bundle_path or "BUNDLE", "--labels", labels]
    click.echo(f"Wrote {out} with {len(attacks)} attacks ({counts}), and their labels to {labels}.")
    click.echo(f"Next: {shlex.join(map(str, following))}")
