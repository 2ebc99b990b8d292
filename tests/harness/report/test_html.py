"""The HTML report, in a real browser."""

import itertools
import json

import pytest
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st
from made_up import baseline, record
from msgspec.structs import replace
from pages import EXAMPLE, H100, on_h100

from perfsuite.cli import main
from perfsuite.hardware.roofline import roofline
from perfsuite.hardware.work import Work
from perfsuite.judge.bounds import judge_speedup
from perfsuite.judge.gate import Policy, decide
from perfsuite.model.records import Facts, Kernel, Record
from perfsuite.model.runs import Run, TestProblem
from perfsuite.report.charts import linear_axis, log_axis

TIMED = [case for case in EXAMPLE.cases if isinstance(case.record, Record)]


def test_the_verdict_is_first_and_nothing_is_fetched(page):
    page.open(EXAMPLE)
    first = page.each("body", "one.innerText.split('\\n')[0]")
    assert first == [f"Passed: no regression in {len(EXAMPLE.cases)} cases"]
    assert page.browser.execute_script("return performance.getEntriesByType('resource')") == []
    links = set(page.each("[href], [src]", "one.getAttribute('href')")) - {"data:,", "#"}
    assert links <= set(page.each("[id]", "'#' + one.id"))
    assert len(set(page.each(".view", "one.id")) & {link[1:] for link in links}) == len(
        EXAMPLE.cases
    )


def test_the_table_sorts_by_value_and_filters(page):
    page.open(EXAMPLE)
    times = sorted(case.record.time_us for case in TIMED)
    for expected in (times[::-1], times):
        assert list(map(float, page.sort("timed", "µs"))) == pytest.approx(expected, rel=0.01)
    for _ in range(2):
        assert "-" not in page.sort("timed", "TFLOP/s")[:25]
    assert page.sort("compiled", "shared")[0].endswith("KiB")
    page.find("#timed input").send_keys("CUBLAS matmul")
    ids = {case.record.id for case in TIMED}
    assert set(page.column("timed", "case")) == {i for i in ids if "cublas" in i and "matmul" in i}
    page.find("#compiled option[value=sm_90]").click()
    assert set(page.column("compiled", "device")) == {"sm_90"}


def test_a_case_at_its_roofline_is_drawn_on_that_roof(page):
    works = {
        "bf16": Work(flops=1e12, bytes=1e8, dtype="bf16"),
        "fp8": Work(flops=1e12, bytes=1e8, dtype="fp8"),
        "hbm": Work(flops=1e9, bytes=1e9, dtype="fp32"),
        "l2": Work(flops=1e10, bytes=1e6, l2_bytes=1e9, dtype="bf16"),
    }
    records = [on_h100(roofline(work, H100).time_us, work, name=n) for n, work in works.items()]
    page.open(Run(tuple(decide(one, None, Policy()) for one in records), devices=(H100,)))
    names = [title.split(":")[4] for title in page.each("#roofline circle")]
    dots = dict(zip(names, page.boxes("#roofline circle"), strict=True))
    roofs = zip(page.each(".roof text"), page.boxes(".roof polyline"), strict=True)
    lines = {dtype: box for label, box in roofs for dtype in label.split(", ")}
    lines |= {level: page.boxes(f".level.{level} polyline")[0] for level in ("hbm", "l2", "shared")}
    assert {"fp16", "tf32", "fp32", "int8"} < lines.keys()
    for name in works:
        dot, line = dots[name], lines[name]
        along = (dot["x"] + dot["width"] / 2 - line["x"]) / line["width"]
        assert 0 < along < 1
        on_line = line["bottom"] - along * line["height"]
        assert dot["y"] + dot["height"] / 2 == pytest.approx(on_line, abs=1.5)


