import os
import threading
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from canwarden.bench.attacks import labels as labels_module
from canwarden.bench.attacks.labels import Label, read_labels
from canwarden.firmware_interface.errors import CanwardenError

SPANS = [Label(1.5, 2.25, "offset", ("M.A", "M.B")), Label(7, 8)]


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    folder = tmp_path_factory.mktemp("labels")
    (folder / "drive.log").write_text("(1.000000) can0 123#00\n")

    def read(content):
        (folder / "labels.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_labels(folder / "labels.csv", folder / "drive.log")[0]

    return read


@pytest.mark.parametrize(
    "text",
    [
        "start;end;kind;signals\r\n1,5;2,25;offset;M.A M.B\r\n7;8;;\r\n",
        "\ufeffStart\tEnd\tKind\tSignals\n1.5\t2.25\tOffset \tM.A, M.B\n7\t8\n",
        'Attacks of Tuesday,,,\n\nstart,end,kind,signals\n,,,\n1.5,2.25,offset,"M.A;M.B"\n\n# lunch\n7,8,,\n,,,\n',
        "sep=;\nsignals;end;start;kind\n;8;7;\nsignals;end;start;kind\nM.A M.B; 2.25; 1.5; offset",
    ],
)
def test_a_file_as_a_spreadsheet_saves_it_gives_the_same_spans(read, text):
    assert read(text) == SPANS


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("title\nstart,end\n1,2\n5,2\n", r"labels.csv:4: .* does not run forwards"),
        ("start,end\n1,5,2,25\n", r"labels.csv:2: 4 cells"),
        ("start;end\n1.000,5;2000\n", r"labels.csv:2: '1.000,5' is not a number"),
        ("start,end\n#VALUE!,2\n", "labels.csv:2: '#VALUE!' is not a number"),
        ("start,end,end\n1,2,3\n", "two columns called end"),
        ('start,end,kind\n1,2,"offset\n3,4,zero\n', "not valid CSV"),
        ("start,end\n1,2\n".encode("utf-16"), "UTF-8"),
    ],
)
def test_a_doubtful_file_is_refused_with_its_cause(read, text, message):
    with pytest.raises(CanwardenError, match=message):
        read(text)


def test_syncan_labels_become_spans_in_seconds(read):
    rows = [f"{int(2 <= at % 40 < 12)},{100 * at},id5,0.5" for at in range(80)]
    assert [label[:2] for label in read("\n".join(["Label,Time,ID,Signal1", *rows]))] == [(0.2, 1.1), (4.2, 5.1)]


@pytest.mark.skipif(os.name != "posix", reason="needs /dev/zero and named pipes")
def test_input_without_an_end_is_refused(tmp_path, monkeypatch):
    with pytest.raises(CanwardenError, match="a line has over"):
        read_labels(Path("/dev/zero"), tmp_path)

    def write_for_ever():
        with suppress(BrokenPipeError), (tmp_path / "pipe").open("wb", 0) as pipe:
            while True:
                pipe.write(b"start,end\n" * 1000)

    monkeypatch.setattr(labels_module, "MAX_BYTES", 10**5)
    os.mkfifo(tmp_path / "pipe")
    threading.Thread(target=write_for_ever, daemon=True).start()
    with pytest.raises(CanwardenError, match="over the limit"):
        read_labels(tmp_path / "pipe", tmp_path)


@settings(max_examples=150, deadline=None, derandomize=True)
@given(
    head=st.sampled_from([b"", b"start,end\n", b"start;end\n", b"Label,Time,ID\n", b"1.0,0a0,1,00,T\n", b'{"drive":']),
    rest=st.binary(max_size=30) | st.text('0123456789,;.-\n"einfT{}[]:', max_size=30).map(str.encode),
)
def test_any_labels_file_gives_spans_or_one_line(read, head, rest):
    try:
        assert all(label.start_s <= label.end_s for label in read(head + rest))
    except CanwardenError as error:
        assert "labels.csv" in str(error) and "\n" not in str(error)
