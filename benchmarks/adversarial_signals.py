"""The published attack and defence on the KIA drive, what the paper left out, and the curve against the budget.

    python benchmarks/adversarial_signals.py DRIVES --out story.html [--bundle kia.bundle]

The story follows the paper: a shuffled split, and attacks that move every input. The curve does not: both models are
trained on the first 70%, and each attack holds one signal and is run through the engine as frames.
"""

from pathlib import Path

import keras
import numpy as np
from kia_signals import DRIVING_SIGNALS, ONE_VICTIM, Drive, parser, show
from signals import TRAINING_SHARE, trained

from canwarden.bench.reports.page import Lines, Table, write_page
from canwarden.bench.search.signal_search import Budget, attack_signals
from canwarden.bench.search.signal_stage import Scene
from canwarden.edge.interpreter import Int8Model
from canwarden.edge.signals.features import PAPER_LIMITS
from canwarden.quantize.convert import to_int8
from canwarden.train.gradient_attacks import METHODS
from canwarden.train.hardening import Recipe
from canwarden.train.paper.signals import PaperModel, split
from canwarden.train.signals.attacks import proposer
from canwarden.train.signals.chain import as_bundle, paper_windows, train

EPSILONS = (0, 0.1, 0.5, 1, 2, 5, 12, 20)  # in each signal's DBC unit
PUBLISHED_EPSILONS = {"fgsm": 12, "bim": 5}
BUDGETS = (0.01, 0.02, 0.05, 0.2)
PARTS = ("story", "default", "search", "paper")  # `search` is the default model with no gradient


def int8_logits(model, typical):
    int8 = Int8Model(to_int8(model.deployed(), {"x": typical}))
    return lambda x: np.array([int8.step(one)[0] for one in int8.x.quantize(x)])


def square_search(logits, x, forged, epsilon, rng, queries=100):
    """With no gradient: flip a random block of the perturbation, and keep it if the INT8 logit moves the right way."""
    signs = rng.choice((-1, 1), (len(x), 1, x.shape[2])) * np.ones_like(x)
    gains = (1 - 2 * forged) * logits(x + epsilon * signs)
    for _ in range(queries):
        trial, left = signs.copy(), np.flatnonzero(gains <= 0)
        for at in left:
            length = round(x.shape[1] ** rng.uniform(0.4, 1))
            first = rng.integers(x.shape[1] - length + 1)
            trial[at, first : first + length, rng.integers(x.shape[2], size=2)] *= -1
        tried = (1 - 2 * forged[left]) * logits(x[left] + epsilon * trial[left])
        better = tried > gains[left]
        signs[left[better]], gains[left[better]] = trial[left[better]], tried[better]
    return (x + epsilon * signs).astype(np.float32)


def story(drive, seed, rounds):
    config, ticks, *_ = drive.prepare("paper")
    rng = np.random.default_rng(seed)
    training, validation, test = split(paper_windows(config, ticks, rng, [config.names.index(ONE_VICTIM)]), rng)
    keras.utils.set_random_seed(seed)
    model = PaperModel(len(config.signals))
    model.fit(training, validation)

    per_unit = np.float32(1 / np.array(config.spans))

    def attacked(method, epsilon):
        return model.attack(method, test.x, test.forged, epsilon * per_unit, rng, steps=20, restarts=2)

    curves = {name: [model.accuracy(attacked(name, each), test.forged) for each in EPSILONS] for name in METHODS[:2]}
    rows = [[each, *(f"{100 * curve[at]:.1f}" for curve in curves.values())] for at, each in enumerate(EPSILONS)]
    yield show(Table("Accuracy against epsilon", ["Epsilon", "FGSM, %", "BIM, %"], rows))
    series = {name.upper(): (EPSILONS, curve) for name, curve in curves.items()}
    yield Lines("The collapse", "epsilon, in each signal's unit", "accuracy", series)

    weights, histories, rows = model.network.get_weights(), {}, []
    for method, epsilon in PUBLISHED_EPSILONS.items():
        model = PaperModel(len(config.signals))
        model.network.set_weights(weights)
        recipe = Recipe(name="repository", rounds=rounds, seed=seed)
        histories[method.upper()] = model.harden(training, validation, recipe, epsilon * per_unit, method)
        typical = np.concatenate([training.x[:25], training.x[25:50] + epsilon * per_unit])
        logits = int8_logits(model, typical.clip(*PAPER_LIMITS))
        inputs = [test.x, *(attacked(name, epsilon) for name in METHODS)]
        inputs.append(square_search(logits, test.x, test.forged, epsilon * per_unit, rng))
        for kind, flags in (("float", model.flags), ("INT8", lambda x, logits=logits: logits(x) > 0)):
            shares = (f"{100 * np.mean(flags(x) == test.forged):.1f}" for x in inputs)
            rows.append([f"{method.upper()} at {epsilon}", kind, *shares])
    steps = [[at, *(f"{100 * each[at]:.1f}" for each in histories.values())] for at in range(0, rounds + 1, 10)]
    yield show(Table("Validation accuracy under attack, by round", ["Round", "FGSM, %", "BIM, %"], steps))
    yield Lines(
        "The recovery", "round", "accuracy", {name: (range(len(each)), each) for name, each in histories.items()}
    )
    header = ["Retrained on", "Model", "Clean, %", "FGSM, %", "BIM, %", "PGD, %", "Search, %"]
    yield show(Table("The retrained model on the test windows", header, rows))


