import json

import numpy as np
import pytest

from canwarden.bench.attacks.inject import Attack, inject, wheel_targets
from canwarden.bench.attacks.labels import write_labels
from canwarden.bench.scoring.columns import MEANINGS, OF_ALARMS, OF_SPEED
from canwarden.bench.sim.drive import simulate_drive
from canwarden.edge.bundle import SHIPPED_PATH, open_bundle
from canwarden.edge.wheels.config import WheelConfig
from canwarden.firmware_interface.logs.reader import write_log

WHEELS = wheel_targets(WheelConfig.from_json(open_bundle(SHIPPED_PATH).section("wheels")))
DRIVE = simulate_drive(1, 20, "motorway")
START_S = float(DRIVE.times_s[0])
ATTACKS = [
    Attack(kind=kind, start_s=START_S + at_s, end_s=START_S + at_s + 2, targets=(WHEELS[wheel],), sizes=(12,))
    for kind, at_s, wheel in (("offset", 6, 0), ("held", 14, 3))
]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("evaluate")
    write_log(folder / "clean.log", DRIVE.frames())
    write_log(folder / "forged.log", inject(DRIVE.frames(), ATTACKS))
    write_labels(folder / "labels.csv", ATTACKS)
    return folder


@pytest.fixture
def evaluate(canwarden, folder, monkeypatch):
    monkeypatch.chdir(folder)
    return lambda *options: json.loads(canwarden("evaluate", "--bundle", SHIPPED_PATH, "--json", *options).stdout)


def wheels(result):
    return result["detectors"]["wheels"]["kinds"]


def test_simulated_driving_is_seeded_and_scored_by_kind(evaluate):
    result = evaluate("--minutes", 0.5, "--kind", "additive", "held")
    assert result == evaluate("--minutes", 0.5, "--kind", "additive", "held")
    assert list(wheels(result)) == ["clean", "additive", "held"]
    additive = wheels(result)["additive"]
    assert additive["caught"] >= 0.9 * additive["attacks"] > 0
    assert additive["accuracy"] > 0.9 and additive["roc_area"] > 0.95 and 0 < additive["squared_error_kph2"] < 5
    assert np.sum(result["detectors"]["wheels"]["confusion"]["rows_by_true_class"]) == 2 * additive["steps"]


def test_clean_hours_are_counted(evaluate):
    ((kind, clean),) = wheels(evaluate("--clean-hours", 0.05, "--scenario", "hard", "--random-cars")).items()
    assert kind == "clean" and clean["clean_hours"] == pytest.approx(0.05, rel=0.01)


def test_a_clean_log_is_attacked_and_compared_with_a_reference(evaluate, folder):
    table = np.column_stack([DRIVE.times_s, DRIVE.speed_kph + 10])
    np.savetxt(folder / "truth.csv", table, "%.6f", ",", header="time,speed_kph", comments="")
    result = wheels(evaluate("clean.log", "--kind", "majority", "--reference", "truth.csv", "--skip", 5))
    assert result["clean"]["steps"] == pytest.approx(1500, abs=2)
    assert result["clean"]["squared_error_kph2"] == pytest.approx(100, rel=0.3)
    assert result["majority"]["caught"] > 0


def test_added_frames_are_caught(evaluate):
    offset = wheels(evaluate("clean.log", "--kind", "offset", "--add"))["offset"]
    assert offset["caught"] == offset["attacks"] > 0


