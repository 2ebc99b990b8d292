"""The examples of docs/moving.md run as written. Those that need a GPU skip without one."""

import re
from pathlib import Path

import pytest

PAGE = (Path(__file__).parents[3] / "docs/moving.md").read_text()
FROM_BENCHMARK, FROM_DO_BENCH = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)


@pytest.mark.parametrize(
    "source",
    [FROM_BENCHMARK, pytest.param(FROM_DO_BENCH, marks=pytest.mark.requires_gpu)],
    ids=["benchmark", "do_bench"],
)
def test_the_old_way_and_the_new_run_side_by_side(scratch, source):
    scratch.pytester.makepyfile(source)
    options = ("-p", "perfsuite", f"--perf-json={scratch.run_file}", "--benchmark-max-time=0.05")
    assert scratch.pytester.runpytest_subprocess(*options).ret == 0
    (case,) = scratch.cases.values()
    assert case["checked"]
    assert case["time_us"] > 0
