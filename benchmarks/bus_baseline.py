"""The loop that one would write with python-can to check a bus's ids, lengths and periods.

python benchmarks/bus_baseline.py CLEAN_LOG RULES.json --learn
python benchmarks/bus_baseline.py LOG RULES.json
"""

import argparse
import json
import statistics
from collections import defaultdict
from pathlib import Path

import can

EARLY, LATE = 0.5, 10  # periods


def learn(log):
    """By id, its lengths and its period in seconds."""
    times, lengths = defaultdict(list), defaultdict(set)
    for message in can.LogReader(log):
        times[message.arbitration_id].append(message.timestamp)
        lengths[message.arbitration_id].add(message.dlc)
    periods = {
        can_id: statistics.median(after - before for before, after in zip(own, own[1:])) if len(own) > 10 else None
        for can_id, own in times.items()
    }
    return {can_id: (sorted(lengths[can_id]), periods[can_id]) for can_id in times}


def scan(log, rules):
    """The number of frames, and of those that break a rule."""
    last, frames, odd = {}, 0, 0
    for message in can.LogReader(log):
        frames += 1
        can_id = message.arbitration_id
        if can_id not in rules:
            odd += 1
            continue
        lengths, period = rules[can_id]
        off_beat = period and can_id in last and not EARLY * period <= message.timestamp - last[can_id] <= LATE * period
        if off_beat or message.dlc not in lengths:
            odd += 1
        last[can_id] = message.timestamp
    return frames, odd


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("log")
    parser.add_argument("rules", type=Path)
    parser.add_argument("--learn", action="store_true", help="write the rules from this clean log")
    options = parser.parse_args()
    if options.learn:
        options.rules.write_text(json.dumps(learn(options.log)))
    else:
        known = {int(can_id): rule for can_id, rule in json.loads(options.rules.read_text()).items()}
        print("{} frames, {} odd".format(*scan(options.log, known)))
