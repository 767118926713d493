from pathlib import Path
from typing import Any

import click

from .link_options import ack_option, link_options
from .options import PATH, claim_outputs, interpreter_option, overwrite_option


@click.command("doctor")
@click.option("--bundle", "bundle_path", type=PATH, help="Folder made by init or train.  [default: the installed one]")
@link_options
@ack_option
@click.option("--seconds", type=click.FloatRange(0.5, 60), default=3.0, help="How long to listen.")
@click.option("--out", type=PATH, help="Also write the diagnosis to this file.")
@interpreter_option
@overwrite_option
def command(
    bundle_path: Path | None,
    ack: bool,
    seconds: float,
    out: Path | None,
    interpreter: str | None,
    force: bool,
    **link: Any,
) -> None:
    """Find what keeps a board or a bench from working.

    It only listens, and exits 1 if something is wrong. On an installed board it needs no options.
    """
    from ..boards.doctor import Doctor, conclusion
    from ..firmware_interface.files import replacing

    doctor = Doctor(bundle_path, link, ack, seconds, interpreter)
    claim_outputs([out], [doctor.bundle_path], force)
    findings = []
    for finding in doctor.findings():
        click.echo(finding)
        findings.append(finding)
    click.echo(conclusion(findings))
    if out:
        with replacing(out) as file:
            print(*findings, conclusion(findings), sep="\n", file=file)
    if any(finding.result == "FAIL" for finding in findings):
        raise SystemExit(1)
