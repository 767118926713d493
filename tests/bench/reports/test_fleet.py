"""`report` on a folder of vehicles."""

import pytest
from report_pages import table
from trip_writer import write_trip

from canwarden.edge.bundle import SHIPPED_PATH, open_bundle
from canwarden.edge.detector import Sinks
from canwarden.edge.engine import Engine
from canwarden.edge.rows import CSV_HEADER
from canwarden.edge.scope import scope_text
from canwarden.edge.trips import scope_name

SHIPPED = open_bundle(SHIPPED_PATH)


@pytest.fixture
def report(canwarden, tmp_path):
    def run(folder, *options):
        output = canwarden("report", folder, "--out", tmp_path / "page.html", *options).output
        return output, (tmp_path / "page.html").read_text("utf-8")

    return run


def test_the_worst_vehicle_comes_first(report, tmp_path):
    fleet = tmp_path / "fleet"
    write_trip(fleet / "a-clean", 1)
    write_trip(fleet / "b-tyre" / "trips", 1, kinds=["fault"], vehicle="<b>Van\x1b[2J</b>")
    write_trip(fleet / "c-half" / "canwarden-results", 1)
    write_trip(fleet / "c-half" / "canwarden-results", 2, watching=False, kinds=["stale"])
    (fleet / "d-silent").mkdir()
    write_trip(fleet / "e-once", 1, kinds=["attack"])
    write_trip(fleet / "f-twice", 7, kinds=["attack", "fault", "attack"], bundle="cd" * 32)
    output, page = report(fleet)
    rows = table(page, "Vehicles")
    assert [(row["Vehicle"][:7], row["State"], row["Alarms"], row["Faults"]) for row in rows] == [
        ("f-twice", "alarms", "2", "1"),
        ("e-once", "alarms", "1", "0"),
        ("d-silen", "not watched", "0", "0"),
        ("c-half", "partly watched", "0", "0"),
        ("<b>Van\x1b", "faults", "0", "1"),
        ("a-clean", "no alarms", "0", "0"),
    ]
    assert (rows[0]["Bundle"], rows[0]["Last sign of life"]) == ("cdcdcdcd", "2027-01-15 15:02")
    assert rows[3]["Watched"] == "2 min 0 s of 4 min 0 s"
    assert [row["Vehicle"] for row in table(page, "Alarms")] == ["f-twice", "f-twice", "e-once"]
    assert {row["Reason"] for row in table(page, "Faults")} == {"a reason for fault"}
    assert "vehicles 6" in output and "alarms 3, faults 2" in output
    assert "<b>" not in page and "\x1b" not in output


def test_a_silent_vehicle_is_no_all_clear(report, tmp_path):
    write_trip(tmp_path / "fleet" / "a", 1)
    assert "banner pass" in report(tmp_path / "fleet")[1]
    (tmp_path / "fleet" / "b").mkdir()
    assert "banner warn" in report(tmp_path / "fleet")[1]


@pytest.mark.parametrize("folder", ["fleet", "fleet/a", "fleet/a/trip-000001"])
def test_it_says_what_the_bundle_covers(report, tmp_path, folder):
    for name in "ab":
        write_trip(tmp_path / "fleet" / name, 1, bundle=SHIPPED.digest)
    assert "--bundle" in table(report(tmp_path / folder)[1], "What is covered")[0]["Covers"]
    given = table(report(tmp_path / folder, "--bundle", SHIPPED_PATH)[1], "What is covered")
    assert SHIPPED.section("wheels")["wheels"][0]["name"] in given[0]["Covers"] and given[0]["Does not cover"]
    assert {row["Covers"] for row in given[1:]} == {"nothing"}
    (tmp_path / "fleet" / "a" / scope_name(SHIPPED.digest)).write_text(scope_text(Engine(SHIPPED, Sinks())))
    assert table(report(tmp_path / folder)[1], "What is covered") == given


def test_another_bundle_is_not_passed_off_as_the_one_that_ran(report, tmp_path):
    write_trip(tmp_path / "trips", 1)
    output, page = report(tmp_path / "trips", "--bundle", SHIPPED_PATH)
    assert "another bundle" in output and table(page, "What is covered")[0]["Detector"] == "unknown"


def test_a_trip_with_no_wheels_is_plotted_and_lacks_nothing(report, tmp_path):
    trip = write_trip(tmp_path, 1, minutes=90, kinds=["attack"])
    (trip / "rows-000001.csv").write_text(CSV_HEADER)
    page = report(trip)[1]
    assert table(page, "Events")[0]["Start"] == "1.00 s" and '"end_s":5400.0' in page
    assert not table(page, "Not watched")
