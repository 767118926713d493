"""Whether this machine keeps up with a bundle: the time of each update, beside the accuracy of the same run."""

import gc
import os
import platform
import re
import tempfile
from array import array
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from importlib.metadata import version
from math import isnan
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from tqdm import tqdm

from ...edge.bundle import Bundle
from ...edge.detector import Row, Sinks
from ...edge.engine import Engine
from ...edge.events import Event
from ...edge.interpreter import INTERPRETERS, pick_interpreter
from ...edge.registry import gives_speed
from ...edge.rows import csv_line
from ...firmware_interface.errors import CanwardenError
from ...firmware_interface.frames import Frame
from ...firmware_interface.logs.reader import write_log
from ..attacks.inject import inject
from ..attacks.run import run_attacked
from ..scoring.score import score
from .timing import StageClock, Timing, spread, time_process, time_updates
from .workload import Workload, first_seconds, load_workload

ALLOWED_MISSES = 0.001  # of the updates; no operating system without real-time scheduling can promise none
HISTOGRAM_EDGES_US = np.geomspace(1, 1e5, 51)
START_UP_FRAMES_S = 1.0


class Profile(NamedTuple):
    record: dict[str, Any]  # as the JSON holds it
    updates_us: dict[str, np.ndarray]  # by mode


class TimedEngine:
    """The engine, writing CSV lines and events as a monitor does, but to the null device."""

    def __init__(self, bundle: Bundle, interpreter: str | None = None, stages: StageClock | None = None) -> None:
        self.verdicts: list[Row | None] = []
        self.masks, self.alarms, self.events = array("b"), array("b"), list[Event]()
        self.stages = stages
        self.file = open(os.devnull, "w")  # noqa: SIM115
        write, add_verdict, probe = self.file.write, self.verdicts.append, stages.probe if stages else Sinks().probe

        def on_row(row: Row) -> None:
            write(csv_line(row))
            if row[1] != "stale":
                add_verdict(row)

        def on_event(event: Event) -> None:
            write(event.to_line())
            self.events.append(event)

        scores = None if any(map(gives_speed, bundle.detectors)) else lambda *_: add_verdict(None)
        sinks = Sinks(row=probe("output", on_row), event=probe("output", on_event), scores=scores, probe=probe)
        self.engine = Engine(bundle, sinks, interpreter)
        self._feed = self.engine.feed if self.engine.detectors[self.engine.main].has_model else self._feed_as_update

    def _feed_as_update(self, time_s: float, key: int, payload: bytes) -> None:
        """A detector with no model judges each frame, and has no other steps."""
        self.engine.feed(time_s, key, payload)
        self.verdicts.append(None)

    def _keep_score(self) -> None:
        for row in self.verdicts:
            if row:
                self.masks.append(row[2])
                self.alarms.append(row[1] == "attack")
            if self.stages:
                self.stages.end_update()

    def time_part(self, frames: Iterable[Frame], **how: Any) -> Timing:
        """Time some frames of a drive that goes on afterwards."""
        with frozen_heap():
            return time_updates(self._feed, self.verdicts, frames, between=self._keep_score, **how)

    def time(self, frames: Iterable[Frame], **how: Any) -> Timing:
        with closing(self.file):
            timing = self.time_part(frames, **how)
            self.engine.finish()
        return timing


@contextmanager
def frozen_heap() -> Iterator[None]:
    """As `run` does, hide what start-up made from the garbage collector. It stays on for all that comes after."""
    gc.freeze()
    try:
        yield
    finally:
        gc.unfreeze()


def _system_text(path: str) -> str:
    try:
        return Path(path).read_text(errors="replace").strip("\0\n")
    except OSError:
        return ""


def machine(interpreter: str | None = None) -> dict[str, Any]:
    name = pick_interpreter(interpreter)
    cpu = re.search(r"^model name\s*: (.+)", _system_text("/proc/cpuinfo"), re.MULTILINE)
    names = [_system_text("/proc/device-tree/model"), cpu[1] if cpu else platform.processor()]
    return {
        "cpu": ", ".join(filter(None, names)) or "unknown",
        "architecture": platform.machine(),
        "cores": os.cpu_count(),
        "governor": _system_text("/sys/devices/system/cpu/cpu0/cpufreq/scaling_governor") or "unknown",
        "interpreter": f"{name} {version(INTERPRETERS[name])}",
        "python": platform.python_version(),
    }


