"""What `flash` sets up for `forward`. test_installed.py boots it."""

import re
import subprocess

import pytest
import rig
from boards_cards import contents, make_card
from forward_tools import make_certificates

from canwarden.boards import catalog
from canwarden.boards.channels import plan_channels
from canwarden.boards.doctor import forwarding_status
from canwarden.boards.installer import Installer, Refused, Secrets
from canwarden.boards.units import FORWARD_UNIT, MONITOR_UNIT, system_files
from canwarden.edge.bundle import SHIPPED_PATH
from canwarden.firmware_interface.errors import CanwardenError
from canwarden.forward.settings import FAILING, plan_forwarding

BROKER = "mqtts://car%407@127.0.0.1"


@pytest.fixture
def password(tmp_path):
    (tmp_path / "password").write_text("horse battery\n")
    return tmp_path / "password"


@pytest.fixture
def flash(canwarden):
    def run(target, *options, exit_code=0):
        arguments = ("--board", "pican2", "--bundle", SHIPPED_PATH, "--bitrate", 500000, *options)
        return canwarden("flash", target, *arguments, exit_code=exit_code).output

    return run


def test_the_monitors_sandbox_and_score_stay_as_they_are(password, tmp_path):
    rig.require()
    board, keys = catalog.find_board("pican2"), make_certificates(tmp_path)
    files = {"password_file": password, "cert_file": keys / "car.pem", "key_file": keys / "car.key"}
    forwarding = plan_forwarding("tls://127.0.0.1", BROKER, "9464", **files)
    channels = plan_channels(board, [], 500_000)
    alone, together = system_files(board, channels, 100), system_files(board, channels, 100, "car-7", forwarding)
    assert FORWARD_UNIT not in alone and together[MONITOR_UNIT].replace(" --vehicle car-7", "") == alone[MONITOR_UNIT]
    assert "//car%%407@" in together[FORWARD_UNIT] and "AF_CAN" not in together[FORWARD_UNIT]

    def score(text):
        (unit := tmp_path / "scored.service").write_text(text)
        done = subprocess.run(["systemd-analyze", "security", "--offline=true", unit], capture_output=True, text=True)
        return float(re.search(r"exposure level.*: ([\d.]+)", done.stdout)[1])

    print(scores := [score(alone[MONITOR_UNIT]), score(together[MONITOR_UNIT]), score(together[FORWARD_UNIT])])
    assert scores[0] == scores[1] and scores[2] < 2


def test_a_password_is_in_one_file_which_the_installer_takes_even_if_it_fails(flash, password, tmp_path):
    card, root = make_card(tmp_path / "card", "bookworm"), tmp_path / "root"
    options = ["--mqtt", BROKER, "--password-file", password]
    assert "give --vehicle" in flash(card, *options, exit_code=1)
    options += ["--vehicle", "car-7"]
    output = flash(card, *options, "--dry-run") + flash(card, *options)
    assert "password_file (secret)" in output and "holds credentials" in output and "horse" not in output
    before = contents(card)
    assert [name for name in before if b"horse battery" in before[name]] == ["canwarden/secrets/password_file"]
    assert (card / "canwarden/secrets/password_file").stat().st_mode & 0o77 == 0

    password.write_text("another horse\n")
    assert "Wrote 1 files" in flash(card, *options)  # so nothing else is derived from it
    (card / "canwarden/link.sh").unlink()
    installer = Installer(card / "canwarden", root)
    installer.home.mkdir(parents=True)
    (installer.home / "tried").write_text(installer.release)
    with pytest.raises(Refused, match="damaged"):
        installer.install_once()
    assert not list((card / "canwarden/secrets").iterdir())
    assert contents(root / "etc") == {"canwarden/waiting/password_file": b"another horse\n"}
    assert (root / "etc/canwarden").stat().st_mode & 0o77 == 0

    flash(card, *options)
    flash(card)
    assert not [name for name in contents(card) if "secrets" in name or FORWARD_UNIT in name]


def test_secrets_change_only_with_their_release(tmp_path):
    secrets = Secrets(tmp_path / "payload", tmp_path)
    secrets.source.mkdir(parents=True)
    with pytest.raises(Refused, match="flash again"):
        secrets.check(["key_file"])
    for text in ("old", "new"):
        (secrets.source / "key_file").write_text(text)
        secrets.take()
        secrets.check(["key_file"])
        assert contents(secrets.folder).get("key_file") == (b"old" if text == "new" else None)
        secrets.keep(["key_file"])
        assert contents(secrets.folder) == {"key_file": text.encode()}
    secrets.keep([])
    assert not contents(secrets.folder)


@pytest.mark.parametrize(
    ("state", "status", "cause"),
    [("activating", "", "not running"), ("active", f"{FAILING}mqtt://x: refused", "mqtt://x: refused")],
)
def test_doctor_passes_on_why_nothing_is_delivered(state, status, cause, tmp_path, monkeypatch):
    (tmp_path / "systemctl").write_text(f"#!/bin/sh\necho 'StatusText={status}'; echo ActiveState={state}\n")
    (tmp_path / "systemctl").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(CanwardenError, match=cause):
        forwarding_status()
