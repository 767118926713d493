"""What the report of a large fleet costs to write and to open. It needs chromium on PATH.

python benchmarks/report_fleet.py [VEHICLES TRIPS MINUTES]
"""

import os
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from playwright.sync_api import sync_playwright
from report_size import launch, main_thread_clock

sys.path.append(str(Path(__file__).parents[1] / "tests" / "support"))
from trip_writer import write_trip


def write_fleet(folder: Path, vehicles: int, trips: int, minutes: int) -> None:
    """Every trip has a gap, one in ten a fault, and one in fifty an alarm. Links spare the disk."""
    for number in range(1, trips + 1):
        kinds = ["stale", *["fault"] * (number % 10 == 0), *["attack"] * (number % 50 == 0)]
        write_trip(folder / "car-0", number, minutes=minutes, kinds=kinds)
    for vehicle in range(1, vehicles):
        shutil.copytree(folder / "car-0", folder / f"car-{vehicle}", copy_function=os.link)


def report(folder: Path, page: Path) -> str:
    before, began_s = resource.getrusage(resource.RUSAGE_CHILDREN), time.monotonic()
    subprocess.run(
        [sys.executable, "-m", "canwarden", "report", folder, "--out", page], check=True, capture_output=True
    )
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return (
        f"written in {time.monotonic() - began_s:.1f} s ({sum(after[:2]) - sum(before[:2]):.1f} s of CPU), "
        f"peak {after.ru_maxrss / 1e3:.0f} MB, page {page.stat().st_size / 1e6:.2f} MB"
    )


def main(vehicles: int = 100, trips: int = 1000, minutes: int = 20) -> None:
    with tempfile.TemporaryDirectory() as name:
        write_fleet(fleet := Path(name, "fleet"), vehicles, trips, minutes)
        print(f"{vehicles} vehicles, {trips:,} trips each, of {minutes} min:", report(fleet, Path(name, "page.html")))
        with sync_playwright() as playwright:
            page = launch(playwright).new_page(offline=True)
            cpu_s, began_s = main_thread_clock(page), time.monotonic()
            page.goto(Path(name, "page.html").as_uri())
            page.evaluate("new Promise(requestAnimationFrame)")
            print(f"opened in {time.monotonic() - began_s:.2f} s ({cpu_s():.2f} s of CPU)")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
