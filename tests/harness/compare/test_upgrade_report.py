"""What a comparison says of an upgrade: what differs, the means, shared causes and lost cases."""

import dataclasses
import json
import os
import re
import subprocess
import sys

import pytest
from made_up import record
from msgspec.structs import replace

from perfsuite.compare.comparison import compare
from perfsuite.compare.sides import side_of_runs
from perfsuite.judge.gate import Policy, decide
from perfsuite.model.reasons import Cause
from perfsuite.model.runs import Run
from perfsuite.model.verdicts import Case, Judgement
from perfsuite.report.formats import render_comparison
from perfsuite.report.groups import regression_groups
from perfsuite.store.runs import read_run


def compared(old, new):
    return compare(side_of_runs([old]), side_of_runs([new]), Policy())


def run(times_us, cublas="13.1", commit=None, **fields):
    records = (
        record(time_us, module=name[0], name=name, versions={"cublas": cublas}, noise=0, **fields)
        for name, time_us in times_us.items()
    )
    return Run(tuple(decide(one, None, Policy()) for one in records), commit=commit)


def written(found, form):
    report = render_comparison(found, form)
    return report if isinstance(report, str) else "\n".join(line.text for line in report)


UPGRADE = compared(
    run({"a1": 100, "a2": 1000, "b1": 10, "b2": 10}, commit="1" * 40),
    run({"a1": 200, "a2": 500, "b1": 40, "b2": 10, "b3": 99}, cublas="13.2", commit="2" * 40),
)


@pytest.mark.parametrize("form", ["text", "markdown", "html"])
def test_it_opens_with_what_differs_and_the_means_and_then_groups_regressions(form):
    text = written(UPGRADE, form).rpartition("</style>")[2]
    text = re.sub(r'(?s)<ul id="worst">.*?</ul>|</main>.*', "", text)  # what a page repeats
    parts = ("NEW is commit 2222", "13.2", "+100.0%", "cause: only the versions differ", "b1")
    places = [text.index(part) for part in parts[:-1]] + [text.rindex(parts[-1])]
    assert places == sorted(places)


def test_the_json_has_the_means_and_the_groups():
    found = json.loads(written(UPGRADE, "json"))
    assert (found["format"], found["version"]) == ("perfsuite-comparison", 1)
    means = {mean["module"]: (mean["cases"], mean["ratio"]) for mean in found["modules"]}
    assert means == {"a": (2, pytest.approx(1)), "b": (2, pytest.approx(2))}
    (group,) = found["shared_causes"]
    assert [case["id"] for case in group["cases"]] == ["b::test_it::b1", "a::test_it::a1"]


def test_a_disturbed_case_is_in_no_mean():
    found = compared(run({"a": 100}), run({"a": 300}, disturbance="busy"))
    assert json.loads(written(found, "json"))["modules"] == []


def slower(cause, **fields):
    causes = (cause,) if cause.kind == "nothing" else (cause, Cause("version", "1", "2", "torch"))
    judgement = Judgement("slower", ratio=1.1, causes=causes, accepted_by="slower")
    return Case(record(), replace(judgement, **fields), "failed")


@pytest.mark.parametrize(
    ("first", "second", "shared"),
    [
        (Cause("launches", 1, 2), Cause("launches", 1, 2), "launches 1 → 2"),
        (Cause("spills", 0, 64), Cause("spills", 0, 12288, kernel="k"), "spills 0 B → …"),
        (Cause("shared_memory", 1, 2), Cause("shared_memory", 3, 4), "shared memory … → …"),
        (Cause("kernel", "gemm_a", "gemm_b"), Cause("kernel", "gemm_c", "gemm_d"), "kernel … → …"),
        (Cause("lost_family", 8, 0, "wgmma"), Cause("lost_family", 8, 0, "tma"), None),
        (Cause("nothing"), Cause("nothing"), None),
        (Cause("setting", "128", "64", "BLOCK_M"), Cause("setting", "128", "64", "BLOCK_N"), None),
    ],
)
def test_regressions_group_by_their_leading_cause_whatever_its_figures(first, second, shared):
    (group,) = regression_groups([slower(first), slower(second)])
    assert (group.cause, len(group.cases)) == (shared, 2)
    assert ("torch 1 → 2" in group.common_causes) == bool(shared)


def test_a_missed_bound_is_not_blamed_on_what_changed():
    missed = slower(Cause("launches", 2, 1), ratio=1.0, accepted_by=None)
    assert [group.cause for group in regression_groups([missed, missed])] == [None]


