"""What `ab` and `bisect` decide and how many processes they spend, on real commits.

Each commit holds its tests' times in a file, from which made-up processes draw their rounds.
"""

import itertools
import json
import random
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st
from made_up import record
from msgspec.structs import replace
from repositories import Repository, perfsuite, reported, verdicts

from perfsuite.ab.variant import Variant
from perfsuite.compare.bisection import bounds, next_place
from perfsuite.hardware.devices import NO_GPU
from perfsuite.judge.gate import Policy, decide
from perfsuite.model.records import Facts, Kernel
from perfsuite.model.runs import Run, TestProblem


class Project(Repository):
    def __init__(self, root):
        super().__init__(root)
        self.processes = []
        self.luck = lambda side, test: 1
        self._seeds = itertools.count()

    def timed(self, subject="A change", **times):
        return self.commit({f"{test}.json": json.dumps(us) for test, us in times.items()}, subject)

    def history(self, times):
        return [self.timed(f"Commit {number}", a=us) for number, us in enumerate(times)]

    def process(self, side, tests):
        present = {file.stem: json.loads(file.read_text()) for file in side.copy.glob("*.json")}
        chosen = sorted(test for test in present if tests is None or f"m::{test}" in tests)
        self.processes.append((side.name, *chosen))
        cases, problems = [], []
        for test in chosen:
            if (us := present[test]) is None:
                problems.append(TestProblem(f"m::{test}", "failed", "It broke"))
                continue
            facts = Facts(kernels=(Kernel("kernel", registers=int(us)),))
            us *= self.luck(side, test)
            made = record(us, rounds=5, seed=next(self._seeds), test=test, facts=facts)
            cases.append(decide(made, None, Policy()))
        return Run(tuple(cases), tuple(problems))


@pytest.fixture
def project(tmp_path, monkeypatch):
    made = Project(tmp_path / "project")
    monkeypatch.chdir(made.root)
    monkeypatch.setattr(Variant, "_process", lambda side, tests, **_: made.process(side, tests))
    return made


def named(report):
    return report["outcome"], [one["commit"] for one in report["commits"]]


def test_a_harmless_change_takes_one_pair(project):
    project.timed(a=100, b=50)
    assert perfsuite("ab", "--base", "main").exit_code == 0
    assert project.processes == [("main", "a", "b"), ("the working tree", "a", "b")]


def test_only_the_suspect_gets_more_processes_and_the_kept_runs_agree(project, tmp_path):
    project.timed(a=100, b=50)
    project.write({"a.json": "103", "c.json": "9"})
    report = reported("ab", "--base", "main", "--keep", tmp_path / "runs")
    assert (report["exit_status"], verdicts(report)) == (
        1,
        {"a": "slower", "b": "same", "c": "new"},
    )
    assert project.processes[2:] == [("main", "a"), ("the working tree", "a")] * 2
    assert (
        reported("compare", tmp_path / "runs/old", tmp_path / "runs/new")["cases"]
        == report["cases"]
    )
    again = perfsuite("ab", "--base", "main", "--keep", tmp_path / "runs")
    assert (again.exit_code, "already holds runs" in again.stderr) == (2, True)
    assert perfsuite("ab", "--base=main", "--perf-tolerance=4%").exit_code == 0


@pytest.mark.parametrize("unlucky", [{0}, {0, 1}, {0, 1, 3}])
def test_a_slowdown_in_only_some_processes_is_no_regression(project, unlucky):
    project.timed(a=100)
    project.luck = lambda side, _: 1.2 if side.name != "main" and len(side.runs) in unlucky else 1
    report = reported("ab", "--base", "main")
    assert (report["exit_status"], verdicts(report)) == (3, {"a": "inconclusive"})


