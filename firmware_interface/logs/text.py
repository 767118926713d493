"""Text logs: cutting the stream into whole lines, telling the format from the first of them, and reporting damage."""

import codecs
import io
import re
from collections.abc import Callable, Iterable, Iterator
from itertools import chain

from . import line_formats, tables
from .blocks import Block, Keys, Notice, Unreadable
from .line_parser import LineParser
from .lines import LineFormat

MAX_LINE_CHARACTERS = 50_000
_HEAD_CHARACTERS = 50_000  # how far to look for the format
_TRIAL_LINES = 60

Recogniser = Callable[[str], LineFormat | None]


def _syncan(head: str) -> LineFormat | None:
    if "label" not in head[:100].lower():
        return None
    from .decoded_csv import syncan  # it brings in the DBC loader, which other logs do without

    return syncan(head)


# Formats whose header names them, and then those that only their lines give away.
_HEADED: dict[str, Recogniser] = {
    "Vector ASC": line_formats.vector_asc,
    "PCAN TRC": line_formats.pcan_trace,
    "BusMaster": line_formats.busmaster,
    "Kvaser CanKing": line_formats.kvaser_text,
    "CLX000": tables.clx000,
    "CSV (time, id, data)": tables.frame_table,
    "SynCAN CSV": _syncan,
}
TEXT_FORMATS: dict[str, Recogniser] = {
    "candump log": line_formats.candump_log,
    **_HEADED,
    "candump screen output": line_formats.candump_screen,
    "python-can text": line_formats.python_can_text,
    "HCRL text": line_formats.hcrl_text,
    "HCRL CSV": tables.hcrl_csv,
}


class UnknownFormat(Exception):
    pass


def _has_long_line(text: str) -> bool:
    start = 0
    while len(text) - start > MAX_LINE_CHARACTERS:
        if not (start := text.rfind("\n", start, start + MAX_LINE_CHARACTERS + 1) + 1):
            return True
    return False


def stretches_of(chunks: Iterable[bytes]) -> Iterator[str]:
    """Runs of whole lines. Only the last may lack its newline, and it is then a single line."""
    decoder = io.IncrementalNewlineDecoder(codecs.getincrementaldecoder("utf-8-sig")("replace"), translate=True)
    rest, started = "", False
    for chunk in chain(chunks, [b""]):
        text = rest + decoder.decode(chunk, final=not chunk)
        started = started or "\n" in text[:MAX_LINE_CHARACTERS]
        if started and "\0" in text:  # a power cut leaves whole disk blocks of zeros
            text = re.sub("\0+", "\0", text)
        end = text.rfind("\n") + 1
        rest = text[end:]
        if _has_long_line(text):
            if not started:
                raise UnknownFormat
            raise Unreadable(f"a line is longer than the limit of {MAX_LINE_CHARACTERS:,} characters; remove it")
        if end:
            yield text[:end]
    if rest.strip():
        yield rest


def _recognise(head: str, no_more: bool) -> Recogniser | None:
    """The format in which the first lines are more frames than damage."""
    trial = "\n".join(head.split("\n", _TRIAL_LINES)[:_TRIAL_LINES]) + "\n"
    for text in (trial, head) if no_more else (trial,):
        for recogniser in TEXT_FORMATS.values():
            if form := recogniser(head):
                block = LineParser(form, None).parse(text)
                if len(block.keys) and len(block.keys) >= len(block.bad_lines):
                    return recogniser
    for name, recogniser in _HEADED.items():
        if no_more and (form := recogniser(head)):
            if bad_lines := LineParser(form, None).parse(head).bad_lines:
                raise Unreadable(
                    f"it has a {name} header, but {_quote(head, 0, bad_lines[0])} and others like it are not frames; "
                    "export it again with every column, numeric ids, and times as plain numbers"
                )
            return recogniser
    return None


def _quote(text: str, lines_before: int, number: int) -> str:
    line = text.split("\n", number + 1)[number]
    return f"line {lines_before + number + 1} ({line.strip()[:80]!a})"


def _is_whole(line: str, before: str, form: LineFormat) -> bool:
    """Whether a last line with no newline has all its bytes. Cut between two of them, it would still parse."""
    parse = LineParser(form, None).parse
    earlier, last = parse(before), parse(line + "\n")
    if not len(last.keys):
        return not last.bad_lines
    for longer in parse(line + "1\n").payloads:
        if longer != last.payloads[0]:
            return False  # its last number has room for another digit, so it may have lost one
    sizes = [len(payload) for key, payload in zip(earlier.keys, earlier.payloads) if key == last.keys[0]]
    return len(last.payloads[0]) >= (sizes[-1] if sizes else 8)


def recognise(stretches: Iterator[str]) -> tuple[Recogniser | None, str, Iterator[str]]:
    """The format, the first lines, and the stretches again from their start."""
    opening, head, recogniser = [], "", None
    for text in stretches:  # a pipe may give the header a line at a time
        opening.append(text)
        head += text[: text.find("\n", _HEAD_CHARACTERS) + 1 or None].removesuffix("\n") + "\n"
        if (recogniser := _recognise(head, False)) or len(head) > _HEAD_CHARACTERS:
            break
    if not head.strip():
        raise Unreadable("it is empty; check that the recording ran")
    return recogniser or _recognise(head, True), head, chain(opening, stretches)


def read_text(recogniser: Recogniser, head: str, stretches: Iterator[str], warn: Notice, keys: Keys) -> Iterator[Block]:
    if not (form := recogniser(head)):
        raise UnknownFormat
    for guess in form.guesses:
        warn(guess)
    parser, lines, damaged, before = LineParser(form, keys), 0, 0, ""
    for text in stretches:
        if not text.endswith("\n"):
            if not _is_whole(text, before, recogniser(head) or form):
                warn(f"it is cut short in {_quote(text, lines, 0)}, which is left out")
                break
            text += "\n"
        block = parser.parse(text)
        if block.bad_lines and not damaged:
            warn(f"{_quote(text, lines, block.bad_lines[0])} is damaged or not a frame, and is left out")
        damaged += len(block.bad_lines)
        lines, before = parser.lines, text
        yield block
    if damaged > 1:
        warn(f"{damaged:,} of its {lines:,} lines were damaged or not frames, and were left out")
