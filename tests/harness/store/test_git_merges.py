"""Baselines that two branches changed, joined by real git."""

import itertools
import json
import subprocess

import pytest
from made_up import baseline, code, record
from msgspec.structs import replace
from repositories import Repository, perfsuite

from perfsuite.errors import FileError
from perfsuite.judge.gate import Policy, decide
from perfsuite.model.records import CodeRecord, GpuState
from perfsuite.store.baseline_files import encode_cases
from perfsuite.store.baselines import BaselineFolder, Place
from perfsuite.store.formats import TIMINGS
from perfsuite.store.sides import read_side

A, B, C, D = (digit * 12 for digit in "abcd")
EVERYTHING = Policy(update=frozenset({"new", "faster", "slower"}))


class Project(Repository):
    """A repository, and one way of joining two branches of it."""

    def __init__(self, root, how, backwards):
        super().__init__(root)
        self.how, self.backwards, self.seeds = how, backwards, itertools.count()
        self.folder = root / "baselines"
        self.file = self.folder / "gpu" / "m.json"
        self.commit({"pytest.ini": "[pytest]", ".gitignore": ".perfsuite.lock"})

    def entry(self, test="test_it", device="gpu"):
        return BaselineFolder(self.folder).entries(device, "m").get(f"m::{test}")

    def times(self, test="test_it"):
        cards = self.entry(test).cards
        return {card: round(seen.rounds_us[0] / 10) * 10 for card, seen in cards.items()}

    def verdict(self, time_us, card):
        return decide(record(time_us, card=card), self.entry(), Policy()).judgement.verdict

    def update(self, time_us, card, test="test_it", **fields):
        measured = record(time_us, card=card, test=test, seed=next(self.seeds), **fields)
        case = decide(measured, self.entry(test), EVERYTHING)
        assert case.recorded
        BaselineFolder(self.folder).record([case])

    def compile(self, compiler, **fields):
        subject = {"module": "m", "test": "test_it", "name": None, "device": "sm_90", "inputs": ""}
        compiled = CodeRecord(**subject, compiler=compiler, kernels=(code(**fields),))
        BaselineFolder(self.folder).record([decide(compiled, None, Policy())])

    def to_format_1(self):
        """Store the timings as format 1 did: all GPUs in one file, and none marked."""
        entries = dict(BaselineFolder(self.folder).entries("gpu", "m"))
        for path in self.folder.glob("gpu/m.gpus/*"):
            path.unlink()
        self.file.write_text(encode_cases(entries, TIMINGS._replace(version=1)))

    def join(self, one, other):
        """Make each change on a branch, join the two, and tell whether git found a conflict."""
        start = self.commit()
        for branch, change in (("one", one), ("other", other)):
            self.git("checkout", "--quiet", "-b", branch, start)
            change()
            self.commit(subject=branch)
        here, there = ("other", "one") if self.backwards else ("one", "other")
        self.git("checkout", "--quiet", here)
        try:
            self.git(self.how, there)
        except subprocess.CalledProcessError:
            assert self.git("ls-files", "--unmerged")
            return True
        return False

    def resolve(self):
        done = perfsuite("resolve")
        assert done.exit_code == 0, done.output
        self.git("-c", "core.editor=true", self.how, "--continue")
        assert not self.git("status", "--porcelain")
        return done.output


