"""`perfsuite report` on the runs of several machines."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner
from made_up import baseline, record

from perfsuite.cli import main
from perfsuite.judge.gate import Policy, decide
from perfsuite.model.runs import Run, TestProblem
from perfsuite.report.failures import failure_message
from perfsuite.report.formats import FORMATS
from perfsuite.store.runs import write_run


def run(time_us=100, device="h100", **fields):
    return Run((decide(record(time_us, device=device), baseline(), Policy()),), **fields)


@pytest.fixture
def report(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def report(runs, *arguments):
        for name, one in runs.items():
            write_run(Path("jobs", name, "run.json"), one)
        return CliRunner().invoke(main, ["report", *(arguments or ["jobs"])])

    return report


def test_files_and_folders_merge_by_device(report):
    runs = {"a": run(device="a100"), "b": run(110)}
    merged = report(runs)
    assert merged.output == report({}, "jobs/a/run.json", "jobs/b").output
    assert merged.exit_code == 1
    for line in ("a100", "h100", "jobs/b/run.json failed: 1 case, timed on h100."):
        assert line in merged.output.splitlines()
    assert "On h100, m::test_it is 10% slower" in merged.output
    found = json.loads(report({}, "jobs", "--format=json").output)
    assert (found["format"], found["version"], found["exit_status"]) == ("perfsuite-report", 1, 1)
    verdicts = [(case["device"], case["verdict"]) for case in found["cases"]]
    assert verdicts == [("a100", "same"), ("h100", "slower")]


@pytest.mark.parametrize(
    ("other", "status", "said"),
    [
        (run(device="l4"), 0, "2 cases: 2 same"),
        (run(device="l4", commit="b" * 40), 0, "different commits"),
        (Run(()), 3, "is undecided: 0 cases"),
        (run(device="l4", interrupted=True), 3, "it stopped early"),
        (run(device="l4", strict=True, lacked_gpu=True), 1, "no GPU was found"),
        (
            run(device="l4", problems=(TestProblem("m::t", "failed", "oops"),)),
            1,
            "oops (in jobs/b/",
        ),
        (run(device="l4", errors=("Bad.",)), 2, "In jobs/b/run.json: Bad."),
    ],
)
@pytest.mark.parametrize("form", ["text", "markdown", "html"])
def test_no_job_hides_behind_another(report, other, status, said, form):
    merged = report({"a": run(commit="a" * 40), "b": other}, "jobs", f"--format={form}")
    assert merged.exit_code == status
    assert said in merged.output


@pytest.mark.parametrize(
    ("older_us", "shown_us", "note"),
    [(110, 110, "the worst of 2 runs, from jobs/a"), (101, 100, "newest of 2 runs, from jobs/b")],
)
def test_a_case_in_several_runs_of_one_device_is_one_row(report, older_us, shown_us, note):
    runs = {"a": run(older_us, started="2030-01-01"), "b": run(started="2030-02-01")}
    (case,) = json.loads(report(runs, "jobs", "--format=json").output)["cases"]
    assert case["time_us"] == pytest.approx(shown_us, rel=0.002)
    assert note in case["notes"][0]


@pytest.mark.parametrize("strict", [True, False])
def test_shipped_baselines_are_said_to_inform_only_where_they_did(report, strict):
    shipped = Run((decide(record(), baseline(shipped=True), Policy()),), strict=strict)
    assert ("only inform" in report({"a": run(), "b": shipped}).output) == (not strict)


def test_a_name_sends_the_terminal_no_control_code_and_keeps_its_row_in_line(report):
    case = decide(record(110, name="\x1b[2J"), baseline(), Policy())
    text = report({"a": run(), "b": Run((case,))}).output
    assert "\x1b" not in text + failure_message([case])
    _, headings, row = text.splitlines()[:3]
    assert headings.index("verdict") == row.index("slower")


def test_a_copy_and_a_runs_own_benchmark_file_add_nothing(report):
    alone = report({"a": run()}).output
    ours = {"module": "m", "test": "test_it", "name": None, "device": "h100", "timer": "device"}
    row = {"fullname": "m.py::test_it", "stats": {"median": 1}, "extra_info": {"perfsuite": ours}}
    Path("jobs/rows.json").write_text(json.dumps({"machine_info": {}, "benchmarks": [row]}))
    assert report({"copy": run()}).output == alone


def test_an_empty_folder_or_an_output_over_an_input_is_an_error(report):
    Path("empty").mkdir()
    refused = report({"a": run()}, "jobs", "empty")
    assert refused.output == "Error: Cannot read empty: it holds no .json file.\n"
    assert refused.exit_code == report({}, "jobs", "-o", "jobs/a/run.json").exit_code == 2


@pytest.mark.parametrize("form", FORMATS)
def test_every_format_is_made_without_torch_and_on_any_console(report, form):
    report({"a": run(110)})
    command = [sys.executable, "-m", "perfsuite", "report", "jobs", f"--format={form}"]
    environment = os.environ | {"PYTHONPROFILEIMPORTTIME": "1", "PYTHONIOENCODING": "latin-1"}
    done = subprocess.run(command, capture_output=True, env=environment)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.decode().splitlines()}
    assert not {"torch", "pytest"} & imported
    assert ("jinja2" in imported) == (form == "html")
    micro = {"text": b" \xb5s", "json": b" \\u00b5s"}.get(form, " µs".encode())
    assert micro in done.stdout


def test_the_gravest_runs_are_listed_first(report):
    runs = {"a": run(device="a100"), "b": Run(()), "c": run(110)}
    lines = report(runs).output.splitlines()
    assert [line.split("/")[1] for line in lines if line.startswith("jobs/")] == ["c", "b", "a"]


def test_the_newest_repeat_is_chosen_by_the_instant(report):
    runs = {"a": run(started="2026-01-01T09:00+09:00"), "b": run(101, started="2026-01-01T01:00Z")}
    assert "the newest of 2 runs, from jobs/b/" in report(runs).output
