"""The count of live runs must not flatter the gate."""

import shutil
from pathlib import Path

import pytest

from benchmarks import live_runs

ROOT = Path(__file__).parents[3]


@pytest.fixture
def one_clean_run(tmp_path):
    shutil.copy(ROOT / "examples/runs/h100.json", tmp_path)
    return tmp_path


def test_a_clean_series_passes(one_clean_run, capsys):
    assert live_runs.main(0, one_clean_run, []) == 0
    assert "Of 1 runs, 0 failed and 0 left no result" in capsys.readouterr().out


def test_an_empty_series_does_not(tmp_path):
    assert live_runs.main(0, tmp_path, []) == 1


def test_a_run_that_left_no_file_ends_the_series_and_is_remembered(one_clean_run, capsys):
    for count, arguments in [(5, ["--no-such-option"]), (0, [])]:
        assert live_runs.main(count, one_clean_run, arguments) == 1
        assert "Of 2 runs, 0 failed and 1 left no result" in capsys.readouterr().out
    (log,) = one_clean_run.glob("*.log")
    assert "--no-such-option" in log.read_text()


def test_the_third_run_goes_backwards_and_failures_count(
    scratch, one_clean_run, monkeypatch, capsys
):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    scratch.write("""
        @pytest.mark.parametrize("letter", "abc")
        def test_it(letter):
            with open("order", "a") as order:
                order.write(letter)
            assert letter != "b"
    """)
    assert live_runs.main(2, one_clean_run, ["-m", "", "test_it.py"]) == 1
    assert (scratch.root / "order").read_text() == "abc" + "cba"
    assert "Of 3 runs, 2 failed and 0 left no result" in capsys.readouterr().out
