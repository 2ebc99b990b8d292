"""`perf.find_cliffs` in a user's project: outcomes, selection, reports and the printed case."""

import re
import subprocess
import sys
import textwrap
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt

from perfsuite.compare.merging import merge
from perfsuite.model.records import GpuState
from perfsuite.model.runs import ExitStatus, exit_status
from perfsuite.report.comment import markdown_report
from perfsuite.report.digest import digest_of_runs
from perfsuite.report.formats import run_page
from perfsuite.report.searches import search_result
from perfsuite.store.runs import read_run

PROJECT = """
import functools
from typing import NamedTuple

from hypothesis import assume, strategies as st

FEW = st.integers(250, 260).map(lambda count: 8 * count)

def kernel(n):
    time.sleep(0.03 if n > 2048 and not os.environ.get("MENDED") else 0.01)
    return n

def smooth(n):
    time.sleep(0.01)
    return n

def build(measure, n, fn=kernel):
    return measure(fn, n, expect=n, work=Work(flops=n), timer="host")

level = functools.partial(build, fn=smooth)
"""


def write(project, *lines, before="", mark=""):
    body = textwrap.indent("\n".join(map(textwrap.dedent, lines)), "    ")
    project.write(f"{PROJECT}\n{textwrap.dedent(before)}\n{mark}\ndef test_it(perf):\n{body}")


def only_search(project):
    (search,) = read_run(project.run_file).searches
    return search


def status(project):
    return exit_status(read_run(project.run_file))


def printed_case(result):
    text = result.stdout.str().partition("paste this into a test:\n")[2]
    return textwrap.dedent(re.match(r"( {8}.*\n)+", text)[0])


def test_a_find_fails_its_test_and_records_nothing(simulated):
    write(simulated, "perf.find_cliffs(FEW, build)")
    result = simulated.run("--perf-update=all", "--junitxml=junit.xml")
    result.assert_outcomes(failed=1)
    headline = "test_it::test_it found 1 cliff of 2.99× from 2048 to 2056"
    result.stdout.fnmatch_lines(["*= perfsuite =*", headline, "*", "    fast: * µs, * TFLOP/s"])
    result.stdout.no_fnmatch_line("*test_it failed*")
    assert headline in ElementTree.parse(simulated.root / "junit.xml").find(".//failure").text
    assert (simulated.cases, simulated.baselines()) == ({}, {})
    assert status(simulated) == ExitStatus.FAILED
    assert not (simulated.root / ".hypothesis" / "examples").exists()


def test_a_run_that_only_searched_passes_even_when_strict(simulated):
    write(simulated, "perf.find_cliffs(FEW, level)")
    result = simulated.run("--perf-strict", "-Werror")
    assert (result.ret, status(simulated)) == (pytest.ExitCode.OK, ExitStatus.OK)
    result.stdout.fnmatch_lines(["*found no cliff of 1.3× or more", "  Timed 11 shapes in*"])
    result.stdout.no_fnmatch_line("Nothing was timed*")
    digest = digest_of_runs(merge({"run": read_run(simulated.run_file)}))
    assert digest.headline == "Passed: no cliff in 1 search"


@pytest.mark.parametrize("why", ["short", "disturbed", "unsupported"])
def test_a_search_that_saw_too_little_does_not_pass(simulated, monkeypatch, why):
    builder = "lambda measure, n: assume(False)" if why == "unsupported" else "level"
    if why == "disturbed":
        state = GpuState(disturbance="another process is using the GPU")
        monkeypatch.setattr("perfsuite.timing.controls.read_state", lambda *_, **__: state)
    write(simulated, f"perf.find_cliffs(FEW, {builder}, seconds={0.3 if why == 'short' else 5})")
    result = simulated.run()
    result.assert_outcomes(skipped=1)
    result.stdout.fnmatch_lines(["test_it::test_it is inconclusive: *"])
    assert status(simulated) == ExitStatus.UNDECIDED
    simulated.run("--perf-strict").assert_outcomes(failed=1)


SHAPED = """
    class Shape(NamedTuple):
        n: int
        dtype: torch.dtype
        label: str

    SHAPES = st.builds(Shape, FEW, st.just(torch.half), st.just(LABEL))
"""
LABEL = "<b>``` @all \x1b[31m\n'\""


