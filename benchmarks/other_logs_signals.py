"""The signals detector, trained with no option on one short log of a car and run on each of its other logs.

python benchmarks/other_logs_signals.py DRIVES [--keep FOLDER]
"""

from pathlib import Path

from kia_signals import parser, show

from canwarden.bench.attacks.inject import plan_attacks, signal_target
from canwarden.bench.attacks.run import run_attacked, run_engine
from canwarden.bench.reports.page import Table
from canwarden.bench.scoring.score import Score, score
from canwarden.edge.bundle import open_bundle
from canwarden.edge.detector import ignore
from canwarden.edge.signals.config import SignalConfig
from canwarden.firmware_interface.logs.reader import read_log
from canwarden.train.hardening import Recipe
from canwarden.train.signals.bundle import save
from canwarden.train.signals.request import prepare_files

CARS = ("giulia", "v40", "civic")
ROUNDS = 2


def trained(log, keep, seed):
    if keep and keep.exists():
        return open_bundle(keep)
    from canwarden.train.signals.chain import as_bundle, train

    prepared = prepare_files(log.with_name("car.dbc"), [log], [], "default", None, ignore)
    parts = train(prepared, recipe=Recipe(seed=seed), seed=seed)
    return save(keep, *parts, prepared.car_keys, None) if keep else as_bundle(parts)


def caught(bundle, frames, targets, kind):
    total = Score()
    for seed in range(ROUNDS):
        attacks = plan_attacks(targets, [kind], frames[0][0], frames[-1][0], seed)
        total += score(*run_attacked(bundle, frames, attacks, scores=True), "signals")
    return f"{total.caught} of {total.attacks}"


def rows(logs, keep, seed):
    for log in logs:
        bundle = trained(log, keep and keep / f"{log.parent.name}-{log.name.partition('.')[0]}", seed)
        config = SignalConfig.from_json(bundle.section("signals"))
        targets = [signal_target(spec, *seen) for spec, seen in zip(config.signals, config.seen)]
        protected = [target for target in targets if target.spec.name not in config.made["misses_noise"]]
        for other in (other for other in logs if other != log):
            frames = list(read_log(other, {rate.key for rate in config.rates}))
            clean = score(run_engine(bundle, frames, scores=True), detector="signals")
            names = [log.parent.name, *(each.name.partition(".")[0] for each in (log, other))]
            figures = [caught(bundle, frames, protected, kind) for kind in ("noise", "offset")]
            yield [*names, f"{clean.clean_s:.0f}", clean.false_alarms, f"{len(protected)} of {len(targets)}", *figures]


def main():
    options = parser(__doc__)
    options.add_argument("--keep", type=Path, help="keep the trained bundles here, or use those that are there")
    arguments = options.parse_args()
    found = (sorted((arguments.drives / car).glob("*.log.gz")) for car in CARS)
    header = ["Car", "Trained on", "Run on", "Seconds", "False alarms", "Protected from noise", "Noise", "Offset"]
    show(Table("Other logs", header, [row for logs in found for row in rows(logs, arguments.keep, arguments.seed)]))


if __name__ == "__main__":
    main()
