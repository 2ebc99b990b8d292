"""`perfsuite compare`."""

import json
import os
import shutil
import subprocess
import sys

import pytest
from click.testing import CliRunner
from made_up import METHOD, baseline, code, record
from msgspec.structs import replace

from perfsuite.cli import main
from perfsuite.hardware.devices import Device
from perfsuite.judge.bounds import judge_speedup
from perfsuite.judge.gate import Policy, decide
from perfsuite.model.records import CodeRecord, Facts, GpuState, Kernel
from perfsuite.model.runs import Run, TestProblem
from perfsuite.store.baselines import BaselineFolder
from perfsuite.store.runs import write_run

NO_CAUSE = "nothing else that is recorded changed"
HOST = replace(METHOD, timer="host")


def case(time_us=100, **fields):
    return decide(record(time_us, **fields), None, Policy())


def compiled(compiler="triton 3.6", **facts):
    subject = {"module": "m", "test": "test_code", "name": None, "device": "sm_90", "inputs": ""}
    return decide(
        CodeRecord(**subject, compiler=compiler, kernels=(code(**facts),)), None, Policy()
    )


def run(*cases, **fields):
    return Run(cases, **fields)


def benchmark(time_us, day=1):
    row = {"fullname": "m.py::test_it", "stats": {"median": time_us / 1e6}}
    machine = {"cpu": {"brand_raw": "Chip"}, "python_version": "3.12.3"}
    return {"machine_info": machine, "benchmarks": [row], "datetime": f"2030-01-0{day}"}


def benchmarks(time_us):
    return [benchmark(time_us * (1 + day / 200), day) for day in range(1, 6)]


def save(side, path):
    """Write a run or a benchmark as a file, a list as a folder, and a tuple as baselines."""
    if isinstance(side, Run):
        write_run(path, side)
    elif isinstance(side, dict):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(side))
    elif isinstance(side, list):
        for index, one in enumerate(side):
            save(one, path / f"job{index}" / "out.json")
    else:
        BaselineFolder(path).record(side)


def invoke(*arguments):
    return CliRunner().invoke(main, ["compare", *map(str, arguments)], catch_exceptions=False)


class Compared:
    def __init__(self, *arguments):
        shown = invoke(*arguments)
        self.status, self.text = shown.exit_code, shown.output
        if self.status != 2:
            self.json = json.loads(invoke(*arguments, "--format=json").output)
            assert self.json["exit_status"] == self.status
            self.cases = self.json["cases"]
            self.result = [one["verdict"] for one in self.cases], self.status


@pytest.fixture
def compare(tmp_path_factory):
    def compare(old, new, *options):
        folder = tmp_path_factory.mktemp("sides")
        save(old, folder / "old")
        save(new, folder / "new")
        return Compared(folder / "old", folder / "new", *options)

    return compare


def as_runs(time_us):
    return [run(case(time_us, device="chip", method=HOST, seed=seed)) for seed in (1, 2)]


KINDS = [lambda t: as_runs(t)[0], as_runs, lambda t: as_runs(t)[0].cases, benchmarks]


@pytest.mark.parametrize("old", KINDS, ids=["run", "runs", "baselines", "benchmarks"])
@pytest.mark.parametrize("new", KINDS, ids=["run", "runs", "baselines", "benchmarks"])
def test_any_kind_compares_with_any(compare, old, new):
    assert compare(old(100), new(101)).result == (["same"], 0)
    assert compare(old(100), new(50)).result == (["faster"], 0)
    slower = compare(old(100), new(200))
    assert slower.result == (["slower"], 1)
    assert slower.cases[0]["ratio"] == pytest.approx(2, rel=0.03)
    assert "--perf-update" not in slower.text


def test_the_row_is_what_a_run_against_that_baseline_reports(compare, tmp_path):
    write_run(tmp_path / "run.json", run(decide(record(103), baseline(), Policy())))
    reported = CliRunner().invoke(main, ["report", str(tmp_path / "run.json"), "--format=json"])
    assert compare(run(case(seed=1)), run(case(103))).cases == json.loads(reported.output)["cases"]


def test_the_tolerance_option_yields_to_a_cases_own(compare):
    new = run(case(110), case(110, name="tight", tolerance=0.02))
    old = run(case(), case(name="tight"))
    assert compare(old, new, "--perf-tolerance=20%").result == (["same", "slower"], 1)
    assert compare(old, new, "--perf-tolerance=20").status == 2


