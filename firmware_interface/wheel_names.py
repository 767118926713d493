"""Finding sets of four wheel speeds in a DBC, from names and units alone."""

import re
from collections import defaultdict
from collections.abc import Container, Iterable, Iterator
from difflib import SequenceMatcher
from itertools import combinations, islice, product

from .dbc import Dbc, words
from .errors import CanwardenError
from .signals import SignalSpec
from .units import LINEAR_KPH, unit_name

Wheels = tuple[SignalSpec, ...]  # front left, front right, rear left, rear right


def _contractions(word: str) -> list[str]:
    """A word's first letter with any of its others, in order: front gives f, fr, ft, frnt and so on."""
    return [word[0] + "".join(rest) for count in range(len(word)) for rest in combinations(word[1:], count)]


# The codes for the front with those for the rear, and for left with right: English, German, French, Italian, Spanish.
_AXLES = [(_contractions(front), _contractions(rear)) for front, rear in (("front", "rear"), ("front", "back"))]
_AXLES += [(["fa", "faxle", "frontaxle"], ["ra", "raxle", "rearaxle"]), (["v", "vo", "va"], ["h", "hi", "ha"])]
_AXLES += [(["av", "avant"], ["ar", "arriere"]), (["a", "ant"], ["p", "post", "pos"]), (["del"], ["tra", "tras"])]
_SIDES = [(_contractions("left") + ["lh", "lhs", "li"], _contractions("right") + ["rhs", "re"])]
_SIDES += [(["g", "gauche"], ["d", "droit", "droite"]), (["s", "sx"], ["d", "dx"]), (["izq"], ["der", "dcha"])]
# Words that name an axle or a side wherever they stand, and the part of the corner's index that each gives.
_AXLE_WORDS = dict.fromkeys(("front", "frnt", "vorn", "vorne", "driven", "drvn"), 0)
_AXLE_WORDS |= dict.fromkeys(("rear", "back", "hinten", "undriven"), 2)
_SIDE_WORDS = dict.fromkeys(("left", "lft", "lh", "l", "links"), 0)
_SIDE_WORDS |= dict.fromkeys(("right", "rght", "rt", "rh", "r", "rechts"), 1)

_SPEED = re.compile(r"speed|spd|velo|vlcty|geschw|vitesse|drehzahl|rpm|\bvel\b|\bwss?\b")
_WHEEL = re.compile(r"wheel|whl|\brad|roue")
_NOT_A_SPEED = re.compile(
    r"puls|\bpul\b|tick|tooth|teeth|count|\bcnt|encoder|\bdir|richt|valid|qual|\bgroup|press|druck|temp|torq|\btq\b"
    r"|moment|height|angle|\bacc|slip|\bdist|\bodo|radar|\bobj|target|\btgt|\brel\b|relative|\brq\b|\breq|limit"
    r"|\bmax|\bmin\b|door|window|seat|blower|\bfan\b|motor|fault|\bflag"
)
_NO_UNIT = re.compile(r"\W*|unitless|none|n/?a|raw|unit_none|undefined", re.IGNORECASE)
MIN_BITS = 8
MAX_SIBLINGS = 16  # messages compared by name; no car repeats a wheel's name in more


def phrase(name: str) -> str:
    return " ".join(words(name))


def own_name(spec: SignalSpec) -> str:
    return spec.name.partition(".")[2]


def _place(name: str) -> tuple[int | None, int | None, list[str]]:
    """The axle and the side that a name spells out in words, and its other words."""
    text = re.sub(r"\b(non|nn|not|un) ?(driven|drvn)\b", "undriven", phrase(name))
    text = re.sub(r"\b(fl|lf)\b", "front left", re.sub(r"\b(fr|rf)\b", "front right", text))
    found = re.sub(r"\b(rl|lr)\b", "rear left", re.sub(r"\brr\b", "rear right", text)).split()
    axle, side = (next((table[word] for word in found if word in table), None) for table in (_AXLE_WORDS, _SIDE_WORDS))
    return axle, side, [word for word in found if word not in _AXLE_WORDS and word not in _SIDE_WORDS]


def _families(specs: list[SignalSpec]) -> Iterator[list[list[SignalSpec]]]:
    """Signals by corner, whose names differ only in the corner."""
    spelt: dict[tuple[str, ...], list[list[SignalSpec]]] = defaultdict(lambda: [[], [], [], []])
    squashed: dict[str, list[SignalSpec]] = defaultdict(list)
    for spec in specs:
        axle, side, rest = _place(own_name(spec))
        if axle is None or side is None:  # the message's name may hold the rest
            message_axle, message_side, _ = _place(spec.name.partition(".")[0])
            axle, side = message_axle if axle is None else axle, message_side if side is None else side
        if axle is not None and side is not None:
            spelt[tuple(rest)][axle + side].append(spec)
        squashed["".join(words(own_name(spec)))].append(spec)
    yield from spelt.values()
    # Short codes may be glued to other letters, as in VXFL. Needing all four siblings keeps that safe.
    for name in squashed:
        for siblings in _sibling_names(name, squashed):
            yield [squashed[sibling] for sibling in siblings]