def test_a_tests_cases_stand_side_by_side(page):
    records = record(100, name="fused"), record(400, name="eager"), record(test="test_alone")
    page.open(Run(tuple(decide(one, None, Policy()) for one in records)))
    assert page.each("#effects h4") == ["test_it"]
    fused, eager = (box["width"] for box in page.boxes(".bar"))
    assert eager / fused == pytest.approx(4, rel=0.01)


@pytest.mark.parametrize("command", ["report", "compare"])
def test_a_regression_shows_old_against_new_rounds_and_its_causes(page, command):
    old = {"rounds": 7, "seed": 1, "facts": Facts(launches=1)}
    new = Run((decide(record(110, rounds=12, facts=Facts(launches=2)), baseline(**old), Policy()),))
    before = [Run((decide(record(**old), None, Policy()),))] if command == "compare" else []
    page.open(*before, new, command=command)
    assert page.each("h1") == ["Failed: 1 regression"]
    assert page.each(".causes li") == ["launches 1 → 2"]
    was, now = (page.heights(f".regression .{side} circle") for side in ("old", "new"))
    assert (len(was), len(now)) == (7, 12)
    assert max(was) < page.heights(".regression .dashed")[0] < min(now)


@pytest.mark.parametrize("command", ["report", "compare"])
def test_names_stay_text(page, command):
    name = '"></title></script></svg><img src=x onerror=alert(1)>{{ 7 * 7 }}\u202e\udcff'

    def run(time_us, kernel):
        fields = {"module": name, "test": name, "notes": (name,), "versions": {name: kernel}}
        fields["facts"] = Facts(kernels=(Kernel(kernel),))
        work = Work(flops=1e9, bytes=1e6, dtype="bf16")
        records = (on_h100(time_us, work, name=name + end, **fields) for end in "12")
        cases = tuple(decide(one, baseline(facts=Facts()), Policy()) for one in records)
        problems = (TestProblem(name, "failed", name),)
        return Run(cases, problems, errors=(name,), devices=(H100,), commit=kernel)

    page.open(run(100, "old"), run(200, name), command=command)
    assert (page.each("img"), len(page.each("script"))) == ([], 1)
    shown = name.replace("\u202e", "\\u202e").replace("\udcff", "\\udcff")
    for selector in (
        "#timed td",
        "#regressions h4",
        "#roofline circle",
        "#effects h4",
        "header li",
        ".view h2",
        ".view .kernels code",
    ):
        assert shown in "".join(page.each(selector))


def luminance(colour):
    parts = (part / 255 for part in json.loads(f"[{colour[4:-1]}]"))
    linear = (((part + 0.055) / 1.055) ** 2.4 for part in parts)
    return sum(weight * part for weight, part in zip((0.2126, 0.7152, 0.0722), linear, strict=True))


@pytest.mark.parametrize("theme", ["light", "dark"])
def test_it_is_legible_on_a_phone_in_either_theme(page, theme):
    slower = decide(record(200, name="long" * 50), baseline(), Policy())
    page.open(replace(EXAMPLE, cases=(slower, *EXAMPLE.cases)), width=360, theme=theme)
    assert page.each("html", "one.scrollWidth") == [360]
    assert all(0 <= box["left"] < box["right"] <= 360 for box in page.boxes("main .plot text"))
    for one, other in itertools.combinations(page.boxes("#roofline text"), 2):
        sides = (("left", "right"), ("top", "bottom"))
        assert any(max(one[a], other[a]) >= min(one[b], other[b]) - 1 for a, b in sides)
    paper = luminance(*page.each("body", "getComputedStyle(one).backgroundColor"))
    assert (paper < 0.1) == (theme == "dark")
    inks = page.each("h1, p, a, td, th", "getComputedStyle(one).color")
    for ink in map(luminance, {*inks, *page.each("text", "getComputedStyle(one).fill")}):
        assert (max(ink, paper) + 0.05) / (min(ink, paper) + 0.05) >= 4.5