def test_our_labels_hcrl_flags_and_road_spans_agree(evaluate, folder):
    true_frames = set(DRIVE.frames())
    with (folder / "hcrl.csv").open("w") as file:
        for frame in inject(DRIVE.frames(), ATTACKS):
            time_s, key, payload = frame
            print(f"{time_s:.6f},{key:04x},8,{payload.hex(',')},{'R' if frame in true_frames else 'T'}", file=file)
    (folder / "road.json").write_text(json.dumps({"forged": {"injection_interval": [14, 16]}}))
    ours = evaluate("forged.log", "--labels", "labels.csv")
    hcrl = evaluate("hcrl.csv", "--labels", "hcrl.csv")
    road = evaluate("forged.log", "--labels", "road.json", "--skip", 12)
    assert list(wheels(ours)) == ["all", "offset", "held"]
    assert [(wheels(each)["all"]["caught"], wheels(each)["all"]["attacks"]) for each in (ours, hcrl, road)] == [
        (2, 2),
        (2, 2),
        (1, 1),
    ]
    assert wheels(hcrl)["all"]["roc_area"] == pytest.approx(wheels(ours)["all"]["roc_area"], abs=0.002)
    assert "HCRL" in hcrl["labelling_rule"] and "ROAD" in road["labelling_rule"]


def test_other_detectors_are_scored_on_the_same_steps(evaluate, folder):
    attacked = np.any([(each.start_s <= DRIVE.times_s) & (each.end_s >= DRIVE.times_s) for each in ATTACKS], 0)
    for name, scores in {"oracle": attacked, "late": np.roll(attacked, 50), "deaf": attacked * 0}.items():
        table = np.column_stack([DRIVE.times_s, scores])
        np.savetxt(folder / f"{name}.csv", table, "%.6f", ",", header="time,score", comments="")
    rivals = [word for name in ("oracle", "late", "deaf") for word in ("--against", f"{name}.csv")]
    result = evaluate("forged.log", "--labels", "labels.csv", *rivals)
    ours, oracle, late, deaf = (each["kinds"]["all"] for each in result["detectors"].values())
    assert ours["steps"] == oracle["steps"]
    assert (oracle["roc_area"], oracle["pr_area"], oracle["caught"], oracle["false_alarms"]) == (1, 1, 2, 0)
    assert late["mean_delay_ms"] == pytest.approx(500, abs=15)
    assert (deaf["roc_area"], deaf["caught"]) == (0.5, 0)


def test_our_own_scores_file_gives_our_areas(evaluate, canwarden):
    canwarden("scan", "forged.log", "--bundle", SHIPPED_PATH, "--scores", "ours.csv")
    result = evaluate("forged.log", "--labels", "labels.csv", "--against", "ours.csv")
    ours, again = (each["kinds"]["all"] for each in result["detectors"].values())
    assert (again["roc_area"], again["pr_area"]) == pytest.approx((ours["roc_area"], ours["pr_area"]), abs=1e-4)


def test_users_text_stays_text(canwarden, folder):
    spans = [f"{each.start_s},{each.end_s},{kind}" for each, kind in zip(ATTACKS, ("<img src=x>", "\x1b[2J"))]
    (folder / "odd.csv").write_text("\n".join(["start,end,kind", *spans]))
    options = ["--labels", folder / "odd.csv", "--report", folder / "page.html"]
    result = canwarden("evaluate", folder / "forged.log", "--bundle", SHIPPED_PATH, *options)
    page = (folder / "page.html").read_text()
    assert "&lt;img src=x&gt;" in page and "<img src=x>" not in page and "Precision and recall" in page
    assert "?[2j" in result.output


@pytest.mark.parametrize(
    ("options", "content", "message"),
    [
        (["clean.log", "--kind", "wobble"], "", "choose from"),
        (["clean.log", "--skip", 99], "", "--skip"),
        (["clean.log", "--detector", "signals"], "", "no signals detector"),
        (["clean.log", "--report", "clean.log"], "", "also reads"),
        (["-"], "", "more than once"),
        (["bad"], "(1.000000) can0 7FF#00\n", "give a log of"),
        (["forged.log", "--labels", "bad"], "start,end\n1,2\n", "log's own clock"),
        (["forged.log", "--labels", "bad"], "start,end\n5,2\n", "does not run forwards"),
        (["forged.log", "--labels", "bad"], '{"other": {}}', "no capture called forged"),
        (["forged.log", "--labels", "labels.csv", "--against", "bad"], "time,score\n1,x\n", "bad:2"),
        (["forged.log", "--labels", "labels.csv", "--against", "bad"], "time,score\n1,1\n", "log's own clock"),
    ],
)
def test_bad_input_gets_one_line(canwarden, folder, monkeypatch, options, content, message):
    monkeypatch.chdir(folder)
    (folder / "bad").write_text(content)
    result = canwarden("evaluate", "--bundle", SHIPPED_PATH, *options, exit_code=1)
    assert message in result.output and result.output.count("\n") == 1


