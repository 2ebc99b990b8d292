"""`perfsuite run` spreads the tests that only compile, and times nothing until they have ended."""

import json

import pytest
from command import perfsuite
from test_locks import CARDS

CONFTEST = """
import os
from perfsuite.plugin.xdist import compile_first, compiler_worker

compile_first.usable_cores = lambda: int(os.environ.get("CORES", 3))
compiler_worker._PATIENCE_S = float(os.environ.get("PATIENCE", 60))
"""
TESTS = """
import json, os, pathlib
import pytest

def note(name):
    log = pathlib.Path("turns")
    earlier = map(json.loads, log.read_text().splitlines()) if log.exists() else ()
    others = {{pid for kind, _, pid, _ in earlier if kind == "code"}} - {{os.getpid()}}
    alive = [pid for pid in others if pathlib.Path("/proc", str(pid), "cwd").exists()]
    with log.open("a") as file:
        print(json.dumps([*name, os.getpid(), alive]), file=file)

{on_import}

def test_first(perf):
    note(("timed", 0))

@pytest.mark.parametrize("n", range({count}))
def test_code(codegen, n):
    if str(n) in os.environ.get("CRASH", "").split():
        os._exit(1)
    note(("code", n))
    assert str(n) != os.environ.get("FAIL")

def test_plain():
    note(("plain", 0))

def test_both(perf, codegen):
    note(("timed", 1))
"""
IN_ORDER = [("timed", 0), ("plain", 0), ("timed", 1)]


@pytest.fixture
def run(scratch):
    def run(*arguments, count=12, on_import="", conftest="", **variables):
        scratch.pytester.makeconftest(conftest + CONFTEST)
        scratch.pytester.makepyfile(test_it=TESTS.format(count=count, on_import=on_import))
        done = perfsuite("run", ".", *arguments, **variables)
        turns = list(map(json.loads, (scratch.root / "turns").read_text().splitlines()))
        return done.stdout, turns

    return run


def names(turns):
    return [(kind, number) for kind, number, *_ in turns]


def processes(turns, *kinds):
    return {pid for kind, _, pid, _ in turns if kind in kinds}


def assert_compiled_first(turns, numbers):
    first, rest = turns[: len(numbers)], turns[len(numbers) :]
    assert sorted(names(first)) == [("code", n) for n in numbers]
    assert sorted(names(rest)) == sorted(IN_ORDER)
    assert [alive for *_, alive in rest] == [[]] * len(rest)


def test_compiling_has_every_core_and_ends_before_the_rest_runs_in_order(run):
    said, turns = run()
    assert "15 passed" in said
    assert_compiled_first(turns, range(12))
    assert names(turns)[12:] == IN_ORDER
    assert (len(processes(turns, "code")), len(processes(turns, "timed", "plain"))) == (3, 1)


def test_a_crash_costs_one_test_and_its_replacement_ends_in_time_too(run):
    said, turns = run(CRASH="0 11", CORES="2")
    assert "2 failed, 13 passed" in said
    assert_compiled_first(turns, range(1, 11))


def test_x_stops_the_run_before_anything_is_timed(run):
    said, turns = run("-x", FAIL="0", CORES="2")
    assert "stopping after 1 failures" in said
    assert {kind for kind, *_ in turns} == {"code"}


def test_a_run_that_only_compiles_ends(run):
    said, turns = run("-k", "test_code", CORES="2")
    assert "12 passed" in said
    assert len(processes(turns, "code")) == 2


def test_nothing_compiles_beside_another_gpus_timed_test(run):
    said, turns = run(count=1, conftest=CARDS)
    assert "4 passed" in said
    assert_compiled_first(turns, [0])


ONE_GPU = """
from perfsuite.plugin.xdist import workers

workers.usable_gpus, workers.cards.capabilities = lambda: 1, lambda: [90]
"""
STUBS = """
import torch
from perfsuite.codegen import triton_api
from perfsuite.kernels.elementwise import relu_scale_bias

triton_api.build_host_stub = lambda kernel: open(f"stub-{kernel.metadata.target.arch}", "x")

@pytest.mark.parametrize("target", ["sm_80", "sm_90"])
def test_kernel(codegen, target):
    codegen.compile(relu_scale_bias, torch.empty(4096, device="meta"), 1.5, 0.5, target=target)
"""


@pytest.mark.parametrize(("arguments", "stubs"), [([], ["stub-90"]), (["-n1"], [])])
def test_compilers_prepare_launches_for_this_gpu_alone(run, scratch, arguments, stubs):
    said, _ = run(*arguments, on_import=STUBS, conftest=ONE_GPU, CORES="2")
    assert "17 passed" in said
    assert [path.name for path in scratch.root.glob("stub-*")] == stubs


def test_the_waiting_worker_loads_nothing_that_a_fixture_may_yet_configure(run):
    test = "def test_unloaded(): assert 'torch._dynamo' not in sys.modules"
    said, _ = run(on_import=f"import sys, torch, triton\n{test}", CORES="2")
    assert "16 passed" in said


def test_a_run_says_what_keeps_it_from_using_every_core(run):
    said, _ = run(conftest="def pytest_unconfigure(): pass\n")
    assert "not compiling on every core, since conftest acts when the session ends" in said


ONLY_ONCE = "open('imported', 'x').close()"
LOCKS = "import fcntl; lock = open('lock', 'w'); fcntl.flock(lock, fcntl.LOCK_EX)"
FIXTURE = "@pytest.fixture(autouse=True, scope={!r})\ndef shared(request): {}".format


@pytest.mark.parametrize(
    ("arguments", "given"),
    [
        (["-n1"], {}),
        ([], {"count": 7}),
        ([], {"CORES": "1"}),
        ([], {"conftest": "def pytest_unconfigure(): pass\n"}),
        ([], {"on_import": ONLY_ONCE, "CORES": "2"}),
        ([], {"on_import": LOCKS, "CORES": "2", "PATIENCE": "1"}),
        ([], {"on_import": FIXTURE("session", "pass")}),
        ([], {"on_import": FIXTURE("function", "request.getfixturevalue('perf')")}),
        (
            ["--benchmark-disable"],
            {"on_import": FIXTURE("function", "pass").replace("request", "benchmark")},
        ),
    ],
)
def test_where_more_workers_are_no_use_one_runs_everything_in_order(run, arguments, given):
    said, turns = run(*arguments, **given)
    code = [("code", n) for n in range(given.get("count", 12))]
    assert f"= {len(code) + 3} passed" in said
    assert names(turns) == [IN_ORDER[0], *code, *IN_ORDER[1:]]
    assert len(processes(turns, "code", "timed", "plain")) == 1
