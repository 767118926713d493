"""What a drive's report costs as the drive grows: the demo's rows and events, looped. It needs chromium on PATH.

python benchmarks/report_size.py
"""

import json
import resource
import shutil
import tempfile
import time
from pathlib import Path

from playwright.sync_api import sync_playwright

from canwarden.bench.reports.drive import DriveReport
from canwarden.bench.reports.rows import read_rows
from canwarden.edge.events import Event
from canwarden.scan.demo import SECONDS, run_demo

MINUTES = (1, 60, 600)
FLAGS = "--disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-component-update"


def write(minute: list, minutes: int, page: Path) -> str:
    report, feeding_s, rows = DriveReport(), 0.0, 0
    for turn in range(minutes):
        shift_s = turn * SECONDS
        items = [
            item._replace(time=item.time + shift_s) if isinstance(item, Event) else (item[0] + shift_s, *item[1:])
            for item in minute
        ]
        calls = [(report.add_event if isinstance(item, Event) else report.add_row, item) for item in items]
        rows += sum(not isinstance(item, Event) for item in items)
        began_s = time.process_time()
        for add, item in calls:
            add(item)
        feeding_s += time.process_time() - began_s
    began_s = time.process_time()
    report.write(page, "looped")
    writing_s, peak_mb = time.process_time() - began_s, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3
    return (
        f"{minutes:4} min, {rows:,} rows: {1e6 * feeding_s / rows:.2f} us a row, {writing_s:.2f} s to write, "
        f"peak {peak_mb:.0f} MB, page {page.stat().st_size / 1e6:.1f} MB"
    )


def draw(browser, path: Path) -> str:
    page = browser.new_page(offline=True)
    tools = page.context.new_cdp_session(page)
    tools.send("Performance.enable")

    def cpu_s() -> float:
        metrics = tools.send("Performance.getMetrics")["metrics"]
        return next(metric["value"] for metric in metrics if metric["name"] == "ThreadTime")

    page.goto(path.as_uri())
    page.wait_for_selector("body.drawn")
    opened_s = cpu_s()
    page.evaluate("document.querySelector('td button').click(); new Promise(requestAnimationFrame)")
    jumped_s = cpu_s()
    page.close()
    return f"{opened_s:.2f} s to open, {jumped_s - opened_s:.2f} s to jump"


def main() -> None:
    with tempfile.TemporaryDirectory() as name, sync_playwright() as playwright:
        run_demo(folder := Path(name))
        events = [Event(**json.loads(line)) for line in (folder / "events.jsonl").read_text().splitlines()]
        minute = sorted([*read_rows(folder / "drive.csv"), *events], key=lambda item: item[0])
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=[*FLAGS.split(), "--disable-sync"]
        )
        print("All times are CPU times; the browser's are of the page's main thread.")
        for minutes in MINUTES:
            print(write(minute, minutes, folder / "looped.html"), draw(browser, folder / "looped.html"), sep=", ")


if __name__ == "__main__":
    main()
