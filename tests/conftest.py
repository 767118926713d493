from pathlib import Path

import pytest
from click.testing import CliRunner

from canwarden.cli.main import cli


@pytest.fixture(scope="session")
def shared():
    """Real recordings and samples, which lie beside the checkout because they are not ours to ship."""
    folder = Path(__file__).resolve().parents[2] / "shared"
    if not folder.is_dir():
        pytest.skip("the recordings in ../shared are absent")
    return folder


@pytest.fixture(scope="session")
def canwarden():
    """Run the command line in this process. An exception that would reach the user as a traceback fails the test."""

    def run(*arguments, exit_code=0):
        result = CliRunner().invoke(cli, list(map(str, arguments)), catch_exceptions=False)
        assert result.exit_code == exit_code, result.output
        return result

    return run
