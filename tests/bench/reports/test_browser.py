"""The pages in a real headless Chromium, opened from disk with the network off."""

import os
import shutil

import numpy as np
import pytest
from playwright.sync_api import sync_playwright

from canwarden.bench.reports.drive import OVERVIEW_ROWS
from canwarden.bench.reports.page import Banner, Histogram, Hyperlink, KeyFigures, Lines, Table, Text, write_page
from canwarden.bench.reports.rows import redraw
from canwarden.edge.events import Event

FLAGS = "--disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-component-update"
NAME = """</script><b>R&amp;D</b> <a href="x">"é"</a><!--"""
PHONE = {"viewport": {"width": 375, "height": 700}, "is_mobile": True, "has_touch": True}
PLOT = "document.querySelector('.plot')"


@pytest.fixture(scope="module")
def browser():
    path = shutil.which("chromium") or shutil.which("chromium-browser")
    if not path:
        (pytest.fail if os.environ.get("CANWARDEN_REQUIRE_RIG") == "1" else pytest.skip)("chromium is not on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=[*FLAGS.split(), "--disable-sync"])


@pytest.fixture
def open_page(browser, request):
    """Opens a file. Any script error, refused request or request for another file fails the test."""
    screen = getattr(request, "param", {"viewport": {"width": 1200, "height": 900}})
    page, trouble = browser.new_page(offline=True, **screen), []
    page.set_default_timeout(180_000)  # a busy machine is no failure
    page.on("pageerror", lambda error: trouble.append(error))
    page.on("console", lambda message: message.type == "error" and trouble.append(message.text))
    page.on("request", lambda request: request.is_navigation_request() or trouble.append(request.url))

    def open_file(path):
        page.goto(path.as_uri())
        page.wait_for_selector("body.drawn")
        return page

    yield open_file
    page.close()
    assert not trouble


def trace(page, name):
    found = page.evaluate(f"name => {PLOT}.data.filter(t => t.name == name).map(t => [[...t.x], [...t.y]])[0]", name)
    return np.array(found, dtype=float)


def view(page):
    return page.evaluate(f"{PLOT}.layout.xaxis.range")


@pytest.fixture(scope="module")
def long_drive(tmp_path_factory):
    """Half an hour, whose clock is set after ten minutes and whose front left wheel lies for three seconds."""
    rows, events = [], []
    for index, kph in enumerate(np.random.default_rng(0).normal(60, 1, 180_000).tolist()):
        time_s = index / 100 + (1.8e9 if index >= 60_000 else 0)
        lying = 150_000 <= index < 150_300
        if index in (150_000, 150_300):
            events.append(Event(time_s, "start" if lying else "end", "attack", "wheels", (NAME,), NAME))
        rear_kph = 200 if index == 33_333 else kph
        rows.append(
            (time_s, "attack" if lying else "ok", lying, kph, kph + 20 * lying, kph, rear_kph, kph, kph - 1, kph + 2)
        )
    redraw(rows, events).write(path := tmp_path_factory.mktemp("page") / "drive.html", NAME)
    return path


def test_the_whole_drive_shows_spikes_and_shades_the_alarm(open_page, long_drive):
    page = open_page(long_drive)
    times_s, speeds_kph = trace(page, "rear left")
    assert len(times_s) <= OVERVIEW_ROWS
    assert (times_s[speeds_kph.argmax()], speeds_kph.max()) == pytest.approx((333.33, 200))
    assert trace(page, "alarm")[0, [0, 2]] == pytest.approx([1500, 1503], abs=0.02)
    assert page.locator(".legendtext").all_text_contents() == [
        *("front left", "front right", "rear left", "rear right", "recovered speed", "range", "alarm", "clock step")
    ]
    assert page.title() == page.inner_text("h1") == NAME
    assert page.locator("td").all_text_contents().count(NAME) == 2


def test_an_event_jumps_to_every_update_round_it(open_page, long_drive):
    page = open_page(long_drive)
    page.locator("td[data-label=Reason]").click()  # anywhere in its row
    assert view(page) == pytest.approx([1498, 1505], abs=0.02)
    times_s, speeds_kph = trace(page, "front left")
    assert np.diff(times_s) == pytest.approx(0.01, abs=1e-4)
    assert np.count_nonzero(speeds_kph - trace(page, "recovered speed")[1] > 10) == 300
    outline_kph, recovered_kph = trace(page, "range")[1], trace(page, "recovered speed")[1]
    assert outline_kph[:-1] == pytest.approx(np.r_[recovered_kph + 2, recovered_kph[::-1] - 1], abs=1e-3)


def test_dragging_zooms_and_a_double_click_goes_back(open_page, long_drive):
    page = open_page(long_drive)
    whole, box = view(page), page.locator(".plot").bounding_box()
    y = box["y"] + 150
    page.mouse.move(400, y)
    page.mouse.down()
    page.mouse.move(600, y, steps=4)
    page.mouse.up()
    page.wait_for_function(f"() => {PLOT}.data.at(-1).x[0] > 100")
    assert 200 < np.ptp(view(page)) < 500
    page.wait_for_timeout(500)  # or the drag's own press would count as the first click
    page.mouse.dblclick(500, y)
    page.wait_for_function(f"() => {PLOT}.data.at(-1).x[0] == 0")
    assert view(page) == whole


def test_events_without_rows_make_a_timeline(open_page, tmp_path):
    edges = (100, "start"), (104, "end"), (160, "start")
    events = [Event(time_s, edge, "attack", "signals", ("ENGINE.RPM",), "off its forecast") for time_s, edge in edges]
    redraw([], events).write(tmp_path / "r.html", "signals")
    page = open_page(tmp_path / "r.html")
    assert page.locator(".stacked td:nth-child(2)").all_text_contents() == ["4.00 s", "to the end"]
    page.get_by_role("button", name="60.00 s").click()
    assert view(page) == [58, 62]


def test_a_drive_with_no_events_has_its_time_axis_at_the_bottom(open_page, tmp_path):
    redraw([(tick / 100, "ok", 0, *[50.0] * 7) for tick in range(200)], []).write(tmp_path / "r.html", "clean")
    page = open_page(tmp_path / "r.html")
    assert page.locator(".xtick").first.bounding_box()["y"] > page.locator(".y4tick").last.bounding_box()["y"]


@pytest.mark.parametrize("open_page", [PHONE], indirect=True)
def test_a_phone_shows_which_wheel_lied_and_scrolls_by_a_swipe_on_the_plot(open_page, tmp_path):
    lie = Event(1, "start", "attack", "wheels", ("WHEEL_SPEEDS_FRONT.WHEEL_SPEED_FRONT_LEFT",), "it jumped " * 20)
    redraw([(tick / 100, "ok", 0, *[50.0] * 7) for tick in range(200)], [lie]).write(tmp_path / "r.html", "lie")
    page = open_page(tmp_path / "r.html")
    cell, plot = page.locator("td[data-label=Signals]").bounding_box(), page.locator(".plot").bounding_box()
    assert cell["x"] + cell["width"] <= page.evaluate("document.documentElement.scrollWidth") == 375
    touch = page.context.new_cdp_session(page)
    for kind, up in ("touchStart", 0), ("touchMove", 40), ("touchMove", 80), ("touchMove", 120):
        touch.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": [{"x": 220, "y": plot["y"] + 250 - up}]})
    touch.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})
    page.wait_for_function("() => scrollY > 50")


