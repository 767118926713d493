"""Timing updates, in a hot loop or at the pace of their timestamps, and timing a whole process."""

import subprocess
import sys
import time
from array import array
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ...edge.detector import ignore
from ...firmware_interface.errors import CanwardenError
from ...firmware_interface.frames import Frame

_PLACES = {"decode": 1, "features": 2, "model": 3, "trust": 4, "output": 5}  # other stages are shown before the output
LONGEST_WAIT_S = 0.25  # a paced run does not sit out a gap in the log

# Runs a module as `python -m` would, and then prints its peak memory in kB. On Linux, ru_maxrss would count the
# memory of the parent that started it.
_CHILD = """
import atexit, runpy, sys
def peak():
    if sys.platform == "linux":
        kb = open("/proc/self/status").read().split("VmHWM:")[1].split()[0]
    elif sys.platform == "darwin":
        import resource
        kb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024
    else:
        kb = "nan"
    print(kb, file=sys.stderr)
atexit.register(peak)
del sys.argv[0]
sys.path[:] = filter(None, sys.path)  # nothing is imported from the current folder
(runpy.run_path if sys.argv[0].endswith(".py") else runpy.run_module)(sys.argv[0], run_name="__main__")
"""


class Timing(NamedTuple):
    update_us: np.ndarray  # all the work since the verdict before
    woken_late_us: np.ndarray  # paced only: how long after its time each frame was taken up
    cpu_share: float  # of one core


class Process(NamedTuple):
    wall_s: float
    peak_mb: float


def time_updates(
    feed: Callable[[float, int, bytes], object],
    verdicts: list[Any],
    frames: Iterable[Frame],
    *,
    paced: bool = False,
    clock: Callable[[], int] = time.perf_counter_ns,
    between: Callable[[], object] = ignore,
) -> Timing:
    """Feed frames one by one. An update ends when `feed` has put something in `verdicts`; `between` is not timed."""
    updates_ns, late_s, spent_ns = array("q"), array("d"), 0
    began_s, began_cpu_s = time.perf_counter(), time.process_time()
    due_s, last_s = began_s, float("inf")
    for time_s, key, payload in frames:
        if paced:
            due_s, last_s = due_s + min(max(time_s - last_s, 0), LONGEST_WAIT_S), time_s
            if (wait_s := due_s - time.perf_counter()) > 0:
                time.sleep(wait_s)
            late_s.append(time.perf_counter() - due_s)
        start_ns = clock()
        feed(time_s, key, payload)
        spent_ns += clock() - start_ns
        if verdicts:
            between()
            verdicts.clear()
            updates_ns.append(spent_ns)
            spent_ns = 0
    share = (time.process_time() - began_cpu_s) / (time.perf_counter() - began_s)
    return Timing(np.asarray(updates_ns) / 1e3, np.asarray(late_s) * 1e6, share)


class StageClock:
    """The engine's probe: adds up the time of each stage within an update."""

    def __init__(self) -> None:
        self._spent_ns = dict[str, int]()
        self._updates_ns = dict[str, array]()

    def probe(self, stage: str, function: Callable[..., Any]) -> Callable[..., Any]:
        spent_ns, clock = self._spent_ns, time.perf_counter_ns
        spent_ns[stage], self._updates_ns[stage] = 0, array("q")

        def timed(*arguments: Any) -> Any:
            start_ns = clock()
            result = function(*arguments)
            end_ns = clock()
            spent_ns[stage] += end_ns - start_ns
            return result

        return timed

    def end_update(self) -> None:
        for stage, updates_ns in self._updates_ns.items():
            updates_ns.append(self._spent_ns[stage])
            self._spent_ns[stage] = 0

    def stages_us(self) -> dict[str, np.ndarray]:
        stages = sorted(self._updates_ns, key=lambda stage: _PLACES.get(stage, 4.5))
        return {stage: np.asarray(self._updates_ns[stage]) / 1e3 for stage in stages if any(self._updates_ns[stage])}


def spread(times_us: np.ndarray) -> dict[str, float]:
    quantiles = np.quantile(times_us, (0.5, 0.99, 0.999, 1), method="higher").round(2).tolist()
    return dict(zip(("median_us", "p99_us", "p999_us", "worst_us"), quantiles))


def time_process(arguments: Sequence[object]) -> Process:
    """Run a Python module or script, which is the first argument, in a fresh process."""
    start_s = time.perf_counter()
    command = [sys.executable, "-c", _CHILD, *map(str, arguments)]
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace")
    wall_s = time.perf_counter() - start_s
    lines = done.stderr.splitlines()
    if done.returncode:
        raise CanwardenError(f"{arguments[0]} failed in a fresh process: {' '.join(lines[-2:-1]) or done.returncode}")
    return Process(wall_s, int(lines[-1]) * 1024 / 1e6 if lines[-1].isdigit() else float("nan"))