def test_shipped_baselines_bind(tmp_path):
    BaselineFolder(tmp_path / "old").record([case()], shipped=True)
    save(run(case(110)), tmp_path / "new")
    assert Compared(tmp_path / "old", tmp_path / "new").result == (["slower"], 1)


def test_a_missed_claim_stands_and_a_waiver_too(compare):
    missed = replace(case(), claim=judge_speedup(record(), record(), 2), body="raised")
    assert compare(run(case()), run(missed)).result == (["slower"], 1)
    waived = compare(run(case()), run(replace(case(200), waived=True)))
    assert (waived.cases[0]["outcome"], waived.status) == ("waived", 0)


@pytest.mark.parametrize("part", ["", "gpu", "gpu/tests", "gpu/tests/m.json"])
def test_any_part_of_a_baseline_folder_is_a_side(tmp_path, part):
    save((case(module="tests/m"),), tmp_path / "old")
    save((case(110, module="tests/m"),), tmp_path / "new")
    found = Compared(tmp_path / "old" / part, tmp_path / "new")
    assert (found.cases[0]["device"], found.cases[0]["checked"]) == ("gpu", None)
    assert found.result == (["slower"], 1)


def test_an_identical_entry_is_the_same_however_noisy(compare):
    noisy = (case(noise=0.5, rounds=3), case(noise=0.5, rounds=3, card="card-b"))
    assert compare(noisy, noisy, "--perf-strict").result == (["same"], 0)


def test_one_benchmark_file_a_side_shows_the_ratio_and_concludes_nothing(compare):
    found = compare(benchmark(100), benchmark(300))
    assert found.result == (["inconclusive"], 3)
    assert "+200.0%" in found.text
    assert "Little can be concluded" in found.text
    assert "about five files a side" in found.text


@pytest.mark.parametrize("brand", ["Chip", "Chip(R) CPU @ 2.00GHz"])
def test_a_benchmark_pairs_with_a_host_timing_of_the_same_cpu(compare, brand):
    old = benchmarks(100)
    for file in old:
        file["machine_info"]["cpu"] = {"brand_raw": brand, "model": 17}
    new = run(case(200, device="chip-17", method=replace(METHOD, timer="host")))
    assert compare(old, new).result == (["slower"], 1)


def test_copies_of_a_run_are_no_more_evidence(compare):
    found = compare(benchmarks(100), [benchmark(300)] * 5)
    assert found.result == (["inconclusive"], 3)
    assert "Left out 4 files in NEW" in found.text


def test_a_runs_own_benchmark_file_adds_no_round(compare):
    found = compare(as_runs(100), [*as_runs(100), benchmark(100)])
    assert (found.cases[0]["rounds"], found.result) == (20, (["same"], 0))


def test_each_card_in_common_is_compared_with_itself(compare):
    old = [run(case()), run(case(200, card="card-b"))]
    new = [run(case(105, seed=1)), run(case(210, card="card-b")), run(case(50, card="card-c"))]
    found = compare(old, new)
    assert found.result == (["slower"], 1)
    assert found.cases[0]["ratio"] == pytest.approx(1.05, rel=0.002)
    assert found.cases[0]["notes"] == ["on GPU card-a, card-b"]


def test_a_card_that_old_lacks_is_judged_beside_one_that_it_has(compare):
    new = [run(case(seed=1)), run(case(200, card="card-b"))]
    assert compare(run(case()), new).result == (["slower"], 1)


def test_with_no_card_in_common_all_are_pooled(compare):
    found = compare(run(case()), [run(case(103, card="card-b")), run(case(103, card="card-c"))])
    assert (found.cases[0]["rounds"], found.result) == (20, (["same"], 0))
    assert "OLD lacks NEW's GPU" in found.text


def test_each_compiler_is_judged(compare):
    old = (compiled(), compiled("triton 3.7"))
    assert compare(old, old).result == (["same"], 0)
    found = compare(old, (compiled(spill_bytes=64), compiled("triton 3.7")))
    assert (found.cases[0]["compiler"], found.result) == ("triton 3.6", (["slower"], 1))
    upgraded = compare(old, run(compiled("triton 3.9")))
    assert upgraded.json["versions"] == {"triton": {"old": ["3.7"], "new": ["3.9"]}}


