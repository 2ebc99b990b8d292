"""Faults planted in compiled code fail a user's test, by name, with no GPU."""

import json

import pytest

SOURCE = """
    from functools import partial
    from planted import *

    X, A, A8 = meta(4096), meta(256, 4096), meta(256, 4096, dtype=torch.float8_e4m3fn)

    def test_it(codegen):
        codegen.compile({call}, target="{target}")
"""


@pytest.fixture
def compile_case(scratch):
    def compile_case(call, target="sm_90", *options):
        scratch.write(SOURCE.format(call=call, target=target))
        result = scratch.run(*options)
        return result, scratch.cases.get(f"test_it::{target}")

    return compile_case


FAULTS = {
    "occupancy": ("sm_90", "ring(52)", "ring(64)", "occupancy 50% → 25% (blocks per SM 2 → 1, "),
    "spills": ("sm_80", "dot, A", "partial(dot, maxnreg=32), A", "spills 0 B → "),
    "shared memory": (
        "sm_89",
        "partial(dot, num_stages=3), A",
        "partial(dot, num_stages=8), A",
        "shared memory 32.0 KiB → 112 KiB, past the limit of 99.0 KiB",
    ),
    "wait": ("sm_90", "dot, A", "partial(dot, peek=True), A", "full WGMMA waits in a loop 0 → 1"),
    "width": ("sm_120", "axpy, X", "partial(axpy, step=2), X", "loads 2×16 B → 1×16 B + 8×2 B"),
    "fp8": ("sm_100", "dot, A8", "partial(dot, m=32), A8", "FP8 runs on 16-bit instructions"),
    "pipeline": ("sm_80", "dot, A", "partial(dot, num_stages=1), A", "lost cp_async"),
    "wgmma": ("sm_90", "dot, A", "partial(dot, m=32), A", "lost wgmma"),
    "in flight": ("sm_90", "dot, A", "partial(dot, num_stages=2), A", "no longer keeps copies in"),
    "fp64": ("sm_120", "cube, X", "partial(cube, fault='fp64'), X", "fp64 instructions 0 → "),
    "atomic": ("sm_120", "cube, X", "partial(cube, fault='atomic'), X", "atomics none → 1×8 B"),
    "grid": ("sm_120", "cube, X", "partial(cube, programs=2), X", "grid 1024 → 2"),
    "launches": ("sm_120", "cube, X", "partial(cube, launches=3), X", "launches 1 → 3"),
    "autotuner": (
        "sm_90",
        "partial(tuned_axpy, blocks=[128, 1024]), X",
        "partial(tuned_axpy, blocks=[128]), X",
        "the autotuner of _axpy lost [BLOCK=1024, ",
    ),
}


@pytest.mark.parametrize("kind", FAULTS)
def test_a_planted_fault_fails_and_is_named(compile_case, kind):
    target, sound, faulty, words = FAULTS[kind]
    compile_case(sound, target, "--perf-update=new")[0].assert_outcomes(passed=1)
    result, case = compile_case(faulty, target)
    result.assert_outcomes(failed=1)
    assert case["verdict"] == "slower"
    assert words in case["reason"]
    if kind == "occupancy":
        assert case["spill_bytes"] == 0
        assert any(cause.startswith("registers ") for cause in case["causes"])


def test_a_harmless_edit_passes_is_shown_and_leaves_the_baseline_alone(compile_case, scratch):
    compile_case("axpy, X", "sm_90", "--perf-update=new")
    before = scratch.baselines()
    assert list(before) == ["baselines/sm_90/test_it.json"]
    result, case = compile_case("partial(axpy, block=2048), X", "sm_90", "--perf-update=all")
    result.assert_outcomes(passed=1)
    assert case["verdict"] == "same"
    result.stdout.fnmatch_lines(
        ["test_it::test_it::sm_90 * same (global loads 2×16 B → 4×16 B, *)"]
    )
    assert scratch.baselines() == before


def test_an_added_torch_operator_passes_is_listed_and_any_update_records_it(compile_case, scratch):
    compile_case("cube, X", "sm_120", "--perf-update=new")
    result, case = compile_case("partial(cube, copy=True), X", "sm_120", "--perf-strict")
    assert (result.ret, case["verdict"], case["reason_code"]) == (0, "changed", "changed_code")
    assert case["causes"] == ["calls of torch's aten::clone 0 → 1"]
    result.stdout.fnmatch_lines(["*sm_120 compiles to changed code: *clone*", "1 case: 1 changed."])
    compile_case("partial(cube, copy=True), X", "sm_120", "--perf-update=faster")
    assert compile_case("partial(cube, copy=True), X", "sm_120")[1]["verdict"] == "same"


def test_fp8_on_16_bit_units_fails_on_a_new_target_until_it_is_accepted(compile_case):
    call = "partial(dot, m=32), A8"
    compile_case(call, "sm_89", "--perf-update=new")[0].assert_outcomes(passed=1)
    result, case = compile_case(call, "sm_90", "--perf-update=new")
    result.assert_outcomes(failed=1)
    assert "FP8 runs on 16-bit instructions" in case["reason"]
    compile_case(call, "sm_90", "--perf-update=slower")
    assert compile_case(call, "sm_90")[1]["verdict"] == "same"


