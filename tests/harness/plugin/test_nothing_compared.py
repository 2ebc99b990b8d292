"""A run that did not compare what it should have never passes."""

import json
import shutil

import pytest
from cards import H100, L4
from click.testing import CliRunner
from command import perfsuite
from made_up import record

from perfsuite.cli import main
from perfsuite.judge.gate import Policy, decide
from perfsuite.model.runs import exit_status
from perfsuite.store.baselines import BaselineFolder
from perfsuite.store.runs import read_run

SOURCE = """
    def test_it(perf):
        perf.measure(lambda: time.sleep(float(os.environ["NAP"])), timer="host")
"""


def status(project):
    """Return what `perfsuite run` exits with, having checked that each report agrees."""
    expected = exit_status(read_run(project.run_file))
    for form in ("text", "markdown", "html", "json"):
        shown = CliRunner().invoke(main, ["report", str(project.run_file), f"--format={form}"])
        assert shown.exit_code == expected
        assert expected == 0 or "Passed" not in shown.output
    assert json.loads(shown.output)["exit_status"] == expected
    return expected


@pytest.fixture
def slowed(simulated, monkeypatch):
    """A project whose one case has become twice as slow as its baseline."""
    simulated.write(SOURCE, "tests/test_it")
    monkeypatch.setenv("NAP", "0.002")
    simulated.run("--perf-update=new").assert_outcomes(passed=1)
    assert status(simulated) == 0
    monkeypatch.setenv("NAP", "0.004")
    return simulated


def test_baselines_for_other_models_skip_the_case_and_are_named(slowed):
    (folder,) = (slowed.root / "baselines").glob("[!.]*")
    shutil.copytree(folder, folder.with_name("epyc-1"))
    folder.rename(folder.with_name("xeon-2"))
    result = slowed.run()
    result.assert_outcomes(skipped=1)
    result.stdout.fnmatch_lines([f"*has no baseline for {folder.name}, only for epyc-1, xeon-2"])
    assert status(slowed) == 3
    slowed.run("--perf-strict").assert_outcomes(failed=1)
    slowed.run("--perf-update=new").assert_outcomes(passed=1)
    slowed.run().assert_outcomes(passed=1)
    assert status(slowed) == 0


def test_shipped_baselines_for_other_models_leave_a_case_new(simulated, monkeypatch):
    case = decide(record(module="test_it", device="h100"), None, Policy())
    BaselineFolder(simulated.root / "baselines").record([case], shipped=True)
    monkeypatch.setenv("NAP", "0.002")
    simulated.write(SOURCE)
    simulated.run().assert_outcomes(passed=1)


@pytest.mark.parametrize("update", [[], ["--perf-update=faster"]])
def test_a_misspelt_folder_is_an_error_unless_it_is_recorded_into(slowed, update):
    result = slowed.run("--perf-baselines=baselnes", *update)
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    result.stderr.fnmatch_lines(["*no folder of baselines at *baselnes*--perf-no-baselines*"])
    slowed.run("--perf-baselines=fresh", "--perf-update=new").assert_outcomes(passed=1)
    slowed.run("--perf-baselines=fresh", "--perf-strict").assert_outcomes(passed=1)


def test_a_misspelt_setting_fails_only_the_tests_that_need_it(slowed):
    slowed.pytester.makeini("[pytest]\nperf_baselines = baselnes")
    slowed.write("def test_unit(): pass", "tests/test_unit")
    slowed.run().assert_outcomes(passed=1, failed=1)
    assert status(slowed) == 2


@pytest.mark.parametrize("name", ["baseline", "perf/baselines"])
def test_a_folder_under_another_name_is_pointed_out(slowed, name):
    (slowed.root / "perf").mkdir()
    (slowed.root / "baselines").rename(slowed.root / name)
    slowed.run().stdout.fnmatch_lines([f"Error: *give --perf-baselines={slowed.root / name},*"])
    assert status(slowed) == 2
    slowed.run("--perf-update=new").assert_outcomes(passed=1)
    slowed.run().assert_outcomes(passed=1)


