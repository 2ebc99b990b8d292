"""`ab` and `bisect` with real processes. A kernel returns its own time, so no verdict is luck."""

import os
import shutil
import signal
import subprocess
import sys
import time
import venv
from pathlib import Path

import pytest
from repositories import Repository, perfsuite, reported, verdicts

ROOT = Path(__file__).parents[3]
# These stand in for the two modules that import torch, which would triple each process's time.
CONFTEST = """
    import sys, types
    import perfsuite.timing
    from perfsuite.model import statistics
    from perfsuite.model.records import Record, Round

    def measure(request, needs_more, batch):
        names = dict(module=request.module, test=request.test, name=None, method=request.method)
        rounds = (Round(request.fn()),) * 5
        return Record(**names, device="gpu", card="a", inputs="", rounds=rounds), None

    measuring = types.SimpleNamespace(measure=measure, gpu_index=lambda request: None)
    measuring.device_key = lambda request: "gpu"
    perfsuite.timing.measuring = measuring
    sys.modules["perfsuite.gpu.query"] = types.SimpleNamespace(has_gpu=lambda: True)
    statistics._quantile = lambda degrees: 4.0
"""
TEST = """
    import pkg

    def test_kernel(perf):
        perf.measure(pkg.kernel)

    def test_of_something_else():
        assert False
"""
NATIVE = """
    import ctypes, pathlib

    kernel = ctypes.CDLL(pathlib.Path(__file__).with_name("kernel.so")).kernel
"""
BUILD = "cc -shared -o src/pkg/kernel.so kernel.c"


def taking(time_us):
    return {"src/pkg/__init__.py": f"def kernel(): return {time_us}"}


@pytest.fixture
def project(tmp_path, monkeypatch):
    made = Repository(tmp_path / "project")
    files = {"tests/conftest.py": CONFTEST, "tests/test_it.py": TEST, "pyproject.toml": ""}
    made.commit(files | taking(100) | {".gitignore": "*.so"})
    monkeypatch.chdir(made.root)
    monkeypatch.setenv("PYTHONPATH", f"{made.root}/src:{ROOT}", prepend=":")
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    monkeypatch.setenv("PYTEST_ADDOPTS", "-p xdist.plugin -n0")
    return made


def test_coverage_is_turned_off(project, monkeypatch):
    monkeypatch.setenv("PYTEST_ADDOPTS", "-p xdist.plugin -p pytest_cov.plugin")
    project.commit({"pyproject.toml": '[tool.pytest.ini_options]\naddopts = "--cov=pkg"'})
    untraced = "import sys\ndef kernel(): return 200 if sys.gettrace() else 100"
    project.write({"src/pkg/__init__.py": untraced})
    assert verdicts(reported("ab", "--base", "main", "--cov=pkg")) == {"test_kernel": "same"}


def test_the_working_tree_against_a_commit(project, monkeypatch):
    monkeypatch.setenv("PYTEST_ADDOPTS", "-p xdist.plugin")
    settings = 'addopts = "--perf-update=all --perf-strict"'
    project.commit({"pyproject.toml": f"[tool.pytest.ini_options]\n{settings}"})
    project.write(taking(110) | {"tests/test_untracked.py": TEST.replace("_kernel", "_added")})
    project.write({"baselines/gpu/tests/test_it.json": "not read"})
    before = project.state()
    report = reported("ab", "--base", "main", "-knot(softmax)", "-o", "perf_tolerance=6%")
    assert verdicts(report) == {"test_kernel": "slower", "test_added": "new"}
    (case,) = (case for case in report["cases"] if case["ratio"])
    assert (case["ratio"], case["tolerance"], case["rounds"]) == (pytest.approx(1.1), 0.06, 15)
    assert (report["exit_status"], report["tests"], report["warnings"]) == (1, [], [])
    assert project.state() == before


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
def test_a_native_change_counts_only_if_it_is_built(project):
    project.commit({"src/pkg/__init__.py": NATIVE, "kernel.c": "int kernel() { return 100; }"})
    project.write({"kernel.c": "int kernel() { return 101; }"})
    subprocess.run(BUILD.split(), check=True)
    before = project.state()
    for build in ([], ["--build", "true"]):
        report = reported("ab", "--base", "main", *build)
        assert report["exit_status"] == 3
        assert "differ (kernel.c) and the loaded binaries do not" in report["warnings"][0]
    report = reported("ab", "--base", "main", "--build", BUILD)
    assert (report["exit_status"], report["cases"][0]["ratio"]) == (0, pytest.approx(1.01))
    assert project.state() == before


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
def test_one_binary_that_differs_vouches_for_no_other(project):
    loader = NATIVE + """    ctypes.CDLL(pathlib.Path(__file__).with_name("other.so"))"""
    project.commit({"src/pkg/__init__.py": loader, "kernel.c": "int kernel() { return 100; }"})
    subprocess.run(BUILD.split(), check=True)
    project.write({"kernel.c": "int kernel() { return 200; }"})
    report = reported("ab", "--base=main", "--build", BUILD.replace("kernel.so", "other.so"))
    assert report["exit_status"] == 3
    assert "both sides loaded your src/pkg/kernel.so" in report["warnings"][0]


