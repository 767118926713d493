"""Progress of long training on stderr: a bar in a terminal, and a line now and then in a pipe or a file."""

import sys

from tqdm import tqdm

LINE_EVERY_S = 15.0
_LINE = "{desc}: {n} of {total} {unit}s, {elapsed} so far, {remaining} left{postfix}"


class _Lines(tqdm):
    def display(self, msg: str | None = None, pos: int | None = None) -> bool:
        if msg is None:  # else it is wiping the bar
            print(self, file=self.fp, flush=True)
        return False


def progress(label: str, total: int, unit: str, done: int = 0) -> tqdm:
    """Use it in a `with` block, and call its `update`."""
    if sys.stderr.isatty():
        return tqdm(desc=label, total=total, unit=unit, initial=done, leave=False)
    return _Lines(
        desc=label,
        total=total,
        unit=unit,
        initial=done,
        leave=False,
        bar_format=_LINE,
        mininterval=LINE_EVERY_S,
        miniters=1,
    )
