"""Fitting a J1939 database to one vehicle, whose nodes send from addresses that the database cannot know."""

import copy
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import replace

from .dbc import Dbc, dbc_of, message_key
from .frames import EXTENDED_FLAG, PGN_MASK, key_text


def as_heard(dbc: Dbc, frames_by_key: Mapping[int, int], notice: Callable[[str], object]) -> Dbc:
    """The database with each J1939 broadcast under the id that it has in a log.

    Where several nodes send one PGN, their values must not be mixed: the message is tied to the database's own sender
    if that is among them, and else to the busiest.
    """
    open_keys = {spec.key for spec in dbc.signals.values() if spec.any_source}
    if not open_keys:
        return dbc
    senders = defaultdict(list)
    for key in sorted(frames_by_key, key=lambda key: (key not in open_keys, -frames_by_key[key], key)):
        senders[key & PGN_MASK].append(key)
    messages, still_open, tied = [], set(), []
    for message in dbc.messages.values():
        if (key := message_key(message)) in open_keys:
            key, *rivals = senders.get(key & PGN_MASK) or [key]
            message = copy.copy(message)
            message.frame_id = key ^ EXTENDED_FLAG
            if rivals:
                tied.append(f"{message.name} only from id {key_text(key)}")
            else:
                still_open.add(key)
        messages.append(message)
    if tied:
        notice(f"{dbc.path}: several nodes send some of its J1939 messages; taking {', '.join(tied[:4])}")
    heard = dbc_of(dbc.path, messages, dbc.unusable)
    heard.signals = {name: replace(spec, any_source=spec.key in still_open) for name, spec in heard.signals.items()}
    return heard
