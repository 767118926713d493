"""A cache for the per-frame path."""

from collections.abc import Callable
from typing import Any


class Memo(dict[Any, Any]):
    """A function's results, looked up at the speed of a dict. It starts again when full, so memory stays flat."""

    def __init__(self, function: Callable[[Any], Any], size: int = 10_000) -> None:
        self.function, self.size = function, size

    def __missing__(self, argument: Any) -> Any:
        if len(self) >= self.size:
            self.clear()
        result = self[argument] = self.function(argument)
        return result
