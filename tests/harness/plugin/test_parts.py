"""What a test is told of a call's parts, and what the timer is told of its baseline."""

import pytest
from llama import NORM, scaled, steps, with_facts
from msgspec.structs import replace

from perfsuite.hardware.devices import NO_GPU
from perfsuite.model.steps import Choice


def test_cpu_code_has_a_host_time_and_no_breakdown(simulated):
    simulated.write("""
        def test_it(perf):
            measured = perf.measure(time.sleep, 0.001, timer="host")
            assert (measured.breakdown, measured.host_us) == ([], measured.time_us)
    """)
    simulated.run("--perf-update=new").assert_outcomes(passed=1)
    case = simulated.cases["test_it"]
    assert (case["breakdown"], case["host_us"]) == ([], pytest.approx(1000, rel=0.01))


def test_a_recorded_step_is_gated_with_its_baselines_choices(scratch, monkeypatch):
    choices = {"norm(8)": Choice("triton", NORM, {"BLOCK": 64})}
    replayed, given = [scaled(steps()[1], NORM, 1.25), steps()[0]], []

    def measure(request, needs_more, batch):
        given.append(request.choices)
        record = replace(replayed.pop(), module=request.module, test=request.test)
        return with_facts(record, choices=choices), NO_GPU

    monkeypatch.setattr("perfsuite.gpu.usability.check", lambda: None)
    monkeypatch.setattr("perfsuite.gpu.query.has_gpu", lambda: True)
    monkeypatch.setattr("perfsuite.timing.measuring.device_key", lambda request: steps()[0].device)
    monkeypatch.setattr("perfsuite.timing.measuring.measure", measure)
    scratch.write(f"""
        def test_it(perf):
            (norm,) = (one for one in perf.measure(print).breakdown if one.name == "{NORM}")
            print("baseline", norm.baseline_us and round(norm["baseline_us"]))
    """)
    scratch.run("--perf-update=new", "-s").stdout.fnmatch_lines(["*baseline None"])
    result = scratch.run("-s")
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines(
        ["*baseline 464", f"*has a slower kernel: +* in {NORM} *", "*rounds of that kernel, µs: 5*"]
    )
    result.stdout.fnmatch_lines(["*≈4?%  compute (estimated) *slower (one kernel*"])
    assert given == [{}, choices]
