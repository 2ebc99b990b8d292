"""--perf-target: the process answers as one GPU, compiles for it alone, and times nothing."""

import os
from xml.etree import ElementTree

import pytest
import torch
from command import perfsuite
from repositories import Repository, reported, verdicts

from perfsuite import current_device
from perfsuite.gpu import cards
from perfsuite.store.runs import read_run

LIBRARY = """
import torch

HOPPER = torch.cuda.is_available() and torch.cuda.get_device_capability()[0] == 9
BLOCK = 1024 if HOPPER else 256
"""
USES_LIBRARY = """
    import planted
    from library import BLOCK

    def test_it(codegen):
        code = codegen.compile(planted.tuned_axpy, planted.meta(4096), [BLOCK], target="sm_90")
        print("chose", code.kernels[0].config)
"""
KERNEL = "K = '__global__ void k(float* x) { *x = 1; }'"


@pytest.fixture(autouse=True)
def _cuda_has_started():
    """CUDA reads CUDA_VISIBLE_DEVICES once, and an inner run must not be the first to start it."""
    torch.cuda.is_available()
    cards.visible_gpus()


def test_a_library_that_asks_at_import_gets_the_targets_answer(scratch):
    scratch.pytester.makepyfile(library=LIBRARY, conftest="import library")
    scratch.write(USES_LIBRARY)
    result = scratch.run("-s", "--perf-target=sm_90a")
    result.stdout.fnmatch_lines(["*chose BLOCK=1024*"])
    result.stdout.no_fnmatch_line("*asked about the GPU*")


@pytest.mark.skipif(current_device().capability == 90, reason="this GPU answers as the target")
def test_without_the_option_the_report_names_the_library(scratch):
    scratch.pytester.makepyfile(library=LIBRARY)
    scratch.write(USES_LIBRARY)
    result = scratch.run()
    result.assert_outcomes(passed=1)
    result.stdout.fnmatch_lines(["library asked about the GPU at import*--perf-target=sm_90`."])


@pytest.mark.skipif(current_device().capability == 90, reason="this GPU answers as the target")
def test_a_launcher_that_then_fails_gets_the_same_advice(scratch):
    scratch.pytester.makepyfile(library=f"{LIBRARY}\ndef launcher(): assert HOPPER")
    scratch.write(
        "import library\ndef test_it(codegen): codegen.compile(library.launcher, target='sm_90')"
    )
    scratch.run().stdout.fnmatch_lines(["E * library asked about the GPU*try --perf-target=sm_90."])


def test_a_library_imported_by_the_launcher_is_named_for_the_second_target(scratch):
    scratch.pytester.makepyfile(library=LIBRARY)
    scratch.write("""
        import planted

        def launcher(x):
            import library
            planted.axpy(x)

        @pytest.mark.parametrize("target", ["sm_90", "sm_80"])
        def test_it(codegen, target): codegen.compile(launcher, planted.meta(4096), target=target)
    """)
    scratch.run().stdout.fnmatch_lines(["library asked *so 1 case may*--perf-target=sm_80`."])


def test_a_skip_condition_or_another_test_module_is_not_reported(scratch):
    scratch.write("DEVICE = 'cuda' if torch.cuda.is_available() else 'cpu'", "test_another")
    scratch.write("""
        import planted

        @pytest.mark.skipif(torch.cuda.device_count() < 99, reason="needs many GPUs")
        def test_timing(): pass

        def test_it(codegen): codegen.compile(planted.axpy, planted.meta(4096), target="sm_120")
    """)
    result = scratch.run()
    result.assert_outcomes(passed=1, skipped=1)
    result.stdout.no_fnmatch_line("*asked about the GPU*")


def test_the_whole_process_answers_and_is_put_back(scratch):
    def state():
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        return visible, torch.version.cuda, torch.accelerator.is_available(), current_device()

    scratch.write("""
        import planted, triton
        from concurrent.futures import ThreadPoolExecutor
        from torch.utils._triton import has_triton
        from perfsuite import current_device

        TABLE = torch.zeros(4096, device="cuda")
        assert (torch.accelerator.current_accelerator().type, has_triton()) == ("cuda", True)
        assert torch.version.cuda and torch.cuda.get_device_name() == "NVIDIA L4"
        assert triton.runtime.driver.active.get_current_target().arch == 89

        def test_plain():
            assert ThreadPoolExecutor().submit(current_device).result().capability == 89
            assert torch.ones(3).sum() == 3

        def test_it(codegen):
            planted.axpy(TABLE)  # as to prepare an input
            with torch.device("cuda"):
                x = torch.empty(4096) + torch.nn.Linear(1, 4096).cuda().bias + TABLE
            codegen.compile(planted.axpy, x)
    """)
    before = state()
    scratch.run("--perf-target=sm_89").assert_outcomes(passed=2)
    assert list(scratch.cases) == ["test_it::sm_89"]
    assert state() == before


def test_cases_for_other_targets_are_left_out(scratch):
    scratch.write(f"""
        {KERNEL}

        @pytest.mark.parametrize("target", ["sm_80", "sm_90a"])
        def test_parameter(codegen, target): codegen.compile(K, target=target)

        def test_literal(codegen): codegen.compile(K, target="sm_80")

        def test_variable(codegen):
            other = "sm_80"
            assert codegen.compile(K, target=other).registers == 0

        def test_loop(codegen):
            for target in ("sm_80", "sm_90", "sm_100"):
                assert codegen.compile(K, target=target).spill_bytes == 0

        def test_own_failure(codegen):
            own, _ = codegen.compile(K), codegen.compile(K, target="sm_80")
            assert own.registers == 0
    """)
    result = scratch.run("--perf-target=sm_90", "--perf-update=new")
    result.assert_outcomes(passed=2, failed=1, skipped=1, deselected=2)
    tests = ("test_parameter[sm_90a]", "test_loop", "test_own_failure")
    assert list(scratch.cases) == [f"{test}::sm_90" for test in tests]
    assert list(scratch.baselines()) == ["baselines/sm_90/test_it.json"]
    assert [one.test for one in read_run(scratch.run_file).problems] == [
        "test_it::test_own_failure"
    ]


