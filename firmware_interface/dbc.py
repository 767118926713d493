"""Loading a CAN database. cantools parses; a DBC is given to it a message at a time, so that a flaw stays local.

cantools is imported where it is called. It takes 17 MB, which a table of decoded signals does not need.
"""

from __future__ import annotations

import codecs
import copy
import logging
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from difflib import get_close_matches
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from .errors import CanwardenError
from .frames import EXTENDED_FLAG, frame_key, pgn_key
from .signals import FLOAT_STEP, FLOAT_TOP_RAW, SignalSpec

if TYPE_CHECKING:
    from cantools.database import Message, Signal

MAX_BYTES = 32_000_000
MAX_MESSAGES = 10_000
MAX_SIGNALS = 50_000
MAX_PAYLOAD_BYTES = 64  # CAN FD
MAX_NESTING = 8  # of multiplexers; it also ends a loop of them

_MESSAGE_LINE = re.compile(r"BO_\s+(\d{1,10})\s+([^\s:]+)\s*:")
# The statements that change how a message decodes, or what it is called. Comments and other attributes do not.
_DETAIL_LINE = re.compile(
    r'(?:VAL_|SG_MUL_VAL_|SIG_VALTYPE_|BA_\s+"System(?:Signal|Message)LongSymbol"\s+(?:SG|BO)_)\s+(\d{1,10})\s'
)
_LONG_NAMES = 'BA_DEF_ BO_ "SystemMessageLongSymbol" STRING;\nBA_DEF_ SG_ "SystemSignalLongSymbol" STRING;'
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+")
_NO_READING = re.compile(
    r"(?<!\bno )(?<!\bnot )(?<!\bkein )(?<!\bohne )\b(invalid|fault|error|fail|fehler|defe[ck]t|ung(ue| )ltig|unknown"
    r"|init|sna\b|undefined|unavail|not (avail|valid|init)|no ?(data|signal|value)|nicht verf|unterspannung)"
)


def _as_cp1252(error: Any) -> tuple[str, int]:
    return error.object[error.start : error.end].decode("cp1252", "replace"), error.end


# cantools logs each overlap and duplicate that it meets. We report only the flaws that lose a signal.
logging.getLogger("cantools").addHandler(logging.NullHandler())
# Vector's editors save in Windows-1252, and others in UTF-8. A file that both have touched holds some of each.
codecs.register_error("cp1252-bytes", _as_cp1252)


def words(name: str) -> list[str]:
    """The lower-case words of a name in any casing: WhlSpdLF_2 gives whl, spd, lf, 2."""
    return [word.lower() for word in _WORD.findall(name)]


@dataclass
class Dbc:
    path: Path
    signals: dict[str, SignalSpec] = field(default_factory=dict)  # by MESSAGE.SIGNAL
    keys: frozenset[int] = frozenset()  # of every message, with signals or not
    unusable: dict[str, str] = field(default_factory=dict)  # why, by MESSAGE or MESSAGE.SIGNAL
    messages: dict[str, Message] = field(default_factory=dict)  # empty if the signals did not come from a database

    def find(self, name: str) -> SignalSpec:
        """The signal called MESSAGE.SIGNAL, or just SIGNAL if only one message has it."""
        if name in self.signals:
            return self.signals[name]
        matches = [full for full in self.signals if full.partition(".")[2] == name]
        if len(matches) == 1:
            return self.signals[matches[0]]
        if matches:
            raise CanwardenError(f"{self.path}: {name} is in several messages; give one of {', '.join(matches[:12])}")
        for flawed, cause in self.unusable.items():
            if name in (flawed, flawed.partition(".")[2]) or name.startswith(f"{flawed}."):
                raise CanwardenError(f"{self.path}: {flawed} cannot be used: {cause}; mend the file or name another")
        spellings = {(full if "." in name else full.partition(".")[2]).lower(): full for full in self.signals}
        nearest = [spellings[match] for match in get_close_matches(name.lower(), spellings, n=4, cutoff=0.5)]
        remedy = f"the nearest names are {', '.join(nearest)}" if nearest else "give a name as MESSAGE.SIGNAL"
        raise CanwardenError(f"{self.path}: it has no signal {name!r}; {remedy}")

    def subset_text(self, names: Iterable[str]) -> str:
        """A DBC that holds the messages of these signals, whole."""
        from cantools.database import Database

        used = sorted({self.find(name).name.partition(".")[0] for name in names})
        return Database(list(map(self._message, used)), strict=False).as_dbc_string().replace("\r\n", "\n")

    def _message(self, name: str) -> Message:
        if self.messages:
            return copy.deepcopy(self.messages[name])
        return message_of(name, [spec for spec in self.signals.values() if spec.name.startswith(f"{name}.")])


