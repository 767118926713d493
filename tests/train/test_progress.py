from canwarden.train import progress


def test_a_pipe_gets_whole_lines(capsys, monkeypatch):
    monkeypatch.setattr(progress, "LINE_EVERY_S", 0)
    with progress.progress("training", 10, "step", done=4) as bar:
        bar.update(3)
    text = capsys.readouterr().err
    assert [line.partition(",")[0] for line in text.split("\n")] == [
        "training: 4 of 10 steps",
        "training: 7 of 10 steps",
        "",
    ]
    assert "\r" not in text
