"""The default signal model on the KIA drive: trained on the first 70%, tested on the rest, in INT8 through the engine.

    python benchmarks/signals.py DRIVES --bundle kia.bundle [--only stopped held]

It trains the model, which needs TensorFlow, unless --bundle holds one from an earlier run. `canwarden evaluate` gives
the table of plain attacks from that bundle. This measures what `evaluate` does not: lies while a message is stopped,
and lies that are held for a minute.
"""

import random
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
from kia_signals import DRIVING_SIGNALS, Drive, between, parser, show

from canwarden.bench.attacks.inject import Attack, plan_attacks, signal_target
from canwarden.bench.attacks.run import run_attacked, run_engine
from canwarden.bench.reports.page import Table
from canwarden.bench.scoring.score import score, score_alarm
from canwarden.edge.bundle import open_bundle
from canwarden.edge.signals.config import SignalConfig
from canwarden.train.hardening import Recipe
from canwarden.train.signals.bundle import save, summary

TRAINING_SHARE = 0.7
KINDS = ("noise", "plateau", "drift", "playback")
HELD_S = 60.0
SWITCHED_OFF_S = 5.0  # at the end of the drive


def trained(drive, path, seed):
    if path and path.exists():
        return open_bundle(path)
    from canwarden.train.signals.chain import as_bundle, train

    began_s = time.process_time()
    parts = train(drive.prepare("default", TRAINING_SHARE), recipe=Recipe(seed=seed), seed=seed)
    print(f"Training took {time.process_time() - began_s:.0f} s of CPU.\n{summary(parts[0])}")
    return save(path, *parts, drive.dbc.keys, None) if path else as_bundle(parts)


def alarm_at(run, times_s):
    """Whether an attack episode is under way. A `stale` one does not count."""
    edges_s = [event.time for event in run.events if event.kind == "attack"]
    return np.searchsorted(edges_s, times_s, side="right") % 2 == 1


def caught(bundle, frames, attacks):
    """The start times of the lies that are caught, and the false alarms between them."""
    run, truths = run_attacked(bundle, frames, attacks, scores=True)
    times_s = run.scores["signals"][0]
    alarm = alarm_at(run, times_s)
    hits = {truth.label.start_s for truth in truths if score_alarm(times_s, alarm, [truth]).caught}
    return hits, score_alarm(times_s, alarm, truths).false_alarms


def stopped(bundle, frames, targets):
    attacks = plan_attacks(targets, KINDS, frames[0][0], frames[-1][0] - SWITCHED_OFF_S, 0)
    before, _ = caught(bundle, frames, attacks)
    config = SignalConfig.from_json(bundle.section("signals"))
    for key, message in {spec.key: spec.name.partition(".")[0] for spec in config.signals}.items():
        others = [attack for attack in attacks if attack.targets[0].spec.key != key]
        left = [frame for frame in frames if frame[1] != key and frame[0] < frames[-1][0] - SWITCHED_OFF_S]
        after, false_alarms = caught(bundle, left, others)
        earlier = before & {attack.start_s for attack in others}
        yield [message, len(earlier), f"{100 * len(earlier & after) / len(earlier):.1f}", false_alarms]


def held(bundle, frames, targets):
    rng = random.Random(0)
    for target in targets:
        start_s = rng.uniform(frames[0][0] + 5, frames[-1][0] - HELD_S - 20)
        level, end_s = rng.uniform(*target.seen), start_s + HELD_S
        lie = Attack(kind="plateau", start_s=start_s, end_s=end_s, targets=(target,), sizes=(level,))
        run, _ = run_attacked(bundle, between(frames, start_s - 5, end_s + 15), [lie])
        share = alarm_at(run, np.arange(start_s, end_s, 0.02)).mean()
        late_s = 0.02 * alarm_at(run, np.arange(end_s, end_s + 15, 0.02)).sum()
        yield [target.spec.name, f"{level:.1f}", f"{100 * share:.1f}", f"{late_s:.1f}"]


def main():
    options = parser(__doc__)
    options.add_argument("--bundle", type=Path, help="keep the trained bundle here, or use the one that is there")
    options.add_argument("--only", nargs="*", choices=["stopped", "held"], default=["stopped", "held"])
    arguments = options.parse_args()
    drive = Drive(arguments.drives)
    bundle, frames = trained(drive, arguments.bundle, arguments.seed), drive.part(TRAINING_SHARE, 1)
    began_s = time.process_time()
    run = run_engine(bundle, frames, scores=True)
    tick_us = 1e6 * (time.process_time() - began_s) / len(run.scores["signals"][0])
    clean = score(run, detector="signals")
    print(f"False alarms in {clean.clean_s:.0f} s of clean test driving: {clean.false_alarms}")
    print(f"The highest score less its threshold: {run.scores['signals'][1].max():.1f}")
    print(f"A tick with its frames: {tick_us:.0f} us")

    # A real attacker mends checksums, so that check is switched off here.
    bundle = replace(bundle, detectors={"signals": bundle.section("signals") | {"rules": []}})
    config = SignalConfig.from_json(bundle.section("signals"))
    targets = [signal_target(spec, *seen) for spec, seen in zip(config.signals, config.seen)]
    targets = [target for target in targets if target.spec.name in DRIVING_SIGNALS]
    if "stopped" in arguments.only:
        header = ["Stopped", "Lies on the others caught before", "Still caught, %", "False alarms"]
        show(Table("With one message stopped", header, list(stopped(bundle, frames, targets))))
    if "held" in arguments.only:
        header = ["Signal", "Level", "In alarm, % of the minute", "In alarm after it, s"]
        show(Table("A plateau of 60 s", header, list(held(bundle, frames, targets))))


if __name__ == "__main__":
    main()