@pytest.mark.parametrize("link", ["baselines", "baselines/[!.]*"])
def test_a_dangling_link_is_an_error(slowed, link):
    (folder,) = slowed.root.glob(link)
    shutil.rmtree(folder)
    folder.symlink_to(slowed.root / "unmounted")
    slowed.run().stdout.fnmatch_lines(["Error: *is a link to *unmounted, which does not exist."])
    assert status(slowed) == 2


def test_recording_through_a_dangling_link_creates_its_target(slowed):
    shutil.rmtree(slowed.root / "baselines")
    (slowed.root / "baselines").symlink_to("kept")
    slowed.run("--perf-update=new").assert_outcomes(passed=1)
    slowed.run("--perf-strict").assert_outcomes(passed=1)


def test_measuring_with_no_baselines_passes_and_says_so(slowed):
    slowed.pytester.makeini("[pytest]\nperf_baselines = absent\nperf_strict = true")
    slowed.run("--perf-no-baselines").assert_outcomes(passed=1)
    assert status(slowed) == 0
    shown = CliRunner().invoke(main, ["report", str(slowed.run_file), "--format=markdown"])
    assert shown.output.startswith("## Measured: 1 case, with no baselines")
    refused = slowed.run("--perf-no-baselines", "--perf-update=new")
    assert refused.ret == pytest.ExitCode.USAGE_ERROR


@pytest.mark.parametrize(("last", "expected"), [("pass", 3), ("fast.assert_faster(slow)", 0)])
def test_a_run_with_no_baselines_needs_a_bound(simulated, last, expected):
    simulated.write(f"""
        def test_it(perf):
            fast = perf.measure(time.sleep, 0.001, timer="host", name="fast")
            slow = perf.measure(time.sleep, 0.003, timer="host", name="slow")
            {last}
    """)
    result = simulated.run()
    assert result.ret == pytest.ExitCode.OK
    assert ("No case was judged" in result.stdout.str()) == bool(expected)
    assert status(simulated) == expected


def test_the_statuses_of_the_command(scratch):
    scratch.write(SOURCE)
    assert perfsuite("run", ".", NAP="0.005").returncode == 3
    assert perfsuite("run", ".", "--perf-baselines=typo").returncode == 2


def as_monorepo(root, monkeypatch):
    members = list(root.iterdir())
    (root / "package").mkdir()
    for path in members:
        path.rename(root / "package" / path.name)
    (root / "pytest.ini").touch()
    return []


def with_an_added_ini(root, monkeypatch):
    (root / "tests/pytest.ini").touch()
    return ["tests"]


def through_a_link_from_another_project(root, monkeypatch):
    (root / "other").mkdir()
    (root / "other/pytest.ini").touch()
    (root / "other/speed").symlink_to(root / "tests")
    monkeypatch.chdir(root / "other")
    return ["speed"]


def through_a_link_beside_it(root, monkeypatch):
    (root / "speed").symlink_to("tests")
    return ["speed"]


def from_inside_a_linked_folder(root, monkeypatch):
    target = root.with_name(f"{root.name}-linked")
    (root / "tests").rename(target)
    (root / "tests").symlink_to(target)
    monkeypatch.chdir(root / "tests")
    monkeypatch.setenv("PWD", str(root / "tests"))
    return []


@pytest.mark.parametrize("update", [[], ["--perf-update=new"]])
@pytest.mark.parametrize(
    "move",
    [
        as_monorepo,
        with_an_added_ini,
        through_a_link_from_another_project,
        through_a_link_beside_it,
        from_inside_a_linked_folder,
    ],
)
def test_a_moved_root_is_an_error_that_says_where_the_baselines_are(
    slowed, monkeypatch, move, update
):
    result = slowed.run(*move(slowed.root, monkeypatch), *update)
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines([f"Error: The baselines of test_it.py are in {slowed.root}/*"])
    assert status(slowed) == 2


@pytest.mark.parametrize("move", [as_monorepo, with_an_added_ini])
def test_the_remedy_for_a_moved_root_finds_the_slowdown(slowed, monkeypatch, move):
    arguments = move(slowed.root, monkeypatch)
    slowed.run(*arguments)
    (error,) = read_run(slowed.run_file).errors
    slowed.run(*arguments, error.partition(": give ")[2].partition(",")[0])
    assert slowed.verdicts == {"test_it": "slower"}


