"""Real faults, planted in a user's project on a real GPU."""

import pytest

pytestmark = pytest.mark.requires_gpu


@pytest.mark.requires_gpu("wgmma")
def test_a_kernel_made_to_spill_is_slower(scratch, monkeypatch):
    scratch.write("""
        from perfsuite.kernels.gemm import gemm

        def test_gemm(perf):
            a, b = torch.randn(2, 4096, 4096, device="cuda", dtype=torch.bfloat16)
            tiling = gemm.Tiling(128, 256, 64, warps=int(os.environ["WARPS"]), stages=3)
            perf.measure(lambda a, b: gemm.matmul_pointer(a, b, tiling), a, b, expect=a @ b)
    """)
    monkeypatch.setenv("WARPS", "8")
    scratch.run("--perf-update=new").assert_outcomes(passed=1)
    scratch.run("--perf-strict").assert_outcomes(passed=1)
    monkeypatch.setenv("WARPS", "4")
    scratch.run().assert_outcomes(failed=1)
    case = scratch.cases["test_gemm"]
    assert case["verdict"] == "slower"
    assert case["causes"][0].endswith("its binary changed")
    assert case["causes"][1] == "num_warps 8 → 4"
    assert case["causes"][2].startswith("spills 0 B → ")


def test_what_cannot_be_true_is_invalid(scratch):
    scratch.write("""
        @pytest.mark.parametrize("n", [2**22, 2**27])
        def test_it(perf, n):
            x = torch.randn(n, device="cuda")
            true, tenfold = Work(bytes=2 * x.nbytes), Work(bytes=20 * x.nbytes)
            perf.measure(torch.neg, x, expect=-x, work=true, name="right")
            perf.measure(torch.abs, x, expect=-x, work=true, name="wrong")
            perf.measure(torch.neg, x, expect=-x, work=tenfold, name="overstated")
            perf.measure(len, x, name="idle")
    """)
    scratch.run().assert_outcomes(failed=2)
    assert len(scratch.verdicts) == 8
    for name, verdict in scratch.verdicts.items():
        assert verdict == ("new" if name.endswith("right") else "invalid"), name


def test_a_missed_share_is_slower_with_no_baseline(scratch):
    scratch.write("""
        def test_it(perf):
            x = torch.randn(2**26, device="cuda")
            perf.measure(lambda x: -(-(-x)), x, work=Work(bytes=2 * x.nbytes), min_share=0.6)
    """)
    scratch.run().assert_outcomes(failed=1)
    assert "under its min_share of 60%" in scratch.cases["test_it"]["reason"]


def test_an_added_sync_is_slower(scratch, monkeypatch):
    scratch.write("""
        def step(x):
            y = x + 1
            if os.environ.get("SYNC"):
                torch.cuda.current_stream().synchronize()
            return y

        def test_it(perf):
            perf.measure(step, torch.randn(2**26, device="cuda"))
    """)
    scratch.run("--perf-update=new").assert_outcomes(passed=1)
    monkeypatch.setenv("SYNC", "1")
    scratch.run().assert_outcomes(failed=1)
    assert scratch.cases["test_it"]["causes"][0] == "new host sync: 0 → 1"


def test_in_place_backward_and_tuple_calls_are_measured_and_checked(scratch):
    scratch.write("""
        @pytest.fixture(params=[1, 2], ids=["right", "wrong"])
        def error(request):
            return request.param

        @pytest.fixture
        def x():
            return torch.randn(4096, 4096, device="cuda")

        def test_in_place(perf, x, error):
            perf.measure(torch.Tensor.mul_, x, 3, expect=3 * x * error)

        def test_backward(perf, x, error):
            y = x.requires_grad_().sin()

            def backward(y, x, upstream):
                y.backward(upstream, retain_graph=True)
                return x.grad

            def clear():
                x.grad = None

            upstream = torch.randn_like(x)
            perf.measure(backward, y, x, upstream, setup=clear, expect=upstream * x.cos() * error)

        def test_tuple(perf, x, error):
            perf.measure(torch.var_mean, x, 1, expect=(x.var(1), x.mean(1) * error))
    """)
    scratch.run("--perf-update=new").assert_outcomes(passed=3, failed=3)
    scratch.run("-k", "right", "--perf-strict").assert_outcomes(passed=3)
    for case in scratch.cases.values():
        assert case["checked"]
        assert case["timer"] == "device"
        assert case["time_us"] > 5
