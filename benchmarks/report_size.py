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

from canwarden.bench.reports.rows import read_rows, redraw
from canwarden.demo.drive import SECONDS, run_demo
from canwarden.edge.trips import event_of

MINUTES = (1, 60, 600)
FLAGS = "--disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-component-update"


def write(rows: list, events: list, minutes: int, page: Path) -> str:
    shifts_s, began_s = [turn * SECONDS for turn in range(minutes)], time.process_time()
    report = redraw(
        ((row[0] + shift_s, *row[1:]) for shift_s in shifts_s for row in rows),
        (event._replace(time=event.time + shift_s) for shift_s in shifts_s for event in events),
    )
    feeding_s, count = time.process_time() - began_s, minutes * len(rows)
    began_s = time.process_time()
    report.write(page, "looped")
    writing_s, peak_mb = time.process_time() - began_s, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3
    return (
        f"{minutes:4} min, {count:,} rows: {1e6 * feeding_s / count:.2f} us a row, {writing_s:.2f} s to write, "
        f"peak {peak_mb:.0f} MB, page {page.stat().st_size / 1e6:.1f} MB"
    )


def launch(playwright):
    return playwright.chromium.launch(executable_path=shutil.which("chromium"), args=[*FLAGS.split(), "--disable-sync"])


def main_thread_clock(page):
    """A function that gives the CPU seconds that the page has used."""
    page.set_default_timeout(300_000)  # a busy machine takes longer, but no more CPU time
    tools = page.context.new_cdp_session(page)
    tools.send("Performance.enable")
    return lambda: {each["name"]: each["value"] for each in tools.send("Performance.getMetrics")["metrics"]}[
        "ThreadTime"
    ]


def draw(browser, path: Path) -> str:
    page = browser.new_page(offline=True)
    cpu_s = main_thread_clock(page)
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
        events = [event_of(json.loads(line)) for line in (folder / "events.jsonl").read_text().splitlines()]
        rows, browser = list(read_rows(folder / "drive.csv")), launch(playwright)
        print("All times are CPU times; the browser's are of the page's main thread.")
        for minutes in MINUTES:
            print(write(rows, events, minutes, folder / "looped.html"), draw(browser, folder / "looped.html"), sep=", ")


if __name__ == "__main__":
    main()