def test_names_stay_text_in_every_section(open_page, tmp_path):
    sections = [
        KeyFigures({NAME: NAME}),
        Text(NAME, NAME),
        Table(NAME, [NAME], [[NAME], [Hyperlink(NAME, "javascript:x#?.log")]], NAME),
        Lines(NAME, NAME, NAME, {NAME: ([0, 1, 2], [1, np.nan, np.inf])}),
        Histogram(NAME, NAME, {NAME: [1, 2, 2, 900], "empty": []}),
    ]
    write_page(tmp_path / "r.html", NAME, sections)
    page = open_page(tmp_path / "r.html")
    assert set(page.locator("dt, dd, h2, p.text, th, td, .note, .xtitle").all_text_contents()) == {NAME}
    assert page.locator(".ytitle").all_text_contents() == [NAME, "count"]
    assert page.locator(".legendtext").all_text_contents() == [NAME, NAME, "empty"]
    assert page.locator("main b, svg a").count() == 0
    assert page.locator("td a").evaluate("link => link.href") == (tmp_path / "javascript:x#?.log").as_uri()
    assert page.evaluate("document.querySelectorAll('.plot')[1].data[0].y.reduce((a, b) => a + b)") == 4


def test_many_curves_differ_and_a_budget_and_a_failure_show(open_page, tmp_path):
    sections = [
        Banner("fail", "Failed"),
        Banner("pass", "Passed"),
        Lines("curves", "x", "y", {f"kind {at}": ([0, 1], [0, at]) for at in range(30)}),
        Histogram("latency", "us", {"updates": [40, 50, 60]}, limit=("budget", 5000)),
        Table("scores", ["kind", "named %"], [["drift", 99]], meanings={"named %": NAME, "absent": "unused"}),
    ]
    write_page(tmp_path / "r.html", "run", sections)
    page = open_page(tmp_path / "r.html")
    styles = page.locator(".plot").first.locator(".scatterlayer .js-line")
    assert len(set(styles.evaluate_all("all => all.map(line => line.style.stroke + line.style.strokeDasharray)"))) == 30
    histogram = page.locator(".plot").last
    line, frame = histogram.locator(".shapelayer path").bounding_box(), histogram.bounding_box()
    assert frame["x"] + frame["width"] / 2 < line["x"] < frame["x"] + frame["width"] and line["height"] > 200
    assert "budget" in histogram.locator(".legendtext").all_text_contents()
    assert len(set(page.locator(".banner").evaluate_all("all => all.map(one => getComputedStyle(one).color)"))) == 2
    assert page.locator("li").all_text_contents() == [f"named %: {NAME}"]