@pytest.mark.parametrize("form", ["text", "markdown", "html"])
def test_a_commands_names_and_doubts_are_shown(form):
    same = compared(run({"a": 100}), run({"a": 100}))
    found = dataclasses.replace(same, names=("v1", "the tree"), doubts=("Nothing was rebuilt.",))
    assert (same.exit_status, found.exit_status) == (0, 3)
    for said in ("OLD is v1, and NEW is the tree.", "Nothing was rebuilt."):
        assert said in written(found, form)


@pytest.mark.parametrize("skipping", ["gpu/test_it", "gpu/conftest"])
def test_a_module_or_folder_that_now_skips_itself_loses_its_cases(simulated, skipping):
    test = "def test_it(perf): perf.measure(time.sleep, 0.002, timer='host')"
    for module in ("test_kept", "gpu/test_it"):
        simulated.write(test, module)
    simulated.run()
    old = read_run(simulated.run_file)
    simulated.write("pytest.importorskip('gone_in_the_upgrade')", skipping)
    simulated.run()
    found = compared(old, read_run(simulated.run_file))
    assert ([key.id for key in found.lost], found.exit_status) == (["gpu/test_it::test_it"], 1)
    assert "gone_in_the_upgrade" in written(found, "markdown")


def test_modules_that_one_helper_skips_all_come_back_from_a_worker(scratch):
    scratch.write("def need(): pytest.skip('gone', allow_module_level=True)", "helper")
    for module in ("test_a", "test_b"):
        scratch.write("import helper; helper.need()", module)
    scratch.pytester.run(sys.executable, "-m", "perfsuite", "run", ".", "--perf-json=run.json")
    problems = read_run(scratch.root / "run.json").problems
    assert [problem.test for problem in problems] == ["test_a", "test_b"]


def test_a_teardown_that_names_its_test_is_not_taken_for_a_verdict(simulated):
    source = """
        @pytest.fixture
        def leak():
            yield
            {}

        def test_it(perf, leak):
            perf.measure(lambda: time.sleep({}), timer="host")
    """
    simulated.write(source.format("pass", 0.002))
    simulated.run("--perf-update=new")
    for teardown, status in (("pass", 0), ("pytest.fail('test_it::test_it leaked')", 1)):
        simulated.write(source.format(teardown, 0.004))
        simulated.run()
        slow = read_run(simulated.run_file)
        assert [problem.by_verdict for problem in slow.problems] == [not status]
        found = compared(slow, slow)
        assert (found.exit_status, "leaked" in written(found, "text")) == (status, bool(status))


def test_the_library_that_is_loaded_is_recorded_and_not_the_package(tmp_path):
    def build(path, source, *flags):
        path.parent.mkdir(exist_ok=True)
        command = ["cc", "-shared", "-fPIC", "-xc", "-", "-xnone", "-o", path, *flags]
        subprocess.run(command, input=source, text=True, check=True)

    cublas = "int cublasGetProperty(int kind, int *out) { *out = %d + kind; return 0; }"
    for folder, major in (("wheel", 13), ("rebuilt", 13), ("newer", 20)):
        build(tmp_path / folder / "libcublas.so", cublas % major, "-Wl,-soname,libcublas.so")
    linking = (
        f"-Wl,-soname,libtorch_cuda.so,--no-as-needed,--enable-new-dtags,-rpath,{tmp_path}/wheel"
    )
    build(tmp_path / "libtorch_cuda.so", "", linking, tmp_path / "wheel/libcublas.so")
    (package := tmp_path / "nvidia_cublas-13.14.15.7.dist-info").mkdir()
    (package / "METADATA").write_text("Name: nvidia-cublas\nVersion: 13.14.15.7\n")
    (package / "RECORD").write_text("wheel/libcublas.so,,\n")

    def loaded(first="ctypes.CDLL('./libtorch_cuda.so')", **variables):
        script = (
            f"import ctypes, perfsuite.timing.libraries as l; {first}; print(l.loaded_versions())"
        )
        environment = os.environ | {name: str(tmp_path / to) for name, to in variables.items()}
        command = [sys.executable, "-c", script]
        return subprocess.check_output(command, cwd=tmp_path, env=environment, text=True).strip()

    assert loaded(first="pass") == "{}"
    assert loaded() == "{'cublas': '13.14.15.7'}"
    assert loaded(LD_LIBRARY_PATH="rebuilt") == "{'cublas': '13.14.15'}"
    assert loaded(LD_PRELOAD="newer/libcublas.so") == "{'cublas': '20.21.22'}"
