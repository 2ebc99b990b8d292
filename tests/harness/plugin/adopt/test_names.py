"""An adopted case's id depends on its own call, and on nothing else in the file."""

import itertools
import runpy
import textwrap
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from perfsuite.plugin.adopt import interception
from perfsuite.plugin.adopt.cases import AdoptedCases

HEADER = """
import argparse, dataclasses, functools, torch, triton
from torch.utils.benchmark import Timer
from triton.testing import Benchmark, do_bench, do_bench_cudagraph, perf_report

def add(a, b=1): return a + b
def mul(a, b=1): return a * b
"""
_FILES = itertools.count()


@pytest.fixture(scope="module")
def names(tmp_path_factory):
    """Run a script with no case selected, which names each and measures none."""
    interception.install()
    folder = tmp_path_factory.mktemp("names")

    def run(source, on_record=()):
        path = folder / f"script_{next(_FILES)}.py"
        path.write_text(HEADER + textwrap.dedent(source))
        found = []
        judge = SimpleNamespace(
            module="script",
            test="__main__",
            note_vanished=lambda: None,
            is_on_record=lambda name: name in on_record,
            leave_out=lambda name, why: found.append(name),
        )
        cases = AdoptedCases(judge, lambda name: False)
        with interception.adopting(cases):
            runpy.run_path(str(path), run_name="__main__")
        cases.hand_over()
        return found

    return run


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("x = torch.ones(4, 8); do_bench(lambda: add(x, 2))", ["add(float32[4,8], 2)"]),
        (
            "x = torch.ones(2); do_bench(lambda: add(x)); do_bench(lambda: mul(x))",
            ["add(float32[2])", "mul(float32[2])"],
        ),
        ("do_bench(functools.partial(add, 1, b=2))", ["add(1, b=2)"]),
        ("do_bench_cudagraph(lambda: add(1))", ["cudagraph, add(1)"]),
        (
            """
            def bench(n, how, rep=5):
                x = torch.ones(n, dtype=torch.bfloat16)
                return triton.testing.do_bench(lambda: x.sum(), rep=rep)
            bench(3, "fast")
            """,
            ["bench[n=3, fast, bfloat16[3].sum()]"],
        ),
        (
            """
            def timeit(fn): return do_bench(fn)
            def main():
                for name, fn in {"plus": add, "times": mul}.items():
                    timeit(lambda: fn(3))
            main()
            """,
            ["main[plus, add, add(3)]", "main[times, mul, mul(3)]"],
        ),
        (
            """
            class Case:
                def __init__(self, n): self.x, self.runs = torch.ones(n), 0
                def time(self): do_bench(lambda: add(self.x))
            Case(2).time(); Case(3).time()
            """,
            ["time[add(float32[2])]", "time[add(float32[3])]"],
        ),
        (
            """
            def main():
                layer, x = torch.nn.Linear(4, 2), torch.ones(4, requires_grad=True)
                def step():
                    layer(x).sum().backward()
                do_bench(step)
            main()
            """,
            ["main[step(layer=Linear[2,4], x=float32[4])]"],
        ),
        ("[do_bench(lambda: add(1)) for n in (5, 6)]", ["n=5, add(1)", "n=6, add(1)"]),
        (
            """
            @perf_report(Benchmark(["M", "N"], [(1, 2), 3], "provider", ["torch"], ["Torch"],
                                   "gemm", {"causal": True}))
            def bench(M, N, provider, causal): return do_bench(lambda: add(M, N))
            bench.run()
            """,
            ["gemm[torch, M=1, N=2, causal=True]", "gemm[torch, M=3, N=3, causal=True]"],
        ),
        (
            """
            lines = [lambda x: x, lambda x: -x]
            @perf_report(Benchmark(["N"], [1], "fn", lines, ["Same", "Minus"], "", {}))
            def bench(N, fn): return do_bench(lambda: fn(N))
            bench.run()
            """,
            ["bench[Same, N=1]", "bench[Minus, N=1]"],
        ),
        (
            """
            for n in (4, 8):
                Timer("x + 1", globals={"x": n}, label="inc", sub_label=f"[{n}]",
                      description="eager", num_threads=2).timeit(3)
            """,
            ["inc[[4], eager]", "inc[[8], eager]"],
        ),
        (
            'for n in (4, 8): Timer("1", label="inc").blocked_autorange()',
            ["inc[n=4]", "inc[n=8]"],
        ),
        (
            'Timer("f(x)", setup="x = torch.ones(3)", globals={"f": add}).timeit(3)',
            ["add(float32[3])"],
        ),
    ],
)
def test_names_read_as_the_benchmark_does(names, source, expected):
    assert names(source) == expected