@pytest.mark.parametrize(
    "call",
    [
        "perf.find_cliffs(FEW, build)",
        "perf.find_cliffs(\n    build=functools.partial(build, fn=kernel),\n    shapes=FEW,\n)",
        "perf.find_cliffs(SHAPES, lambda measure, shape: build(measure, shape.n))",
        "perf.find_cliffs(*(FEW, build), reference=smooth)",
    ],
    ids=["function", "partial", "lambda", "starred"],
)
def test_the_printed_case_fails_until_the_cliff_is_mended(simulated, monkeypatch, call):
    before = f"    LABEL = {LABEL!r}\n{SHAPED}"
    write(simulated, call, before=before)
    write(simulated, printed_case(simulated.run()), before=before)
    simulated.run().assert_outcomes(failed=1)
    assert simulated.verdicts == {"test_it::beside 2056": "new", "test_it::at 2056": "slower"}
    monkeypatch.setenv("MENDED", "1")
    simulated.run().assert_outcomes(passed=1)


def test_the_reports_show_a_find_and_keep_the_users_text_as_text(simulated):
    call = "perf.find_cliffs(SHAPES, lambda measure, shape: build(measure, shape.n))"
    write(simulated, call, before=f"    LABEL = {LABEL!r}\n{SHAPED}")
    assert "\x1b" not in simulated.run().stdout.str()
    run = read_run(simulated.run_file)
    (cliff,) = only_search(simulated).cliffs
    markdown = markdown_report(digest_of_runs(merge({"run": run})))
    assert markdown.startswith("## Failed: 1 cliff\n")
    blocks = [token.content for token in MarkdownIt().parse(markdown) if token.type == "fence"]
    assert blocks == ["\n".join(cliff.case) + "\n"]
    assert "<b>" not in MarkdownIt().render(markdown)
    page = run_page(run)
    assert "<b>`" not in page
    assert "&lt;b&gt;```" in page
    assert f"\n{cliff.case[-1]}\n</code>" in page


def test_xfail_waives_a_cliff_and_it_is_still_shown(simulated):
    write(simulated, "perf.find_cliffs(FEW, build)", mark="@pytest.mark.xfail")
    simulated.run().stdout.fnmatch_lines(["*from 2048 to 2056 (waived)"])
    assert status(simulated) == ExitStatus.OK


def test_a_cliff_that_the_reference_shares_is_none(simulated):
    bare = 'lambda measure, n: measure(kernel, n, timer="host")'
    write(simulated, f"perf.find_cliffs(FEW, {bare}, reference=kernel)")
    result = simulated.run()
    result.assert_outcomes(passed=1)
    result.stdout.fnmatch_lines(["*from 1.00× to 1.00× the reference's time*"])


def test_a_wrong_output_stops_the_search_with_a_case_that_shows_it(simulated):
    wrong = "wrong = functools.partial(build, fn=lambda n: smooth(n) + (n == 2024))"
    write(simulated, "perf.find_cliffs(FEW, wrong)", before=wrong)
    result = simulated.run()
    result.assert_outcomes(failed=1)
    said = search_result(only_search(simulated))
    assert said == "is invalid at 2024: output is 2025, not 2024"
    write(simulated, printed_case(result), before=wrong)
    simulated.run()
    assert simulated.verdicts == {"test_it": "invalid"}


def test_unsupported_and_oversized_shapes_are_left_out_and_counted(simulated):
    picky = """
        def picky(measure, n):
            assume(n != 2008)
            if n > 2064:
                raise torch.OutOfMemoryError("CUDA out of memory.")
            return level(measure, n)
    """
    write(simulated, "perf.find_cliffs(FEW, picky)", before=picky)
    result = simulated.run("-Werror")
    result.assert_outcomes(passed=1)
    result.stdout.fnmatch_lines(["  Timed 8 shapes*Left out: 2 out of memory, 1 unsupported."])


@pytest.mark.parametrize("stop", ["raise KeyError(n)", "pytest.skip()"])
def test_a_builder_that_raises_names_its_shape_and_loses_no_find(simulated, stop):
    tiring = f"""
        built = []

        def tiring(measure, n):
            built.append(n)
            if len(built) > 60:
                {stop}
            return build(measure, n)
    """
    write(simulated, "perf.find_cliffs(st.integers(1024, 4096), tiring, seconds=99)", before=tiring)
    result = simulated.run()
    result.assert_outcomes(failed=1)
    assert only_search(simulated).cliffs[0].slow.shape == "2049"
    if "KeyError" in stop:
        result.stdout.fnmatch_lines(["E * KeyError: *", "E * The search was at the shape *."])
        result.stdout.no_fnmatch_line("*hypothesis/core.py*")


