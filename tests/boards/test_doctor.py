import re
import shutil
from dataclasses import replace

import pytest
import rig
from boards_verdicts import attacked_drive

from canwarden.boards.units import DATA_PATH
from canwarden.edge.bundle import SHIPPED_PATH, open_bundle, write_bundle
from canwarden.edge.wheels.config import WheelConfig


@pytest.fixture(scope="module")
def guest(tmp_path_factory):
    folder = tmp_path_factory.mktemp("doctor")
    attacked_drive(folder, 120)
    shipped = open_bundle(SHIPPED_PATH)
    config = WheelConfig.from_json(shipped.section("wheels"))

    def write(name, budget_us=1e6, **changes):  # a guest on a busy machine is no place for the real budget
        section = replace(config, **changes).to_json()
        write_bundle(folder / name, {"wheels": section}, shipped.files, shipped.car_keys, latency_budget_us=budget_us)

    write("car", period_s=0.01)
    write(
        "other-ids", wheels=tuple(replace(spec, key=0x4B0) for spec in config.wheels), faults=(None,) * 4, counters=()
    )
    write("other-rate", period_s=0.04)
    write("hasty", budget_us=0.1)
    (shutil.copytree(folder / "car", folder / "damaged") / "wheels.tflite").write_bytes(b"junk")
    with rig.Guest(folder) as guest:
        guest.run(
            "for name in idle gateway car; do ip link add $name type vcan; done\n"
            "ip link set gateway up; ip link set car up\n"
            "canplayer -l i -I clean.log car=can0 & cangen gateway -I 7E8 -g 100 &"
        )
        yield guest


def failures(result):
    return dict(re.findall(r"(?m)^FAIL +(\S+) +(.*)", result.stdout))


def test_a_working_bench_passes(guest):
    output = guest.run("canwarden doctor --bundle car --channel car --seconds 2 --out diagnosis.txt").stdout
    assert re.findall(r"(?m)^ok +(\S+)", output) == ["link", "frames", "bundle", "self-check", "latency"]
    assert (guest.folder / "diagnosis.txt").read_text() == output


@pytest.mark.parametrize(
    ("bundle", "channel", "check", "cause"),
    [
        ("car", "absent", "link", "does not exist"),
        ("car", "idle", "link", "is down; run: sudo ip link set dev idle up"),
        ("car", "vcan0", "frames", "silent"),
        ("car", "gateway", "frames", "only diagnostic frames"),
        ("other-ids", "car", "bundle", "4B0 never arrives.*wrong car's bundle"),
        ("other-rate", "car", "bundle", "expects 25 Hz"),
        ("damaged", "car", "self-check", "damaged.*wheels.tflite"),
        ("hasty", "car", "latency", "budget is 0.1 us"),
    ],
)
def test_it_names_the_one_thing_that_is_wrong(guest, bundle, channel, check, cause):
    result = guest.run(f"canwarden doctor --bundle {bundle} --channel {channel} --seconds 1.5", check=False)
    assert result.returncode == 1 and list(failures(result)) == [check], result.stdout
    assert re.search(cause, failures(result)[check])
    assert "DOWN" in guest.run("ip link show dev idle").stdout


def test_the_link_script_and_doctor_agree_on_a_real_controller(tmp_path):
    link, doctor = f"sh {DATA_PATH / 'link.sh'} can0", f"canwarden doctor --bundle {SHIPPED_PATH} -c can0 --seconds 0.5"
    with rig.Guest(tmp_path, controller=True) as guest:
        assert guest.run(f"{link} bitrate 500000 dbitrate 2000000 fd on listen-only on", check=False).returncode
        assert "DOWN" in guest.run("ip link show dev can0").stdout  # this controller has no FD
        shown = guest.run(f"{link} bitrate 250000 listen-only on; ip -d link show dev can0").stdout
        assert all(word in shown for word in (",UP", "<LISTEN-ONLY>", "bitrate 250000", "restart-ms 100"))
        assert "250000 bit/s, not 500000" in failures(guest.run(f"{doctor} -b 500000", check=False))["bitrate"]
        guest.run(f"{link} bitrate 500000 listen-only off")
        assert "listen-only on" in failures(guest.run(doctor, check=False))["listen-only"]
        assert "LISTEN-ONLY" not in guest.run("ip -d link show dev can0").stdout  # doctor changes nothing
