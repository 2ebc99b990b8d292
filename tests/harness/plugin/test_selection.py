"""Markers, skips, and staying out of runs that are not ours."""

import subprocess
import sys

import pytest
from cards import L4

SOURCE = """
    @pytest.fixture
    def on_gpu():
        assert os.environ.get("HAS_GPU"), "a fixture ran with no GPU"

    @pytest.mark.requires_gpu("tma")
    @pytest.mark.parametrize("n", [1, 2])
    def test_tma(perf, on_gpu, n): pass

    @pytest.mark.requires_gpu("fp8", "bf16")
    def test_fp8(perf, on_gpu): pass
"""


def test_with_no_gpu_the_summary_says_that_nothing_was_timed(simulated):
    simulated.write(SOURCE + "\n    def test_unmarked(perf): perf.measure(int)")
    result = simulated.run()
    result.assert_outcomes(skipped=4)
    assert result.ret == pytest.ExitCode.OK
    result.stdout.fnmatch_lines(["Nothing was timed: no GPU was found."])
    assert simulated.run("--perf-strict").ret == pytest.ExitCode.TESTS_FAILED


def test_skips_name_the_missing_feature_and_are_grouped(simulated, monkeypatch):
    monkeypatch.setattr("perfsuite.gpu.query.current_device", lambda: L4)
    monkeypatch.setenv("HAS_GPU", "1")
    simulated.write(SOURCE)
    result = simulated.run()
    result.assert_outcomes(passed=1, skipped=2)
    result.stdout.fnmatch_lines(["Skipped 2 tests: needs tma, which the NVIDIA L4 lacks"])


def test_features_select_as_markers(simulated):
    simulated.write(SOURCE)
    simulated.run("-m", "fp8", "--strict-markers").assert_outcomes(skipped=1, deselected=2)


def test_a_strict_run_that_judges_nothing_fails(simulated):
    simulated.write("def test_plain(): pass")
    result = simulated.run("--perf-strict")
    assert result.ret == pytest.ExitCode.TESTS_FAILED
    result.stdout.fnmatch_lines(["*--perf-strict: no case was judged."])


def test_a_note_stands_beside_its_cases(simulated):
    simulated.write("""
        @pytest.mark.perf_note("emulated")
        def test_it(perf):
            perf.measure(time.sleep, 0.002, timer="host")
    """)
    simulated.run().stdout.fnmatch_lines(["test_it::test_it * new (*emulated)"])


def test_another_projects_run_is_unchanged_and_imports_no_torch(scratch):
    scratch.pytester.makepyfile("""
        import sys

        def test_passes():
            assert not {"torch", "triton", "scipy", "pynvml"} & set(sys.modules)

        def test_fails():
            assert 1 == 2
    """)

    def output(plugin):
        command = [sys.executable, "-m", "pytest", "-qq", "-p", "no:cacheprovider", "-p", plugin]
        return subprocess.run(command, capture_output=True, text=True).stdout

    with_plugin = output("perfsuite")
    assert with_plugin.startswith(".F")
    assert with_plugin == output("no:perfsuite")
