import pytest

from canwarden.edge.bundle import SHIPPED_PATH


@pytest.mark.parametrize(
    "command", ["evaluate --report", "bench --report", "bench --junit", "profile --report", "profile --json"]
)
def test_a_recording_named_as_an_output_is_kept(canwarden, tmp_path, command):
    (recording := tmp_path / "drive.log").write_text("(1.000000) can0 123#00\n")
    assert "--force" in canwarden(*command.split(), recording, "--bundle", SHIPPED_PATH, exit_code=1).output
    assert recording.read_text() == "(1.000000) can0 123#00\n"
