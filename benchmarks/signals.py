"""The default signal model on the KIA drive: trained on the first 70%, tested on the rest, in INT8 through the engine.

    python benchmarks/signals.py DRIVES [--bundle kia.bundle]

It trains the model, which needs TensorFlow, unless --bundle holds one from an earlier run.
"""

import time
from dataclasses import replace
from pathlib import Path

import numpy as np
from kia_signals import DRIVING_SIGNALS, Drive, parser, show

from canwarden.bench.attacks.inject import plan_attacks, signal_target
from canwarden.bench.attacks.plan import LEAST_SHARE
from canwarden.bench.attacks.run import run_attacked, run_engine
from canwarden.bench.reports.page import Table
from canwarden.bench.scoring.score import Score, detector_steps, score, score_alarm
from canwarden.edge.bundle import open_bundle
from canwarden.edge.signals.config import SignalConfig
from canwarden.train.hardening import Recipe
from canwarden.train.signals.bundle import save, summary

TRAINING_SHARE = 0.7
KINDS = ("noise", "plateau", "drift", "playback", "wave", "suppress", "flooding")


def trained(drive, path, seed):
    if path and path.exists():
        return open_bundle(path)
    from canwarden.train.signals import chain as signal_chain

    began_s = time.process_time()
    parts = signal_chain.train(drive.prepare("default", TRAINING_SHARE), recipe=None, seed=seed)
    plain_s = time.process_time()
    if path:
        save(path.with_name(f"unhardened-{path.name}"), *parts, drive.dbc.keys, None)
    parts = signal_chain.harden(signal_chain.as_bundle(parts), Recipe(seed=seed))
    print(f"Training took {plain_s - began_s:.0f} s of CPU, and hardening {time.process_time() - plain_s:.0f} s more.")
    return save(path, *parts, drive.dbc.keys, None) if path else signal_chain.as_bundle(parts)


def with_settings(bundle, **settings):
    return replace(bundle, detectors={"signals": bundle.section("signals") | settings})


def is_sustained(truth):
    return all(abs(errors).mean() >= LEAST_SHARE * np.ptp(target.seen) for target, (_, errors) in truth.errors.items())


def attack_row(bundle, frames, kind, targets, rounds):
    total, sustained = Score(), Score()
    for seed in range(rounds):
        # The last 5 s are after the ignition went off.
        attacks = plan_attacks(targets, [kind], frames[0][0], frames[-1][0] - 5, seed)
        run, truths = run_attacked(bundle, frames, attacks, scores=True)
        total += score(run, truths, "signals")
        steps = detector_steps(run, "signals", truths)
        sustained += score_alarm(steps[0], steps[1], list(filter(is_sustained, truths)))
    shares = (total.caught / total.attacks, sustained.caught / sustained.attacks, total.named / total.nameable)
    return [kind, total.attacks, *(f"{100 * share:.1f}" for share in shares), f"{total.mean_delay_ms:.0f}"]


def tick_us(bundle, frames):
    began_s = time.process_time()
    run_engine(bundle, frames)
    return 1e6 * (time.process_time() - began_s) * bundle.section("signals")["tick_s"] / (frames[-1][0] - frames[0][0])


def float_lstm_us():
    import keras
    import tensorflow as tf
    from ai_edge_litert.interpreter import Interpreter

    from canwarden.train.paper.signals import PaperModel

    model = PaperModel(20).deployed()
    call = tf.function(lambda x: model({"x": x})).get_concrete_function(tf.TensorSpec((1, 100, 20)))
    keras.backend.clear_session()
    frozen = tf.lite.TFLiteConverter.from_concrete_functions([call]).convert()
    interpreter = Interpreter(model_content=frozen, num_threads=1)
    interpreter.allocate_tensors()
    interpreter.invoke()
    began_s = time.process_time()
    for _ in range(2000):
        interpreter.invoke()
    return 1e6 * (time.process_time() - began_s) / 2000


def main():
    options = parser(__doc__)
    options.add_argument("--bundle", type=Path, help="keep the trained bundle here, or use the one that is there")
    options.add_argument("--rounds", type=int, default=5, help="attack schedules for each kind")
    options.add_argument("--lower", type=float, default=0, help="lower every threshold by this much")
    options.add_argument("--no-timing", action="store_true")
    arguments = options.parse_args()
    drive = Drive(arguments.drives)
    bundle, frames = trained(drive, arguments.bundle, arguments.seed), drive.part(TRAINING_SHARE, 1)
    print(summary(bundle.section("signals")))
    config = SignalConfig.from_json(bundle.section("signals"))
    bundle = with_settings(bundle, thresholds=[threshold - arguments.lower for threshold in config.thresholds])
    clean = score(run_engine(bundle, frames, scores=True), detector="signals")
    print(f"False alarms in {clean.clean_s:.0f} s of clean test driving: {clean.false_alarms}")

    targets = [signal_target(spec, *seen) for spec, seen in zip(config.signals, config.seen)]
    counters = [signal_target(rule.spec, *rule.spec.raw_range) for rule in config.rules]
    rows = [attack_row(bundle, frames, "full-noise", targets + counters, arguments.rounds)]
    # The injector leaves checksums as they were. A real attacker mends them, so that check is switched off here.
    driving = [target for target in targets if target.spec.name in DRIVING_SIGNALS]
    rows += [attack_row(with_settings(bundle, rules=[]), frames, kind, driving, arguments.rounds) for kind in KINDS]
    header = ["Attack", "Count", "Caught, %", "Caught if a tenth on average, %", "Named, %", "Mean delay, ms"]
    show(Table("Attacks on the last 30%", header, rows))
    if not arguments.no_timing:
        ours_us, lstm_us = tick_us(bundle, frames), float_lstm_us()
        print(f"\nA tick, with its frames: {ours_us:.1f} us. One call of the LSTM in float TFLite: {lstm_us:.0f} us.")


if __name__ == "__main__":
    main()