def test_the_luck_of_processes_raises_no_alarm(project):
    project.timed(**{f"t{number}": 100 for number in range(200)})
    draw = random.Random(0)
    project.luck = lambda *_: draw.lognormvariate(0, 0.01)  # five times the noise within one
    assert "slower" not in verdicts(reported("ab", "--base", "main")).values()


@pytest.mark.parametrize(("old", "new", "status"), [(100, None, 1), (None, 100, 3)])
def test_a_test_that_breaks_on_one_side_is_no_pass(project, old, new, status):
    project.timed(a=old, b=50)
    project.write({"a.json": json.dumps(new)})
    done = perfsuite("ab", "--base", "main")
    assert (done.exit_code, "It broke" in done.stdout) == (status, True)


@pytest.mark.parametrize(
    ("change", "status"),
    [
        ({"gemm.json": None}, 0),
        ({"gemm.json": None, "gemm_2.json": "100"}, 0),
        ({"gemm.json": None, "gemm_2.json": "100", "added.json": "900"}, 0),
        ({"gemm.json": None, "gemm_2.json": "110"}, 3),
        ({"gemm.json": None, "gemm_2.json": "110", "slow.json": None, "slow_2.json": "500"}, 3),
    ],
)
def test_a_rename_hides_no_slowdown(project, change, status):
    good = project.timed(gemm=100, slow=500, other=50)
    project.commit(change)
    for command in (("ab", "--base", good), ("bisect", good, "main")):
        done = perfsuite(*command)
        said = "m::gemm_2 may have replaced m::gemm of" in done.stdout
        assert (done.exit_code, said) == (status, status == 3)


def test_what_the_base_never_reached_is_not_new(project, monkeypatch):
    def process(side, tests, **_):
        run = project.process(side, tests)
        return replace(run, cases=run.cases[:1], interrupted=True) if side.name == "main" else run

    monkeypatch.setattr(Variant, "_process", process)
    project.timed(a=100, b=100)
    project.write({"b.json": "200"})
    assert perfsuite("ab", "--base", "main").exit_code == 3


@pytest.mark.parametrize(
    ("lost_in", "time_us", "status"),
    [({0}, 100, 0), ({0}, 110, 1), ({2}, 110, 1), (range(5), 100, 3)],
)
def test_a_trace_that_the_base_lost_is_taken_again(project, monkeypatch, lost_in, time_us, status):
    def process(side, tests, **_):
        run = project.process(side, tests)
        if side.name != "main" or len(side.runs) not in lost_in:
            return run
        made = run.cases[0].record
        made = replace(made, method=replace(made.method, timer="events"), fallback="it was lost")
        return Run((decide(made, None, Policy()),))

    monkeypatch.setattr(Variant, "_process", process)
    project.timed(a=100)
    project.write({"a.json": str(time_us)})
    report = reported("ab", "--base=main")
    verdict = {0: "same", 1: "slower", 3: "inconclusive"}[status]
    assert (report["exit_status"], verdicts(report)) == (status, {"a": verdict})


def test_sides_that_do_not_differ_are_pointed_out(project):
    project.timed(a=100)
    assert reported("ab", "--base=HEAD")["warnings"] == [
        "The working tree has the same files as HEAD."
    ]
    (warning,) = reported("ab", "--base-python", sys.executable)["warnings"]
    assert warning.startswith("No version that is recorded differs")
    project.write({"notes": ""})
    assert reported("ab", "--base=HEAD")["warnings"] == []


@pytest.mark.parametrize(
    ("lacking", "options", "status"),
    [("both", [], 0), ("both", ["--perf-strict"], 3), ("main", [], 3)],
)
def test_a_missing_gpu_is_said(project, monkeypatch, lacking, options, status):
    def process(side, tests, **_):
        run = project.process(side, tests)
        if lacking in ("both", side.name):
            return replace(run, lacked_gpu=True)
        return replace(run, devices=(NO_GPU,))  # any device will do

    monkeypatch.setattr(Variant, "_process", process)
    project.timed(a=100)
    done = perfsuite("ab", "--base", "main", *options)
    assert (done.exit_code, "No GPU was found" in done.stdout) == (status, True)


