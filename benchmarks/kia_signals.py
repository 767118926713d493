"""The KIA Soul drive and the published method's 20 signals, for the benchmarks of the signals detector."""

import argparse
from bisect import bisect_left
from collections.abc import Sequence
from pathlib import Path

from canwarden.bench.reports.page import Table
from canwarden.edge.detector import ignore
from canwarden.firmware_interface.dbc import load_dbc
from canwarden.firmware_interface.frames import Frame
from canwarden.firmware_interface.logs.reader import read_log
from canwarden.train.signals.request import Prepared, prepare

_MESSAGES = {
    "EMS11": "TQ_COR_STAT TQI_ACOR N TQI TQFR VS",
    "EMS12": "MUL_CODE TEMP_ENG BRAKE_ACT TPS PV_AV_CAN",
    "EMS14": "VB",
    "EMS16": "TQI_MIN TQI TQI_TARGET TQI_MAX",
    "SAS11": "SAS_Angle SAS_Speed MsgCount CheckSum",
}
SIGNALS = [f"{message}.{name}" for message, names in _MESSAGES.items() for name in names.split()]
_OTHERS = ("TQ_COR_STAT", "MUL_CODE", "TEMP_ENG", "BRAKE_ACT", "VB", "MsgCount", "CheckSum")
# Torque, engine speed, vehicle speed, throttle and steering.
DRIVING_SIGNALS = [name for name in SIGNALS if not name.endswith(_OTHERS)]
ONE_VICTIM = "EMS11.TQI_ACOR"  # the first measurement in the paper's list


def parser(description: str) -> argparse.ArgumentParser:
    made = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    made.add_argument(
        "drives", type=Path, help="a folder that holds the recordings, as docs/signals-results.md lists them"
    )
    made.add_argument("--seed", type=int, default=0)
    return made


def between(frames: Sequence[Frame], begin_s: float, end_s: float) -> Sequence[Frame]:
    return frames[bisect_left(frames, (begin_s,)) : bisect_left(frames, (end_s,))]


class Drive:
    def __init__(self, drives: Path) -> None:
        self.dbc = load_dbc(drives / "kia" / "car.dbc", ignore)
        self.frames = list(read_log(drives / "kia" / "drive.log.gz"))

    def part(self, begin: float, end: float) -> list[Frame]:
        """Between two shares of the drive."""
        return self.frames[round(begin * len(self.frames)) : round(end * len(self.frames))]

    def prepare(self, model: str, share: float = 1.0) -> Prepared:
        return prepare(self.dbc, lambda _: [self.part(0, share)], SIGNALS, model, ignore)


def show(table: Table) -> Table:
    print(f"\n{table.title}\n")
    for row in (table.header, ["---"] * len(table.header), *table.rows):
        print(f"| {' | '.join(map(str, row))} |", flush=True)
    return table