@pytest.mark.parametrize("options", [["--labels", "x"], ["x", "--scenario", "town"], ["x", "--against", "y"]])
def test_an_option_that_would_be_ignored_is_refused(canwarden, options):
    assert options[-2] in canwarden("evaluate", "--bundle", SHIPPED_PATH, *options, exit_code=2).output


def test_a_label_with_an_unknown_or_short_name_still_counts(evaluate, folder):
    first, second = ATTACKS
    rows = [
        f"{first.start_s},{first.end_s},wheel_speed_fl",
        f"{second.start_s},{second.end_s},WHEEL_SPEEDS.WHEEL_SPEED_R",
        f"{START_S + 11},{START_S + 12},ENGINE.COOLANT",
        f"{START_S + 100},{START_S + 101},WHEEL_SPEED_FL",
    ]
    (folder / "names.csv").write_text("\n".join(["start,end,signals", *rows]))
    result = evaluate("forged.log", "--labels", "names.csv")
    assert (wheels(result)["all"]["caught"], wheels(result)["all"]["attacks"]) == (2, 3)
    coolant, misspelt, outside = result["notes"]
    assert "ENGINE.COOLANT" in coolant and "nearest name" in misspelt and "1 of the 4" in outside


def test_the_plain_rule_sees_one_wheel_but_not_all_four(evaluate):
    ours = evaluate("clean.log", "--kind", "additive", "all-four")["detectors"]["wheels"]
    plain = ours["baseline"]["kinds"]
    assert plain["additive"]["recall"] > 0.95 and plain["additive"]["steps"] == ours["kinds"]["additive"]["steps"]
    assert plain["all-four"]["caught"] == 0 < ours["kinds"]["all-four"]["caught"]


def test_several_logs_are_pooled_each_with_its_bundle(evaluate, canwarden):
    one = wheels(evaluate("clean.log", "--kind", "zero", "--until", 12))
    both = wheels(evaluate("clean.log", "clean.log", "--bundle", SHIPPED_PATH, "--kind", "zero", "--until", 12))
    assert both["zero"]["steps"] == 2 * one["zero"]["steps"] == pytest.approx(2400, abs=4)
    assert both["zero"]["attacks"] > one["zero"]["attacks"]
    said = canwarden("evaluate", "clean.log", "--bundle", SHIPPED_PATH, "--bundle", SHIPPED_PATH, exit_code=2)
    assert "one for each LOG" in said.output


def test_a_long_log_is_attacked_in_part_but_watched_whole(evaluate):
    result = evaluate("clean.log", "--kind", "zero", "--minutes", 0.25)
    assert wheels(result)["clean"]["steps"] == 2000 and wheels(result)["zero"]["steps"] == pytest.approx(1500, abs=260)
    assert "--minutes" in result["notes"][0]


def test_the_page_explains_each_column_and_no_two_share_a_name(canwarden, folder):
    options = ["--labels", folder / "labels.csv", "--report", folder / "columns.html"]
    said = canwarden("evaluate", folder / "forged.log", "--bundle", SHIPPED_PATH, *options).stdout
    page = (folder / "columns.html").read_text()
    for heading in ("named %", "has speed %", "flags right %", "F1 %"):
        assert f"<em>{heading}</em>: " in page and f"\n{heading}: " in said
    assert len(MEANINGS) == 1 + len(OF_ALARMS) + len(OF_SPEED)
