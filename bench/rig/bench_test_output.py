"""A bench test's result as text, as JUnit XML and as a page."""

import math
from pathlib import Path
from xml.etree import ElementTree

from ...firmware_interface.files import replacing
from ..reports.page import Histogram, Lines, Section, Table, write_page
from .bench_test import BenchResult

MOST_POINTS = 10_000


def _word(passed: bool) -> str:
    return "PASS" if passed else "FAIL"


def result_text(result: BenchResult) -> str:
    width = max(len(check.name) for check in result.checks)
    lines = [f"{_word(check.passed)}  {check.name:{width}}  {check.detail}" for check in result.checks]
    passed = sum(check.passed for check in result.checks)
    sent = f"{result.played.frames} frames sent in {result.played.seconds:.0f} s"
    return "\n".join([*lines, f"{_word(result.passed)}: {passed} of {len(result.checks)} checks; {sent}."])


def write_junit(path: Path, result: BenchResult) -> None:
    totals = {
        "tests": str(len(result.checks)),
        "failures": str(sum(not check.passed for check in result.checks)),
        "errors": "0",
        "time": f"{result.played.seconds:.3f}",
    }
    suites = ElementTree.Element("testsuites", totals)
    suite = ElementTree.SubElement(suites, "testsuite", totals, name="canwarden bench")
    for check in result.checks:
        case = ElementTree.SubElement(suite, "testcase", classname="canwarden.bench", name=check.name)
        if not check.passed:
            ElementTree.SubElement(case, "failure", message=check.detail)
        ElementTree.SubElement(case, "system-out").text = check.detail
    ElementTree.indent(suites)
    with replacing(path, "wb") as file:
        ElementTree.ElementTree(suites).write(file, encoding="utf-8", xml_declaration=True)


def write_report(path: Path, result: BenchResult, drive_name: str) -> None:
    shown = result.answered[:: len(result.answered) // MOST_POINTS + 1]
    times_s = [update.time_s - result.start_s for update, _, _ in shown]
    speeds = [(math.nan if verdict.speed_kph is None else verdict.speed_kph, verdict.state) for _, _, verdict in shown]
    series = {
        "recovered speed": (times_s, [kph for kph, _ in speeds]),
        "during an alarm": (times_s, [kph if state == "attack" else math.nan for kph, state in speeds]),
    }
    rows = [(_word(check.passed), check.name, check.detail) for check in result.checks]
    sections: list[Section] = [
        Table("Checks", ("result", "check", "measured"), rows),
        Lines("What the monitor answered", "seconds into the drive", "km/h", series),
        Histogram("Frame-to-verdict latency", "ms", {"updates": result.latencies_ms}),
    ]
    write_page(path, f"Bench test with {drive_name}: {_word(result.passed)}", sections)
