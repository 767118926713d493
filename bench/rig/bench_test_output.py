"""A bench test's result as text, as JUnit XML and as a page."""

import math
from pathlib import Path
from xml.etree import ElementTree

from ...firmware_interface.files import replacing
from ..reports.page import Banner, Histogram, Lines, Section, Table, Tag, write_page
from .bench_test_checks import BenchResult

MOST_POINTS = 10_000


def _word(passed: bool) -> str:
    return "PASS" if passed else "FAIL"


def _headline(result: BenchResult) -> str:
    passed = sum(check.passed for check in result.checks)
    sent = f"{result.played.frames} frames sent in {result.played.seconds:.0f} s"
    return f"{_word(result.passed)}: {passed} of {len(result.checks)} checks passed; {sent}."


def result_text(result: BenchResult) -> str:
    width = max(len(check.name) for check in result.checks)
    lines = [f"{_word(check.passed)}  {check.name:{width}}  {check.detail}" for check in result.checks]
    return "\n".join([*lines, _headline(result)])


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


def _verdict_plots(result: BenchResult) -> list[Section]:
    shown = result.answered[:: len(result.answered) // MOST_POINTS + 1]
    times_s = [update.time_s - result.start_s for update, _, _ in shown]
    speeds = [(math.nan if verdict.speed_kph is None else verdict.speed_kph, verdict.state) for _, _, verdict in shown]
    series = {
        "recovered speed": (times_s, [kph for kph, _ in speeds]),
        "during an alarm": (times_s, [kph if state == "attack" else math.nan for kph, state in speeds]),
    }
    return [
        Lines("What the monitor answered", "seconds into the drive", "km/h", series),
        Histogram(
            "Frame-to-verdict latency",
            "ms",
            {"updates": result.latencies_ms},
            "From just before a wheel frame is sent until its verdict is read. At most 1% may lie beyond the limit.",
            (f"limit, {result.limits.latency_ms:g} ms", result.limits.latency_ms),
        ),
    ]


def write_report(path: Path, result: BenchResult, drive_name: str) -> None:
    failures = "\n".join(f"{check.name}: {check.detail}" for check in result.checks if not check.passed)
    rows = [(Tag(word := _word(check.passed), word.lower()), check.name, check.detail) for check in result.checks]
    every = len(result.times_s) // MOST_POINTS + 1
    alarm = {"alarm": (result.times_s[::every] - result.start_s, result.alarm[::every])}
    sections: list[Section] = [
        Banner(_word(result.passed).lower(), _headline(result), failures),
        Table("Checks", ("result", "check", "measured"), rows, stacked=True),
    ]
    if result.answered:
        sections += _verdict_plots(result)
    elif len(result.times_s):
        sections.append(Lines("What the monitor answered", "seconds into the drive", "1 is an alarm", alarm))
    write_page(path, f"Bench test with {drive_name}: {_word(result.passed)}", sections)
