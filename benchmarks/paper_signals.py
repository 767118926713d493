"""The published signal detector's optimiser table under a shuffled split and a split by time, with our model beside it.

    python benchmarks/paper_signals.py DRIVES [--only shuffled|time] [--model paper|default]

The LSTM is scored in float, as in the paper. Our model is scored in INT8 through the engine, on the same test windows.
"""

import keras
import numpy as np
from kia_signals import ONE_VICTIM, Drive, between, parser, show

from canwarden.bench.attacks.inject import Attack, inject, signal_target
from canwarden.bench.attacks.run import run_engine
from canwarden.bench.reports.page import Table
from canwarden.train.hardening import Recipe
from canwarden.train.paper.signals import PaperModel, split
from canwarden.train.signals.chain import as_bundle, paper_windows, train

PUBLISHED = {"adam": "99.47", "rmsprop": "98.42", "adagrad": "73.16", "sgd": "64.74"}
WINDOW_S, LEAD_IN_S = 10, 3


def figures(flags, forged):
    hits = (flags & (forged > 0)).sum()
    shares = np.mean(flags == forged), hits / max(flags.sum(), 1), hits / forged.sum()
    return [f"{100 * share:.2f}" for share in (*shares, 2 * hits / (flags.sum() + forged.sum()))]


def engine_flags(bundle, drive, config, test, rng):
    """Whether an alarm starts in each test window, when its second is forged frame by frame."""
    for second, forged, signal in zip(test.second, test.forged, test.signal):
        begin_s = drive.frames[0][0] + second
        start_s = begin_s + rng.uniform(0, WINDOW_S - 1)
        target = signal_target(config.signals[signal], *config.seen[signal])
        lie = Attack(kind="full-noise", start_s=start_s, end_s=start_s + 1, targets=(target,), sizes=(0,), seed=second)
        frames = inject(between(drive.frames, begin_s - LEAD_IN_S, begin_s + WINDOW_S), [lie] * int(forged))
        events = run_engine(bundle, frames).events
        yield any(event[1:3] == ("start", "attack") and event.time >= begin_s for event in events)


def rows(drive, shuffled, models, seed):
    config, ticks, *_ = drive.prepare("paper")
    if "default" in models:
        # The training windows of a shuffled split cover the whole drive.
        ours = as_bundle(train(drive.prepare("default", 1.0 if shuffled else 0.8), recipe=Recipe(), seed=seed))
    for label, victims in ((ONE_VICTIM, [config.names.index(ONE_VICTIM)]), ("any of the 20", None)):
        rng = np.random.default_rng(seed)
        training, validation, test = split(paper_windows(config, ticks, rng, victims), rng if shuffled else None)
        for optimiser in (PUBLISHED if victims else ["adam"]) if "paper" in models else ():
            keras.utils.set_random_seed(seed)
            model = PaperModel(len(config.signals), optimiser)
            model.fit(training, validation)
            published = PUBLISHED[optimiser] if shuffled else ""
            yield [f"LSTM, {optimiser}", label, *figures(model.flags(test.x), test.forged), published]
        if "default" in models:
            flags = np.array(list(engine_flags(ours, drive, config, test, rng)))
            yield ["default, INT8", label, *figures(flags, test.forged), ""]


def main():
    options = parser(__doc__)
    options.add_argument("--only", choices=["shuffled", "time"])
    options.add_argument("--model", choices=["paper", "default"])
    arguments = options.parse_args()
    drive, models = Drive(arguments.drives), [arguments.model] if arguments.model else ["paper", "default"]
    header = ["Model", "Forged signal", "Accuracy, %", "Precision, %", "Recall, %", "F1, %", "Published accuracy, %"]
    for name in [arguments.only] if arguments.only else ["shuffled", "time"]:
        show(Table(f"Split: {name}", header, list(rows(drive, name == "shuffled", models, arguments.seed))))


if __name__ == "__main__":
    main()
