"""A suite that uses pytest-benchmark's fixture, under `perfsuite run`."""

import json

import pytest
from command import perfsuite

SUITE = """
    import time
    import pytest

    @pytest.fixture
    def annotated(benchmark):
        yield benchmark
        benchmark.extra_info["added"] = "in the teardown"

    def test_annotated(annotated):
        annotated.pedantic(time.sleep, (0.001,), rounds=2)

    def test_asks_late(request):
        request.getfixturevalue("benchmark").pedantic(time.sleep, (0.001,), rounds=2)

    @pytest.mark.benchmark(cprofile=True)
    def test_profiled(benchmark):
        benchmark.pedantic(time.sleep, (0.001,), rounds=2)
"""
WORKERS = pytest.mark.parametrize("workers", ["-n0", "-n1"])


@WORKERS
def test_its_rows_are_those_of_plain_pytest_and_are_said_to_be_unjudged(scratch, workers):
    def rows(name):
        found = json.loads((scratch.root / name).read_bytes())["benchmarks"]
        profiled = ({call["function_name"] for call in row.pop("cprofile", ())} for row in found)
        return [
            (calls, row | {"stats": row["stats"]["rounds"]})
            for calls, row in zip(profiled, found, strict=True)
        ]

    scratch.pytester.makepyfile(SUITE)
    scratch.pytester.runpytest_subprocess("--benchmark-json=plain.json").assert_outcomes(passed=3)
    done = perfsuite("run", ".", workers, "--benchmark-json=ours.json")
    assert rows("ours.json") == rows("plain.json")
    assert "pytest-benchmark timed 3 tests, which perfsuite does not judge." in done.stdout
    assert done.returncode == 3


@WORKERS
def test_a_project_that_disables_it_is_told_so(scratch, workers):
    scratch.pytester.makepyfile(SUITE)
    scratch.pytester.makeini("[pytest]\naddopts = --benchmark-disable")
    assert "left 3 tests of the benchmark fixture untimed" in perfsuite("run", ".", workers).stdout
    assert "timed 3 tests" in perfsuite("run", ".", workers, "--benchmark-enable").stdout
