"""Timers that are called from an ordinary test."""

import json

# pytester forgets what an inner run imports, and the timers are replaced once in a process.
import matplotlib.pyplot  # noqa: F401
import pandas  # noqa: F401
import pytest
import torch.utils.benchmark  # noqa: F401
import triton.testing  # noqa: F401
from command import perfsuite as command

import perfsuite.plugin.adopt.adopter
import perfsuite.plugin.adopt.torch_timer  # noqa: F401
from perfsuite.model.runs import exit_status
from perfsuite.store.runs import read_run

SLEEPER = """
from triton.testing import do_bench

def kernel(n):
    time.sleep(n * float(os.environ.get(f"COST_{n}", 1e-3)))

def test_sweep():
    for n in (1, 2):
        assert do_bench(lambda: kernel(n)) > 0.9 * n

def test_fixture(benchmark):
    assert benchmark(kernel, 3) is None

def test_other():
    pass
"""
IDS = ["test_sweep::n=1, kernel(1)", "test_sweep::n=2, kernel(2)", "test_fixture"]


def test_each_timing_is_gated(simulated, monkeypatch):
    simulated.write(SLEEPER)
    simulated.run("--perf-adopt", "--perf-update=new").assert_outcomes(passed=3)
    simulated.run("--perf-adopt").assert_outcomes(passed=3)
    assert simulated.verdicts == dict.fromkeys(IDS, "same")
    assert not any(case["checked"] for case in simulated.cases.values())
    monkeypatch.setenv("COST_2", "2e-3")
    monkeypatch.setenv("COST_3", "2e-3")
    simulated.run("-o", "perf_adopt=true").assert_outcomes(passed=1, failed=2)
    assert simulated.verdicts == dict(zip(IDS, ["same", "slower", "slower"], strict=True))


def test_without_the_option_the_timers_are_their_own(simulated):
    simulated.write("""
        from torch.utils.benchmark import Timer

        def test_it():
            calls = []
            Timer("calls.append(1)", globals={"calls": calls}).timeit(7)
            assert len(calls) == 7 + 2
    """)
    simulated.run("--perf-adopt").assert_outcomes(failed=1)
    simulated.run().assert_outcomes(passed=1)
    assert simulated.cases == {}


def test_each_timer_returns_what_its_caller_expects(simulated):
    simulated.write("""
        import triton
        from torch.utils import benchmark as bench
        from triton.testing import do_bench, do_bench_cudagraph

        def nap(): time.sleep(2e-3)
        def about(value): return pytest.approx(value, rel=0.02)

        @pytest.mark.parametrize("timer", [do_bench, do_bench_cudagraph])
        def test_triton(timer):
            mean = timer(nap, rep=5)
            assert type(mean) is float and mean == about(2)
            median, low, high = timer(fn=nap, quantiles=[0.5, 0.2, 0.8])
            assert low < median < high and median == about(2)
            one = timer(nap, quantiles=[0.5])
            assert type(one) is float
            least = timer(nap, return_mode="min")
            every = timer(nap, return_mode="all")
            assert least == about(2) and every == about([2] * len(every)) and len(every) > 1

        def test_timer():
            timer = bench.Timer("nap()", globals={"nap": nap}, label="a", description="b")
            found = [timer.timeit(50), timer.blocked_autorange(), timer.adaptive_autorange()]
            assert [one.median for one in found] == about([2e-3] * 3)
            assert found[0].number_per_run == 50
            assert "ms" in str(bench.Compare(found))

        def test_report():
            line = triton.testing.Benchmark(["n"], [1, 2], "line", ["a"], ["A"], "", {})
            @triton.testing.perf_report(line)
            def sweep(n, line):
                return do_bench(lambda: time.sleep(n * 1e-3))
            assert list(sweep.run(return_df=True).iloc[:, 1]) == about([1, 2])

        def test_fixture(benchmark):
            assert benchmark(lambda x, y: (nap(), x + y)[1], 1, y=2) == 3
            assert benchmark.stats["median"] == about(2e-3)
    """)
    simulated.run("--perf-adopt", "--perf-no-baselines").assert_outcomes(passed=5)
    assert len(simulated.cases) == 2 * 5 + 3 + 2 + 1