def accuracy(bundle: Bundle, workload: Workload, timed: TimedEngine, interpreter: str | None = None) -> dict[str, Any]:
    """Scores the verdicts that `timed` gave. A second pass only supplies the truth about each forged frame."""
    run, truths = run_attacked(bundle, workload.frames, workload.attacks, interpreter=interpreter, scores=True)
    run = replace(run, masks=np.asarray(timed.masks, int), alarm=np.asarray(timed.alarms) > 0, events=timed.events)
    result = score(run, truths, workload.detector)
    return {
        "detector": workload.detector,
        "attack_kinds": sorted({attack.kind for attack in workload.attacks}),
        "accuracy": result.accuracy,
        "attacks": result.attacks,
        "caught": result.caught,
        "false_alarms": result.false_alarms,
    }


def _start_up(bundle: Bundle, frames: list[Frame], interpreter: str | None) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as scratch:
        log = Path(scratch, "start.log")
        write_log(log, first_seconds(frames, START_UP_FRAMES_S))
        options = ["--bundle", bundle.path.resolve(), "--csv", log.with_suffix(".csv")]
        process = time_process(["canwarden", "scan", log, *options, "--interpreter", pick_interpreter(interpreter)])
    memory_mb = None if isnan(process.peak_mb) else round(process.peak_mb, 1)
    return {"start_up_s": round(process.wall_s, 3), "memory_mb": memory_mb}


def _mode_record(timing: Timing, stages: StageClock, budget_us: float) -> dict[str, Any]:
    counts, _ = np.histogram(timing.update_us.clip(*HISTOGRAM_EDGES_US[[0, -1]]), HISTOGRAM_EDGES_US)
    record = {
        "updates": len(timing.update_us),
        "stages": {stage: spread(times_us) for stage, times_us in stages.stages_us().items()},
        "whole": spread(timing.update_us),
        "deadline_misses": int((timing.update_us > budget_us).sum()),
        "histogram": {"edges_us": HISTOGRAM_EDGES_US.round(2).tolist(), "counts": counts.tolist()},
    }
    if len(timing.woken_late_us):
        record |= {"woken_late": spread(timing.woken_late_us), "cpu_share": round(timing.cpu_share, 5)}
    return record


def profile(
    bundle: Bundle,
    log: Path | None = None,
    *,
    seconds: float = 120,
    paced_seconds: float = 10,
    budget_us: float | None = None,
    seed: int = 0,
    channel: str | None = None,
    interpreter: str | None = None,
    notice: Callable[[str], object] | None = None,
) -> Profile:
    """Each mode runs twice: bare for the whole update, and then with a clock on each stage, which slows it."""
    budget_us = budget_us or bundle.latency_budget_us
    engine = Engine(bundle, Sinks(), interpreter)
    workload = load_workload(engine, log, seconds, seed=seed, channel=channel, notice=notice)
    forged = list(inject(workload.frames, workload.attacks))
    record: dict[str, Any] = {"bundle": bundle.digest, "log": log and str(log), "machine": machine(interpreter)}
    updates_us = {}
    with tqdm(total=5, desc="profile", leave=False, disable=None) as bar:
        for mode, frames in {"hot": forged, "paced": first_seconds(forged, paced_seconds)}.items():
            bare, stages = TimedEngine(bundle, interpreter), StageClock()
            timing = bare.time(frames, paced=mode == "paced")
            if not len(timing.update_us):
                raise CanwardenError(
                    f"{log or bundle.path}: the frames gave no verdict to time; give a longer log of the bundle's car, "
                    "or more --seconds and --paced-seconds"
                )
            bar.update()
            TimedEngine(bundle, interpreter, stages).time(frames, paced=mode == "paced")
            bar.update()
            record[mode], updates_us[mode] = _mode_record(timing, stages, budget_us), timing.update_us
            if mode == "hot":
                record["accuracy"] = accuracy(bundle, workload, bare, interpreter)
        record |= _start_up(bundle, [frame for frame in forged if frame[1] in engine.guarded_keys], interpreter)
    passed = all(record[mode]["deadline_misses"] <= ALLOWED_MISSES * record[mode]["updates"] for mode in updates_us)
    return Profile(record | {"budget_us": budget_us, "passed": passed}, updates_us)
