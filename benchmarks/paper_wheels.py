"""The published wheel method's accuracy and error tables on simulated runs of its manoeuvre, with our model beside it.

    python benchmarks/paper_wheels.py [--bundle paper.bundle] [--cell rnn]

It trains the published model, which needs TensorFlow, unless --bundle already holds one. Both models run in INT8
through the real engine, on the same runs and attacks. The speed error is taken against the simulator's true speed.
"""

import argparse
import tempfile
from pathlib import Path

from canwarden.bench.attacks.inject import PAPER_KINDS
from canwarden.bench.attacks.sources import on_simulated_car, simulated_sources, with_wheel_settings
from canwarden.bench.scoring.evaluate import CLEAN, evaluate_injected
from canwarden.edge.bundle import SHIPPED_PATH, open_bundle, write_bundle

RUN_S = 31.0
PUBLISHED_ACCURACY = {"additive": 99.4978, "random": 86.1985, "drift": 86.5594}
PUBLISHED_VALIDATION = {"rnn": 99.32, "gru": 99.27, "lstm": 99.22}
PUBLISHED_ERROR = {
    "paper": ("weight table", 1.7786),
    "recursive": ("recursive filter", 1.904),
    "voting": ("threshold voting", 1.9089),
}


def paper_bundle(path, options):
    if path.exists():
        return open_bundle(path)
    from canwarden.train.paper.wheels import train_paper

    record, files = train_paper(options.seed, options.cell, options.search, options.epochs)
    shipped = open_bundle(SHIPPED_PATH)
    section = shipped.section("wheels") | {"model": record, "recovery": "paper"}
    return write_bundle(path, {"wheels": section}, {"wheels.dbc": shipped.file("wheels.dbc")} | files, shipped.car_keys)


def measure(bundle, recovery, runs, kinds):
    bundle = with_wheel_settings(on_simulated_car(bundle), recovery=recovery)
    return evaluate_injected(bundle, runs, "", {"wheels": kinds}).detectors["wheels"].scores


def show(title, header, rows):
    print(f"\n{title}\n")
    for row in (header, ["---"] * len(header), *rows):
        print(f"| {' | '.join(map(str, row))} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--bundle", type=Path, help="keep the trained model here, or reuse the one that is there")
    parser.add_argument("--ours", type=Path, default=SHIPPED_PATH, help="a bundle to take our model from")
    parser.add_argument("--cell", choices=PUBLISHED_VALIDATION, default="rnn")
    parser.add_argument("--search", type=int, default=0, help="random settings to try; the paper tried 100")
    parser.add_argument("--epochs", type=int, default=30)
    parser.add_argument("--runs", type=int, default=25, help="test runs; the paper had 5")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        paper = paper_bundle(options.bundle or Path(scratch, "paper"), options)
    record, ours = paper.section("wheels")["model"], open_bundle(options.ours)
    if record["kind"] != "paper":
        parser.error(f"{options.bundle} does not hold the published model")

    runs = [run for at in range(options.runs) for run in simulated_sources(RUN_S, 1000 * options.seed + at, "straight")]
    theirs = {
        rule: measure(paper, rule, runs, PAPER_KINDS if rule == "paper" else ["additive"]) for rule in PUBLISHED_ERROR
    }
    both = theirs["paper"], measure(ours, "weighted", runs, PAPER_KINDS)
    cell = record["settings"]["cell"]
    print(
        f"Validation accuracy of the {cell}, %: published {PUBLISHED_VALIDATION[cell]}, "
        f"float {100 * record['validation_accuracy']:.2f}, INT8 {100 * record['int8_validation_accuracy']:.2f}"
    )
    show(
        f"Test accuracy in % (attacks caught), on {options.runs} simulated runs",
        ["Attack", "Published", "Published model here", "Our model"],
        [
            [kind, f"{published:.2f}"]
            + [f"{100 * each[kind].accuracy:.2f} ({each[kind].caught}/{each[kind].attacks})" for each in both]
            for kind, published in PUBLISHED_ACCURACY.items()
        ],
    )
    show(
        "Mean squared speed error under additive attack, (km/h)^2",
        ["Model and recovery", "Published", "Here"],
        [
            *(
                [f"published, {name}", f"{published:.3f}", f"{theirs[rule]['additive'].squared_error:.3f}"]
                for rule, (name, published) in PUBLISHED_ERROR.items()
            ),
            ["ours", "-", f"{both[1]['additive'].squared_error:.3f}"],
        ],
    )
    roads = list(simulated_sources(600, options.seed, "mixed"))
    both = measure(paper, "paper", roads, ["additive"]), measure(ours, "weighted", roads, ["additive"])
    show(
        "Beyond the paper: 10 minutes of simulated driving with turns, skids and motorway",
        ["Figure", "Published model here", "Our model"],
        [
            ["Accuracy under additive attack, %", *(f"{100 * each['additive'].accuracy:.2f}" for each in both)],
            ["Squared speed error under it, (km/h)^2", *(f"{each['additive'].squared_error:.3f}" for each in both)],
            ["False alarms with no attack", *(each[CLEAN].false_alarms for each in both)],
        ],
    )


if __name__ == "__main__":
    main()
