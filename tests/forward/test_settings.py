import subprocess

import pytest
from forward_tools import free_port, program

from canwarden.firmware_interface.errors import CanwardenError
from canwarden.forward.settings import parse_listener, parse_server, plan_forwarding


@pytest.mark.parametrize(
    ("protocol", "url", "meant"),
    [
        ("syslog", "TLS://Logs.Example", "tls://logs.example:6514"),
        ("syslog", " udp://[::1]:5514/ ", "udp://[::1]:5514"),
        ("mqtt", "ssl://car%407@broker.example", "mqtts://broker.example:8883/canwarden"),
        ("mqtt", "mqtt://broker.example:1/a/b/", "mqtt://broker.example:1/a/b"),
    ],
)
def test_urls(protocol, url, meant):
    assert str(parse_server(protocol, url)) == meant


@pytest.mark.parametrize(
    "url",
    [
        "",
        "host:514",
        "http://host",
        "tcp://",
        "tcp://host:0",
        "tcp://host:99999",
        "tcp://a..b",
        "tcp://a b",
        "tcp://[::1",
    ]
    + [
        "tcp://host/#",
        "tcp://host/+",
        "tcp://host?x",
        "tcp://host\nUser=root",
        "tcp://u:secret@host",
        "tcp://u:sec/ret@h",
    ],
)
@pytest.mark.parametrize("protocol", ["syslog", "mqtt"])
def test_a_bad_url_is_refused_and_never_quoted(protocol, url):
    with pytest.raises(CanwardenError, match=f"--{protocol}") as refusal:
        parse_server(protocol, url)
    assert "sec" not in str(refusal.value)


def test_metrics_stay_on_loopback_unless_an_address_is_given():
    texts = ("9000", ":9000", "0.0.0.0:9000", "[::]:9000")
    assert [parse_listener(text).host for text in texts] == ["127.0.0.1", "127.0.0.1", "0.0.0.0", "::"]
    for text in ("", "host", "0", "70000"):
        with pytest.raises(CanwardenError, match="--metrics"):
            parse_listener(text)


def test_credentials_that_cannot_work_or_are_not_safe_are_refused(keys, tmp_path):
    password, empty, wide, locked, both = (tmp_path / name for name in ("password", "empty", "wide", "locked", "both"))
    password.write_text("secret\n")
    empty.touch()
    wide.write_text("secret", encoding="utf-16")
    both.write_text((keys / "car.pem").read_text() + (keys / "car.key").read_text())
    command = ["pkey", "-in", keys / "car.key", "-out", locked, "-aes128", "-passout", "pass:secret"]
    subprocess.run([program("openssl"), *command], check=True)
    car = {"cert_file": keys / "car.pem"}
    for url, files, cause in [
        ("mqtt://car@broker.invalid", {"password_file": password}, "in the clear"),
        ("mqtts://broker.invalid", {"password_file": password}, "needs a user"),
        ("mqtts://car@broker.invalid", {"password_file": empty}, "one line"),
        ("mqtts://car@broker.invalid", {"password_file": wide}, "UTF-8"),
        ("mqtt://broker.invalid", {"ca_file": keys / "ca.pem"}, "is for TLS"),
        ("mqtts://broker.invalid", {"ca_file": password}, "no certificate"),
        ("mqtts://broker.invalid", {"ca_file": empty}, "no certificate"),
        ("mqtts://broker.invalid", {"ca_file": tmp_path / "absent"}, "cannot read"),
        ("mqtts://broker.invalid", car, "go together"),
        ("mqtts://broker.invalid", car | {"key_file": keys / "ca.key"}, "not a certificate and its key"),
        ("mqtts://broker.invalid", car | {"key_file": locked}, "passphrase"),
        ("mqtts://broker.invalid", {"cert_file": both, "key_file": both}, "a file of its own"),
    ]:
        with pytest.raises(CanwardenError, match=cause):
            plan_forwarding(None, url, None, **files)


def test_the_verb_names_what_is_wrong(canwarden, trips):
    once = ["--once", "--syslog", f"tcp://127.0.0.1:{free_port()}"]
    assert "--syslog, --mqtt or --metrics" in canwarden("forward", trips, exit_code=2).output
    for arguments, cause in [
        ([trips / "absent"], "not a folder"),
        ([trips / "trip-000001"], "one trip"),
        ([trips.parent], f"such as {trips}"),
        ([trips, "--vehicle", "Test car/7"], "try Test-car-7"),
        ([trips, "--metrics"], "leave out"),
        ([trips, "--state", trips / "trip-000001/events.jsonl"], "--state"),
    ]:
        assert cause in canwarden("forward", *arguments, *once, exit_code=1).output