@pytest.mark.parametrize("slow", [1, 11, 16])
def test_bisect_finds_one_of_sixteen(project, slow):
    project.timed(b=50)
    commits = project.history([100] * slow + [105] * (17 - slow))
    before = project.state()
    report = reported("bisect", commits[0], "main")
    assert (report["exit_status"], named(report)) == (1, ("commit", [commits[slow]]))
    assert report["cases"][0]["causes"] == ["registers 100 → 105"]
    assert len(project.processes) <= 12
    assert {tests for _, *tests in project.processes[2:] for tests in tests} == {"a"}
    assert project.state() == before


@pytest.mark.parametrize(
    ("times", "outcome", "suspects"),
    [
        ([100, 100, None, None, 100, 100, 110, 110], "commit", [6]),
        ([100, 100, None, None, 110, 110], "range", [2, 3, 4]),
        ([100, 100, 100, 100.9, 101.8, 102.7, 103.6, 104.5, 105.4], "creep", [1, 2, 3, 4, 5]),
        ([100, 120, 100], "not slower", []),
        ([100, 120, None], "undecided", []),
    ],
)
def test_bisect_says_no_more_than_it_knows(project, times, outcome, suspects):
    commits = project.history(times)
    report = reported("bisect", commits[0], "main")
    assert named(report) == (outcome, [commits[place] for place in suspects])
    assert report["exit_status"] == {"not slower": 0, "undecided": 3}.get(outcome, 1)
    text = perfsuite("bisect", commits[0], "main").stdout
    assert all(f"Commit {place}" in text for place in suspects)


def test_bisect_recovers_from_a_step_that_luck_misled(project):
    commits = project.history([100] * 7 + [110] * 2)
    project.luck = lambda side, _: 1.1 if side.name in commits[4] and not side.runs else 1
    assert named(reported("bisect", commits[0], "main")) == ("commit", [commits[7]])


def test_bisect_names_the_first_of_two_and_points_to_the_other(project):
    commits = project.history([100, 100, 105, 105, 150])
    text = perfsuite("bisect", commits[0], "main").stdout
    assert text.startswith(f"The first slow commit is {commits[2][:10]} Commit 2\n")
    assert f"perfsuite bisect {commits[2][:10]} {commits[4][:10]}" in text


@pytest.mark.parametrize("to_blame", ["branch", "merge"])
def test_a_branch_is_not_blamed_for_lacking_a_later_gain(project, to_blame):
    project.timed(a=200)
    project.git("checkout", "--quiet", "-b", "side")
    branch = [project.commit({"side": str(number)}) for number in range(2)]
    branch.append(project.timed(a=220 if to_blame == "branch" else 200))
    project.commit({"side": "last"})
    project.git("checkout", "--quiet", "main")
    good = project.timed(a=100)
    project.git("merge", "--quiet", "--no-commit", "--strategy-option=ours", "side")
    merge = project.timed(a=110)
    project.commit()
    report = reported("bisect", good, "main")
    assert named(report) == ("commit", [branch[2] if to_blame == "branch" else merge])
    assert [one["commit"] for one in report["merges"]] == [merge] * (to_blame == "branch")


def test_bisect_steps_over_a_commit_that_does_not_build(project):
    commits = [
        project.commit({"a.json": str(us), "build.sh": build})
        for us, build in [(100, ""), (100, ""), (110, "echo error: no; false"), (110, "")]
    ]
    report = reported("bisect", commits[0], "main", "--build", "sh build.sh")
    assert named(report) == ("range", commits[2:])
    assert "its build failed with “error: no”" in [step["reason"] for step in report["steps"]]