def message_of(name: str, specs: Sequence[SignalSpec], comment: str | None = None) -> Message:
    """The message that carries these signals, which are plain integers with no multiplexer."""
    from cantools.database import Message, Signal
    from cantools.database.conversion import BaseConversion

    def signal(spec: SignalSpec) -> Signal:
        low, high = sorted(round(raw * spec.scale + spec.offset, 4) for raw in spec.raw_range)
        choices = dict.fromkeys(spec.invalid_raws, "Not available") or None
        return Signal(
            spec.name.rpartition(".")[2],
            spec.start_bit,
            spec.bits,
            "little_endian" if spec.byte_order == "little" else "big_endian",
            spec.signed,
            conversion=BaseConversion.factory(spec.scale, spec.offset, choices),  # type: ignore[arg-type]
            minimum=low,
            maximum=high,
            unit=spec.unit,
            comment=comment,
        )

    key, size, signals = specs[0].key, specs[0].message_bytes, list(map(signal, specs))
    return Message(key & ~EXTENDED_FLAG, name, size, signals, is_extended_frame=key >= EXTENDED_FLAG, is_fd=size > 8)


def _flaw(signal: Signal, message: Message, depth: int = 0) -> str | None:
    first = signal.start if signal.byte_order == "little_endian" else signal.start ^ 7
    if signal.is_float and signal.length not in (32, 64):
        return "it is a floating-point field of neither 32 nor 64 bits"
    if not 0 < signal.length <= 64 or first < 0 or first + signal.length > 8 * message.length:
        return f"its bits do not lie within the message's {message.length} bytes"
    if not (1e-20 < abs(signal.scale) < 1e30 and abs(signal.offset) < 1e30):
        return "its factor is zero, or its factor or offset is out of range"
    if signal.multiplexer_ids:
        selector = next((other for other in message.signals if other.name == signal.multiplexer_signal), None)
        if selector is None or selector.is_float or depth == MAX_NESTING or _flaw(selector, message, depth + 1):
            return "its multiplexer is missing or flawed"
    return None


def _spec(signal: Signal, message: Message, any_source: bool = False) -> SignalSpec:
    def limit(value: float | None) -> float | None:
        return float(value) if value is not None and abs(value) < 1e300 else None

    def as_decoded(raw: int) -> int:  # tables often list a signed field's codes as unsigned
        if signal.is_float:
            return round(raw / FLOAT_STEP)
        return raw - (1 << signal.length) if signal.is_signed and raw >> signal.length - 1 == 1 else raw

    selector = message.get_signal_by_name(signal.multiplexer_signal or "") if signal.multiplexer_ids else None
    invalid = (raw for raw, label in (signal.choices or {}).items() if _NO_READING.search(" ".join(words(str(label)))))
    return SignalSpec(
        name=f"{message.name}.{signal.name}",
        key=frame_key(message.frame_id, message.is_extended_frame),
        message_bytes=message.length,
        start_bit=signal.start,
        bits=signal.length,
        byte_order="little" if signal.byte_order == "little_endian" else "big",
        signed=signal.is_signed,
        scale=signal.scale * (FLOAT_STEP if signal.is_float else 1.0),
        offset=float(signal.offset),
        minimum=limit(signal.minimum),
        maximum=limit(signal.maximum),
        unit=signal.unit or "",
        invalid_raws=(*sorted(map(as_decoded, invalid)), *[FLOAT_TOP_RAW] * signal.is_float),
        multiplexer=_spec(selector, message) if selector else None,
        multiplexer_raws=tuple(signal.multiplexer_ids or ()),
        is_float=signal.is_float,
        any_source=any_source,
    )


def _check_counts(path: Path, messages: int, signals: int) -> None:
    for count, most, what in ((messages, MAX_MESSAGES, "messages"), (signals, MAX_SIGNALS, "signals")):
        if count > most:
            raise CanwardenError(f"{path}: it has {count:,} {what} and the limit is {most:,}; give one bus's database")


def _load(text: str, kind: str) -> list[Message]:
    from cantools.database import Database, UnsupportedDatabaseFormatError, load_string

    try:
        return cast(Database, load_string(text, kind, strict=False)).messages
    except UnsupportedDatabaseFormatError:
        return []


def _parse(lines: list[str]) -> Message | None:
    return next(iter(_load("\n".join([_LONG_NAMES, *lines, ""]), "dbc")), None)


def _salvage(name: str, block: list[str], details: list[str], unusable: dict[str, str]) -> Message | None:
    """The message without the lines that cantools refuses."""
    kept = block[:1]
    if not _parse(kept):
        unusable[name] = "its id or its BO_ line is not valid"
        return None
    for line in block[1:]:
        if _parse([block[0], line]):
            kept.append(line)
        else:
            unusable[f"{name}.{line[3:].replace(':', ' ').split()[0]}"] = "its SG_ line is not valid"
    lines_of = {line.split()[1].rstrip(":"): line for line in kept[1:]}

    def sound(detail: str) -> bool:  # tried with only the signals that it names, so that a long message stays quick
        return bool(_parse([block[0], *(lines_of[word] for word in set(detail.split()) & set(lines_of)), detail]))

    message = _parse([*kept, *filter(sound, details)])
    if not message:
        unusable[name] = "its signals contradict each other"
    return message


