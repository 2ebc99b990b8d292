"""`perfsuite history`: its files, formats and errors."""

import json
import shlex
import shutil
import subprocess
import sys
from datetime import timedelta

import pytest
from click.testing import CliRunner
from made_up import baseline, record
from markdown_it import MarkdownIt

from benchmarks.history_detection import FIRST_NIGHT
from perfsuite.cli import main
from perfsuite.judge.gate import Policy, decide
from perfsuite.model.runs import Run
from perfsuite.report.formats import FORMATS
from perfsuite.store.runs import write_run


def history(*arguments):
    return CliRunner().invoke(main, ["history", *map(str, arguments)], catch_exceptions=False)


def write_nights(folder, count=12, slow_from=8, commit="{:02}ab".format, **fields):
    for night in range(count):
        slow = night >= slow_from
        versions = {"torch": "2.12" if slow else "2.11"}
        timed = record(110 if slow else 100, seed=night, versions=versions, **fields)
        started = (FIRST_NIGHT + timedelta(night)).isoformat()
        run = Run((decide(timed, None, Policy()),), started=started, commit=commit(night))
        write_run(folder / f"{99 - night}.json", run)  # the names run against the dates
    return folder


@pytest.fixture
def runs(tmp_path):
    return write_nights(tmp_path / "runs")


def test_the_text_says_when_what_and_how_to_go_on(runs):
    result = history(runs)
    assert result.exit_code == 1
    lines = result.output.splitlines()
    assert lines[:2] == ["Still slower:", "  2026-01-09: commit 07ab → 08ab, torch 2.11 → 2.12"]
    assert lines[2].startswith("    m::test_it is 10")
    assert "    To find the commit: perfsuite bisect 07ab 08ab m.py::test_it" in lines
    assert lines[-2:] == [
        "12 runs of 1 case, from 2026-01-01 to 2026-01-12.",
        "1 case still slower.",
    ]


def test_an_upgrade_on_one_commit_offers_no_bisect(tmp_path):
    output = history(write_nights(tmp_path, commit=lambda night: "abc")).output
    assert "still commit abc, torch 2.11 → 2.12" in output
    assert "only the versions differ" in output
    assert "bisect" not in output


def test_json(runs):
    report = json.loads(history(runs, "--format", "json").output)
    (case,) = report["cases"]
    assert (case["id"], case["device"], case["verdict"]) == ("m::test_it", "gpu", "slower")
    assert (case["time_us"], case["ratio"]) == pytest.approx((110, 1.1), rel=0.01)
    assert case["causes"] == ["torch 2.11 → 2.12"]
    (change,) = case["changes"]
    assert (change["kind"], change["state"], change["good"]["file"]) == ("step", "open", "92.json")
    assert change["versions"] == {"torch": {"old": "2.11", "new": "2.12"}}
    assert (len(report["runs"]), report["exit_status"]) == (12, 1)


@pytest.mark.parametrize("form", FORMATS)
@pytest.mark.parametrize(("count", "status"), [(1, 3), (8, 0), (9, 3), (12, 1)])
def test_every_format_gives_the_same_status(tmp_path, form, count, status):
    runs, output = write_nights(tmp_path / "runs", count), tmp_path / "report"
    result = history(runs, "--format", form, "-o", output)
    assert (result.exit_code, result.output) == (status, "")
    assert output.read_text()


def test_options_narrow_what_counts(runs):
    assert history(runs, "--since", "2026-01-09").exit_code == 0
    assert history(runs, "--perf-tolerance=15%").exit_code == 0


def test_copies_of_one_odd_night_do_not_confirm_it(tmp_path):
    write_nights(tmp_path, 9)
    for copy in "abc":
        shutil.copy(tmp_path / "91.json", tmp_path / f"{copy}.json")
    result = history(tmp_path)
    assert result.exit_code == 3
    assert "Left out 3 files" in result.output


def test_a_newest_run_that_stopped_early_does_not_pass(tmp_path):
    write_nights(tmp_path, 8)
    write_run(tmp_path / "last.json", Run((), interrupted=True, started="2026-01-09T03:00:00Z"))
    result = history(tmp_path)
    assert result.exit_code == 3
    assert "last.json, stopped early" in result.output


def test_a_slowdown_older_than_the_history_is_pointed_out(tmp_path):
    for night in range(1, 6):
        case = decide(record(110, seed=night), baseline(100), Policy())
        write_run(tmp_path / f"{night}.json", Run((case,), started=f"2026-01-0{night}"))
    output = history(tmp_path).output
    assert "Failed the gate in the newest run, for no change seen here: m::test_it." in output
    assert output.endswith("1 case failing the gate.\n")


