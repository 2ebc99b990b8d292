"""The child plugin runs beside any release of perfsuite, so it must need none."""

import json
import shutil

import pytest

from perfsuite.ab import child_plugin

# All that the plugin may count on: the documented fixture, option and setting.
ANOTHER_RELEASE = """
    import pytest

    def pytest_addoption(parser):
        parser.addoption("--perf-tolerance")
        parser.addini("perf_tolerance", "")

    @pytest.fixture
    def perf(): pass
"""
TESTS = """
    import pytest

    class TestIt:
        @pytest.mark.parametrize("size", ["1-2", "a/b::c"])
        def test_a(self, perf, size): pass

    def test_b(perf): pass
    def test_untimed(): pass
"""


@pytest.mark.parametrize(
    ("wanted", "count"),
    [
        (None, 3),
        (["tests/test_it::TestIt::test_a[a/b::c]", "tests/test_it::test_b"], 2),
        (["test_it::TestIt::test_a[1-2]"], 1),  # as the shipped suite's are named
        (["other/test_it::test_b", "it::test_b", "tests/test_it::TestIt::test_a"], 0),
    ],
)
def test_it_picks_tests_where_perfsuite_cannot_be_imported(pytester, monkeypatch, wanted, count):
    pytester.makepyfile(perfsuite="raise ImportError", conftest=ANOTHER_RELEASE)
    pytester.makepyfile(**{"tests/test_it": TESTS})
    shutil.copy(child_plugin.__file__, pytester.path / "child.py")
    notes = pytester.mkdir("notes")
    (notes / "tests.json").write_text(json.dumps(wanted))
    (notes / "turn").touch()
    plan = {"notes": str(notes), "shipped_suite": False, "native_suffixes": []}
    monkeypatch.setenv("PERFSUITE_TRIAL", str(pytester.makefile(".json", plan=json.dumps(plan))))
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    result = pytester.runpytest_subprocess("-p", "child", "-p", "xdist.plugin", "tests")
    result.assert_outcomes(passed=count)
    (written,) = notes.glob("*.jsonl")
    assert json.loads(written.read_text().splitlines()[-1])["has_tests"]
