"""The servers' settings and the alert rules of docs/fleet.md, given to the real programs."""

import json
import re
import subprocess
from pathlib import Path

import yaml
from forward_tools import Mosquitto, Rsyslog, add_events, numbers, program

PAGE = (Path(__file__).parents[2] / "docs/fleet.md").read_text()


def block(first_word):
    return re.search(rf"(?ms)^```\w+\n({re.escape(first_word)}.*?)^```", PAGE)[1]


def test_the_rsyslog_rule_picks_the_alarms(canwarden, trips, keys, tmp_path):
    add_events(trips, 2, [5], event="end", severity="info")
    server = Rsyslog(tmp_path / "server", "tls", keys / "server")
    settings = block("global(").replace("/etc/rsyslog.d", str(keys)).replace("/var/log", str(tmp_path))
    settings = settings.replace('port="6514"', f'address="127.0.0.1" port="{server.port}"')
    (server.folder / "conf").write_text(settings + 'main_queue(queue.type="Direct")\n')
    files = ("--ca-file", keys / "ca.pem", "--cert-file", keys / "car.pem", "--key-file", keys / "car.key")
    with server:
        canwarden("forward", trips, "--once", "--syslog", server.url, *files)
    everything, alarms = ((tmp_path / f"canwarden{end}.jsonl").read_text().splitlines() for end in ("", "-alarms"))
    assert len(everything) == 8 and numbers(map(json.loads, alarms)) == list(range(5))


def test_the_access_list_holds_a_vehicle_to_its_name(canwarden, trips, tmp_path):
    (tmp_path / "access").write_text(block("pattern write"))
    with Mosquitto(tmp_path / "broker", f"acl_file {tmp_path}/access") as broker:
        for user, exit_code in (("car-8", 1), ("car-7", 0)):
            url = broker.url.replace("//", f"//{user}@")
            output = canwarden("forward", trips, "--once", "--mqtt", url, exit_code=exit_code).output
    assert "sent 5 events" in output


def test_the_prometheus_rules_fire(tmp_path):
    (tmp_path / "rules.yml").write_text(block("groups:"))
    series = {
        'canwarden_alarms_total{vehicle="car-7", detector="wheels"}': "3x4 4x4",
        'canwarden_bus_state{vehicle="car-7", state="asleep"}': "1x9",
        'canwarden_monitor_up{vehicle="car-7"}': "1 0x8",
    }
    attack = {"vehicle": "car-7", "detector": "wheels", "severity": "critical"}
    fired = {
        "CanAttack": (attack, "car-7: the wheels detector raised an alarm"),
        "CanNotWatched": (
            {"vehicle": "car-7", "severity": "warning"},
            "car-7 is powered, but its bus is not being watched",
        ),
    }
    checks = [{"eval_time": "3m", "alertname": name} for name in fired]
    for name, (labels, summary) in fired.items():
        alert = {"exp_labels": labels, "exp_annotations": {"summary": summary}}
        checks.append({"eval_time": "7m", "alertname": name, "exp_alerts": [alert]})
    inputs = [{"series": name, "values": values} for name, values in series.items()]
    test = {"interval": "1m", "input_series": inputs, "alert_rule_test": checks}
    (tmp_path / "test.yml").write_text(yaml.safe_dump({"rule_files": ["rules.yml"], "tests": [test]}))
    subprocess.run([program("promtool"), "test", "rules", "test.yml"], cwd=tmp_path, check=True)