def test_turning_the_ini_file_off_keeps_the_root(slowed):
    slowed.run("-c", "/dev/null", "tests")
    assert slowed.verdicts == {"test_it": "slower"}


def test_a_nested_projects_namesake_is_not_mistaken_for_this_test(slowed):
    (slowed.root / "example").mkdir()
    shutil.copytree(slowed.root / "tests", slowed.root / "example/tests")
    (slowed.root / "baselines").rename(slowed.root / "example/baselines")
    slowed.run("tests").assert_outcomes(passed=1)


ON_GPU = "def test_gpu(perf): perf.measure(int)"
SKIPS = {
    "marker": f"@pytest.mark.requires_gpu\n{ON_GPU}",
    "unmarked": ON_GPU,
    "skipif": f"@pytest.mark.skipif(True, reason='no CUDA')\n{ON_GPU}",
    "import in the test": "def test_gpu(perf): pytest.importorskip('not_installed')",
    "import in the module": f"pytest.importorskip('not_installed')\n{ON_GPU}",
}


@pytest.fixture
def with_gpu_baseline(slowed, monkeypatch):
    """The host case passes, and another test has a baseline on an H100."""
    monkeypatch.setenv("NAP", "0.002")
    timed = record(module="tests/gpu/test_gpu", test="test_gpu", device="h100-80gb-hbm3")
    BaselineFolder(slowed.root / "baselines").record([decide(timed, None, Policy())])
    return slowed


@pytest.mark.parametrize("how", SKIPS)
def test_skipping_a_test_that_has_gpu_baselines_is_undecided(with_gpu_baseline, how):
    project = with_gpu_baseline
    project.write(SKIPS[how], "tests/gpu/test_gpu")
    result = project.run()
    assert result.ret == pytest.ExitCode.OK
    result.stdout.fnmatch_lines(['*tests/gpu/test_gpu::test_gpu*-m "not requires_gpu".'])
    assert status(project) == 3
    for selection in (["-m", "not requires_gpu"], ["-k", "test_it"], ["tests/test_it.py"]):
        project.run(*selection)
        assert status(project) == 0


def test_a_folder_that_skips_itself_is_undecided(with_gpu_baseline):
    with_gpu_baseline.write(ON_GPU, "tests/gpu/test_gpu")
    with_gpu_baseline.write("pytest.importorskip('not_installed')", "tests/gpu/conftest")
    with_gpu_baseline.run()
    assert status(with_gpu_baseline) == 3


@pytest.mark.parametrize(("gpu", "expected"), [(H100, 3), (L4, 0)])
def test_a_missing_library_counts_on_the_gpu_that_has_the_baseline(
    with_gpu_baseline, monkeypatch, gpu, expected
):
    with_gpu_baseline.write(SKIPS["import in the module"], "tests/gpu/test_gpu")
    monkeypatch.setattr("perfsuite.gpu.query.current_device", lambda: gpu)
    assert "requires_gpu" not in with_gpu_baseline.run().stdout.str()
    assert status(with_gpu_baseline) == expected


def test_a_test_that_its_author_turned_off_is_not_missed(with_gpu_baseline):
    with_gpu_baseline.write(f"@pytest.mark.skip\n{ON_GPU}", "tests/gpu/test_gpu")
    with_gpu_baseline.run()
    assert status(with_gpu_baseline) == 0


def test_workers_report_their_skips(scratch):
    for how, module in (("marker", "test_a"), ("import in the module", "test_b")):
        scratch.write(SKIPS[how], module)
        case = decide(record(module=module, test="test_gpu"), None, Policy())
        BaselineFolder(scratch.root / "baselines").record([case])
    scratch.write(SOURCE)
    done = perfsuite("run", ".", "--perf-update=new", NAP="0.005")
    assert done.returncode == 3
    assert "2 cases with GPU baselines: test_a::test_gpu, test_b::test_gpu." in done.stdout