BUSY, WRONG = {"disturbance": "busy"}, {"fault": "wrong output"}


@pytest.mark.parametrize(
    ("old", "new", "verdict", "status"),
    [
        ([case()], [case(seed=1), case(300, **BUSY)], "same", 0),
        ([case(), case(300, **BUSY), case(300, **WRONG)], [case(110)], "slower", 1),
        ([case()], [case(**BUSY)], "inconclusive", 3),
        ([case()], [case(**WRONG), case()], "invalid", 1),
        ([case(**BUSY)], [case()], "inconclusive", 3),
        ([case(**BUSY)], [case(200)], "slower", 1),
        ([case(**WRONG)], [case()], "inconclusive", 3),
        ([case(rounds=0)], [case()], "inconclusive", 3),
        ([case()], [case(inputs="float32[9]")], "new", 1),
    ],
)
def test_records_that_cannot_count(compare, old, new, verdict, status):
    assert compare(list(map(run, old)), list(map(run, new))).result == ([verdict], status)


def test_only_runs_like_the_newest_are_kept(compare):
    new = [run(case(), started="2030-02-01"), run(case(500, inputs="other"), started="2030-01-01")]
    found = compare(run(case(seed=1)), new)
    assert found.result == (["same"], 0)
    assert "only those that match the newest run" in found.text


def test_cases_of_one_side_are_listed_and_fail_only_when_strict(compare):
    old, new = run(case(), case(name="was")), run(case(), case(name="now", **BUSY))
    found = compare(old, new)
    assert found.result == (["same", "new"], 0)
    assert [one["id"] for one in found.json["only_old"]] == ["m::test_it::was"]
    assert found.json["only_new"] == [{"device": "gpu", "id": "m::test_it::now"}]
    assert "Only in OLD, on gpu:\n  m::test_it::was\n" in found.text
    assert "a rename could hide a slowdown" in found.text
    for sides in ((old, run(case())), (run(case()), new)):
        assert "rename" not in compare(*sides).text
        assert compare(*sides, "--perf-strict").status == 1


@pytest.mark.parametrize("outcome", ["failed", "skipped"])
def test_a_case_whose_test_failed_or_was_skipped_is_a_regression(compare, outcome):
    old = (case(), case(test="TestIt::test_b[1]", name="tuned"))
    found = compare(
        old, run(case(), problems=(TestProblem("m::TestIt::test_b[1]", outcome, "why"),))
    )
    assert found.status == 1
    assert found.json["only_old"][0]["test_outcome"] == outcome
    assert "in NEW: why\n  lost: m::TestIt::test_b[1]::tuned on gpu" in found.text


def test_a_skip_loses_nothing_of_another_model_but_a_missing_gpu_does(compare):
    skipped = (TestProblem("m::test_fp4", "skipped", "needs fp4"),)
    on_cpu = case(device="chip", method=HOST)
    old = (case(), on_cpu, case(test="test_fp4", device="newer"))
    assert compare(old, run(case(), on_cpu, problems=skipped)).status == 0
    assert compare(old, run(on_cpu, problems=skipped)).status == 1


def test_a_failure_against_the_runs_own_baselines_does_not_count(compare):
    slower = decide(record(200), baseline(), Policy())
    by_verdict = TestProblem("m::test_it", "failed", "m::test_it is slower", by_verdict=True)
    old = run(case(200, seed=1))
    assert compare(old, run(slower, problems=(by_verdict,))).result == (["same"], 0)
    in_teardown = TestProblem("m::test_it", "failed", "m::test_it leaked")
    assert compare(old, run(slower, problems=(in_teardown,))).result == (["same"], 1)


@pytest.mark.parametrize(("ending", "status"), [("pass", 0), ("assert 0", 1), ("pytest.skip()", 1)])
def test_a_real_runs_failed_verdict_is_told_from_what_its_test_did(simulated, ending, status):
    source = """
        def test_it(perf):
            perf.measure(lambda: time.sleep({}), timer="host", name="first")
            {}
            perf.measure(time.sleep, 0.002, timer="host", name="second")
    """
    simulated.write(source.format(0.004, "pass"))
    simulated.run()
    old = simulated.run_file.rename(simulated.root / "old.json")
    simulated.write(source.format(0.002, "pass"))
    simulated.run("--perf-update=new")
    simulated.write(source.format(0.004, ending))
    simulated.run().assert_outcomes(failed=1)
    found = Compared(old, simulated.run_file)
    assert (found.cases[0]["verdict"], found.status) == ("same", status)


