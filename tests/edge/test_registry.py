"""A new detector is one file, toy_detector.py, and one line."""

import json
import shutil
import threading

import can
import pytest
from rig import wait_for

from canwarden.edge.bundle import MANIFEST, SHIPPED_PATH, open_bundle, write_bundle
from canwarden.edge.live.destinations import OutputOptions
from canwarden.edge.live.service import Service
from canwarden.edge.registry import DETECTORS
from canwarden.firmware_interface.links.link import LinkSettings
from canwarden.firmware_interface.logs.reader import write_log

HORN_KEY = 0x321


@pytest.fixture(params=["alone", "beside the wheels"])
def bundle(request, monkeypatch, tmp_path):
    monkeypatch.setitem(DETECTORS, "horn", "toy_detector:HornDetector")
    shipped = open_bundle(SHIPPED_PATH)
    others, files = ({}, {}) if request.param == "alone" else (shipped.detectors, shipped.files)
    return write_bundle(tmp_path / "bundle", others | {"horn": {"key": HORN_KEY}}, files, []).path


def test_scan_info_and_the_report_show_it(canwarden, bundle, tmp_path):
    log, events, page = (tmp_path / name for name in ("drive.log", "events.jsonl", "page.html"))
    write_log(log, [(1.0 + tick / 10, HORN_KEY, bytes([tick == 1])) for tick in range(3)])
    canwarden("scan", log, "--bundle", bundle, "--events", events, "--report", page, "--fail-on-attack", exit_code=3)
    found = [event for event in map(json.loads, events.read_text().splitlines()) if event["kind"] == "attack"]
    assert [(event["detector"], event["check"], event["ids"]) for event in found] == [("horn", "horn", ["321"])] * 2
    assert "the horn sounds" in page.read_text()
    assert "Detector horn" in canwarden("info", bundle).output
    assert "passes" in canwarden("verify", bundle).output


def test_run_is_alarmed_by_it_and_its_trip_shows_it(canwarden, bundle, tmp_path):
    settings, stop = LinkSettings(interface="virtual", channel=str(tmp_path)), threading.Event()
    service = Service(open_bundle(bundle), settings, outputs=OutputOptions(out=tmp_path / "trips"))
    thread = threading.Thread(target=service.run, args=(stop,))
    thread.start()
    try:
        with can.Bus(settings.channel, "virtual") as bus:
            bus.send(can.Message(arbitration_id=HORN_KEY, data=b"\1", is_extended_id=False))
            wait_for(lambda: service.alarmed, "the alarm")
    finally:
        stop.set()
        thread.join()
    canwarden("report", tmp_path / "trips", "--out", tmp_path / "page.html")
    assert "the horn sounds" in (tmp_path / "page.html").read_text()


def test_a_model_of_an_unknown_kind_is_refused(canwarden, tmp_path):
    manifest = shutil.copytree(SHIPPED_PATH, tmp_path / "bundle") / MANIFEST
    record = json.loads(manifest.read_text())
    record["detectors"]["wheels"]["model"]["kind"] = "transformer"
    manifest.write_text(json.dumps(record))
    assert "`model.kind` must be" in canwarden("info", manifest.parent, exit_code=1).output
