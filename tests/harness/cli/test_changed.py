"""The verdict `changed` passes in every command, and every format lists it."""

import pytest
from click.testing import CliRunner
from made_up import code
from nights import changes, compiled, history

from perfsuite.cli import main
from perfsuite.judge.gate import Policy, decide
from perfsuite.model.baselines import with_compiler
from perfsuite.model.records import CodeRecord
from perfsuite.model.runs import Run
from perfsuite.report.formats import FORMATS
from perfsuite.store.runs import write_run


def calling(**operators):
    subject = {"module": "m", "test": "test_code", "name": None, "device": "sm_90", "inputs": ""}
    return CodeRecord(**subject, compiler="triton 3.6", kernels=(code(),), operators=operators)


@pytest.fixture
def command(scratch):
    """Write the runs of two nights, in the second of which the launcher copies a tensor."""
    baseline = with_compiler(None, calling(), shipped=False)
    for day, record in ((1, calling()), (2, calling(clone=1))):
        run = Run((decide(record, baseline, Policy(strict=True)),), started=f"2030-01-0{day}")
        write_run(scratch.root / f"runs/{day}.json", run)
    return lambda line: CliRunner().invoke(main, line.split(), catch_exceptions=False)


@pytest.mark.parametrize("form", FORMATS)
@pytest.mark.parametrize(
    "line", ["report runs/2.json", "compare --perf-strict runs/1.json runs/2.json", "history runs"]
)
def test_it_passes_and_is_listed(command, line, form):
    result = command(f"{line} --format={form}")
    assert result.exit_code == 0
    assert ('"verdict": "changed"' if form == "json" else "to changed code") in result.output
    assert "calls of torch" in result.output


@pytest.mark.parametrize("kind", ["new", "faster", "slower"])
def test_any_update_records_it(command, kind):
    command("accept runs/1.json --perf-update=new")
    assert "1 changed" in command("compare baselines runs/2.json").output
    result = command(f"accept runs/2.json --perf-update={kind}")
    assert (result.exit_code, "1 recorded" in result.output) == (0, True)
    assert "1 same" in command("compare baselines runs/2.json").output


def test_a_history_adds_up_steps_that_each_prove_nothing():
    found = history(3, lambda night: compiled(spill_bytes=12 * night))
    assert changes(found) == [("step", "changed", 1, "open"), ("creep", "slower", 2, "open")]
