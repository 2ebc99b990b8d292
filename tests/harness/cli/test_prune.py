"""`perfsuite prune`."""

import subprocess
import sys

import pytest
from made_up import code, record
from msgspec.structs import replace

from perfsuite.judge.gate import Policy, decide
from perfsuite.model.records import CodeRecord
from perfsuite.model.runs import Run, TestProblem
from perfsuite.store.baselines import BaselineFolder
from perfsuite.store.runs import write_run

SOURCE = """
    import pytest

    @pytest.mark.requires_gpu
    @pytest.mark.parametrize("n", [1])
    def test_kept(perf, n):
        open("ran", "w")

    class TestGroup:
        def test_kept(self, perf): ...
"""


def case(case_id, device="gpu", name=None):
    module, _, test = case_id.partition("::")
    subject = {"module": module, "test": test, "name": name, "device": device}
    if device.startswith("sm_"):
        compiled = CodeRecord(**subject, inputs="", compiler="triton 3.6", kernels=(code(),))
        return decide(compiled, None, Policy())
    return decide(record(**subject), None, Policy())


def prune(*options, cwd=None):
    command = [sys.executable, "-m", "perfsuite", "prune", *map(str, options)]
    return subprocess.run(command, capture_output=True, text=True, cwd=cwd)


@pytest.fixture
def project(scratch):
    folder = scratch.root / "baselines"
    scratch.record = lambda *ids, device="gpu": BaselineFolder(folder).record(
        case(case_id, device) for case_id in ids
    )
    scratch.left = lambda: {place.id for place in BaselineFolder(folder).places()}
    scratch.pytester.makepyfile(**{"tests/test_it": SOURCE})
    return scratch


def test_entries_whose_tests_are_gone_are_listed_and_removed_everywhere(project):
    kept = {"tests/test_it::test_kept[1]::tuned", "tests/test_it::TestGroup::test_kept"}
    gone = {
        "tests/test_it::test_kept[2]",
        "tests/test_it::test_gone",
        "tests/test_it::TestGroup::test_gone",
        "old/test_deleted::test_it",
    }
    project.record(*kept, *gone)
    project.record(*gone, device="sm_90")
    project.pytester.makepyfile(test_not_named="raise ImportError")
    before = project.baselines()
    dry = prune("--dry-run")
    assert (dry.returncode, project.baselines()) == (0, before)
    done = prune(cwd=project.root / "tests")
    assert (done.returncode, project.left()) == (0, kept)
    assert dry.stdout.replace("Would remove", "Removed") == done.stdout
    assert all(f"Removed {case_id} on sm_90\n" in done.stdout for case_id in gone)
    folders = {path.name for path in (project.root / "baselines").rglob("*") if path.is_dir()}
    assert folders == {"gpu", "tests"}
    assert not (project.root / "ran").exists()


def test_tests_that_only_this_machine_lacks_are_not_gone(project):
    project.pytester.makeini("[pytest]\naddopts = -k nothing -n2 --perf-strict --perf-json=o.json")
    project.pytester.makepyfile(
        test_skipped="import pytest\npytest.importorskip('absent')\ndef test_it(): ...",
        test_empty="import pytest\n@pytest.mark.parametrize('n', [])\ndef test_it(n): ...",
        test_conditional="if False:\n    def test_it(): ...",
    )
    ids = {"test_skipped::test_it", "test_empty::test_it[8]", "test_conditional::test_it"}
    project.record(*ids, "tests/test_it::test_kept[1]")
    assert "Nothing to remove from 4 baselines" in prune().stdout
    assert not (project.root / "o.json").exists()


def test_a_conftests_parameters_count_from_any_directory(project):
    (project.root / "tox.ini").rename(project.root / ".git")
    project.pytester.makeconftest(
        "def pytest_generate_tests(metafunc): metafunc.parametrize('size', [4])"
    )
    project.pytester.makepyfile(**{"tests/test_sized": "def test_it(size): ..."})
    project.record("tests/test_sized::test_it[4]", "tests/test_sized::test_it[5]")
    prune(cwd=project.root / "tests")
    assert project.left() == {"tests/test_sized::test_it[4]"}


def test_modules_of_one_name_are_told_apart(project):
    project.pytester.makepyfile(**{"more/test_it": "def test_more(): ..."})
    kept = {"more/test_it::test_more", "tests/test_it::test_kept[1]"}
    project.record(*kept, "tests/test_it::test_more", "test_it::test_more")
    assert (prune().returncode, project.left()) == (0, kept)


def test_a_module_on_the_import_path_is_not_gone(project, tmp_path_factory, monkeypatch):
    package = tmp_path_factory.mktemp("site") / "package"
    package.mkdir()
    (package / "__init__.py").touch()
    (package / "test_theirs.py").write_text("def test_it(): ...")
    monkeypatch.setenv("PYTHONPATH", str(package.parent), prepend=":")
    project.record("package/test_theirs::test_it", "package/test_theirs::test_gone")
    assert (prune().returncode, project.left()) == (0, {"package/test_theirs::test_it"})


def test_a_run_shows_which_names_a_finished_test_no_longer_measures(project):
    project.pytester.makepyfile(test_a="\n".join(f"def test_{n}(): ..." for n in range(4)))
    ids = [f"test_a::test_{n}::old" for n in range(4)]
    project.record(*ids, "test_a::test_0::new")
    project.record(ids[0], device="other")
    finished, raised, torn = (case(f"test_a::test_{n}", name="new") for n in range(3))
    cases = (finished, replace(raised, body="raised"), torn)
    write_run(project.run_file, Run(cases, (TestProblem("test_a::test_2", "failed", "OSError"),)))
    assert "Nothing to remove" in prune().stdout
    assert prune("--run", project.run_file).stdout.startswith(f"Removed {ids[0]} on gpu\n\n")


@pytest.mark.parametrize(
    ("file", "text", "said"),
    [
        ("tests/test_it.py", "import absent", "Cannot collect tests/test_it.py: ModuleNotFound"),
        ("tests/conftest.py", "import absent", "No module named 'absent'"),
        ("baselines/other/test_x.json", "{", "test_x.json: it is cut short"),
    ],
)
def test_an_error_changes_nothing(project, file, text, said):
    project.record("tests/test_it::test_kept[1]", "test_deleted::test_it")
    (project.root / file).parent.mkdir(exist_ok=True)
    (project.root / file).write_text(text)
    before = project.baselines()
    done = prune()
    assert (done.returncode, done.stderr.count("\n"), project.baselines()) == (2, 1, before)
    assert said in done.stderr


def test_the_wrong_folder_is_not_wiped(project, tmp_path_factory):
    project.record("tests/test_it::test_kept[1]")
    before, folder = project.baselines(), project.root / "baselines"
    for cwd in (tmp_path_factory.mktemp("unrelated"), project.root.parent):
        assert "another project's" in prune("--perf-baselines", folder, cwd=cwd).stderr
    assert "so it must be at" in prune("--perf-baselines", folder / "gpu").stderr
    assert "no folder of baselines" in prune("--perf-baselines=typo").stderr
    assert project.baselines() == before
