"""People edit the manifest by hand."""

import copy
import json
import random
import shutil

from click.testing import CliRunner

from canwarden.bench.sim.drive import simulate_drive
from canwarden.cli.main import cli
from canwarden.edge.bundle import MANIFEST, SHIPPED_PATH
from canwarden.firmware_interface.logs.reader import write_log


def places(node, path=()):
    yield path
    if isinstance(node, dict | list):
        for name in node if isinstance(node, dict) else range(min(len(node), 2)):
            yield from places(node[name], (*path, name))


ODD_VALUES = (None, True, -1, 0, 0.5, 99, 10**12, 1e308, float("nan"), "", "text\n", [], [[]], {}, {"a": 1})


def edited_manifests(manifest, rng):
    """Each entry in turn, in random order, given an odd value or deleted."""
    edits = [(path, value) for path in list(places(manifest))[1:] for value in (*ODD_VALUES, ...)]
    for path, value in rng.sample(edits, len(edits)):
        node = edited = copy.deepcopy(manifest)
        for name in path[:-1]:
            node = node[name]
        if value is ...:
            del node[path[-1]]
        else:
            node[path[-1]] = value
        yield (path, value), json.dumps(edited)


def test_any_edit_of_the_manifest_gives_rows_or_one_line(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    shutil.copytree(SHIPPED_PATH, "bundle")
    write_log(tmp_path / "short.log", simulate_drive(1, 2).frames())
    edits = edited_manifests(json.loads((SHIPPED_PATH / MANIFEST).read_text()), random.Random(0))
    for _, (edit, text) in zip(range(150), edits):
        (tmp_path / "bundle" / MANIFEST).write_text(text)
        result = CliRunner().invoke(cli, ["scan", "short.log", "--bundle", "bundle", "--csv", "-"])
        assert isinstance(result.exception, SystemExit | None), (edit, result.exception)
        if result.exit_code:
            assert result.stderr.splitlines()[-1].startswith("Error: "), edit
        else:
            assert result.stdout.count("\n") > 1, edit
            assert "nan" not in result.stdout, edit
