"""`ab` starts its processes together, and never lets one import beside another's measurement."""

import shutil
import subprocess
from pathlib import Path

import pytest
from repositories import perfsuite
from test_processes import CONFTEST, project, taking  # noqa: F401

from perfsuite.ab import standby

LOGGED = """
    import os, time, pkg

    def note(event):
        with open(os.environ["EVENTS"], "a") as file:
            print(event, os.getpid(), file=file)

    {}
    time.sleep(0.3 * (os.getpid() % 3))
    note("imported")

    def test_kernel(perf):
        note("measuring")
        perf.measure(pkg.kernel)
        note("measured")
"""
DRIVER = """
    int initialised, in_use;
    int cuInit(int flags) { initialised = 1; return 0; }
    int cuDevicePrimaryCtxRetain(void) { in_use = 1; return 0; }
    int cuCtxGetCurrent(void **context) { return 3; }
    int cuDeviceGetCount(int *count) { if (!initialised) return 3; *count = 2; return 0; }
    int cuDeviceGet(int *device, int ordinal) { *device = ordinal; return 0; }
    int cuDevicePrimaryCtxGetState(int device, unsigned *flags, int *active) {
        *active = in_use && device == 1;
        return 0;
    }
"""


@pytest.fixture
def ab(project, tmp_path, monkeypatch):  # noqa: F811
    """Return the exit status, what was said, and the order of imports (i) and measurements (m)."""
    monkeypatch.setenv("EVENTS", str(tmp_path / "events"))

    def run(*, cores=4, time_us=100, on_import=""):
        monkeypatch.setattr(standby, "usable_cores", lambda: cores)
        project.commit({"tests/test_it.py": LOGGED.format(on_import)})
        project.write(taking(time_us))
        done = perfsuite("ab", "--base=main")
        events = [line.split() for line in (tmp_path / "events").read_text().splitlines()]
        assert not [pid for _, pid in events if Path("/proc", pid, "cwd").exists()]
        measured = [pid for event, pid in events if event == "measured"]
        assert len(set(measured)) == len(measured)
        letters = {"imported": "i", "measuring": "(", "measured": ")"}
        text = "".join(letters[event] for event, _ in events)
        return done.exit_code, done.stderr, text.replace("()", "m")

    return run


@pytest.mark.parametrize(
    ("cores", "time_us", "status", "events"),
    [
        (16, 100, 0, "iimm"),
        (1, 100, 0, "imim"),
        (16, 110, 1, "iimmiiiiiiiimmmm"),
        (3, 110, 1, "iimmiiimmmiiim"),
    ],
)
def test_imports_overlap_only_each_other(ab, cores, time_us, status, events):
    assert ab(cores=cores, time_us=time_us)[::2] == (status, events)


def test_torch_and_the_installed_plugins_raise_no_objection(ab, monkeypatch):
    monkeypatch.delenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD")
    monkeypatch.delenv("PYTEST_ADDOPTS")
    assert ab(on_import="import torch._dynamo")[::2] == (0, "iimm")


def test_a_process_with_workers_waits_for_all_of_them(ab, monkeypatch):
    monkeypatch.setenv("PYTEST_ADDOPTS", "-p xdist.plugin -n2")
    assert ab()[::2] == (0, "iiiimm")


def test_tests_that_cannot_be_imported_twice_at_once_still_run(ab, tmp_path, monkeypatch):
    lock = f"import fcntl; lock = open({str(tmp_path / 'lock')!r}, 'w'); fcntl.flock(lock, {{}})"
    status, said, events = ab(on_import=lock.format("fcntl.LOCK_EX | fcntl.LOCK_NB"))
    assert (status, events[-4:]) == (0, "imim")
    assert "one process at a time, since a test could not be collected" in said
    monkeypatch.setattr(standby, "_MIN_PATIENCE_S", 0.1)
    status, said, events = ab(on_import=lock.format("fcntl.LOCK_EX"))
    assert (status, events[-6:]) == (0, "iiimim")
    assert "slow to collect its tests beside another" in said


@pytest.mark.parametrize(
    ("conftest", "plugin", "named"),
    [
        ("def pytest_unconfigure(): pass", "", "conftest"),
        ("pytest_plugins = ['clocks']", "def pytest_sessionfinish(): pass", "clocks"),
        ("import clocks", "from atexit import register; register(int)", "clocks"),
        ("def pytest_configure(config): config.add_cleanup(int)", "", "conftest"),
    ],
)
def test_a_session_that_undoes_something_as_it_ends_overlaps_no_other(
    ab,
    project,  # noqa: F811
    conftest,
    plugin,
    named,
):
    project.write({"tests/conftest.py": f"{CONFTEST}    {conftest}\n", "src/clocks.py": plugin})
    status, said, events = ab()
    assert (status, events) == (0, "iiimim")
    assert said.count(f"since {named} acts when the session ends") == 1


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
@pytest.mark.parametrize(
    ("call", "events"), [("cuInit(0)", "iimm"), ("cuDevicePrimaryCtxRetain()", "iiimim")]
)
def test_no_process_waits_with_memory_on_the_gpu(ab, tmp_path, call, events):
    driver = tmp_path / "driver.so"
    build = ["cc", "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", "-xc", "-", "-o", driver]
    subprocess.run(build, input=DRIVER, text=True, check=True)
    load = f"import ctypes; cuda = ctypes.CDLL({str(driver)!r}); cuda.cuInit(0); cuda.{call}"
    load += "; from perfsuite.gpu import usability; usability.check = lambda: None"
    assert ab(on_import=load)[::2] == (0, events)