def test_a_night_that_judged_nothing_is_pointed_out(tmp_path):
    write_nights(tmp_path, 8)
    write_run(tmp_path / "last.json", Run((), lacked_gpu=True, started="2026-01-09T03:00:00Z"))
    assert "Not judged on the newest night: m::test_it." in history(tmp_path).output


def test_a_runner_that_never_found_its_gpu_is_pointed_out(tmp_path):
    cases = (decide(record(device="chip"), None, Policy()),)
    for night, lacked_gpu in ((1, True), (2, True), (3, False)):
        run = Run(cases, lacked_gpu=lacked_gpu, started=f"2026-01-0{night}")
        write_run(tmp_path / f"{night}.json", run)
        assert ("No run found a GPU" in history(tmp_path).output) == lacked_gpu


def test_names_stay_text(tmp_path):
    name = "test_it[<img src=x> `a` $(b) 'c' \x1b[2J]"
    write_nights(tmp_path, test=name, card="<img src=y>")
    text, markdown, page = (history(tmp_path, "--format", form).output for form in FORMATS[:3])
    assert "\x1b" not in text + markdown + page
    for html in (page, MarkdownIt().render(markdown)):
        assert "<img" not in html
        assert "&lt;img src=x&gt;" in html
    command = text.partition("To find the commit: ")[2].partition("\n")[0]
    assert shlex.split(command)[4:] == ["m.py::" + name.replace("\x1b", r"\x1b")]


def test_the_page_draws_every_run(runs):
    page = history(runs, "--format", "html").output.partition("</main>")[0]
    assert (page.count("<circle"), page.count("<rect"), page.count('class="spark"')) == (12, 1, 1)


def test_pytest_benchmarks_files(tmp_path):
    for night in range(16):
        seconds = (
            record(200 if night >= 10 else 100, rounds=1, noise=0.02, seed=night).time_us / 1e6
        )
        document = {
            "machine_info": {"cpu": {"brand_raw": "Some CPU"}},
            "commit_info": {"id": f"{night:02}ab", "dirty": False},
            "datetime": f"2026-01-{night + 1:02}T03:00:00" + "+00:00" * (night % 2),
            "benchmarks": [{"fullname": "m.py::test_it", "stats": {"median": seconds}}],
        }
        (tmp_path / f"{night}.json").write_text(json.dumps(document), encoding="utf-16")
    result = history(tmp_path)
    assert result.exit_code == 1
    assert "2026-01-11: commit 09ab → 10ab" in result.output


@pytest.mark.parametrize(
    ("arguments", "sentence"),
    [
        (["absent"], "Cannot read absent: no such file or directory."),
        (["empty"], "Cannot read empty: it holds no .json file."),
        (["runs/99.json"], "Cannot read runs/99.json: not a directory."),
        (["other"], "Cannot read other/a.json: it is not a run or pytest-benchmark file."),
        (["undated"], "Cannot read undated/a.json: it does not say when it ran"),
        (["runs", "--since", "soon"], "--since takes a day such as 2026-03-01, not 'soon'."),
        (["runs", "--since", "2030-01-01"], "Cannot read runs: it holds no run from 2030-01-01"),
        (["runs", "--perf-tolerance=2"], "The tolerance '2' is not"),
        (["runs", "-o", "runs/99.json"], "The report would overwrite its own input"),
        (["runs", "-o", "runs/report.json"], "The next history would take runs/report.json"),
    ],
)
def test_bad_input(runs, monkeypatch, arguments, sentence):
    monkeypatch.chdir(runs.parent)
    for name in ("empty", "other"):
        (runs.parent / name).mkdir()
    (runs.parent / "other/a.json").write_text("{}")
    write_run(runs.parent / "undated/a.json", Run(()))
    result = history(*arguments)
    assert result.exit_code == 2
    assert result.output.startswith(f"Error: {sentence}")
    assert result.output.count("\n") == 1


def test_it_imports_neither_torch_nor_pytest(runs):
    command = [sys.executable, "-X", "importtime", "-m", "perfsuite", "history", runs]
    done = subprocess.run([*command, "--format=html"], capture_output=True, text=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert done.returncode == 1
    assert "numpy" in imported
    assert not imported & {"torch", "triton", "pytest"}