@pytest.fixture(params=itertools.product(["merge", "rebase"], [False, True]), ids=str)
def project(request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("GIT_EDITOR", raising=False)
    return Project(tmp_path, *request.param)


@pytest.fixture(params=[1, 2], ids="format {}".format)
def recorded(request, project):
    project.update(300, B)
    project.update(500, B, "test_other")
    if request.param == 1:
        project.to_format_1()
    return project


one_way = pytest.mark.parametrize("project", [("merge", False)], indirect=True, ids=["merge"])


@pytest.mark.parametrize("accepted_on", [B, D])
def test_a_gpu_from_before_an_accepted_gain_does_not_count(recorded, accepted_on):
    assert not recorded.join(
        lambda: recorded.update(100, accepted_on),
        lambda: (recorded.update(300, C), recorded.update(500, C, "test_other")),
    )
    assert recorded.times() == {accepted_on: 100}
    assert recorded.times("test_other") == {B: 500, C: 500}
    assert {recorded.verdict(300, card) for card in (A, B, C, D)} == {"slower"}
    side = read_side(recorded.folder).cases
    assert [len(side["gpu", f"m::{test}"]) for test in ("test_it", "test_other")] == [1, 2]
    recorded.update(100, C)
    assert recorded.times() == {accepted_on: 100, C: 100}


def test_two_branches_that_each_add_a_gpu_do_not_conflict(recorded):
    assert not recorded.join(lambda: recorded.update(300, C), lambda: recorded.update(300, D))
    assert recorded.times() == {B: 300, C: 300, D: 300}


def test_changes_accepted_for_different_cases_do_not_conflict(recorded):
    assert not recorded.join(
        lambda: recorded.update(100, B), lambda: recorded.update(900, C, "test_other")
    )
    assert (recorded.times(), recorded.times("test_other")) == ({B: 100}, {C: 900})


@pytest.mark.parametrize("card", [B, C])
def test_of_two_accepted_changes_the_faster_stays(recorded, card):
    assert recorded.join(
        lambda: (recorded.update(200, B), recorded.update(200, D)),
        lambda: (recorded.update(100, card), recorded.update(900, B, "test_other")),
    )
    said = recorded.resolve()
    assert "m::test_it: each branch recorded another time" in said
    assert "test_other" not in said
    assert (recorded.times(), recorded.times("test_other")) == ({card: 100}, {B: 900})


@pytest.mark.parametrize("added", [A, C])
def test_a_branch_still_in_format_1_adds_a_gpu_beside_an_accepted_gain(project, added):
    project.update(300, B)
    project.to_format_1()
    gain, addition = lambda: project.update(100, B), lambda: project.update(300, added)
    if project.join(gain, lambda: (addition(), project.to_format_1())):
        project.resolve()
    assert project.times() == {B: 100}


def test_a_branch_still_in_format_1_accepts_a_gain_beside_an_added_gpu(project):
    project.update(300, B)
    project.to_format_1()
    assert not project.join(
        lambda: (project.update(100, B), project.to_format_1()), lambda: project.update(300, C)
    )
    assert project.times() == {B: 100}


@pytest.mark.parametrize("time_us", [33, 60, 80])
def test_a_gain_and_a_gpu_that_were_merged_in_format_1(tmp_path, time_us):
    project = Project(tmp_path, "merge", backwards=False)
    gained, stale = baseline(time_us, card=A), baseline(100, card=B)
    merged = {"m::test_it": replace(gained, cards=gained.cards | stale.cards)}
    project.write({project.file: encode_cases(merged, TIMINGS._replace(version=1))})
    assert [project.verdict(100, card) for card in (A, B, C)] == ["slower"] * 3
    assert [project.verdict(time_us, card) for card in (A, B, C)] == ["same"] * 3
    project.update(time_us, B)
    assert project.times() == dict.fromkeys((A, B), round(time_us, -1))


@pytest.mark.parametrize(
    "other",
    [
        {"time_us": 112},
        {"time_us": 125, "noise": 0.15},
        {"time_us": 130, "state": GpuState()},
        {"time_us": 130, "state": GpuState(controls_us={"memory": 390})},
    ],
)
def test_format_1_keeps_gpus_that_may_have_run_the_same_code(tmp_path, other):
    project = Project(tmp_path, "merge", backwards=False)
    usual = {"state": GpuState(controls_us={"memory": 300})}
    first, second = baseline(card=A, **usual), baseline(card=B, **usual | other)
    both = {"m::test_it": replace(first, cards=first.cards | second.cards)}
    project.write({project.file: encode_cases(both, TIMINGS._replace(version=1))})
    assert project.entry() == both["m::test_it"]


def test_two_branches_in_format_1_add_a_gpu_at_one_place(project):
    project.update(300, B)
    project.to_format_1()
    assert project.join(
        lambda: (project.update(300, C), project.to_format_1()),
        lambda: (project.update(300, D), project.to_format_1()),
    )
    project.resolve()
    assert project.times() == {B: 300, C: 300, D: 300}


def test_two_branches_create_the_same_file(project):
    def one():
        for test, time_us, card in (("test_it", 300, A), ("test_it", 300, B), ("test_x", 100, A)):
            project.update(time_us, card, test)

    def other():
        for test, card in (("test_it", C), ("test_it", D), ("test_x", C), ("test_y", C)):
            project.update(300, card, test)

    assert project.join(one, other)
    assert "m::test_x: " in project.resolve()
    assert project.times() == {A: 300, B: 300, C: 300, D: 300}
    assert (project.times("test_x"), project.times("test_y")) == ({A: 100}, {C: 300})


def test_both_add_the_same_gpu_and_one_accepts_a_gain_first(recorded):
    assert recorded.join(
        lambda: (recorded.update(100, B), recorded.update(100, C)),
        lambda: (recorded.update(300, C), recorded.update(500, C, "test_other")),
    )
    recorded.resolve()
    assert recorded.times() == {B: 100, C: 100}
    assert recorded.times("test_other") == {B: 500, C: 500}


def test_a_file_that_one_branch_emptied_and_the_other_added_to(project):
    project.update(300, B)
    remove = BaselineFolder(project.folder).remove
    assert project.join(
        lambda: remove([Place("gpu", "m", "m::test_it")]), lambda: project.update(70, B, "test_new")
    )
    project.resolve()
    assert (project.entry(), project.times("test_new")) == (None, {B: 70})


def test_changed_inputs_outweigh_a_change_under_the_old_ones(project):
    project.update(300, B)
    assert project.join(
        lambda: project.update(100, B), lambda: project.update(900, B, inputs="float32[64]")
    )
    assert "other inputs" in project.resolve()
    assert (project.entry().inputs, project.times()) == ("float32[64]", {B: 900})


def test_compiled_code_keeps_every_compiler_and_the_better_code(project):
    project.compile("triton 3.6", spill_bytes=64)
    assert project.join(
        lambda: (project.compile("triton 3.7"), project.compile("triton 3.6", spill_bytes=512)),
        lambda: (project.compile("triton 3.9"), project.compile("triton 3.6")),
    )
    assert "the better was kept" in project.resolve()
    expected = {f"triton 3.{minor}": (code(),) for minor in (6, 7, 9)}
    assert project.entry(device="sm_90").compilers == expected


@one_way
def test_a_conflict_names_the_command_and_is_not_overwritten(project):
    assert project.join(lambda: project.update(300, A), lambda: project.update(300, B))
    before = project.file.read_bytes()
    with pytest.raises(FileError, match="`perfsuite resolve`"):
        BaselineFolder(project.folder).record([decide(record(), None, Policy())])
    for command in (["prune"], ["compare", "baselines", "baselines"]):
        done = perfsuite(*command)
        assert (done.exit_code, "`perfsuite resolve`" in done.output) == (2, True)
    assert project.file.read_bytes() == before


@one_way
@pytest.mark.parametrize("style", ["merge", "diff3"])
@pytest.mark.parametrize("newline", [b"\n", b"\r\n"])
def test_markers_that_were_committed_are_resolved_too(project, style, newline):
    project.git("config", "merge.conflictStyle", style)
    assert project.join(lambda: project.update(300, A), lambda: project.update(300, B))
    project.file.write_bytes(project.file.read_bytes().replace(b"\n", newline))
    project.commit()
    assert perfsuite("resolve").exit_code == 0
    assert project.times() == {A: 300, B: 300}
    assert "No file in" in perfsuite("resolve").output


@one_way
def test_a_file_that_git_takes_for_binary_is_merged(project):
    def add(card):
        project.update(300, card)
        project.file.write_bytes(project.file.read_text().encode("utf-16"))

    assert project.join(lambda: add(A), lambda: add(B))
    project.resolve()
    assert project.times() == {A: 300, B: 300}


@one_way
def test_a_resolution_by_hand_stands(project):
    assert project.join(lambda: project.update(300, A), lambda: project.update(300, B))
    project.file.unlink()
    project.update(700, C)
    project.resolve()
    assert project.times() == {C: 700}


@one_way
def test_a_side_that_cannot_be_read_changes_nothing(project):
    def from_a_later_release():
        project.update(300, B)
        project.file.write_text(json.dumps(json.loads(project.file.read_text()) | {"version": 99}))

    assert project.join(
        lambda: (project.update(300, A), project.compile("triton 3.6")),
        lambda: (from_a_later_release(), project.compile("triton 3.7")),
    )
    before = {path: path.read_bytes() for path in project.folder.rglob("*.json")}
    done = perfsuite("resolve")
    assert (done.exit_code, "upgrade perfsuite" in done.output) == (2, True)
    assert {path: path.read_bytes() for path in before} == before


@one_way
def test_prune_removes_what_no_longer_counts(project):
    project.write({"m.py": "def test_it(): pass"})
    project.update(300, B)
    assert not project.join(lambda: project.update(100, B), lambda: project.update(300, C))
    assert "Would remove 1 observation" in perfsuite("prune", "--dry-run").output
    assert "Removed 1 observation" in perfsuite("prune").output
    assert list(project.file.parent.iterdir()) == [project.file]
