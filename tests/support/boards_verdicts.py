"""A simulated, attacked drive, and comparing two scans of it. Also a script, for .ci/runtimes:

python boards_verdicts.py prepare FOLDER     # attacked.log, expected.csv, expected.jsonl and canwarden's wheel
python boards_verdicts.py compare ONE OTHER  # each names a .csv and a .jsonl
"""

import csv
import json
import sys
from pathlib import Path

from canwarden.boards.wheelhouse import own_wheel
from canwarden.cli.main import cli
from canwarden.edge.bundle import SHIPPED_PATH


def _canwarden(*arguments):
    cli(list(map(str, arguments)), standalone_mode=False)


def attacked_drive(folder, seconds, *options, scenario="motorway"):
    """Writes clean.log and attacked.log."""
    _canwarden("simulate", "--out", folder / "clean.log", "--seconds", seconds, "--scenario", scenario)
    _canwarden("inject", folder / "clean.log", "--out", folder / "attacked.log", "--bundle", SHIPPED_PATH, *options)
    return folder / "attacked.log"


def prepare(folder):
    outputs = ("--csv", folder / "expected.csv", "--events", folder / "expected.jsonl")
    _canwarden("scan", attacked_drive(folder, 120, scenario="mixed"), "--bundle", SHIPPED_PATH, *outputs)


def _read(stem):
    rows = [row[:6] for row in csv.reader(Path(f"{stem}.csv").read_text().splitlines()[1:])]
    events = map(json.loads, Path(f"{stem}.jsonl").read_text().splitlines())
    return rows, [event["time"] for event in events if (event["event"], event["kind"]) == ("start", "attack")]


def compare(one, other, least_share):
    """The same alarms within 0.1 s, and the same state and wheels in at least this share of rows."""
    (rows, alarms_s), (other_rows, other_alarms_s) = _read(one), _read(other)
    same = sum(row == other_row for row, other_row in zip(rows, other_rows, strict=True))
    print(f"the same verdict in {same} of {len(rows)} rows; {len(other_alarms_s)} alarms, expected {len(alarms_s)}")
    assert alarms_s and all(abs(a - b) <= 0.1 for a, b in zip(alarms_s, other_alarms_s, strict=True))
    assert same >= least_share * len(rows)


if __name__ == "__main__":
    if sys.argv[1] == "prepare":
        prepare(Path(sys.argv[2]))
        name, content = own_wheel()
        Path(sys.argv[2], name).write_bytes(content)
    else:
        compare(*sys.argv[2:], least_share=0.99)  # interpreters round differently