def test_each_shapes_tensors_are_freed_before_the_next_is_built(simulated):
    holding = """
        import weakref
        alive = weakref.WeakSet()

        def holding(measure, n):
            assert not alive
            x = torch.ones(n)
            alive.add(x)
            fn = lambda x: (time.sleep(0.01), -x)[1]
            return measure(fn, x, expect=-x, work=Work(bytes=x.nbytes), timer="host")
    """
    write(simulated, "perf.find_cliffs(FEW, holding)", before=holding)
    simulated.run().assert_outcomes(passed=1)


def test_bad_input_gets_one_sentence(simulated):
    timed = 'measure(smooth, n, timer="host"'
    complaints = {
        "range(9), build": "shapes must be a Hypothesis strategy",
        "FEW, 3": "build must be a function",
        "FEW, build, seconds=0": "seconds must be a positive number",
        "FEW, build, factor=0.3": "factor must be a number, 1.1 or more",
        "FEW, build, seed=None": "seed must be a whole number",
        "FEW, build, reference=3": "reference must be callable",
        "FEW, lambda measure, n: (smooth, n)": "must call measure once",
        "FEW, lambda measure, n: build(measure, n).time_us": "must call measure once",
        "FEW, lambda measure, n: build(measure, n) and build(measure, n)": "must call measure once",
        f"FEW, lambda measure, n: {timed})": "give measure a work=",
        f"FEW, lambda measure, n: {timed}, name='a')": "cannot give measure a name",
    }
    tests = (f"def test_{i}(perf): perf.find_cliffs({call})" for i, call in enumerate(complaints))
    simulated.write(PROJECT + "\n".join(tests))
    result = simulated.run()
    result.stdout.no_fnmatch_line("*Traceback*")
    run = read_run(simulated.run_file)
    assert exit_status(run) == ExitStatus.BAD_INPUT
    for problem, complaint in zip(run.problems, complaints.values(), strict=True):
        assert complaint in problem.reason


def test_with_no_gpu_a_search_on_the_device_skips(simulated):
    write(simulated, "perf.find_cliffs(FEW, lambda measure, n: measure(int, work=Work(flops=n)))")
    simulated.run().assert_outcomes(skipped=1)
    assert read_run(simulated.run_file).lacked_gpu


def test_a_marked_search_runs_only_when_its_marker_is_named(simulated):
    others = """
        def test_timed(perf): build(perf.measure, 8)

        @pytest.mark.cliffs
        def test_of_another_kind(): pass
    """
    mark = "@pytest.mark.cliffs\n@pytest.mark.requires_gpu\n@pytest.mark.premerge"
    write(simulated, "perf.find_cliffs(FEW, build)", before=others, mark=mark)
    strict = simulated.run("--perf-strict", "--perf-update=new", "--strict-markers")
    strict.assert_outcomes(passed=2, deselected=1)
    assert strict.ret == pytest.ExitCode.OK
    simulated.run("-m", "premerge or not requires_gpu").assert_outcomes(passed=2, deselected=1)
    write(simulated, "perf.find_cliffs(FEW, build)", before=others, mark="@pytest.mark.cliffs")
    simulated.run("-m", "(cliffs)").assert_outcomes(passed=1, failed=1, deselected=1)
    alone = simulated.run("test_it.py::test_it")
    alone.stdout.fnmatch_lines(["Skipped 1 test: a search runs only with -m cliffs"])


def test_each_timing_starts_the_wait_for_a_hang_anew(simulated):
    guarded = """
        @pytest.fixture(autouse=True)
        def guard(pytestconfig):
            from perfsuite.plugin.xdist.faults import FaultGuard

            class Counting:
                def watch(self): waits.append(None)

            pytestconfig.pluginmanager.register(Counting(), FaultGuard.NAME)

        waits = []
    """
    write(simulated, "perf.find_cliffs(FEW, level)", "assert len(waits) == 11", before=guarded)
    simulated.run().assert_outcomes(passed=1)


def test_a_real_cliff_travels_from_a_worker(scratch):
    steep = """
        def steep(measure, n):
            wait_s = 0.03 if n > 2048 else 0.001
            return measure(time.sleep, wait_s, work=Work(flops=n), timer="host")
    """
    call = "perf.find_cliffs(st.sampled_from([2040, 2056]), steep, factor=2)"
    write(scratch, call, before=steep, mark="@pytest.mark.cliffs")
    options = ["-m", "cliffs", f"--perf-json={scratch.run_file}"]
    command = [sys.executable, "-m", "perfsuite", "run", "test_it.py", *options]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == ExitStatus.FAILED, done.stdout
    assert "[gw0]" in done.stdout
    assert search_result(only_search(scratch)).endswith("from 2040 to 2056")