SWEEP = """
@dataclasses.dataclass
class Config:
    width: int
    dtype: torch.dtype

{padding}
def time_one(fn, label, quantiles=None):
    return do_bench(fn, quantiles=quantiles)

def main(sizes, providers):
    calls, unused = [], {unused}
    inputs = {{n: torch.ones(n) for n in sizes}}
    for index, n in enumerate(sizes):
        for config in [Config(2, torch.float16)]:
            for provider in providers:
                kernel = {{"add": add, "mul": mul}}[provider]
                def run():
                    calls.append(1)
                    return kernel(inputs[n], config.width)
                time_one(run, provider)

main({sizes}, {providers})
"""
_sizes = st.lists(st.integers(1, 40), min_size=1, max_size=4, unique=True)


@settings(max_examples=15)
@given(_sizes, _sizes, st.permutations(["add", "mul"]), st.integers(0, 5))
def test_an_id_survives_other_shapes_orders_and_lines(names, old, new, providers, lines):
    def ids(sizes, providers, lines):
        source = SWEEP.format(sizes=sizes, providers=providers, padding="\n" * lines, unused=lines)
        return dict(zip(itertools.product(sizes, providers), names(source), strict=True))

    before, after = (
        ids(old, ["add", "mul"], 0),
        ids([*dict.fromkeys(new + old[:1])], providers, lines),
    )
    for (point, name), (other, other_name) in itertools.product(before.items(), after.items()):
        assert (name == other_name) == (point == other)


@pytest.mark.parametrize(
    "source",
    [
        "for name, sizes in {'a': SIZES}.items():\n for n in sizes: do_bench(lambda: add(n))",
        "for case in [{'sizes': SIZES}]:\n for n in case['sizes']: do_bench(lambda: add(n))",
        "for at, n in zip(range(9), SIZES): do_bench(lambda: add(n))",
        "for at in range(len(SIZES)): do_bench(lambda: add(SIZES[at]))",
        "import pandas\nfor at, row in pandas.DataFrame({'n': SIZES}).iterrows(): do_bench(int)",
        "import numpy\nfor shape in numpy.array([[n, n] for n in SIZES]): do_bench(int)",
        "def bench(n): Timer('1', label='norm').timeit(1)\nlist(map(bench, SIZES))",
        "for m in [1]:\n for n in SIZES: Timer('1', label='mm', sub_label=f'{m}x4').timeit(1)",
        "class B:\n def __init__(self, n): self.x = torch.ones(n)\n def run(self): add(self.x)\n"
        "list(map(do_bench, [B(n).run for n in SIZES]))",
        "for row in [{'n': n} for n in SIZES]:\n row['ms'] = do_bench(int)\n do_bench(float)",
        "class C:\n def __init__(self, n): self.n, self.times = n, []\n"
        "for case in map(C, SIZES):\n for f in (int, float): case.times.append(do_bench(f))",
        "def report(f, base=None): return do_bench(f)\nfor n in SIZES: report(float, report(int))",
        "@perf_report(Benchmark(['N'], SIZES, 'line', ['a'], ['A'], '', {}))\n"
        "def bench(N, line):\n x = torch.ones(torch.randint(999, ()))\n"
        " return do_bench(lambda: add(x)) + do_bench(lambda: mul(x))\nbench.run()",
    ],
)
def test_each_way_to_sweep_names_a_shape_as_it_would_alone(names, source):
    one, two, both = (names(f"SIZES = {sizes}\n{source}") for sizes in ([1], [2], [2, 1]))
    assert both == two + one
    assert not set(one) & set(two)