def test_gradients_are_cleared_and_the_last_call_leaves_its_output(simulated):
    simulated.write("""
        from triton.testing import do_bench

        def test_it():
            x, out = torch.ones(4, requires_grad=True), torch.zeros(4)
            x.grad = torch.full((4,), 9.0)
            def step():
                assert x.grad is None
                time.sleep(1e-3)
                (2 * x).sum().backward()
                out.add_(1)
            address = out.data_ptr()
            do_bench(step, grad_to_none=iter([x]))
            assert (x.grad == 2).all() and (out == 1).all() and out.data_ptr() == address
    """)
    simulated.run("--perf-adopt", "--perf-no-baselines").assert_outcomes(passed=1)


def test_a_closures_tensors_move_between_rounds(simulated):
    simulated.write("""
        from triton.testing import do_bench

        def test_it(tmp_path):
            x = torch.ones(64)
            with (tmp_path / "addresses").open("w") as log:
                do_bench(lambda: (print(x.data_ptr(), file=log), time.sleep(1e-3)))
            assert len(set((tmp_path / "addresses").read_text().split())) > 2
    """)
    simulated.run("--perf-adopt", "--perf-no-baselines").assert_outcomes(passed=1)


def test_pedantic_gets_fresh_arguments_and_a_teardown_for_each_setup(simulated):
    simulated.write("""
        def test_it(benchmark):
            open_now = set()
            def setup():
                assert not open_now
                open_now.add(1)
                time.sleep(1)
                return ([3, 1],), {}
            def target(values):
                assert values == [3, 1]
                values.sort()
                time.sleep(1e-3)
                return values
            result = benchmark.pedantic(
                target, setup=setup, teardown=lambda values: open_now.clear(), rounds=2)
            assert result == [1, 3] and not open_now
    """)
    simulated.run("--perf-adopt", "--perf-no-baselines").assert_outcomes(passed=1)
    assert simulated.cases["test_it"]["time_us"] == pytest.approx(1000, rel=0.02)


def test_the_fixture_has_one_row_in_its_file_and_no_second_table(simulated):
    simulated.write("""
        @pytest.mark.benchmark(group="naps")
        def test_it(benchmark):
            benchmark.extra_info["size"] = 3
            benchmark(time.sleep, 1e-3)
    """)
    result = simulated.run("--perf-adopt", "--perf-no-baselines", "--benchmark-json=rows.json")
    (row,) = json.loads((simulated.root / "rows.json").read_text())["benchmarks"]
    assert (row["group"], row["extra_info"]["size"]) == ("naps", 3)
    result.stdout.no_fnmatch_line("*Name (time in*")


def test_an_autotuner_keeps_the_real_timer(simulated):
    simulated.pytester.makepyfile(
        autotuner="""
        from torch.utils.benchmark import Timer
        def choose(): return Timer("pass").timeit(3).number_per_run
        """
    )
    simulated.write("""
        import autotuner
        import triton
        from torch.utils.benchmark import Timer

        def test_before_the_timing():
            assert autotuner.choose() == 3

        def test_tritons(monkeypatch):
            @triton.jit
            def kernel(): pass
            tuner = triton.runtime.Autotuner(
                kernel, [], [], [], None, None, do_bench=triton.testing.do_bench)
            tuner.nargs = {}
            class RealTimer(Exception): pass
            class Driver:
                @property
                def active(self): raise RealTimer
            monkeypatch.setattr(triton.runtime, "driver", Driver())
            with pytest.raises(RealTimer):
                tuner._bench(config=triton.Config({}))

        def test_within_the_timing():
            def tunes_itself():
                time.sleep(1e-3)
                Timer("pass").timeit(1)
            triton.testing.do_bench(tunes_itself)
    """)
    simulated.run("--perf-adopt", "--perf-no-baselines").assert_outcomes(passed=3)
    assert list(simulated.cases) == ["test_within_the_timing::tunes_itself()"]