def test_5000_cases_make_a_short_page_on_which_each_can_be_found(page):
    same, slower = (decide(record(t, rounds=3), baseline(rounds=3), Policy()) for t in (100, 200))
    cases = [slower if index % 10 == 9 else same for index in range(5000)]
    named = (
        replace(case, record=replace(case.record, test=f"test[{index // 2}]", name=f"n{index}"))
        for index, case in enumerate(cases)
    )
    page.open(Run(tuple(named)))
    assert page.each("html", "one.scrollHeight")[0] < 4000
    assert len(page.each(".regression .plot")) == 500
    assert page.column("timed", "verdict") == ["slower"] * 500 + ["same"] * 4500
    assert page.each("#timed summary") == ["4500 more"]
    page.find("#timed input").send_keys("n4998")
    assert page.column("timed", "case") == ["m::test[2499]::n4998"]


def test_long_lists_are_folded_and_lose_nothing(page):
    def run(*cases, **fields):
        return Run(tuple(decide(one, None, Policy()) for one in cases), **fields)

    def many(test, time_us=100, **fields):
        return [record(time_us, test=test, name=f"n{index}", **fields) for index in range(12)]

    old = run(*many("gain"), *many("busy"), *many("lost"), *many("gone"))
    failures = tuple(
        TestProblem(f"m::{test}", "failed", "oops") for test in ("lost", *"abcdefghijk")
    )
    new = run(*many("gain", 50), *many("busy", disturbance="hot"), problems=failures)
    page.open(old, new, command="compare")
    for section, items in {"faster": 12, "unjudged": 12, "only-old": 12, "failures": 24}.items():
        assert len(page.each(f"#{section} li code")) == items
        assert set(page.each(f"#{section} summary")) == {"2 more"}


def test_a_run_with_no_cases_says_so(page):
    page.open(Run((), lacked_gpu=True))
    assert (
        page.find("header").text
        == "Undecided: no case was judged\nNothing was timed: no GPU was found."
    )


@given(st.lists(st.floats(1e-6, 1e12), min_size=1), st.sampled_from([linear_axis, log_axis]))
def test_an_axis_holds_its_values_and_has_a_few_distinct_ticks(values, make):
    axis = make(values)
    assert all(0 <= axis.at(value) <= 100 for value in (*values, *dict(axis.ticks)))
    assert 2 <= len({text for _, text in axis.ticks}) == len(axis.ticks) <= 10
    assert [float(text) for _, text in axis.ticks] == pytest.approx(list(dict(axis.ticks)))


def test_a_run_writes_its_page_by_option_or_setting(simulated):
    simulated.write("def test_it(perf): perf.measure(time.sleep, 0.002, timer='host')")
    simulated.pytester.makeini("[pytest]\nperf_html = out/set.html")
    simulated.run("--perf-html=given.html")
    assert not (simulated.root / "out").exists()
    reported = CliRunner().invoke(main, ["report", str(simulated.run_file), "--format=html"])
    assert (simulated.root / "given.html").read_text("utf-8") == reported.output
    simulated.pytester.runpytest("-p", "perfsuite")
    assert "test_it::<wbr>test_it" in (simulated.root / "out/set.html").read_text("utf-8")


@pytest.mark.parametrize("path", ["", ".", "test_it.py", "test_it.py/x.html", "{}"])
def test_a_page_that_cannot_be_written_is_refused_before_the_run(scratch, path):
    scratch.write("def test_it(): pass")
    refused = scratch.run(f"--perf-html={path.format(scratch.run_file)}")
    assert refused.ret == pytest.ExitCode.USAGE_ERROR
    assert "--perf-html" in refused.stderr.str()


def test_a_missed_speed_up_is_not_drawn_under_a_limit_that_it_kept(page):
    claim = judge_speedup(record(noise=0), record(110, noise=0, name="plain"), 2)
    page.open(Run((decide(record(), baseline(), Policy(), claim=claim),)))
    assert page.each(".regression .label") == ["old", "new"]