def _dbc_messages(path: Path, lines: list[str], unusable: dict[str, str]) -> Iterator[Message]:
    blocks: list[tuple[int, str, list[str]]] = []
    details: dict[int, list[str]] = defaultdict(list)
    block: list[str] = []
    remaining = iter(lines)
    for line in remaining:
        if line.startswith(("SG_ ", "SG_\t")):
            block.append(line)
        elif line.startswith(("BO_ ", "BO_\t")):
            block = [line]
            if match := _MESSAGE_LINE.match(line):
                blocks.append((int(match[1]), match[2], block))
        elif match := _DETAIL_LINE.match(line):
            parts = [line]
            while not parts[-1].endswith(";") and (more := next(remaining, "")):  # a long table may be wrapped
                if following := _DETAIL_LINE.match(more):
                    details[int(match[1])].append(" ".join([*parts, ";"]))
                    match, parts = following, []
                parts.append(more)
            details[int(match[1])].append(" ".join(parts).removesuffix(";") + ";")
    _check_counts(path, len(blocks), sum(len(block) - 1 for _, _, block in blocks))
    for number, name, block in blocks:
        if name == "VECTOR__INDEPENDENT_SIG_MSG":  # where editors park the signals that no frame carries
            continue
        extra = details.pop(number, [])
        if 0x7FF < number < 1 << 29:  # a 29-bit id whose author forgot the flag
            block[0], *extra = (
                line.replace(str(number), str(number | EXTENDED_FLAG), 1) for line in [block[0], *extra]
            )
        if message := _parse(block + extra) or _salvage(name, block, extra, unusable):
            yield message


def _other_messages(path: Path, text: str) -> list[Message]:
    messages = _load(text, "arxml") or _load(text, "kcd") or _load(text, "sym")
    _check_counts(path, len(messages), sum(len(message.signals) for message in messages))
    return messages


def _read_messages(path: Path, unusable: dict[str, str]) -> list[Message]:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise CanwardenError(f"{path}: {error.strerror}; give the path of the car's DBC file") from error
    if len(content) > MAX_BYTES:
        raise CanwardenError(f"{path}: it is over the limit of {MAX_BYTES // 10**6} MB; give one bus's database")
    text = content.decode("utf-8-sig", errors="cp1252-bytes")
    lines = [line.strip() for line in text.splitlines()]
    is_dbc = any(map(_MESSAGE_LINE.match, lines))
    return list(_dbc_messages(path, lines, unusable)) if is_dbc else _other_messages(path, text)


def message_key(message: Message) -> int:
    return frame_key(message.frame_id, message.is_extended_frame)


def dbc_of(path: Path, messages: Sequence[Message], unusable: dict[str, str] | None = None) -> Dbc:
    """The database of these messages. `path` names it in errors."""
    dbc = Dbc(path, keys=frozenset(map(message_key, messages)), unusable=dict(unusable or {}))
    senders = Counter(map(pgn_key, dbc.keys))
    for message in messages:
        # A DBC that lists a PGN once for each sender means just those senders.
        any_source = (pgn := pgn_key(message_key(message))) is not None and senders[pgn] == 1
        if message.name in dbc.messages:  # the id tells them apart
            message.name = f"{message.name}_{message.frame_id:X}"
        if message.length > MAX_PAYLOAD_BYTES:
            dbc.unusable[message.name] = f"it is longer than a frame's {MAX_PAYLOAD_BYTES} bytes"
            continue
        dbc.messages[message.name] = message
        for signal in message.signals:
            name = f"{message.name}.{signal.name}"
            if flaw := _flaw(signal, message):
                dbc.unusable[name] = flaw
            elif name not in dbc.signals:
                dbc.signals[name] = _spec(signal, message, any_source)
    return dbc


def load_dbc(path: Path, notice: Callable[[str], object] | None = None) -> Dbc:
    """Read a DBC, ARXML, KCD or SYM file. Flawed messages and signals are left out, and `find` says why."""
    unusable: dict[str, str] = {}
    dbc = dbc_of(path, _read_messages(path, unusable), unusable)
    if not dbc.signals:
        raise CanwardenError(f"{path}: no usable signal is defined in it; give a DBC, ARXML, KCD or SYM file in UTF-8")
    if dbc.unusable and notice:
        name, cause = next(iter(dbc.unusable.items()))
        notice(f"{path}: left out {len(dbc.unusable)} flawed messages or signals, such as {name} ({cause})")
    return dbc


def load_dbcs(paths: Sequence[Path], notice: Callable[[str], object]) -> Dbc:
    """Several files as one. Where two define the same id, the later counts, as in cantools."""
    whole = load_dbc(paths[0], notice)
    for path in paths[1:]:
        later = load_dbc(path, notice)
        replaced = [spec for spec in whole.signals.values() if spec.key in later.keys]
        if lost := [spec.name for spec in replaced if later.signals.get(spec.name) != spec]:
            notice(f"{path}: it defines the same ids as an earlier file, whose {', '.join(lost[:4])} it replaces")
        kept = [message for message in whole.messages.values() if message_key(message) not in later.keys]
        name = whole.path.with_name(f"{whole.path.name} + {path.name}")
        whole = dbc_of(name, [*kept, *later.messages.values()], whole.unusable | later.unusable)
    return whole