def test_calls_that_cannot_be_told_apart_say_so(simulated):
    simulated.write("""
        from triton.testing import do_bench

        def test_it():
            do_bench(lambda: time.sleep(0.001))
            do_bench(lambda: time.sleep(0.001))
    """)
    result = simulated.run("--perf-adopt", "--perf-no-baselines")
    assert len(simulated.cases) == 2
    result.stdout.fnmatch_lines(["*cannot be told apart*"])


def test_a_benchmark_of_a_cache_is_timed_and_noted(simulated):
    simulated.write("""
        def test_it(benchmark):
            kept = {}
            def square(x):
                time.sleep(1e-3)
                return kept.setdefault(id(x), x * x)
            benchmark(square, torch.randn(64))
    """)
    simulated.run("--perf-adopt", "--perf-no-baselines").assert_outcomes(passed=1)
    assert simulated.cases["test_it"]["notes"]


@pytest.mark.parametrize("sizes", ["1", ""])
def test_a_timing_that_is_no_longer_asked_for_is_reported(simulated, monkeypatch, sizes):
    simulated.write("""
        from triton.testing import do_bench

        def test_it():
            for n in map(int, os.environ["SIZES"]):
                do_bench(lambda: time.sleep(0.001))
    """)
    monkeypatch.setenv("SIZES", "12")
    simulated.run("--perf-adopt", "--perf-update=new")
    monkeypatch.setenv("SIZES", sizes)
    simulated.run("--perf-adopt").stdout.fnmatch_lines(["*no longer times it*"])
    run = read_run(simulated.run_file)
    assert (len(run.skipped_cases), exit_status(run)) == (2 - len(sizes), 3)


def test_a_run_without_the_option_prunes_no_adopted_baseline(simulated):
    simulated.write("""
        def test_it(perf, benchmark):
            perf.measure(time.sleep, 1e-3, timer="host")
            benchmark.pedantic(time.sleep, [1e-3])
    """)
    simulated.run("--perf-adopt", "--perf-update=new")
    assert list(simulated.cases) == ["test_it", "test_it::benchmark"]
    recorded = simulated.baselines()
    simulated.run()
    assert command("prune", "--run", simulated.run_file).returncode == 0
    assert simulated.baselines() == recorded


def test_a_random_shape_is_the_same_in_each_run(simulated):
    simulated.write("""
        from triton.testing import do_bench

        def test_it():
            x = torch.ones(torch.randint(10_000, ()))
            do_bench(lambda: (x, time.sleep(0.001)))
    """)
    simulated.run("--perf-adopt", "--perf-update=new")
    simulated.run("--perf-adopt")
    assert list(simulated.verdicts.values()) == ["same"]


def test_a_recorded_test_that_skips_is_reported(simulated, monkeypatch):
    simulated.write("""
        from triton.testing import do_bench

        @pytest.mark.skipif("SKIP" in os.environ, reason="no library")
        def test_it():
            do_bench(lambda: time.sleep(0.001))
    """)
    simulated.run("--perf-adopt", "--perf-update=new")
    monkeypatch.setenv("SKIP", "1")
    simulated.run("--perf-adopt")
    assert json.loads(simulated.run_file.read_text())["skipped_cases"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--perf-script-args=--n"], "needs --perf-adopt"),
        (["--perf-adopt", "--perf-script-args=--n"], "no script was found"),
        (["--perf-adopt", "--perf-script-args='a"], "No closing quotation"),
        (["-o", "perf_adopt=maybe"], "must be true or false"),
    ],
)
def test_bad_options_are_refused(scratch, arguments, message):
    result = scratch.run(*arguments)
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    result.stderr.fnmatch_lines([f"*{message}*"])