@pytest.mark.parametrize("by_option", [True, False])
def test_nothing_is_timed_or_run_against_the_stand_in(simulated, by_option):
    simulated.write("def test_host(perf): perf.measure(time.sleep, 1e-3, timer='host')")
    simulated.run("--perf-update=new").assert_outcomes(passed=1)
    before = simulated.baselines()
    simulated.write(f"""
        {KERNEL}

        def test_host(perf): perf.measure(time.sleep, 1e-3, timer="host")

        def test_benchmark(benchmark): benchmark(print)

        @pytest.mark.requires_gpu
        def test_marked(): assert False

        def test_unmarked():
            torch.testing.assert_close(torch.ones(1, device="cuda"), torch.zeros(1).cuda())

        def test_both(perf, codegen):
            codegen.compile(K)
            perf.measure(torch.relu, torch.ones(1, device="cuda"))
    """)
    choice = "--perf-target=sm_90" if by_option else "-operf_target=sm_90"
    result = simulated.run(choice, "--perf-update=all")
    result.assert_outcomes(skipped=2 if by_option else 5, deselected=3 if by_option else 0)
    run = read_run(simulated.run_file)
    assert (run.timings, run.devices) == ([], ())
    assert [name for name, _ in simulated.baselines().items() - before.items()] == [
        "baselines/sm_90/test_it.json"
    ]
    assert [one.id for one in run.skipped_cases] == ([] if by_option else ["test_it::test_host"])
    if not by_option:
        simulated.run(choice, "--perf-target=none", "-k", "host")
        assert simulated.verdicts == {"test_host": "same"}


@pytest.mark.parametrize(
    ("option", "sentence"),
    [
        ("--perf-target=sm_91", "*Unknown target 'sm_91': choose from*"),
        ("--perf-target=", "*Unknown target '': choose from*"),
        ("-operf_target=hopper", "*Unknown target 'hopper': choose from*"),
        ("--perf-target=sm_80,sm_90", "*give the targets to `perfsuite run`*"),
    ],
)
def test_a_bad_choice_is_a_usage_error(scratch, option, sentence):
    result = scratch.run(option)
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    result.stderr.fnmatch_lines([sentence])


@pytest.mark.parametrize(
    ("options", "sentence"),
    [((), "*needs a target*"), (["-operf_target=sm_80,sm_90"], "*to `perfsuite run`*")],
)
def test_with_no_single_target_only_compiling_fails(scratch, options, sentence):
    scratch.write("def test_plain(): pass\ndef test_it(codegen): codegen.compile('{}')")
    result = scratch.run(*options)
    result.assert_outcomes(passed=1, failed=1)
    result.stdout.fnmatch_lines([sentence])


SEVERAL = """
import torch

MAJOR = torch.cuda.get_device_capability()[0]

def test_it(codegen):
    source = "__global__ void k(float* x) { __shared__ float s[N]; *x = s[(int)*x]; s[1] = *x; }"
    assert codegen.compile(source, defines={"N": MAJOR}).shared_bytes == 4 * MAJOR

def test_hopper_fails():
    assert MAJOR != 9
"""


def test_several_targets_give_one_report_one_file_and_one_status(scratch):
    scratch.pytester.makepyfile(test_it=SEVERAL, conftest="import torch; torch.cuda.init()")
    scratch.pytester.makeini("[pytest]\nperf_target = sm_90, sm_80")
    files = ("--perf-json=run.json", "--perf-html=run.html", "--junitxml=tests.xml")
    done = perfsuite("run", ".", "-n0", "--perf-update=new", *files)
    assert done.returncode == 1, done.stdout + done.stderr
    assert done.stdout.count("= perfsuite =") == 1
    assert "::test_hopper_fails failed: assert 9 != 9 (for sm_90)" in done.stdout
    run = read_run(scratch.root / "run.json")
    assert {c.record.device: c.record.kernels[0].shared_bytes for c in run.cases} == {
        "sm_90": 36,
        "sm_80": 32,
    }
    assert len(scratch.baselines()) == 2
    assert len(ElementTree.parse("tests.xml").findall("*/testcase")) == 4
    assert "sm_80" in (scratch.root / "run.html").read_text()


def test_ab_compares_the_targets_variant(scratch, monkeypatch):
    test = "import planted, library\ndef test_it(codegen): codegen.compile(planted.ring(library.N))"
    library = "import torch\nN = {} if torch.cuda.get_device_capability() == (9, 0) else 8"
    repository = Repository(scratch.root / "project")
    repository.commit({"pytest.ini": "", "test_it.py": test, "library.py": library.format(8)})
    repository.write({"library.py": library.format(200)})
    monkeypatch.chdir(repository.root)
    monkeypatch.setenv("PYTHONPATH", os.path.dirname(os.path.dirname(__file__)), prepend=":")
    report = reported("ab", "--base=main", "--perf-target=sm_90", "-n0")
    assert verdicts(report) == {"test_it::sm_90": "slower"}
