"""`ab` on the change that first adds perfsuite to a project."""

import pytest
from repositories import perfsuite, reported, verdicts
from test_processes import CONFTEST, TEST, project, taking  # noqa: F401

UNIT_TEST = "import pkg\n\ndef test_result():\n    assert pkg.kernel()\n"
PERF_TEST = "\ndef test_kernel(perf):\n    perf.measure({})\n".format
SETTINGS = '[tool.pytest.ini_options]\npython_files = "speed_*.py"'
# A kernel in a test's own file, with enough lines to be recognised after a move.
OWN_KERNEL = "import os\nimport sys\n\ndef kernel():\n    return {}\n".format


@pytest.fixture
def before(project):  # noqa: F811
    files = {"conftest.py": CONFTEST, "tests/conftest.py": None, "tests/test_it.py": UNIT_TEST}
    project.commit(files)
    return project


def outcome(*arguments):
    report = reported("ab", "--base=main", *arguments)
    return report["exit_status"], verdicts(report), " ".join(report["warnings"])


@pytest.mark.parametrize(
    ("time_us", "expected"), [(100, (0, "same")), (110, (1, "slower"))], ids=["same", "slower"]
)
def test_a_new_folder_of_tests_measures_the_code_of_the_base(before, time_us, expected):
    test = "from inputs import kernel\n" + PERF_TEST("kernel")
    before.write({"speed/test_new.py": test, "speed/inputs.py": "from pkg import kernel"})
    before.write(taking(time_us))
    state = before.state()
    status, found, warnings = outcome("speed")
    assert (status, found["test_kernel"]) == expected
    assert warnings == (
        "main had no case to compare, so it was run with speed/inputs.py, speed/test_new.py "
        "as in the working tree."
    )
    assert before.state() == state


def test_a_case_in_an_old_file_that_needs_a_changed_helper(before):
    before.commit({"tests/inputs.py": ""})
    test = UNIT_TEST + "import inputs\n" + PERF_TEST("inputs.kernel")
    before.write({"tests/test_it.py": test, "tests/inputs.py": "from pkg import kernel"})
    before.write(taking(101))
    report = reported("ab", "--base=main")
    assert (report["exit_status"], report["cases"][0]["ratio"]) == (0, pytest.approx(1.01))
    assert "inside tests/inputs.py, tests/test_it.py was not" in report["warnings"][1]


def test_the_base_keeps_its_own_test_if_it_lacked_only_the_settings(before):
    before.commit({"tests/speed_it.py": OWN_KERNEL(100) + PERF_TEST("kernel")})
    before.write({"tests/speed_it.py": OWN_KERNEL(101) + PERF_TEST("kernel")})
    before.write({"pyproject.toml": SETTINGS})
    report = reported("ab", "--base=main")
    assert (report["exit_status"], report["cases"][0]["ratio"]) == (0, pytest.approx(1.01))


def test_the_base_keeps_its_own_version_of_a_test_that_moved(before):
    before.commit({"old/test_speed.py": OWN_KERNEL(100) + PERF_TEST("kernel")})
    before.write({"old/test_speed.py": None})
    before.write({"new/test_speed.py": OWN_KERNEL(101) + PERF_TEST("kernel")})
    assert reported("ab", "--base=main", "new")["cases"][0]["ratio"] == pytest.approx(1.01)


@pytest.mark.parametrize(
    "files",
    [
        {"tests/test_new.py": "from pkg.added import kernel\n" + PERF_TEST("kernel")},
        {"tests/test_new.py": PERF_TEST("__import__('pkg.added').added.kernel")},
        {"tests/test_new.py": TEST, "tests/conftest.py": "import pkg.added"},
    ],
    ids=["on import", "in the test", "in a conftest"],
)
def test_a_test_of_code_that_the_base_lacks_is_new_and_that_is_said(before, files):
    before.write(files | {"src/pkg/added.py": "def kernel(): return 5"})
    status, found, warnings = outcome("tests")
    assert (status, found) == (0, {"test_kernel": "new"})
    assert "main cannot run tests/test_new::test_kernel, so a slowdown" in warnings
    assert "No module named 'pkg.added'" in warnings


def test_a_test_that_fails_in_the_base_is_not_replaced(before):
    before.commit({"tests/test_speed.py": OWN_KERNEL("1 / 0") + PERF_TEST("kernel")})
    before.write({"tests/test_speed.py": OWN_KERNEL(500) + PERF_TEST("kernel")})
    before.write({"pyproject.toml": "[tool.pytest.ini_options]"})
    status, _, warnings = outcome()
    assert (status, "failed in main" in warnings) == (3, True)


def test_a_run_with_no_case_passes_only_if_allowed(before):
    before.write({"tests/test_new.py": "import pytest\ndef test_gpu(perf): pytest.skip('no GPU')"})
    assert perfsuite("ab", "--base=main").exit_code == 3
    status, _, warnings = outcome("--allow-empty")
    assert (status, "this says nothing of speed" in warnings) == (0, True)


@pytest.mark.parametrize(
    ("base", "change", "status"),
    [(TEST, "", 3), ("", "def test_it(perf): 1 / 0", 1)],
    ids=["removed", "broken"],
)
def test_allowing_an_empty_run_excuses_nothing_else(before, base, change, status):
    before.commit({"tests/test_speed.py": base})
    before.write({"tests/test_speed.py": change})
    assert perfsuite("ab", "--base=main", "--allow-empty").exit_code == status
