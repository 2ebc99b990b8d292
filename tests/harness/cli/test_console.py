"""Exit status 1 means a regression, so nothing else that goes wrong may give it."""

import os
import subprocess
import sys

import pytest
from click.testing import CliRunner
from made_up import baseline, record

from perfsuite.cli import main
from perfsuite.judge.gate import Policy, decide
from perfsuite.model.runs import Run
from perfsuite.report import formats
from perfsuite.store.runs import write_run


@pytest.fixture
def run_file(tmp_path):
    write_run(tmp_path / "run.json", Run((decide(record(), baseline(), Policy()),)))
    return tmp_path / "run.json"


def report_to(stdout, run_file):
    command = [sys.executable, "-m", "perfsuite", "report", run_file]
    done = subprocess.run(command, stdout=stdout, stderr=subprocess.PIPE, text=True)
    return done.returncode, done.stderr


def test_a_reader_that_leaves_early_does_not_change_the_status(run_file):
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer, "w") as pipe:
        assert report_to(pipe, run_file) == (0, "")


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
def test_a_full_disk_is_one_sentence(run_file):
    with open("/dev/full", "w") as full:
        said = "Error: Cannot write the report: no space left on device.\n"
        assert report_to(full, run_file) == (2, said)


def test_a_crash_shows_its_traceback_and_is_no_regression(run_file, monkeypatch):
    monkeypatch.setattr(formats, "merged_text", lambda _, every_row: 1 / 0)
    result = CliRunner().invoke(main, ["report", str(run_file)])
    assert result.exit_code == 2
    assert "ZeroDivisionError" in result.output


def test_half_a_character_is_an_unknown_value(run_file):
    run_file.write_text(run_file.read_text().replace('"same"', r'"\ud800"'))
    result = CliRunner().invoke(main, ["report", str(run_file)])
    assert result.exit_code == 2
    assert result.output.endswith("run.json: there is an unknown value '\\ud800'.\n")
