"""A step's kernels, its host time and its autotuner, gated on a real GPU."""

import pytest

pytestmark = pytest.mark.requires_gpu


def test_one_slower_kernel_and_a_slower_launcher_fail_and_are_named(scratch, monkeypatch):
    scratch.write("""
        BAD = "BAD" in os.environ

        def test_kernel(perf):
            def step(x):
                torch.cuda._sleep(100_000 if BAD else 80_000)
                return [x.neg() for _ in range(16)]

            longest, spin = perf.measure(step, torch.randn(2**26, device="cuda")).breakdown
            assert (longest.count, longest["op"], spin.count) == (16, "aten::neg", 1)
            assert spin.source.startswith("test_it.py:")
            assert not BAD or spin.time_us > 1.2 * spin.baseline_us

        def is_before(end):
            return time.perf_counter() < end

        def test_host(perf):
            def launcher(x):
                end = time.perf_counter() + BAD * 500e-6
                while is_before(end):
                    pass
                return x * 2

            measured = perf.measure(launcher, torch.randn(2**24, device="cuda"))
            assert (measured.host_us > 500) == BAD
    """)
    scratch.run("--perf-update=new").assert_outcomes(passed=2)
    scratch.run("--perf-strict").assert_outcomes(passed=2)
    monkeypatch.setenv("BAD", "1")
    result = scratch.run()
    result.assert_outcomes(failed=2)
    result.stdout.no_fnmatch_line("E *assert*")
    kernel, host = scratch.cases["test_kernel"], scratch.cases["test_host"]
    assert (kernel["reason_code"], host["reason_code"]) == ("slower_kernel", "slower_host")
    assert "spin_kernel" in kernel["causes"][0]
    assert host["causes"][1].startswith("Python calls")


def test_another_choice_passes_while_the_baselines_is_on_offer(scratch, monkeypatch):
    scratch.write("""
        import triton
        import triton.language as tl

        @triton.autotune(
            [triton.Config({"BLOCK": int(size)}) for size in os.environ["BLOCKS"].split()],
            key=["count"],
            prune_configs_by={"early_config_prune": lambda configs, *args, **kwargs: configs[:1]},
        )
        @triton.jit
        def double(x, out, count, BLOCK: tl.constexpr):
            at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
            tl.store(out + at, 2 * tl.load(x + at))

        def test_it(perf):
            def launcher(x):
                out = torch.empty_like(x)
                double[lambda meta: (len(x) // meta["BLOCK"],)](x, out, len(x))
                return out

            perf.measure(launcher, torch.randn(2**25, device="cuda"), tolerance="5%")
    """)
    monkeypatch.setenv("BLOCKS", "2048 32")
    scratch.run("--perf-update=new").assert_outcomes(passed=1)
    monkeypatch.setenv("BLOCKS", "32 2048")
    scratch.run().assert_outcomes(passed=1)
    assert scratch.cases["test_it"]["reason_code"] == "other_choice"
    monkeypatch.setenv("BLOCKS", "32 64")
    scratch.run().assert_outcomes(failed=1)
    assert "is no longer on offer" in scratch.cases["test_it"]["causes"][1]