def test_work_that_goes_on_during_a_bisection_reaches_no_commit(project, monkeypatch):
    commits = project.history([100, 100, 100, 110, 110])
    project.write({"test_lent.py": "first"})
    seen = set()

    def process(side, tests, **_):
        project.write({"conftest.py": "", "test_lent.py": "edited"})
        seen.update((file.name, file.read_text()) for file in side.copy.glob("*.py"))
        return project.process(side, tests)

    monkeypatch.setattr(Variant, "_process", process)
    assert named(reported("bisect", commits[0], "main", "test_lent.py")) == ("commit", [commits[3]])
    assert seen == {("test_lent.py", "first")}


def test_a_working_directory_that_is_gone(project, monkeypatch):
    (folder := project.root / "gone").mkdir()
    monkeypatch.chdir(folder)
    folder.rmdir()
    done = perfsuite("ab", "--base=main")
    assert (done.exit_code, done.stderr) == (2, "Error: The working directory no longer exists.\n")


def test_a_failed_build_is_explained_in_its_own_words_and_not_in_pips(project):
    said = """
      error: subprocess-exited-with-error
      ╰─> [2 lines of output]
          running build_ext
          error: command 'nvcc' failed: No such file or directory
          [end of output]
      ERROR: Failed building wheel for tinyops
    """
    project.commit({"log": said})
    done = perfsuite("ab", "--base=main", "--build", "cat log; false")
    assert "failed with “error: command 'nvcc' failed: No such file" in done.stderr


def test_subjects_and_refs_stay_text(project):
    ref = "a$(touch${IFS}x);`b`"
    project.git("tag", ref, project.timed(a=100))
    project.timed("Clear\x1b[2J {it}", a=110)
    assert "Clear\\x1b[2J {it}" in perfsuite("bisect", ref, ":/Clear").stdout
    assert project.git("status", "--short") == ""


@given(st.lists(st.booleans(), max_size=40), st.data())
def test_the_search_ends_on_the_tightest_bounds(runs, data):
    runs = [True, *runs, True]
    slow = data.draw(st.integers(1, len(runs) - 1))
    marks = {0: "good", len(runs) - 1: "slow"}
    while (place := next_place(marks)) is not None:
        assert place not in marks
        marks[place] = ("slow" if place >= slow else "good") if runs[place] else "skipped"
    low, high = bounds(marks)
    assert low < slow <= high
    assert not any(runs[low + 1 : high])


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ("ab", "Give --base"),
        ("ab --base nowhere", "is named 'nowhere'"),
        ("ab --base=", "is named ''"),
        ("ab --base=--output=x", "is named '--output=x'"),
        ("ab --base=main:a.json", "is named 'main:a.json'"),
        ("ab --base=^main", "is named '^main'"),
        ("ab --base=main~1..main", "is named 'main~1..main'"),
        ("ab --base-python missing/python", "no Python interpreter at 'missing/python'"),
        ("ab --base-python true", "'true' is not a Python"),
        ("ab --base main --perf-update=all", "--perf-update has no use"),
        ("ab --base main -o .", "is a folder"),
        ("ab --base main --keep a.json", "is a file"),
        ("ab --base main --build false", "its build failed"),
        ("ab --base main --co", "the tests must run"),
        ("bisect -k a main~1 main", "GOOD and BAD before"),
        ("bisect main main", "the same commit"),
        ("bisect main main~1", "give GOOD first"),
        ("bisect side main", "not an ancestor"),
        ("bisect main~1 nowhere", "is named 'nowhere'"),
    ],
)
def test_bad_input_gets_one_sentence(project, arguments, said):
    project.timed(a=100)
    project.git("tag", "side", project.git("commit-tree", "-pHEAD", "-mSide", "HEAD^{tree}"))
    project.commit()
    done = perfsuite(*arguments.split())
    assert (done.exit_code, done.stdout, project.processes) == (2, "", [])
    assert said in done.stderr.partition("Error: ")[2]
    assert done.stderr.partition("Error: ")[2].count("\n") == 1
