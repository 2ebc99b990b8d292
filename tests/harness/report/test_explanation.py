"""`--perf-explain`."""

import json
import math
import re
from pathlib import Path

import pytest
from made_up import baseline, record
from repositories import perfsuite

from perfsuite.judge.gate import Policy, decide
from perfsuite.model.records import GpuState
from perfsuite.model.runs import Run
from perfsuite.store.runs import write_run

ROOT = Path(__file__).parents[3]
REGRESSED = ROOT / "tests/data/format1/runs/regressed.json"
RUNS = ROOT / "examples/project/runs"
EXAMPLE = ("compare", RUNS / "before.json", RUNS / "after.json", "--perf-explain")


def figures(text, label):
    (line,) = re.findall(rf"^  {label}  *(.*)$", text, re.MULTILINE)
    return [float(number) for number in re.findall(r"[-+]?\d+\.?\d*", line)]


@pytest.mark.parametrize("card", ["card-a", "card-b"])
def test_a_reader_can_redo_the_arithmetic(tmp_path, card):
    then, now = (GpuState(controls_us={"memory": us}) for us in (300, 330))
    slower = record(130, noise=0.01, card=card, state=now)
    cases = (slower, record(name="steady", state=then))
    old = baseline(noise=0.01, state=then)
    write_run(tmp_path / "run.json", Run(tuple(decide(one, old, Policy()) for one in cases)))
    text = perfsuite("report", tmp_path / "run.json", "--perf-explain").output
    text = text.partition("Changes are in points")[2]
    assert "steady " not in text.replace("as steady ", "")

    def near(value):
        return pytest.approx(value, abs=0.011)

    _, new_us, old_us, estimate = figures(text, "estimate")
    assert estimate == near(100 * math.log(new_us / old_us))
    total = figures(text, "GPU variance")[-1]
    assert (total > 0) == (card == "card-b")
    for side in ("old", "new"):
        of_rounds, of_process, weight, variance = figures(text, f"{side} variance")
        assert variance == near((of_rounds + of_process) * weight)
        total += variance
    error = figures(text, "standard error")[-1]
    assert error == near(math.sqrt(total))
    assert figures(text, "threshold")[-1] == near(max(1.98, 3.29 * error))
    high = 100 * math.log(1.1)
    assert figures(text, "expected") == [0, near(high)]
    limit = high + 3.29 * math.hypot(error, high / 5)
    assert figures(text, "slower above")[-1] == near(limit)
    assert estimate > limit
    assert "slower (slower)" in text


def test_a_document_stays_whole():
    done = perfsuite(*EXAMPLE, "--format=json")
    assert json.loads(done.stdout)["exit_status"] == 1
    assert "100 × ln(361.106 ÷ 344.142) = +4.81" in done.stderr


def test_the_manuals_worked_example_is_what_its_command_prints():
    (shown,) = re.findall(
        r"```text\n(.*?)```", (ROOT / "docs/verdicts.md").read_text("utf-8"), re.S
    )
    assert shown in perfsuite(*EXAMPLE).output


def test_a_run_of_format_1_says_that_it_has_no_arithmetic():
    assert "not in this run file" in perfsuite("report", REGRESSED, "--perf-explain").output


def test_pytest_explains_only_when_asked(simulated):
    source = "def test_it(perf): perf.measure(lambda: time.sleep({}), timer='host')"
    simulated.write(source.format(0.002))
    simulated.run("--perf-update=new")
    simulated.run("--perf-explain").stdout.fnmatch_lines(["No case changed*"])
    simulated.write(source.format(0.004))
    simulated.run().stdout.no_fnmatch_line("*standard error*")
    simulated.run("--perf-explain").stdout.fnmatch_lines(["  standard error *", "  verdict *"])