def kept_detections(bundle, frames, episodes, seed, methods, queries, budgets):
    """Of the plain lies that are caught, how many there are and the share that is still caught at each budget."""
    scene = Scene(bundle, frames)
    held = [scene.config.names.index(name) for name in DRIVING_SIGNALS]
    propose = proposer(bundle, methods, seed, restarts=2) if methods else None
    caught, planned = [], 0
    while planned < episodes:
        stages = list(scene.stages(held, episodes - planned, seed + planned, lying=True))
        planned += len(stages)
        results = attack_signals(scene, stages, "hide", map(Budget, budgets), queries=queries, propose=propose)
        outcomes = [[not each.succeeded for each in result.episodes if not each.succeeded_plain] for result in results]
        caught += zip(*outcomes)
    return len(caught), np.mean(caught, axis=0)


def curve(drive, bundles, episodes, seed, budgets):
    frames, rows, series = drive.part(TRAINING_SHARE, 1), [], {}
    for name, bundle, methods, queries in bundles:
        caught, series[name] = kept_detections(bundle, frames, episodes, seed, methods, queries, budgets)
        rows.append([name, f"{caught} of {episodes}", *(f"{100 * share:.1f}" for share in series[name][1:])])
    header = ["Model and attack", "Plain lies caught", *(f"Kept at {budget:.0%}, %" for budget in budgets[1:])]
    yield show(Table("Detections kept against the budget", header, rows))
    shares = {name: (100 * np.array(budgets), kept) for name, kept in series.items()}
    yield Lines("Detections kept", "budget, % of the seen range per frame", "share", shares)


def main():
    options = parser(__doc__)
    options.add_argument("--out", type=Path, required=True, help="the page with the tables and plots")
    options.add_argument("--bundle", type=Path, help="as for signals.py")
    options.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    options.add_argument("--budgets", nargs="+", type=float, default=BUDGETS, help="shares of the seen range")
    options.add_argument("--rounds", type=int, default=100)
    options.add_argument("--episodes", type=int, default=64)
    arguments = options.parse_args()
    drive, seed, bundles = Drive(arguments.drives), arguments.seed, []
    sections = list(story(drive, seed, arguments.rounds)) if "story" in arguments.only else []
    if {"default", "search"} & set(arguments.only):
        # A real attacker mends the checksum.
        ours = trained(drive, arguments.bundle, seed)
        ours = as_bundle((ours.section("signals") | {"rules": []}, ours.files))
        bundles += [("default, all attacks", ours, METHODS, 60)] * ("default" in arguments.only)
        bundles += [("default, search alone", ours, (), 60)] * ("search" in arguments.only)
    if "paper" in arguments.only:
        recipe = Recipe(name="repository", rounds=arguments.rounds, seed=seed) if arguments.rounds else None
        parts = train(drive.prepare("paper", TRAINING_SHARE), recipe=recipe, seed=seed)
        bundles.append(("published LSTM, all attacks", as_bundle(parts), METHODS, 60))
    sections += curve(drive, bundles, arguments.episodes, seed, (0, *arguments.budgets)) if bundles else ()
    write_page(arguments.out, "Adversarial attacks on the signal detectors", sections)


if __name__ == "__main__":
    main()
