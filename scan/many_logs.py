"""Scanning many logs, or folders of them, on all cores."""

import multiprocessing
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from ..bench.cores import on_all_cores
from ..edge.bundle import MANIFEST, Bundle
from ..edge.detector import Sinks
from ..edge.engine import Engine
from ..edge.outputs import STREAMS
from ..edge.rows import CSV_HEADER
from ..firmware_interface.errors import CanwardenError
from ..firmware_interface.files import refuse_overwriting_inputs
from ..firmware_interface.logs.reader import STDIN, NotALog
from .one_log import REPORT, STDOUT, OutputPaths, scan_log
from .summary import Summary

SUFFIXES = STREAMS | {REPORT: ".html"}
_RESULT_START = CSV_HEADER.partition(",fl_kph")[0].encode()


class Job(NamedTuple):
    log: Path
    outputs: OutputPaths
    named: bool  # on the command line, and not just found in a folder


class JobResult(NamedTuple):
    log: Path
    notices: list[str]
    summary: Summary | None = None
    error: str | None = None  # with neither, the file was in a folder and is not a log


def _is_result(path: Path) -> bool:
    """The CSV of an earlier scan would pass for a table of decoded speeds."""
    with suppress(OSError), path.open("rb") as file:
        return file.read(len(_RESULT_START)) == _RESULT_START
    return False


def _files_in(folder: Path) -> Iterator[Path]:
    for path in sorted(folder.iterdir()):
        if path.name.startswith("."):
            continue
        if path.is_file() and not _is_result(path):
            yield path
        elif path.is_dir() and not path.is_symlink() and not (path / MANIFEST).exists():
            yield from _files_in(path)


def plan_jobs(paths: Sequence[Path], bundle: Bundle, folders: OutputPaths) -> list[Job]:
    """A job for each file. Its outputs go in `folders`, under its path from the folder that the logs share."""
    if STDIN in paths or STDOUT in folders.values():
        raise CanwardenError("-: standard input and output serve one log at a time; give files and folders instead")
    for folder in folders.values():
        if folder.exists() and not folder.is_dir():
            raise CanwardenError(f"{folder}: with several logs, each gets its own output; give a folder")
        refuse_overwriting_inputs([folder], [*paths, bundle.path])
    logs = {log.resolve(): log for path in paths for log in (_files_in(path) if path.is_dir() else [path])}
    if not logs:
        raise CanwardenError(f"{paths[0]}: there are no files in it; give a folder of logs")
    common = os.path.commonpath([os.path.dirname(os.path.abspath(log)) for log in logs.values()])
    jobs, named = [], set(paths)
    for log in logs.values():
        name = os.path.relpath(log, common)
        outputs = {stream: folder / (name + SUFFIXES[stream]) for stream, folder in folders.items()}
        jobs.append(Job(log, outputs, log in named))
    return jobs


def _run(bundle: Bundle, options: dict[str, Any], job: Job) -> JobResult:
    notices: list[str] = []
    try:
        for output in job.outputs.values():
            output.parent.mkdir(parents=True, exist_ok=True)
        summary = scan_log(job.log, bundle, job.outputs, notice=notices.append, **options)
    except CanwardenError as error:
        return JobResult(job.log, notices, error=None if isinstance(error, NotALog) and not job.named else str(error))
    except SystemExit:
        if multiprocessing.parent_process():  # told to stop; its pool would catch this and hand it the next log
            os._exit(1)
        raise
    return JobResult(job.log, notices, summary)


def scan_all(jobs: Sequence[Job], bundle: Bundle, **options: Any) -> Iterator[JobResult]:
    """The outcome of each job, in order. One bad log does not stop the others. The options are `scan_log`'s."""
    Engine(bundle, Sinks(), options.get("interpreter"))  # a bad bundle is one error, and not one for each log
    yield from on_all_cores(partial(_run, bundle, options), jobs)