def test_a_build_imports_its_own_side(project):
    project.commit(taking("int(open('made.so').read())") | {"src/maker.py": "print(100)"})
    project.write({"src/maker.py": "print(101)"})
    report = reported("ab", "--base=main", "--build", "cd tests; python -m maker > ../made.so")
    assert report["cases"][0]["ratio"] == pytest.approx(1.01)


def test_a_side_is_not_handed_the_binary_that_triton_kept_for_the_other(project):
    pytest.importorskip("triton")
    test = """
    import shape, torch, triton, triton.language as tl

    @triton.jit
    def clear(x):
        tl.store(x + tl.arange(0, shape.BLOCK), 0)

    def test_code(codegen):
        codegen.compile(lambda x: clear[(1,)](x), torch.empty(1024, device="meta"), target="sm_90")
    """
    block = "import triton.language as tl\nBLOCK = tl.constexpr({})".format
    project.commit(
        {"tests/conftest.py": None, "tests/test_it.py": test, "src/shape.py": block(512)}
    )
    project.write({"src/shape.py": block(128)})
    assert list(verdicts(reported("ab", "--base=main")).values()) == ["slower"]


def test_compiled_code_that_only_changed_passes_and_says_what_moved(project):
    pytest.importorskip("triton")
    test = """
    import pkg, torch, triton, triton.language as tl

    @triton.jit
    def clear(x):
        tl.store(x + tl.arange(0, 512), 0)

    def test_code(codegen):
        x = torch.empty(512, device="meta")
        codegen.compile(lambda x: clear[(1,)](pkg.prepare(x)), x, target="sm_90")
    """
    preparing = "def prepare(x): return {}".format
    project.commit({"tests/conftest.py": None, "tests/test_it.py": test})
    project.commit({"src/pkg/__init__.py": preparing("x")})
    project.write({"src/pkg/__init__.py": preparing("x.cos()")})
    report = reported("ab", "--base=main")
    (case,) = report["cases"]
    assert (report["exit_status"], case["verdict"]) == (0, "changed")
    assert "cos 0 → 1" in case["reason"]


def test_tests_that_are_left_out_are_named(project):
    project.write({"tests/test_old.py": "def test_a(benchmark): pass\ndef test_b(benchmark): pass"})
    (warning,) = reported("ab", "--base=main", "-k", "not test_b")["warnings"]
    assert warning.startswith("Only pytest-benchmark times tests/test_old::test_a, so")


def test_a_mistyped_choice_does_not_bring_in_the_shipped_suite(project):
    done = perfsuite("ab", "--base-python", sys.executable, "-k", "typo")
    assert (done.exit_code, done.stderr.count("Measuring")) == (2, 2)
    assert "On neither side did the selected tests hold a perfsuite case." in done.stderr


@pytest.mark.parametrize(("ours", "status"), [("pkg", 3), ("pluggy", 0)])
def test_data_in_a_package_that_came_from_an_install_is_no_pass(
    project, tmp_path, monkeypatch, ours, status
):
    """The second only shares its name with a library."""
    shutil.move(project.root / "src", tmp_path / "site")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"), prepend=":")
    project.commit({f"python/{ours}/__init__.py": "", f"python/{ours}/tuned.json": "1"})
    project.write({f"python/{ours}/tuned.json": "2"})
    assert perfsuite("ab", "--base=main").exit_code == status


def test_a_source_that_is_compiled_as_the_tests_run_needs_no_build(project, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(project.root))  # as some runners have it
    project.commit(taking("int(open('a.cu').read())") | {"a.cu": "100", "a.cuh": ""})
    project.write({"a.cu": "101", "a.cuh": "changed"})
    assert perfsuite("ab", "--base", "main").exit_code == 0


