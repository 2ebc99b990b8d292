"""What an earlier release stored opens whole, and still gates."""

import json
import shutil
from collections import Counter
from pathlib import Path

import pytest
from msgspec.structs import replace
from repositories import perfsuite, reported

from perfsuite.errors import FileError
from perfsuite.model.records import Record
from perfsuite.schema import Plain
from perfsuite.store.baseline_files import encode_cases
from perfsuite.store.baselines import BaselineFolder, format_of
from perfsuite.store.documents import Format
from perfsuite.store.runs import read_run, write_run

FORMAT_1 = Path(__file__).parents[2] / "data" / "format1"
RUN = FORMAT_1 / "runs" / "h100.json"


def values(node):
    if isinstance(node, dict | list):
        for child in node.values() if isinstance(node, dict) else node:
            yield from values(child)
    else:
        yield node


def assert_nothing_lost(old, new):
    """Compare values and not their places, which a migration may change."""
    old, new = json.loads(old), json.loads(new)
    assert (old.pop("version"), new.pop("version")) == (1, 2)
    assert not Counter(values(old)) - Counter(values(new))


def regressed(case):
    record = case.record
    if isinstance(record, Record):
        rounds = tuple(replace(one, time_us=one.time_us * 1.5) for one in record.rounds)
        # With no bound of its own, only a baseline can fail it.
        return replace(case, record=replace(record, rounds=rounds, min_share=None))
    kernels = tuple(replace(one, spill_bytes=512, stack_bytes=512) for one in record.kernels)
    return replace(case, record=replace(record, kernels=kernels))


@pytest.fixture
def project(scratch):
    shutil.copytree(FORMAT_1 / "baselines", scratch.root / "baselines")
    run = read_run(RUN)
    write_run(scratch.run_file, replace(run, cases=tuple(map(regressed, run.cases))))
    return scratch


@pytest.mark.parametrize(("name", "status"), [("h100", 0), ("regressed", 1), ("host", 1)])
def test_a_run_opens_whole_and_ends_as_it_did(tmp_path, name, status):
    old, new = FORMAT_1 / "runs" / f"{name}.json", tmp_path / "run.json"
    write_run(new, read_run(old))
    assert_nothing_lost(old.read_bytes(), new.read_bytes())
    assert read_run(new) == read_run(old)
    assert reported("report", old)["exit_status"] == status


def test_causes_problems_and_searches_are_still_shown():
    shown = perfsuite("report", FORMAT_1 / "runs").output
    for words in ("BLOCK 1024 → 256", "test_raises failed", "not here", "from 2048 to 2056"):
        assert words in shown
    assert "test_search failed" not in shown  # its search has said why


@pytest.mark.parametrize(
    ("errors", "kind"),
    [
        (["Cannot write baselines in b: permission denied."], "writing"),
        (["pytest stopped with a usage error."], "pytest"),
        (["Cannot write baselines in b: permission denied.", "Cannot collect it."], "input"),
    ],
)
def test_an_old_runs_errors_keep_their_meaning(scratch, errors, kind):
    failed = {"test": "m::t", "outcome": "failed", "reason": errors[0]}
    old = json.loads(RUN.read_bytes()) | {"errors": errors, "mishaps": [failed]}
    scratch.run_file.write_text(json.dumps(old))
    assert read_run(scratch.run_file).error_kind == kind
    assert perfsuite("report", scratch.run_file).output.count(errors[0]) == 1
    assert (perfsuite("accept", scratch.run_file).exit_code == 2) == (kind != "writing")


@pytest.mark.parametrize("device", ["h100-80gb-hbm3", "sm_90"])
def test_baselines_open_whole(device):
    folder = BaselineFolder(FORMAT_1 / "baselines")
    entries = dict(folder.entries(device, "test_hierarchy"))
    old = folder.path(device, "test_hierarchy").read_bytes()
    assert_nothing_lost(old, encode_cases(entries, format_of(device)))


@pytest.mark.parametrize("old", [FORMAT_1 / "baselines", RUN], ids=["baselines", "run"])
def test_a_planted_slowdown_fails_a_comparison(project, old):
    for new, status, verdict in ((RUN, 0, "same"), (project.run_file, 1, "slower")):
        report = reported("compare", old, new)
        assert report["exit_status"] == status
        assert [case["verdict"] for case in report["cases"]] == [verdict] * 3


def test_a_planted_slowdown_fails_the_gate_and_rewrites_nothing(project):
    before = project.baselines()
    done = perfsuite("accept", project.run_file, "--perf-update=new")
    assert (done.exit_code, "0 recorded, 3 refused" in done.output) == (1, True)
    assert project.baselines() == before


def test_an_update_keeps_every_gpu_of_the_other_cases(project):
    def entries():
        return BaselineFolder(project.root / "baselines").entries(
            "h100-80gb-hbm3", "test_hierarchy"
        )

    before, run = entries(), read_run(project.run_file)
    write_run(project.run_file, replace(run, cases=run.cases[:1]))
    assert perfsuite("accept", project.run_file).exit_code == 0
    accepted, other = entries()
    assert (len(entries()[accepted].cards), len(entries()[other].cards)) == (1, 5)
    assert entries()[other] == before[other]


@pytest.mark.parametrize("name", ["runs/h100.json", "baselines/sm_90/test_hierarchy.json"])
def test_a_newer_version_is_refused(tmp_path, name):
    path = tmp_path / name
    path.parent.mkdir(parents=True)
    path.write_text(json.dumps(json.loads((FORMAT_1 / name).read_bytes()) | {"version": 3, "x": 1}))
    done = perfsuite("compare", path, path)
    assert done.exit_code == 2
    assert "version is 3 and this perfsuite reads up to 2, so upgrade perfsuite" in done.output


class Timed(Plain, frozen=True):
    time_us: float


def test_migrations_run_in_order_from_the_files_version():
    def to_ms(content):
        content["time_ms"] = content.pop("time_s") * 1000

    def to_us(content):
        content["time_us"] = content.pop("time_ms") * 1000

    def decode(**fields):
        form = Format("timed", 3, {1: [to_ms], 2: [to_us]})
        return form.decode({"format": "timed", **fields}, Timed, Path("it.json"))

    expected = Timed(2e6)
    assert decode(version=1, time_s=2) == decode(version=2, time_ms=2000) == expected
    assert decode(version=3, time_us=2e6) == expected
    with pytest.raises(FileError, match=r"it\.json: it is not a valid file of format version 1"):
        decode(version=1)