def _sibling_names(name: str, names: Container[str]) -> Iterator[tuple[str, ...]]:
    """The names of all four corners, for each way in which `name` may hold a code for the front left."""
    axles = [(code, rears) for fronts, rears in _AXLES for code in fronts if code in name]
    sides = [(code, rights) for lefts, rights in _SIDES for code in lefts if code in name]
    for (front, rears), (left, rights) in product(axles, sides):
        for order, code in (("{0}{1}", front + left), ("{1}{0}", left + front)):
            for match in re.finditer(code, name) if code in name else ():
                spell = (name[: match.start()] + order + name[match.end() :]).format
                for right in (right for right in rights if spell(front, right) in names):
                    fours = ((name, spell(front, right), spell(rear, left), spell(rear, right)) for rear in rears)
                    yield from (four for four in fours if four[2] in names and four[3] in names)


def corner_sets(specs: Iterable[SignalSpec]) -> list[Wheels]:
    """Every set of four signals that have one name, but for the corner of the car."""

    def sibling(first: SignalSpec, corner: dict[int, SignalSpec]) -> SignalSpec:
        def kinship(other: SignalSpec) -> tuple[bool, float]:
            alike = (first.bits, first.scale, first.unit) == (other.bits, other.scale, other.unit)
            return alike, SequenceMatcher(None, first.name, other.name).ratio()

        return corner.get(first.key) or max(islice(corner.values(), MAX_SIBLINGS), key=kinship)

    found: dict[Wheels, None] = {}
    for family in filter(all, _families(list(specs))):
        fr, rl, rr = ({spec.key: spec for spec in corner} for corner in family[1:])
        for first in family[0]:
            rear = sibling(first, rl)
            four = (first, sibling(first, fr), rear, rr.get(first.key) or sibling(rear, rr))
            if len(set(four)) == 4:
                found[four] = None
    return list(found)


def declared_unit(wheels: Wheels) -> str | None:
    """The unit that the DBC gives the wheels, if it is one of speed or rotation and none of them has another."""
    names = {unit_name(spec.unit) for spec in wheels if spec.unit.strip()}
    return names.pop() if len(names) == 1 else None


def _evidence(wheels: Wheels) -> int:
    """3: the unit is a speed's. 2: a name says speed. 1: a name only says wheel. 0: these are no wheel speeds."""
    own, whole, unit = phrase(own_name(wheels[0])), phrase(wheels[0].name), declared_unit(wheels)
    if _NOT_A_SPEED.search(own) or (_NOT_A_SPEED.search(whole) and not (_SPEED.search(own) or unit in LINEAR_KPH)):
        return 0
    if unit in LINEAR_KPH or (unit and _WHEEL.search(whole)):
        return 3
    if _SPEED.search(whole):
        return 2
    return 1 if _WHEEL.search(whole) and _NO_UNIT.fullmatch(wheels[0].unit) else 0


def _rank(wheels: Wheels) -> tuple[int, bool, float]:
    unit = declared_unit(wheels)
    step = abs(wheels[0].scale) * LINEAR_KPH[unit] if unit in LINEAR_KPH else 400 / 2 ** wheels[0].bits
    return _evidence(wheels), unit in LINEAR_KPH, -step


def wheel_candidates(dbc: Dbc) -> list[Wheels]:
    """The sets that may be wheel speeds, the surest and finest first."""
    sets = corner_sets(spec for spec in dbc.signals.values() if spec.bits >= MIN_BITS)
    return sorted(filter(_evidence, sets), key=_rank, reverse=True)


def option_text(wheels: Iterable[SignalSpec]) -> str:
    return "--wheels " + " ".join(spec.name for spec in wheels)


def choose_wheels(dbc: Dbc, candidates: list[Wheels]) -> Wheels:
    """The first candidate if it is beyond doubt. Otherwise ask: a wrong pick is worse than a question."""
    if not candidates:
        likely = [name for name, spec in dbc.signals.items() if spec.bits >= MIN_BITS and _SPEED.search(phrase(name))]
        likely.sort(key=lambda name: not _WHEEL.search(phrase(name)))
        flawed = [f"{name}: {cause}" for name, cause in dbc.unusable.items() if _WHEEL.search(phrase(name))]
        raise CanwardenError(
            f"{dbc.path}: found no set of four wheel speeds; name them with --wheels FL FR RL RR, each as "
            "MESSAGE.SIGNAL"
            + (f" (speeds in the file: {', '.join(likely[:8])})" if likely else "")
            + (f" (left out as flawed: {flawed[0]})" if flawed else "")
        )
    best = candidates[0]
    if re.search(r"driven|drvn", phrase(own_name(best[0]))):
        raise CanwardenError(
            f"{dbc.path}: the axles are named driven and non-driven, so the file does not say which is the front; "
            f"for front-wheel drive give {option_text(best)} "
            f"and for rear-wheel drive {option_text(best[2:] + best[:2])}"
        )
    sure = _evidence(best) == 3
    rivals = [other for other in candidates if (_rank(other) == _rank(best) if sure else _evidence(other) > 1)]
    if len(rivals) > 1 or _evidence(best) < 2 or len({spec.scale for spec in best}) > 1 and not sure:
        raise CanwardenError(
            f"{dbc.path}: cannot be sure which signals are the wheel speeds; "
            f"give {' or '.join(map(option_text, candidates[:4]))}"
        )
    return best