@pytest.mark.parametrize(
    "value",
    [
        *("torch.nn.LazyLinear(2)", "torch.nn.LazyLinear(2).weight", "re.RegexFlag(0)"),
        *("float('nan')", "torch.eye(2).to_sparse()", "(loop := []).append(loop) or loop"),
    ],
)
def test_an_odd_value_is_named(names, value):
    source = f"import re\nvalues = [{value}]\nfor x in values: do_bench(lambda: id(x))"
    assert len(names(source)) == 1


def test_naming_keeps_no_tensor_alive(names):
    source = """
    import weakref
    def main():
        x = torch.ones(2)
        alive = weakref.ref(x)
        do_bench(int)
        del x
        assert alive() is None
    main()
    """
    assert len(names(source)) == 1


def test_a_constant_of_the_file_is_part_of_the_implementation(names):
    source = "BLOCK = {}\nn = 3\ndo_bench(lambda: add(n, BLOCK))"
    assert names(source.format(64)) == names(source.format(128)) == ["add(3, BLOCK)"]


def test_what_the_command_line_chose_is_an_input(names):
    source = "args = argparse.Namespace(n=7)\nN = args.n\ndo_bench(lambda: add(N, args.n))"
    assert names(source) == ["add(7, 7)"]


def test_a_counter_in_the_timed_code_is_left_out(names):
    source = """
    def main():
        count, seen = 0, {"calls": 0}
        def run():
            nonlocal count
            count += 1
            seen["calls"] += 1
        for n in (1, 2):
            do_bench(run)
    main()
    """
    assert names(source) == ["main[n=1, run()]", "main[n=2, run()]"]


def test_a_long_name_is_cut_and_stays_distinct(names):
    source = """
    def bench(config): do_bench(lambda: add(1))
    for last in (0, 1):
        for config in [{f"a_long_field_{at}": at or last for at in range(12)}]:
            bench(config)
    """
    first, second = names(source)
    assert first != second
    assert "last=0" in first
    assert len(first) < 100


def test_calls_that_look_alike_are_told_apart_in_any_order(names):
    calls = [
        "with torch.no_grad(): do_bench(lambda: add(1))",
        "warm_ms = do_bench(lambda: add(1))",
        "cold_ms = do_bench(lambda: add(1))",
    ]
    forward, backward = names("\n".join(calls)), names("\n".join(calls[::-1]))
    assert forward == backward[::-1]
    assert len(set(forward)) == 3
    assert names(calls[2], on_record=forward) == forward[2:]


def test_an_added_call_never_takes_the_name_of_another(names):
    old, new = "with torch.no_grad(): do_bench(int)", "do_bench(int)"
    assert names(f"{new}\n{old}") == ["int", *names(old)]
    assert set(names("ms = do_bench(int)")).isdisjoint(names(f"{new}\nms = do_bench(int)"))


def test_two_timings_at_one_point_of_a_plot_are_told_apart_in_any_order(names):
    source = """
    @perf_report(Benchmark(["N"], [1], "line", ["a"], ["A"], "", {{}}))
    def bench(N, line): return do_bench(lambda: {}(N)) + do_bench(lambda: {}(N))
    bench.run()
    """
    expected = ["bench[a, N=1, add(1)]", "bench[a, N=1, mul(1)]"]
    assert (
        names(source.format("add", "mul")) == names(source.format("mul", "add"))[::-1] == expected
    )


def test_a_name_is_one_printable_line(names):
    (name,) = names('Timer("1", label="a\\nb\\x1b[31m", sub_label="c\\td").timeit(1)')
    assert name.isprintable()
