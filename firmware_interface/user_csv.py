"""CSV files as people and spreadsheets save them: with a title, another delimiter, empty rows or decimal commas."""

import csv
import math
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import IO

from .errors import CanwardenError

MAX_BYTES = 200_000_000
MAX_LINE_CHARS = 1_000_000
TITLE_LINES = 20
_COMMENT = re.compile(r"#(?![A-Z/0]+[!?]?$)")  # but not a spreadsheet's #VALUE! or #N/A


def _lines(path: Path, file: IO[str], max_bytes: int) -> Iterator[str]:
    """A pipe or a device has no size to check first, and may never end."""
    left = max_bytes if path.stat().st_size <= max_bytes else -1
    while line := file.readline(MAX_LINE_CHARS):
        if (left := left - len(line)) < 0:
            raise CanwardenError(f"{path}: it is over the limit of {max_bytes // 10**6} MB; keep only the logs' span")
        if len(line) == MAX_LINE_CHARS:
            raise CanwardenError(f"{path}: a line has over {MAX_LINE_CHARS:,} characters; give a CSV file")
        yield line


@contextmanager
def open_lines(path: Path, remedy: str, max_bytes: int = MAX_BYTES) -> Iterator[Iterator[str]]:
    """The lines of a text file. `remedy` ends the message if it cannot be read, or is not valid CSV."""
    try:
        with path.open(encoding="utf-8-sig", errors="replace", newline="") as file:
            yield _lines(path, file, max_bytes)
    except OSError as error:
        raise CanwardenError(f"{path}: cannot read it ({error.strerror}); {remedy}") from error
    except csv.Error as error:
        raise CanwardenError(f"{path}: not valid CSV ({error}); {remedy}") from error


class CsvRows:
    """The rows under the first line that `is_header` accepts. Cells are stripped, and short rows are filled up."""

    def __init__(self, path: Path, lines: Iterator[str], is_header: Callable[[list[str]], object], remedy: str) -> None:
        self.path, self._header_line = path, 0
        for line in islice(lines, TITLE_LINES):
            self._header_line += 1
            splits = {mark: next(csv.reader([line], delimiter=mark, skipinitialspace=True), []) for mark in ",;\t|"}
            self.delimiter = max(splits, key=lambda mark: len(splits[mark]))
            self.header = [cell.strip() for cell in splits[self.delimiter]]
            if is_header(self.header):
                break
        else:
            raise CanwardenError(f"{path}: found no header in its first {TITLE_LINES} lines; {remedy}, saved as UTF-8")
        self._reader = csv.reader(lines, delimiter=self.delimiter, skipinitialspace=True, strict=True)

    @property
    def line(self) -> int:
        return self._header_line + self._reader.line_num

    @property
    def where(self) -> str:
        """The file and the line of the latest row."""
        return f"{self.path}:{self.line}"

    def __iter__(self) -> Iterator[list[str]]:
        width = len(self.header)
        for cells in self._reader:
            row = [cell.strip() for cell in cells]
            if not any(row) or _COMMENT.match(row[0]) or row == self.header:
                continue
            if any(row[width:]):
                raise CanwardenError(f"{self.where}: {len(row)} cells under a header of {width}; mend the line")
            yield row + [""] * (width - len(row))

    def with_point(self, cell: str) -> str:
        """Where commas do not part the cells, one in a number is its decimal mark."""
        return cell if self.delimiter == "," else cell.replace(",", ".")

    def number(self, cell: str) -> float:
        try:
            value = float(self.with_point(cell))
        except ValueError:
            value = math.nan
        if math.isnan(value):
            raise CanwardenError(f"{self.where}: {cell[:30]!r} is not a number; write plain numbers, such as 12.5")
        return value