@pytest.mark.parametrize(
    ("new", "status"),
    [
        (run(case(), interrupted=True), 3),
        (run(case(200), interrupted=True), 1),
        (run(), 3),
        (run(case(name="other")), 3),
        (run(case(), errors=("Cannot collect it.",)), 2),
    ],
)
def test_an_incomplete_run_does_not_pass(compare, new, status):
    assert compare(run(case()), new).status == status


def test_the_report_opens_with_the_versions_that_differ(compare):
    old = case(versions={"torch": "2.11", "cuda": "13"})
    found = compare((old,), run(case(versions={"torch": "2.12", "cuda": "13"})))
    sides, _, rest = found.text.partition("\n")
    assert sides.startswith("OLD is ")
    assert rest.startswith("Versions that differ:\n  torch 2.11 → 2.12\n\n")
    assert found.json["versions"] == {"torch": {"old": ["2.11"], "new": ["2.12"]}}


def on_model(device, time_us):
    state = GpuState(clock_mhz=200_000 / time_us, controls_us={"memory": time_us})
    rounds = tuple(replace(one, state=state) for one in record(time_us).rounds)
    timed = replace(record(device=device, card=device), rounds=rounds)
    return decide(timed, None, Policy())


@pytest.mark.parametrize("beside", [(), (compiled(),), (case(device="chip", method=HOST),)])
def test_two_models_are_compared_only_when_asked(compare, beside):
    old, new = run(on_model("h200", 100), *beside), run(on_model("h100", 140), *beside)
    refused = compare(old, new)
    assert refused.status == 2
    assert all(word in refused.text for word in ("h200", "h100", "--across-devices"))
    found = compare(old, new, "--across-devices")
    assert (found.cases[0]["verdict"], found.json["only_old"]) == ("slower", [])
    assert found.cases[0]["causes"] == ["device h200 → h100"]


def test_another_cpu_does_not_stop_the_gpus_cases(compare):
    found = compare(*(run(case(), case(name="x", device=cpu, method=HOST)) for cpu in "ab"))
    assert found.result == (["same", "new"], 0)
    assert "Did not compare 1 case timed on a in OLD and on b in NEW" in found.text


def test_across_devices_needs_one_model_in_old(compare):
    found = compare((case(device="a"), case(device="b")), run(case()), "--across-devices")
    assert (found.status, "on a and b" in found.text) == (2, True)


@pytest.mark.parametrize(
    ("spoil", "said"),
    [
        (lambda side: shutil.rmtree(side / "gpu"), "holds no .json file"),
        (lambda side: save(run(case()), side / "run.json"), "mixes runs, such as {}/run.json"),
        (lambda side: save({"a": 1}, side / "x.json"), "{}/x.json: it is not a run, baseline or"),
        (lambda side: (side / "gpu/m.json").rename(side / "gpu/n.json"), "n.json: it holds m::"),
        (lambda side: (side / "gpu").rename(side / "sm_90"), "sm_90/m.json: it holds m::"),
        (lambda side: shutil.copytree(side / "gpu", side / "copy/gpu"), "both {}/copy/gpu/m.json"),
        (shutil.rmtree, "no such file"),
    ],
)
def test_a_folder_that_is_no_side_is_an_error(tmp_path, spoil, said):
    save((case(),), tmp_path / "side")
    spoil(tmp_path / "side")
    found = Compared(tmp_path / "side", tmp_path / "side")
    assert (found.status, found.text.count("\n")) == (2, 1)
    assert said.format(tmp_path / "side") in found.text


@pytest.mark.parametrize(
    ("was", "now", "cause"),
    [
        ('"version": 2', '"version": 99', "upgrade perfsuite"),
        ('"version": 2,', '"version": 2, "version": 2,', "'version' twice"),
        ('"test": ', '"test": "other", "test": ', "'test' twice"),
        ('"time_us": ', '"time_us": -', "> 0.0 - at `$.cases[0].record.rounds[0].time_us`"),
        ('"samples_us": [', '"samples_us": [NaN, ', "holds NaN"),
        ('"samples_us": [', '"samples_us": [1e999, ', "holds 1e999"),
        ('"samples_us": [', '"samples_us": ' + "[" * 10**6, "nested too deeply"),
        ('  "cases"', '<<<<<<< ours\n  "cases"', "merge-conflict markers"),
        ("\n}\n", "", "cut short"),
    ],
    ids=lambda text: text[:30],
)
def test_a_damaged_run_is_named_with_the_cause(tmp_path, was, now, cause):
    path = tmp_path / "run.json"
    save(run(case()), path)
    path.write_text(path.read_text("utf-8").replace(was, now), "utf-8")
    found = Compared(path, path)
    assert (found.status, f"Cannot read {path}: " in found.text) == (2, True)
    assert cause in found.text


