import click

from . import train_signals, train_wheels


@click.group(commands=[train_wheels.command, train_signals.command])
def command() -> None:
    """Train, harden, quantize and verify a detector. Needs the [train] extra."""