def test_too_much_shared_memory_fails_with_no_baseline_and_cannot_be_accepted(
    compile_case, scratch
):
    result, case = compile_case("partial(dot, num_stages=8), A", "sm_89", "--perf-update=all")
    result.assert_outcomes(failed=1)
    assert "needs 112 KiB of shared memory, past the limit of 99.0 KiB" in case["reason"]
    assert scratch.baselines() == {}


def test_another_triton_is_compared_with_the_nearest(compile_case, scratch, monkeypatch):
    for version, call in (("2.1.0", "partial(axpy, step=2), X"), ("2.4.1", "axpy, X")):
        monkeypatch.setattr("triton.__version__", version)
        compile_case(call, "sm_90", "--perf-update=all")
    (content,) = scratch.baselines().values()
    (entry,) = json.loads(content)["cases"].values()
    assert list(entry["compilers"]) == ["triton 2.1", "triton 2.4"]
    monkeypatch.setattr("triton.__version__", "2.5.0")
    result, case = compile_case("partial(axpy, step=2), X")
    result.assert_outcomes(failed=1)
    assert "worse code under triton 2.5 than under triton 2.4" in case["reason"]
    result.stdout.fnmatch_lines(["*nearest baselines, from triton 2.4, * none for triton 2.5*"])


@pytest.mark.parametrize(
    ("call", "target", "words"),
    [
        ("torch.relu, X", "sm_90", "launched no Triton kernel"),
        ("dot, A8", "sm_80", "_dot does not compile: type fp8e4nv not supported"),
        ("partial(axpy, block=8192), X", "sm_90", "the block is too large"),
        ("partial(tuned_axpy, blocks=[8192, 16384]), X", "sm_90", "the block is too large"),
        ("fatal, X", "sm_90", "the compiler aborted with SIGABRT"),
        ("'__global__ void k() { oops(); }'", "sm_90", 'identifier "oops" is undefined'),
        ("'__device__ int x;'", "sm_90", "defines no kernel"),
    ],
)
def test_what_cannot_be_compiled_fails_that_test_alone(scratch, call, target, words):
    scratch.write(
        SOURCE.format(call=call, target=target)
        + '\n    def test_next(codegen): codegen.compile(axpy, X, target="sm_90")'
    )
    result = scratch.run("--perf-update=all")
    result.assert_outcomes(failed=1, passed=1)
    case = scratch.cases[f"test_it::{target}"]
    assert case["verdict"] == "invalid"
    assert words in case["reason"]
    result.stdout.no_fnmatch_line("*Traceback*")


@pytest.mark.parametrize(
    ("statement", "sentence"),
    [
        ("codegen.compile(axpy, X, target='sm_91')", "Unknown target 'sm_91': choose from sm_80*"),
        ("codegen.compile(planted._axpy, target='sm_90')", "fn must be a function that launches*"),
        ("codegen.compile('none.cu', target='sm_90')", "Cannot read none.cu: no such file*"),
        ("codegen.compile(axpy, X, target='sm_90').uses('wgma')", "Unknown instruction family*"),
        ("[codegen.compile(axpy, X, target='sm_90') for _ in 'ab']", "This test has two*"),
        ("codegen.inspect('none.so')", "Cannot inspect none.so: there is no such file."),
        ("codegen.inspect(__file__)", "Cannot inspect *test_it.py: *"),
    ],
)
def test_bad_input(scratch, statement, sentence):
    scratch.write(f"""
        import planted
        from planted import axpy

        X = planted.meta(4096)

        def test_it(codegen):
            {statement}
    """)
    result = scratch.run("--perf-update=all")
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines(["*_ test_it _*", sentence], consecutive=True)
    assert scratch.baselines() == {}


def test_inspect_judges_a_cubin(scratch):
    scratch.write("""
        from pathlib import Path
        from perfsuite.gpu.cuda_source import compile_text
        from planted import ring

        def test_it(codegen):
            source = ring(int(Path("values").read_text()))
            Path("a kernel.cubin").write_bytes(compile_text(source, Path("ring.cu"), 86))
            (kernel,) = codegen.inspect("a kernel.cubin").kernels
            assert (kernel.name, kernel.threads) == ("ring", 512)
    """)
    (scratch.root / "values").write_text("8")
    scratch.run("--perf-update=new").assert_outcomes(passed=1)
    (scratch.root / "values").write_text("200")
    scratch.run().assert_outcomes(failed=1)
    assert "spills 0 B → " in scratch.cases["test_it::sm_86"]["reason"]


@pytest.mark.parametrize(("version", "outcome"), [("2.4.1", "failed"), ("2.5.0", "passed")])
def test_shipped_code_gates_under_its_own_compiler(compile_case, monkeypatch, version, outcome):
    monkeypatch.setattr("triton.__version__", "2.4.0")
    compile_case("axpy, X", "sm_90", "--perf-update=all", "--perf-internal-ship")
    monkeypatch.setattr("triton.__version__", version)
    result, case = compile_case("partial(axpy, step=2), X")
    result.assert_outcomes(**{outcome: 1})
    assert (case["verdict"], case["shipped_baseline"]) == ("slower", True)
    assert ("only inform" in result.stdout.str()) == (outcome == "passed")
