"""Which baseline a case gets, and that a rename cannot shake it off."""

import shutil

import pytest

from perfsuite.plugin import project

SOURCE = """
    class TestGroup:
        @pytest.mark.parametrize("n", [1, 2])
        def test_old(self, perf, n):
            perf.measure(time.sleep, 0.002, timer="host", name="tuned")
"""
ADDITION = """
    def test_added(perf):
        perf.measure(time.sleep, 0.002, timer="host")
"""


@pytest.fixture
def recorded(simulated):
    simulated.write(SOURCE, "tests/test_it")
    simulated.run("--perf-update=new").assert_outcomes(passed=2)
    return simulated


@pytest.mark.parametrize("root_file", ["tox.ini", ".git"])
def test_ids_and_files_follow_the_project_whatever_the_directory(recorded, root_file, monkeypatch):
    (recorded.root / "tox.ini").rename(recorded.root / root_file)
    (path,) = recorded.baselines()
    assert path.endswith("/tests/test_it.json")
    for folder, target in ((recorded.root / "tests", "test_it.py"), ("/", recorded.root)):
        monkeypatch.chdir(folder)
        recorded.run(target, "--perf-strict").assert_outcomes(passed=2)
        ids = [case["id"] for case in recorded.cases.values()]
        assert ids == [f"tests/test_it::TestGroup::test_old[{n}]::tuned" for n in (1, 2)]


def test_an_options_path_is_not_mistaken_for_the_project(recorded, tmp_path_factory):
    elsewhere = tmp_path_factory.mktemp("elsewhere")
    shutil.copytree(recorded.root / "baselines", elsewhere, dirs_exist_ok=True)
    shutil.rmtree(recorded.root / "baselines")
    result = recorded.run("--perf-baselines", elsewhere, "tests", "--perf-strict")
    result.assert_outcomes(passed=2)


@pytest.mark.parametrize(
    ("old", "new", "failed"),
    [
        ("test_old", "test_new", 2),
        ("TestGroup", "TestOther", 2),
        ("[1, 2]", "[1, 3]", 1),
        ('"tuned"', '"best"', 2),
        ("0.002", "0.004", 2),
        ('timer="host"', 'timer="host", move=False', 2),
    ],
)
def test_a_rename_or_another_input_fails_until_it_is_recorded(recorded, old, new, failed):
    recorded.write(SOURCE.replace(old, new), "tests/test_it")
    recorded.run().assert_outcomes(failed=failed, passed=2 - failed)
    recorded.run("--perf-update=new").assert_outcomes(passed=2)
    recorded.run("--perf-strict").assert_outcomes(passed=2)


@pytest.mark.parametrize("left_behind", [None, "def test_other(): pass"])
def test_a_test_that_moves_to_another_module_fails(recorded, left_behind):
    (recorded.root / "tests/test_it.py").rename(recorded.root / "tests/test_moved.py")
    if left_behind:
        recorded.write(left_behind, "tests/test_it")
    result = recorded.run("tests/test_moved.py")
    result.assert_outcomes(failed=2)
    result.stdout.fnmatch_lines(["*may be a rename*tests/test_it::TestGroup::test_old*"])


@pytest.mark.parametrize(
    "selection", [["-k", "added"], ["tests/test_it.py::test_added"], ["tests/test_more.py"]]
)
def test_tests_that_are_not_selected_are_not_gone(recorded, selection):
    recorded.write(SOURCE + ADDITION, "tests/test_it")
    recorded.write(ADDITION.replace("added", "more"), "tests/test_more")
    assert recorded.run(*selection).parseoutcomes()["passed"] == 1
    recorded.run(*selection, "--perf-update=all")
    recorded.run("-k", "old", "--perf-strict").assert_outcomes(passed=2)


def test_a_skipped_module_is_not_gone(recorded):
    recorded.write("\n    pytest.importorskip('not_installed')" + SOURCE, "tests/test_it")
    recorded.write(ADDITION, "tests/test_more")
    recorded.run().assert_outcomes(passed=1, skipped=1)


SHIPPED = """
    def test_it(perf):
        perf.measure(lambda: time.sleep(float(os.environ["SECONDS_A_CALL"])), timer="host")
"""


@pytest.fixture(params=["clone", "wheel"])
def slowed_suite(request, simulated, monkeypatch):
    """A stand-in for the shipped suite, now twice as slow as its shipped baseline."""
    simulated.write(SHIPPED, "suite/test_it")
    for marker in ("SHIPPED", "least_shares.json"):
        shutil.copy(project.suite_folder() / marker, simulated.root / "suite")
    shipped = simulated.root / ("baselines" if request.param == "clone" else "site-packages")
    monkeypatch.setattr(
        "perfsuite.plugin.baseline_lookup.shipped_baselines_folder", lambda: shipped
    )
    monkeypatch.setenv("SECONDS_A_CALL", "0.002")
    simulated.run("--perf-update=all", "--perf-internal-ship", f"--perf-baselines={shipped}")
    monkeypatch.setenv("SECONDS_A_CALL", "0.004")
    return simulated


def test_shipped_baselines_inform_unless_strict(slowed_suite):
    result = slowed_suite.run()
    result.assert_outcomes(passed=1)
    result.stdout.fnmatch_lines(["test_it::test_it * slower (not gating*", "*only inform*"])
    slowed_suite.run("--perf-strict").assert_outcomes(failed=1)
    slowed_suite.run("--perf-strict", "--perf-update=new").assert_outcomes(failed=1)


def test_what_a_user_records_gates_and_goes_into_their_project(slowed_suite, monkeypatch):
    installed = sorted((slowed_suite.root / "site-packages").rglob("*.json"))
    before = [path.read_bytes() for path in installed]
    slowed_suite.run("--perf-update=new").assert_outcomes(passed=1)
    (content,) = slowed_suite.baselines().values()
    assert b"shipped" not in content
    assert [path.read_bytes() for path in installed] == before
    monkeypatch.setenv("SECONDS_A_CALL", "0.008")
    slowed_suite.run().assert_outcomes(failed=1)
