"""How closely the INT8 wheel model follows its float original, on attacked drives. It needs the [train] extra.

    python benchmarks/int8_agreement.py [DRIVES] [--model BUNDLE]

DRIVES is as for slow_lies.py. The models' own classes are compared, before any trust logic. The float model is run
as it was trained, with its fake-quantization steps, and again with no rounding of its tensors at all.
"""

import argparse
from pathlib import Path

import numpy as np
import tensorflow as tf
from slow_lies import real_scenes

from canwarden.bench.attacks.inject import inject, plan_attacks
from canwarden.bench.attacks.sources import on_simulated_car, simulated_sources
from canwarden.bench.search.wheel_stage import Scene
from canwarden.calibrate.wheel_bundle import open_model
from canwarden.edge.interpreter import Int8Model
from canwarden.edge.wheels import features
from canwarden.edge.wheels.config import WheelConfig
from canwarden.train.wheels.attacks import float_twin
from canwarden.train.wheels.data import Car, with_window
from canwarden.train.wheels.model import STATE_SIZE, feature_sequence

KINDS = ("additive", "random", "drift", "held", "freeze", "creep")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("drives", type=Path, nargs="?")
    parser.add_argument("--model", type=Path)
    options = parser.parse_args()
    bundle = open_model(options.model)
    int8, sequence = (
        Int8Model(bundle.file("wheels.tflite")),
        tf.function(float_twin(bundle).sequence, reduce_retracing=True),
    )
    if options.drives:
        folders = [path.parent for path in sorted(options.drives.glob("*/car.toml"))]
        scenes = [scene for folder in folders for _, scene in real_scenes(folder, bundle, False)]
    else:
        scenes = [Scene(on_simulated_car(bundle), source.frames()) for source in simulated_sources(300, 0, "mixed")]

    flags = {"truth": [], "INT8": [], "float, as trained": [], "float, no rounding": []}
    for seed, scene in enumerate(scenes):
        for kind in KINDS:
            attacks = plan_attacks(scene.targets, [kind], scene.begin_s + 2, scene.end_s, seed=seed)
            forged = Scene(scene.bundle, inject(scene.frames, attacks))
            ticks = with_window(np.rint(forged.wheels_kph * features.TICKS_PER_KPH)).astype(np.float32)
            periods_s = np.full((1, len(forged.wheels_kph)), scene.period_s, np.float32)
            cars = np.array([Car.of(WheelConfig.from_json(scene.bundle.section("wheels")))], np.float32)
            x = features.to_int8(feature_sequence(ticks[None], periods_s, cars).numpy())
            flags["truth"].append(forged.wheels_kph != scene.wheels_kph)
            int8.reset()
            flags["INT8"].append(np.array([int8.step(step) for step in x])[:, :4] >= 0)
            for name, rounded in (("float, as trained", 1.0), ("float, no rounding", 0.0)):
                logits, _ = sequence(x.astype(np.float32) * features.FEATURE_SCALE, tf.zeros((1, STATE_SIZE)), rounded)
                flags[name].append(logits.numpy()[:, 0, :4] >= -1 / 16)  # what INT8 would round up to zero
    truth, *_ = joined = [np.concatenate(parts) for parts in flags.values()]
    print(f"{len(truth):,} rows\n{'model':20}{'class as INT8, %':>18}{'class as forged, %':>20}")
    for name, got in list(zip(flags, joined))[1:]:
        print(f"{name:20}{100 * (got == joined[1]).all(1).mean():18.2f}{100 * (got == truth).all(1).mean():20.2f}")


if __name__ == "__main__":
    main()
