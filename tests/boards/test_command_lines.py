"""Each command line that `flash` writes into a unit, given to the real CLI."""

import pytest

from canwarden.boards import catalog
from canwarden.boards.channels import plan_channels
from canwarden.boards.installer import PROGRAM_PATH, as_trial, command_lines
from canwarden.boards.units import MONITOR_UNIT, system_files
from canwarden.cli.main import cli
from canwarden.edge.bundle import SHIPPED_PATH
from canwarden.forward.settings import plan_forwarding


def plans(board):
    first, *others = board.channels
    roles = [[f"{name}={role}"] for name in others[:1] for role in ("record", "record,ack", "publish", "watch")]
    for texts in ([], [f"{first}=watch,ack"], [f"{first}=watch,publish,ack"], *roles):
        yield system_files(board, plan_channels(board, texts, 500_000, 2_000_000 if board.fd else None), 100)
    forwarding = plan_forwarding("udp://[::1]", "mqtt://a%40b@127.0.0.1/cars", "9464")
    yield system_files(board, plan_channels(board, [], 500_000), 100, "car-7", forwarding)


@pytest.mark.parametrize("board", catalog.all_boards(), ids=lambda board: board.name)
def test_the_cli_parses_every_generated_command_line(board):
    for files in plans(board):
        lines = [line for text in files.values() for line in command_lines(text)]
        assert len(lines) == sum(text.count(PROGRAM_PATH) for text in files.values()) >= 2
        for verb, *arguments in lines:
            cli.get_command(None, verb).make_context(verb, arguments).close()


def test_the_installers_trial_runs_each_monitor_with_its_own_options(canwarden, tmp_path):
    for place, files in enumerate(plans(catalog.find_board("waveshare-2ch-can"))):
        (arguments,) = command_lines(files[MONITOR_UNIT])
        trial = as_trial(arguments, SHIPPED_PATH, scratch := tmp_path / str(place))
        assert trial[: len(arguments)] == arguments
        canwarden(*trial)
        assert (scratch / "trips/trip-000001/health.jsonl").exists()
