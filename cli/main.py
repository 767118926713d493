"""The entry point: finds a verb's module when it is called, and prints errors as one line."""

import atexit
import gc
import os
import signal
import sys
from importlib import import_module
from importlib.util import find_spec

import click

from ..firmware_interface.errors import CanwardenError

# Each is a module in this folder with a click command named `command`.
VERBS = (
    *("demo", "init", "info", "scan", "report"),
    *("record", "run", "replay", "bench", "profile"),
    *("boards", "flash", "doctor", "forward"),
    *("simulate", "inject", "evaluate", "attack"),
    *("train", "harden", "quantize", "verify"),
)

_TRAIN = "this needs TensorFlow; install canwarden with its [train] extra: pip install '.[train]'"
_HOST = "a board's install leaves this verb's libraries out; run it on your computer"
MISSING = {"tensorflow": _TRAIN, "keras": _TRAIN, "plotly": _HOST, "yaml": _HOST}


class Verbs(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(VERBS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in VERBS or not find_spec(f".{cmd_name}", __package__):
            return None
        return import_module(f".{cmd_name}", __package__).command

    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except CanwardenError as error:
            raise click.ClickException(str(error)) from error
        except ModuleNotFoundError as error:
            if error.name not in MISSING:
                raise
            raise click.ClickException(MISSING[error.name]) from error
        except BrokenPipeError:
            raise  # click ends quietly on a closed pipe
        except OSError as error:
            where = f"{error.filename}: " if error.filename else ""
            raise click.ClickException(
                f"{where}{error.strerror or error}; check the path and the free space"
            ) from error


@click.group(cls=Verbs, context_settings={"help_option_names": ["-h", "--help"], "show_default": True})
@click.version_option(package_name="canwarden")
def cli() -> None:
    """Name the sensor on a CAN bus that is lying, and keep giving a speed that can be trusted."""


def _unwind(number: int, _frame: object) -> None:
    """End by an exception, which removes what is half written. Worker processes inherit this."""
    signal.signal(number, signal.SIG_IGN)  # a second one, sent to the whole group, must not cut that short
    if processes := sys.modules.get("multiprocessing"):
        for child in processes.active_children():
            child.terminate()
    sys.exit(128 + number)


def main() -> None:
    for number in signal.Signals:
        if number.name in ("SIGTERM", "SIGHUP") and signal.getsignal(number) == signal.SIG_DFL:  # not under nohup
            signal.signal(number, _unwind)
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    # Our arrays are tiny: a pool of BLAS threads would only slow the start.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # python-can, which cantools loads too, would load asammdf and pandas. Our own MF4 reader lifts this.
    sys.modules.setdefault("asammdf", None)  # type: ignore[arg-type]
    # Frames and rows are tuples with no cycles, yet at the default every 700 of them would start a search for some.
    gc.set_threshold(20_000)
    atexit.register(gc.freeze)  # nor is one needed on the way out
    sys.exit(cli(prog_name="canwarden"))