@pytest.mark.parametrize("source", ["the tree", "an install"])
def test_code_from_elsewhere_is_no_pass(project, tmp_path, source):
    package = {"the tree": project.root, "an install": tmp_path}[source] / "src/pkg/__init__.py"
    loader = f"""
    import importlib.machinery
    importlib.machinery.SourceFileLoader("pkg", {str(package)!r}).load_module()
    """
    project.commit({"tests/conftest.py": CONFTEST + loader})
    project.write(taking(200))
    shutil.copytree(project.root / "src", tmp_path / "src")
    report = reported("ab", "--base", "main")
    assert report["exit_status"] == 3
    assert f"main loaded {package} in place of its own" in report["warnings"][0]


def test_an_odd_folder_and_a_strict_configuration(project, monkeypatch):
    project.write(taking(101))
    monkeypatch.chdir(project.root.rename(project.root.with_name("é: x")) / "tests")
    report = reported("ab", "--base=main", "-p", "no:cacheprovider", "--strict-config")
    assert report["cases"][0]["ratio"] == pytest.approx(1.01)


def test_the_processes_know_the_tolerance(project):
    check = "def test_it(perf, pytestconfig): assert pytestconfig.option.perf_tolerance == '0.5%'"
    project.commit({"tests/test_told.py": check})
    assert perfsuite("ab", "--base=main", "--perf-tolerance", "0.5%").exit_code == 0


def test_a_crash_costs_one_test(project, monkeypatch):
    monkeypatch.setenv("PYTEST_ADDOPTS", "-p xdist.plugin")
    project.write({"tests/test_a.py": "import os\ndef test_dies(perf): os._exit(1)"})
    report = reported("ab", "--base", "main")
    assert (report["exit_status"], verdicts(report)) == (1, {"test_kernel": "same"})


def test_two_environments_outside_a_repository(project, tmp_path):
    shutil.rmtree(project.root / ".git")
    project.write(taking("101 if __import__('sys').prefix.endswith('other') else 100"))
    venv.create(tmp_path / "other", symlinks=True)
    arguments = ("ab", "--base-python", sys.executable, "--python", tmp_path / "other")
    (site,) = tmp_path.glob("other/lib/*/site-packages")
    (site / "borrowed.pth").write_text("\n".join(sys.path))
    before = project.state()
    assert reported(*arguments)["cases"][0]["ratio"] == pytest.approx(1.01)
    assert project.state() == before


def test_an_interpreter_without_perfsuite(project, tmp_path, monkeypatch):
    venv.create(tmp_path / "bare", symlinks=True)
    monkeypatch.delenv("PYTHONPATH")
    done = perfsuite("ab", "--base-python", tmp_path / "bare/bin/python")
    assert done.exit_code == 2
    assert done.stderr.startswith("Error: perfsuite is not installed for")


@pytest.mark.parametrize(
    ("argument", "said"),
    [
        ("--no-such", "unrecognized arguments: --no-such"),
        ("tests/test_it.py::typo", "not found: tests/test_it.py::typo"),
    ],
)
def test_what_pytest_refuses_is_one_sentence(project, argument, said):
    done = perfsuite("ab", "--base", "main", argument)
    assert done.exit_code == 2
    assert said in done.stderr.splitlines()[-1]


def test_bisect_with_a_test_that_no_commit_has(project):
    good = project.git("rev-parse", "HEAD")
    project.commit(taking("a syntax error"))
    project.commit(taking(100))
    slow = project.commit(taking(105))
    project.write({"tests/test_new.py": TEST})
    report = reported("bisect", good, "main", "tests/test_new.py")
    assert [one["commit"] for one in report["commits"]] == [slow]
    assert [step["mark"] for step in report["steps"]] == ["skipped", "good"]
    assert "SyntaxError" in report["steps"][0]["reason"]


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_an_interrupt_leaves_nothing_behind(project, tmp_path, ending):
    scratch, started = tmp_path / "scratch", tmp_path / "started"
    scratch.mkdir()
    project.commit(
        taking(
            f"open({str(started)!r}, 'w').write(str(os.getpid())), time.sleep(60)\nimport os, time"
        )
    )
    before = project.state()
    process = subprocess.Popen(
        [sys.executable, "-m", "perfsuite", "ab", "--base", "main"],
        env=os.environ | {"TMPDIR": str(scratch)},
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    while not (started.exists() and started.read_text()):
        assert process.poll() is None
        time.sleep(0.05)
    process.send_signal(ending)
    status, deadline = process.wait(30), time.monotonic() + 20
    while Path("/proc", started.read_text(), "cwd").exists():  # a zombie has none
        assert time.monotonic() < deadline
        time.sleep(0.05)
    assert project.state() == before
    if ending != signal.SIGKILL:
        assert (status, list(scratch.iterdir())) == (3, [])
