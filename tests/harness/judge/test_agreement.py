"""Every command gives the same records the same verdict. The records are made up, by seed."""

import random
from datetime import UTC, datetime, timedelta

import pytest
from made_up import METHOD, record
from msgspec.structs import replace
from repositories import Repository, perfsuite, reported

from perfsuite.ab.variant import Variant
from perfsuite.hardware.roofline import Bound
from perfsuite.judge.gate import Policy, decide
from perfsuite.judge.timing import judge
from perfsuite.model.records import Facts, GpuState
from perfsuite.model.runs import Run
from perfsuite.store.baselines import BaselineFolder
from perfsuite.store.runs import read_run, write_run

CASES = 150


def processes(seed, count):
    """Return each side's records of one case."""
    draw = random.Random(seed)
    factor = draw.choice([0.5, 0.95, 1, 1, 1.015, 1.025, 1.035, 1.06, 1.3, 2])
    control = draw.choice(["compute", "memory", "CPU"])
    noise, luck = draw.choice([0.002, 0.002, 0.015]), draw.choice([1, 1, 1, 1.06])
    fields = {
        "test": f"t{seed}",
        "method": replace(METHOD, timer="host") if control == "CPU" else METHOD,
        "roofline": draw.choice([None, Bound(45, "hbm"), Bound(45, "compute")]),
    }

    def side(factor, machine, card, syncs, lucky):
        return [
            record(
                50 * factor * (luck if lucky and number % 2 else 1),
                seed=draw.random(),
                noise=noise,
                rounds=draw.choice([5, 10, 40]),
                card=card,
                state=GpuState(controls_us={control: 300 * machine}),
                facts=Facts(syncs=syncs),
                **fields,
            )
            for number in range(count)
        ]

    machine, syncs = draw.choice([1, 1, factor]), draw.choice([0, 0, 0, 0, 1])
    return side(1, 1, "a", 0, False), side(factor, machine, draw.choice("aab"), syncs, True)


def run_of(records, day=0, commit=None):
    started = (datetime(2030, 1, 1, tzinfo=UTC) + timedelta(day)).isoformat()
    cases = tuple(decide(one, None, Policy()) for one in records)
    return Run(cases, started=started, commit=commit)


def write_sides(folder, cases):
    for index, name in enumerate(("old", "new")):
        for number, records in enumerate(zip(*(case[index] for case in cases), strict=True)):
            run = run_of(records, 10 * index + number, str(index) * 40)
            write_run(folder / name / f"{number}.json", run)


def answers(report):
    return {
        row["id"]: (row["verdict"], row["reason_code"], row["ratio"]) for row in report["cases"]
    }


def expected(cases):
    judged = {new[-1].id: judge(old, new) for old, new in cases}
    assert len({one.code for one in judged.values()}) > 4  # or agreeing would prove little
    return {name: (one.verdict, one.code, pytest.approx(one.ratio)) for name, one in judged.items()}


def test_a_run_agrees_with_compare_on_runs_and_on_baselines(tmp_path):
    cases = [processes(seed, 1) for seed in range(CASES)]
    write_sides(tmp_path, cases)
    BaselineFolder(tmp_path / "baselines").record(read_run(tmp_path / "old/0.json").cases)
    baselines = BaselineFolder(tmp_path / "baselines").entries("gpu", "m")
    gated = tuple(decide(new, baselines[new.id], Policy()) for _, (new,) in cases)
    write_run(tmp_path / "run.json", Run(gated))
    assert answers(reported("report", tmp_path / "run.json")) == expected(cases)
    for old in ("old", "baselines"):
        assert answers(reported("compare", tmp_path / old, tmp_path / "new")) == expected(cases)


@pytest.mark.parametrize("count", [3, 5])
def test_compare_and_history_agree_on_repeated_runs(tmp_path, count):
    cases = [processes(seed, count) for seed in range(CASES)]
    write_sides(tmp_path, cases)
    wanted = expected(cases)
    assert answers(reported("compare", tmp_path / "old", tmp_path / "new")) == wanted

    def across_the_commits(row):
        """A history also holds the newest runs to earlier ones of their own commit."""
        return "same" if {one["kind"] for one in row["changes"]} == {"latest"} else row["verdict"]

    found = {row["id"]: across_the_commits(row) for row in reported("history", tmp_path)["cases"]}
    assert found == {name: verdict for name, (verdict, *_) in wanted.items()}


@pytest.fixture
def commits(tmp_path, monkeypatch):
    """Two commits, whose processes return `cases` in turn. `taken` gathers what they returned."""
    project = Repository(tmp_path / "project")
    monkeypatch.chdir(project.root)
    project.ends = [project.commit({"side": side}) for side in "01"]

    def process(variant, tests, **_):
        side = int((variant.copy / "side").read_text())
        records = []
        for case, taken in zip(project.cases, project.taken, strict=True):
            if tests is None or case[side][0].id in tests:
                taken[side].append(case[side][len(taken[side])])
                records.append(taken[side][-1])
        return run_of(records)

    def serve(seeds):
        project.cases = [processes(seed, 20) for seed in seeds]
        project.taken = [([], []) for _ in seeds]
        return project

    monkeypatch.setattr(Variant, "_process", process)
    return serve


def test_ab_agrees_with_the_judge_and_with_compare_on_what_it_measured(commits, tmp_path):
    project, kept = commits(range(CASES)), tmp_path / "kept"
    found = answers(reported("ab", "--base", project.ends[0], "--keep", kept))
    assert found == expected(project.taken)
    assert found == answers(reported("compare", kept / "old", kept / "new"))


def test_bisect_agrees_with_the_judge_on_what_it_measured(commits):
    project = commits(range(CASES))
    found, wanted = answers(reported("bisect", *project.ends)), expected(project.taken)
    assert found == {name: wanted[name] for name in found}
    assert found.keys() >= {name for name, (verdict, *_) in wanted.items() if verdict == "slower"}


@pytest.mark.parametrize(
    ("options", "recorded"),
    [((), False), (("--perf-update=new,faster",), False), (("--perf-update=slower",), True)],
)
def test_an_unproven_slowdown_is_recorded_only_when_asked_for(scratch, options, recorded):
    folder = BaselineFolder(scratch.root / "baselines")
    folder.record(run_of([record()]).cases)
    write_run(scratch.run_file, run_of([record(103, card="card-b")]))
    done = perfsuite("accept", scratch.run_file, *options)
    cards = BaselineFolder(folder.root).entries("gpu", "m")["m::test_it"].cards
    assert set(cards) == ({"card-a", "card-b"} if recorded else {"card-a"})
    assert (done.exit_code, "unproven" in done.output) == (0, True)
    compared = perfsuite("compare", folder.root, scratch.run_file, "--perf-strict")
    assert ("unproven: new GPU" in compared.output) != recorded


@pytest.mark.parametrize(("kinds", "dtype"), [("new,faster", "float32"), ("slower", "bfloat16")])
def test_a_coarser_output_is_recorded_only_as_a_loss(scratch, kinds, dtype):
    folder = BaselineFolder(scratch.root / "baselines")
    folder.record(run_of([record(facts=Facts(output_dtypes=("float32",)))]).cases)
    write_run(scratch.run_file, run_of([record(60, facts=Facts(output_dtypes=("bfloat16",)))]))
    done = perfsuite("accept", scratch.run_file, f"--perf-update={kinds}")
    assert "output dtype float32 → bfloat16" in done.output
    entry = BaselineFolder(folder.root).entries("gpu", "m")["m::test_it"]
    assert entry.facts.output_dtypes == (dtype,)
