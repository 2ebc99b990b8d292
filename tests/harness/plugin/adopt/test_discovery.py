import pytest

from perfsuite.plugin.adopt.discovery import find_benchmarks

MAIN = '\nif __name__ == "__main__":\n    main()\n'
HELPER = "import triton\ndef speed(fn): return triton.testing.do_bench(fn)\ndef plot(): pass\n"


def found(folder, **files):
    for name, text in files.items():
        path = folder / f"{name.replace('__', '/').replace('INIT', '__init__')}.py"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return {one.path.stem: one[1:] for one in find_benchmarks(folder, folder)}


@pytest.mark.parametrize(
    "source",
    [
        "from triton.testing import do_bench as db\ndb(print)",
        "from triton import testing as t\ndef main(): t.do_bench(print)" + MAIN,
        "from triton.testing import *\nfor n in range(3): do_bench(print)",
        "def main():\n    import triton\n    triton.testing.do_bench(print)" + MAIN,
        "from utils import speed\ndef main(): speed(print)" + MAIN,
        "import utils\nclass B:\n    def run(self): utils.speed(print)\nB().run()",
        "from lib.tools import speed\nspeed(print)",
        "from utils import speed\ndef test_it(n): speed(print)\ntest_it(3)",
        "\ufefffrom triton.testing import do_bench\r\ndo_bench(print)\r\n".encode(),
        "# coding: latin-1\n# é\nfrom triton.testing import do_bench\ndo_bench(id)".encode(
            "latin-1"
        ),
    ],
)
def test_a_script_is_found_however_it_reaches_a_timer(tmp_path, source):
    files = {"src__lib__INIT": "", "src__lib__tools": HELPER, "utils": HELPER}
    assert found(tmp_path, bench=source, **files) == {"bench": (True, ("do_bench",))}


@pytest.mark.parametrize(
    "source",
    [
        "from utils import plot\ndef main(): plot()" + MAIN,
        "def do_bench(fn): fn()\ndo_bench(print)",
        "from threading import Timer\nTimer(1, print)  # not torch.utils.benchmark",
        "import functools, triton\nbench = functools.partial(triton.testing.do_bench, rep=1)",
        "import triton\ntriton.autotune([], [], do_bench=triton.testing.do_bench)",
        "import triton\ntriton.testing.do_bench(",
    ],
)
def test_a_file_that_times_nothing_when_run_is_no_script(tmp_path, source):
    assert found(tmp_path, other=source, utils=HELPER) == {}


def test_a_helper_that_times_as_it_is_imported_is_not_run(tmp_path):
    files = {"utils": HELPER + "OVERHEAD = speed(print)", "bench": "import utils\nutils.speed(id)"}
    assert list(found(tmp_path, **files)) == ["bench"]


def test_tests_are_listed_with_their_timers(tmp_path):
    assert found(
        tmp_path,
        test_a="def test_it(benchmark): benchmark(print)",
        test_b="from torch.utils import benchmark\ndef test_it(): benchmark.Timer().timeit()\n"
        "main = test_it" + MAIN,
        test_c="def test_it(): pass",
    ) == {"test_a": (False, ("benchmark",)), "test_b": (False, ("Timer",))}
