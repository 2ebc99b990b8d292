"""All that pytest prints of a large run."""

import json
from xml.etree import ElementTree

import pytest
from made_up import record

MANY_TESTS = """
    @pytest.mark.parametrize("size", range(60))
    def test_it(perf, size):
        perf.measure(lambda: {us}, timer="host")
"""
ONE_TEST = """
    def test_it(perf):
        for size in range(60):
            perf.measure(lambda: {us}, timer="host", name=str(size))
"""
BOTH_FIXTURES = """
    def test_ours(perf):
        perf.measure(lambda: 100, timer="host")

    def test_theirs(benchmark):
        benchmark.pedantic(int, rounds=2)
"""


@pytest.fixture
def project(simulated, monkeypatch):
    """A call returns its own time."""

    def measure(request, needs_more, batch):
        names = {"module": request.module, "test": request.test, "name": request.name}
        return record(request.fn(), **names, method=request.method), None

    monkeypatch.setattr("perfsuite.timing.measuring.measure", measure)
    for name in ("CI", "BUILD_NUMBER"):  # or pytest's last lines would repeat each failure in full
        monkeypatch.delenv(name, raising=False)
    return simulated


@pytest.mark.parametrize(("source", "tests"), [(MANY_TESTS, 60), (ONE_TEST, 1)], ids=["60", "1"])
def test_when_all_slow_the_worst_are_printed_and_files_have_all(project, source, tests):
    project.write(source.format(us=100))
    assert len(project.run("--perf-update=new").outlines) < 30
    project.write(source.format(us=150) + "\n    def test_own_error(): 1 / 0")
    project.pytester.makeconftest("""
        def pytest_terminal_summary(terminalreporter):
            terminalreporter.line(f"a plugin saw {len(terminalreporter.stats['failed'])}")
    """)
    result = project.run("--junitxml=junit.xml")
    result.assert_outcomes(failed=tests + 1)
    assert result.stdout.str().count("rounds, µs") == 5
    result.stdout.fnmatch_lines(["E *ZeroDivisionError*", f"a plugin saw {tests + 1}"])
    assert ("pytest lists 6 of the 61 failed tests" in result.stdout.str()) == (tests > 1)
    failures = ElementTree.parse(project.root / "junit.xml").iter("failure")
    assert sum(one.text.count("rounds, µs") for one in failures) == 60
    assert project.run("-v").stdout.str().count("rounds, µs") >= 60
    assert project.run("-rf").stdout.str().count("\nFAILED ") == tests + 1


def in_their_table(result):
    return {line.split()[0] for line in result.outlines if line.startswith("test_")} & {
        "test_ours",
        "test_theirs",
    }


def test_a_case_is_in_one_table_and_in_pytest_benchmarks_files(project):
    project.write(BOTH_FIXTURES)
    result = project.run("--benchmark-json=rows.json", "--benchmark-save=first")
    assert in_their_table(result) == {"test_theirs"}
    for path in (project.root / "rows.json", *project.root.rglob("*_first.json")):
        names = {row["name"] for row in json.loads(path.read_bytes())["benchmarks"]}
        assert names == {"test_ours", "test_theirs"}
    project.run("-k", "ours").stdout.no_fnmatch_line("Name (time*")
    for option in ("--benchmark-compare", "--benchmark-columns=min"):
        assert in_their_table(project.run(option)) == {"test_ours", "test_theirs"}
