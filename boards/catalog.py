"""The boards that canwarden knows. Each is one file in records/, named after it."""

import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ..firmware_interface.errors import CanwardenError

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

RECORDS_PATH = Path(__file__).parent / "records"
KINDS = ("pi-hat", "jetson", "usb")
# These words go into unit files, udev rules and config.txt, so they are held to what is plain text in all three.
INTERFACE_NAME = r"[A-Za-z][A-Za-z0-9_]{0,14}"
_SPI_DEVICE = r"spi\d+\.\d+"
_OVERLAY = r"[A-Za-z0-9_,=.-]+"
_DRIVER = r"[A-Za-z0-9_]*"


@dataclass(frozen=True, kw_only=True)
class Board:
    name: str
    title: str
    kind: str
    controller: str
    fd: bool
    channels: dict[str, str]  # interface name: its SPI device, or "" where it has none
    pin_registers: dict[int, int]  # pin mux address: value
    overlays: tuple[str, ...]
    driver: str = ""
    note: str = ""

    @property
    def config_lines(self) -> list[str]:
        """What a Raspberry Pi's config.txt needs."""
        return ["dtparam=spi=on", *(f"dtoverlay={overlay}" for overlay in self.overlays)] if self.overlays else []


def _plain(pattern: str, text: str) -> str:
    if not re.fullmatch(pattern, text):
        raise ValueError(f"{text!r} does not match {pattern}")
    return text


def _read_record(path: Path) -> Board:
    try:
        record = tomllib.loads(path.read_text(encoding="utf-8"))
        record["channels"] = {
            _plain(INTERFACE_NAME, channel["name"]): _plain(f"({_SPI_DEVICE})?", channel.get("spi", ""))
            for channel in record["channels"]
        }
        record["overlays"] = tuple(_plain(_OVERLAY, overlay) for overlay in record.get("overlays", ()))
        record["pin_registers"] = {int(at, 0): int(value) for at, value in record.get("pin_registers", {}).items()}
        board = Board(name=path.stem, **record)
        _plain("|".join(KINDS), board.kind)
        _plain(_DRIVER, board.driver)
        if not board.channels or (board.kind == "pi-hat") != bool(board.overlays):
            raise ValueError("every board has channels, and a pi-hat, alone, has overlays")
        return board
    except (OSError, KeyError, TypeError, ValueError, AttributeError) as error:
        raise CanwardenError(
            f"{path}: not a board record ({type(error).__name__}: {error}); start from one in {RECORDS_PATH}"
        ) from error


def all_boards() -> list[Board]:
    return sorted(map(_read_record, RECORDS_PATH.glob("*.toml")), key=lambda b: (KINDS.index(b.kind), b.name))


def find_board(name: str) -> Board:
    """A board by its name, or by the path of a record of the user's own."""
    if name.endswith(".toml"):
        return _read_record(Path(name))
    boards = {board.name: board for board in all_boards()}
    if name not in boards:
        raise CanwardenError(
            f"--board {name!r}: no such board; give a record's .toml file or one of {', '.join(boards)}"
        )
    return boards[name]


def _rows() -> Sequence[tuple[str, ...]]:
    return [("--board", "Hardware", "Controller", "Channels", "FD", "Note")] + [
        (b.name, b.title, b.controller, ", ".join(b.channels), "yes" if b.fd else "no", b.note) for b in all_boards()
    ]


def text_table() -> str:
    rows = [row[:-1] for row in _rows()]
    widths = [max(map(len, column)) for column in zip(*rows)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def markdown_table() -> str:
    header, *rows = (f"| `{name}` | {' | '.join(rest)} |" for name, *rest in _rows())
    return "\n".join([header, "|---" * len(_rows()[0]) + "|", *rows])