def test_a_run_saved_another_way_is_still_a_copy(tmp_path):
    save(run(case()), tmp_path / "a.json")
    text = json.dumps(json.loads((tmp_path / "a.json").read_bytes()), indent=1, sort_keys=True)
    (tmp_path / "b.json").write_bytes(text.replace("\n", "\r\n").encode("utf-16"))
    assert Compared(tmp_path, tmp_path).cases[0]["rounds"] == 10


def test_a_report_goes_to_a_file_but_not_over_an_input(tmp_path):
    save([run(case())], tmp_path / "runs")
    sides = (tmp_path / "runs",) * 2
    assert invoke(*sides, "-o", tmp_path / "out.txt").output == ""
    assert (tmp_path / "out.txt").read_text("utf-8") == invoke(*sides).output
    assert invoke(*sides, "-o", tmp_path / "runs/job0/out.json").exit_code == 2


def test_names_stay_text(compare):
    found = compare(run(case(name="\x1b[2J")), run(case(name="\x1b[1J\n")))
    assert "\x1b" not in found.text
    assert "  m::test_it::\\x1b[1J\\n\n" in found.text


def test_a_name_that_is_not_unicode_reaches_the_json(compare):
    found = compare(run(case(name="\udcff")), run(case(name="\udcff")))
    assert found.cases[0]["id"] == "m::test_it::\udcff"


def test_it_starts_without_torch_or_pytest(tmp_path):
    save(run(case()), tmp_path / "run.json")
    command = [sys.executable, "-m", "perfsuite", "compare", *[tmp_path / "run.json"] * 2]
    environment = os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}
    done = subprocess.run(command, capture_output=True, text=True, env=environment, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "msgspec" in imported
    assert not {"torch", "pytest"} & imported


GPU = Device("gpu", sm_count=1, capability=90)


@pytest.mark.parametrize(
    ("old_devices", "options", "status", "said"),
    [
        ((), [], 0, "No GPU was found, so"),
        ((), ["--perf-strict"], 3, "No GPU was found, so"),
        ((GPU,), [], 3, "No GPU was found by NEW, so"),
    ],
)
def test_a_side_that_found_no_gpu_is_said(compare, old_devices, options, status, said):
    skip = TestProblem("m::test_timed", "skipped", "needs a GPU")
    old = run(compiled(), devices=old_devices, lacked_gpu=not old_devices)
    done = compare(old, run(compiled(), problems=(skip,), lacked_gpu=True), *options)
    assert done.status == status
    assert said in done.text
    assert "Skipped 1 test: needs a GPU" in done.text


def test_a_matrix_with_a_job_for_compiling_has_not_lost_its_gpu(compare):
    matrix = [run(compiled(), lacked_gpu=True), run(case(), devices=(GPU,))]
    done = compare(matrix, matrix)
    assert (done.status, "No GPU" in done.text) == (0, False)


@pytest.mark.parametrize(
    ("name", "capability", "cause"),
    [
        ("kernel", 90, "instructions 100 → 120 in kernel, by its compile case"),
        ("other", 90, NO_CAUSE),
        ("kernel", 80, NO_CAUSE),
    ],
)
def test_a_built_kernels_time_is_explained_by_its_compile_case(compare, name, capability, cause):
    def side(time_us):
        timed = case(time_us, facts=Facts(kernels=(Kernel(name),)))
        card = replace(GPU, capability=capability)
        return run(timed, compiled(instructions=time_us), devices=(card,))

    assert compare(side(100), side(120)).cases[0]["causes"] == [cause]


def test_a_row_shows_the_tolerance_that_its_case_asked_for(compare):
    done = compare(run(case()), run(case(115, tolerance=0.25)))
    assert "same (unchecked, tolerance 25%)" in done.text
