import sys

import pytest

from efa_diffusers._shared.progress import progress


@pytest.fixture
def clock(monkeypatch):
    now = [1000.0]
    monkeypatch.setattr("tqdm.std.time", lambda: now[0])
    return now


def work(clock, steps, **options):
    for _ in progress(range(steps), "working", **options):
        clock[0] += 1


def test_a_quick_job_writes_nothing_to_a_log(clock, capsys):
    work(clock, 20)
    assert capsys.readouterr() == ("", "")


@pytest.mark.parametrize("leave", [True, False])
def test_a_long_job_writes_a_plain_line_now_and_then(clock, capsys, leave):
    work(clock, 100, leave=leave)
    log = capsys.readouterr().err
    assert [line.split()[2] for line in log.split("\n")[:-1]] == ["30/100", "60/100", "90/100", "100/100"]
    assert "\r" not in log and "\x1b" not in log


def test_a_disabled_bar_stays_silent(clock, capsys):
    work(clock, 100, disable=True)
    assert capsys.readouterr().err == ""


def test_a_terminal_gets_a_bar(clock, capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    work(clock, 3)
    assert "\rworking: 100%|" in capsys.readouterr().err
