"""A year of nightly runs fits in memory."""

import json
import tracemalloc
from pathlib import Path

import pytest
from msgspec.structs import replace

from perfsuite.compare.merging import merge
from perfsuite.report.formats import render_runs
from perfsuite.store.runs import read_merged, read_run, write_run
from perfsuite.store.sides import read_side

NIGHT = Path(__file__).parents[3] / "examples" / "runs" / "h100.json"
# Two sides of 365 runs then take 1.5 GB. A run as it is read takes twice this.
MAX_BYTES_A_RUN = 2_000_000


def bytes_held(read, folder):
    tracemalloc.start()
    try:
        found = read(folder)
        held, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert found
    return held


@pytest.mark.parametrize(
    "read", [read_side, lambda path: read_merged([path])], ids=["side", "report"]
)
def test_each_further_run_takes_little(tmp_path, read):
    document = json.loads(NIGHT.read_bytes())
    for year in (2001, 2002, 2003):
        (tmp_path / f"{year}.json").write_text(json.dumps(document | {"started": f"{year}-01-01"}))
    first, whole = bytes_held(read, tmp_path / "2001.json"), bytes_held(read, tmp_path)
    assert 0 < (whole - first) / 2 < MAX_BYTES_A_RUN


@pytest.mark.parametrize("form", ["text", "json"])
def test_the_report_is_that_of_the_whole_runs(tmp_path, form):
    run = read_run(NIGHT)
    runs = {str(tmp_path / f"{n}.json"): replace(run, cases=run.cases[:: n + 7]) for n in range(3)}
    for name, one in runs.items():
        write_run(Path(name), one)
    assert render_runs(read_merged([tmp_path]), form) == render_runs(merge(runs), form)
