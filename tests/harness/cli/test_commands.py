"""The `perfsuite` command, as a user starts it."""

import json
import shutil

import pytest
import simulated_clock
from click.testing import CliRunner
from command import perfsuite
from made_up import baseline, record
from msgspec.structs import replace

from perfsuite import Work
from perfsuite.cli import main
from perfsuite.hardware.roofline import Bound
from perfsuite.judge.gate import Policy, decide
from perfsuite.model.runs import Run, TestProblem
from perfsuite.store.runs import write_run


def case(time_us=100, **fields):
    return decide(record(time_us, noise=0, **fields), baseline(noise=0), Policy())


@pytest.fixture
def report(tmp_path):
    def report(run, *options):
        write_run(tmp_path / "run.json", run)
        return CliRunner().invoke(main, ["report", str(tmp_path / "run.json"), *options])

    return report


@pytest.mark.parametrize("workers", [[], ["-n2"]], ids=["alone", "xdist"])
def test_a_host_timed_case_is_recorded_passes_and_fails_at_twice_the_time(scratch, workers):
    shutil.copy(simulated_clock.__file__, scratch.root)
    scratch.write("""
        import simulated_clock

        def test_it(perf, monkeypatch):
            simulated_clock.install(monkeypatch)
            perf.measure(lambda: time.sleep(float(os.environ["NAP"])), timer="host")
    """)
    assert perfsuite("run", ".", "--perf-update=new", *workers, NAP="0.01").returncode == 0
    assert perfsuite("run", ".", "--perf-strict", NAP="0.01").returncode == 0
    slower = perfsuite("run", ".", "--benchmark-json=rows.json", *workers, NAP="0.02")
    assert slower.returncode == 1
    assert "1 case: 1 slower." in slower.stdout
    (row,) = json.loads(perfsuite("report", "rows.json", "--format=json").stdout)["cases"]
    assert row["id"] == "test_it::test_it"
    assert row["time_us"] == pytest.approx(20_000, rel=0.01)


def test_with_no_path_the_shipped_suite_runs_and_exits_3_if_it_judges_nothing(scratch):
    scratch.write("def test_mine(): assert 0")
    result = perfsuite("run", "-k", "test_matmul or mine", "--perf-json", scratch.run_file)
    assert result.returncode == 3
    assert "Nothing was timed: no GPU was found." in result.stdout
    tests = {problem["test"] for problem in json.loads(scratch.run_file.read_bytes())["mishaps"]}
    assert "test_gemm::test_matmul[4096-bf16]" in tests


@pytest.mark.parametrize(
    ("source", "arguments", "status"),
    [
        ("def test_it(): assert 0", ["."], 1),
        ("def test_it(): pass", [".", "--perf-strict"], 1),
        ("def test_it(): pass", ["--perf-tolerance=x"], 2),
        ("def test_it(): pass", ["missing.py"], 2),
        ("def test_it(:", ["."], 2),
        ("def test_it(perf): Work(bytes=-1)", ["."], 2),
        ("def test_it(): pass", ["."], 3),
        ("def test_it(): pass", [".", "-k", "nothing"], 3),
        ("def test_it(): raise KeyboardInterrupt", ["."], 3),
        ("def test_it(): pass", [".", "--collect-only"], 0),
    ],
)
def test_exit_statuses_of_run(scratch, source, arguments, status):
    scratch.pytester.makepyfile(f"from perfsuite import Work\n{source}")
    assert perfsuite("run", *arguments).returncode == status


@pytest.mark.parametrize(
    ("run", "status"),
    [
        (Run((case(), case(50))), 0),
        (Run((case(), replace(case(200), waived=True))), 0),
        (Run((case(200), case(disturbance="busy"))), 1),
        (Run((case(),), (TestProblem("test_other", "failed", "assert 0"),)), 1),
        (Run((case(200),), errors=("Cannot read it.",)), 2),
        (Run((case(disturbance="busy"),)), 3),
        (Run((case(),), interrupted=True), 3),
        (Run(()), 3),
    ],
)
def test_a_report_exits_as_its_run_did(report, run, status):
    assert report(run).exit_code == status


GEMM = {"work": Work(flops=88e9, bytes=220e6, dtype="bf16"), "roofline": Bound(88, "compute")}


def test_a_row_of_text(report):
    lines = [
        " ".join(line.split()) for line in report(Run((case(110, **GEMM),))).output.split("\n")
    ]
    assert lines[1] == "case µs TFLOP/s GB/s FLOP/B roofline bound change verdict"
    assert lines[2] == "m::test_it 110 800 2000 400 80% compute +10.0% slower (unchecked)"


def test_a_row_of_json_has_null_where_a_field_does_not_apply(report):
    result = report(Run((case(110, **GEMM), case(rounds=0, name="idle"))), "--format=json")
    timed, idle = json.loads(result.output)["cases"]
    assert (timed["id"], timed["device"], timed["verdict"]) == ("m::test_it", "gpu", "slower")
    figures = ("time_us", "ratio", "roofline_share")
    assert [timed[name] for name in figures] == pytest.approx([110, 1.1, 0.8])
    assert [idle[name] for name in figures] == [None] * 3
    assert (idle["verdict"], idle["causes"]) == ("invalid", [])


def test_what_noise_could_hide_is_shown(report):
    noisy = baseline(noise=0.05)
    output = report(Run((decide(record(), noisy, Policy()), case(name="steady")))).output
    assert output.count("noisy: detects") == 1
    assert "Noise could hide a slowdown of 1 case" in output
    assert "noisy)" in report(Run((decide(record(noise=0.05), None, Policy()),))).output


@pytest.mark.parametrize(("old_noise", "noise"), [(0.002, 0.02), (0.02, 0.002)])
@pytest.mark.parametrize(
    ("kind", "time_us", "card"),
    [("new", 100, "card-b"), ("slower", 130, "card-a"), ("faster", 70, "card-a")],
)
def test_an_update_is_marked_noisy_by_the_rounds_that_it_records(
    report, kind, time_us, card, old_noise, noise
):
    new, old = record(time_us, card=card, noise=noise, rounds=40), baseline(noise=old_noise)
    output = report(Run((decide(new, old, Policy(update=frozenset({kind}))),))).output
    assert "Recorded 1 baseline" in output
    assert ("noisy)" in output) == ("Noise could hide" in output) == (noise > old_noise)
    assert "noisy: tolerance" not in output


def test_names_stay_text(report):
    output = report(Run((case(test="test[\x1b[2J\n]"),))).output
    assert "m::test[\\x1b[2J\\n] " in output


def test_a_report_goes_to_a_file_but_not_over_its_run(report, tmp_path):
    run = Run((case(200),))
    assert report(run, "-o", tmp_path / "out/report.txt").output == ""
    assert (tmp_path / "out/report.txt").read_text("utf-8") == report(run).output
    assert report(run, "-o", tmp_path / "run.json").exit_code == 2


def test_a_bad_run_file_gets_one_sentence(tmp_path):
    result = perfsuite("report", tmp_path / "none.json")
    assert result.returncode == 2
    assert result.stderr == f"Error: Cannot read {tmp_path}/none.json: no such file or directory.\n"


def test_report_starts_without_torch(scratch):
    write_run(scratch.run_file, Run((case(),)))
    result = perfsuite("report", scratch.run_file, PYTHONPROFILEIMPORTTIME="1")
    assert result.returncode == 0
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "msgspec" in imported
    assert not {"torch", "pytest"} & imported
