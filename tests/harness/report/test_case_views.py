"""Each case's own view, and the ways to it, in a real browser."""

from datetime import timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st
from made_up import baseline, record
from msgspec.structs import replace
from nights import compiled
from pages import H100, on_h100

from benchmarks.history_detection import FIRST_NIGHT
from perfsuite.compare.sides import Key
from perfsuite.hardware.roofline import roofline
from perfsuite.hardware.work import Work
from perfsuite.judge.gate import Policy, decide
from perfsuite.model.baselines import baseline_from
from perfsuite.model.records import Facts, Kernel
from perfsuite.model.runs import Run, TestProblem
from perfsuite.model.steps import Origin
from perfsuite.report.links import fragment

ENTER, ESCAPE, RIGHT = "\ue007", "\ue00c", "\ue014"  # WebDriver's keys
ODD = 'a b+%41#&device=é"<i>[0]'
WORKS = {
    "copy": Work(flops=1e8, bytes=1e8, dtype="fp32"),
    "gemm": Work(flops=5e10, bytes=1e7, dtype="bf16"),
}
RUNS_OF = {"report": 1, "compare": 2, "history": 8}


def run(*records, night=0, against=None, **fields):
    cases = tuple(decide(one, against, Policy()) for one in records)
    started = (FIRST_NIGHT + timedelta(night)).isoformat()
    return Run(cases, started=started, devices=(H100,), **fields)


def open_many(page, command, names, **screen):
    def tonight(night):
        records = (record(name=name, seed=night) for name in names)
        return run(*records, night=night, against=baseline())

    page.open(*map(tonight, range(RUNS_OF[command])), command=command, **screen)


def open_roofline(page, **screen):
    page.open(run(*(on_h100(100, work, name=name) for name, work in WORKS.items())), **screen)


@given(st.lists(st.tuples(st.text(st.characters()), st.text("&=%a")), unique=True))
def test_cases_have_different_links_that_need_no_quoting(keys):
    links = {fragment(Key(*key)) for key in keys}
    assert len(links) == len(keys)
    assert all(link.isascii() and not set(link) & set(' "<>`#[]()+') for link in links)


@pytest.mark.parametrize("command", RUNS_OF)
def test_a_row_leads_to_a_view_that_survives_a_reload_and_the_back_button(page, command):
    open_many(page, command, ["plain", ODD])
    assert page.open_case() is None
    page.find(".controls input").send_keys("%41")
    page.find(".cases td.number").click()
    assert page.open_case() == f"m::test_it::{ODD}"
    # The same in every report, whatever else it holds.
    link = "case=m::test_it::a%20b%2B%2541%23%26device%3D%C3%A9%22%3Ci%3E%5B0%5D&device=gpu"
    assert page.browser.current_url.endswith(f"#{link}")
    page.browser.refresh()
    assert page.open_case() == f"m::test_it::{ODD}"
    assert page.browser.title.startswith(f"m::test_it::{ODD}")
    old, new = (page.heights(f":target .{side} circle") for side in ("old", "new"))
    assert (len(old), len(new)) == (10, 10)
    assert max(old + new) < page.heights(":target .dashed")[0]
    assert "tolerance 2%" in page.each(":target .label")
    page.browser.back()
    assert page.open_case() is None
    page.browser.forward()
    assert page.open_case() == f"m::test_it::{ODD}"


@pytest.mark.parametrize("leave", ["back", "escape", "link"])
def test_the_keyboard_returns_to_where_it_left(page, leave):
    open_many(page, "report", [f"n{index}" for index in range(60)])
    page.find("#timed tr:nth-child(50) a").send_keys("")
    place = page.boxes("#timed tr:nth-child(50)")
    page.press(ENTER)
    assert page.open_case() == "m::test_it::n49"
    assert page.each("html", "one.scrollTop") == [0]
    {
        "back": page.browser.back,
        "escape": lambda: page.press(ESCAPE),
        "link": page.find(":target > a").click,
    }[leave]()
    assert page.open_case() is None
    assert page.each(":focus") == ["m::test_it::n49"]
    assert page.boxes("#timed tr:nth-child(50)") == place


@pytest.mark.parametrize("command", RUNS_OF)
def test_a_view_shows_a_steps_kernels_old_beside_new(page, command):
    def step(seed, **times_us):
        origins = (Origin(1, 1, 50, "aten::rms_norm", "<Norm>, model.py:88"),)
        facts = Facts(kernels=tuple(map(Kernel, times_us)), origins=origins)
        made = record(sum(times_us.values()), seed=seed, noise=0, facts=facts)
        rounds = (replace(one, kernels_us=tuple(times_us.values())) for one in made.rounds)
        return replace(made, rounds=tuple(rounds))

    old, new = {"gemm": 800, "norm": 50, "fill": 10}, {"gemm": 800, "norm": 200, "copy": 10}
    against, nights = baseline_from(step(0, **old), shipped=False), RUNS_OF[command]
    runs = (
        run(step(night, **(new if night >= nights // 2 else old)), night=night, against=against)
        for night in range(nights)
    )
    page.open(*runs, command=command)
    page.find("header li a").click()
    assert page.open_case() == "m::test_it"
    rows = page.each(":target .kernels li", "one.innerText.split(/\\s+/).join(' ')")
    assert rows == [
        "norm aten::rms_norm from <Norm>, model.py:88 50.0 µs 200 µs +150.0 µs +300.0%",
        "copy - 10.0 µs +10.0 µs added",
        "fill 10.0 µs - -10.0 µs gone",
        "gemm 800 µs 800 µs +0.0 µs +0.0%",
    ]
    widths = [box["width"] for box in page.boxes(":target .track i")]
    times_us = [800 * width / max(widths) for width in widths]
    assert times_us == pytest.approx([50, 200, 0, 10, 10, 0, 800, 800], abs=1)
    assert page.each(":target .kernels .bad code") == ["norm"]


def test_a_link_opens_its_case_where_scripts_are_off(page):
    page.browser.execute_cdp_cmd("Emulation.setScriptExecutionDisabled", {"value": True})
    try:
        open_many(page, "report", [ODD])
        assert not page.each(".controls")
        page.find("#timed td a").click()
        assert page.find(".view").is_displayed()
        assert not page.find("main").is_displayed()
    finally:
        page.browser.execute_cdp_cmd("Emulation.setScriptExecutionDisabled", {"value": False})


def test_a_typed_link_finds_its_case_or_says_that_it_is_missing(page):
    open_many(page, "report", ["x[1]"])
    address = page.browser.current_url
    page.browser.get(f"{address}#case=m::test_it::x[1]")
    page.settle()
    assert page.open_case() == "m::test_it::x[1]"
    page.browser.get(f"{address}#case=m::test_it::x[1]&device=<b>other")
    assert page.open_case() is None
    assert page.each("#missing") == [
        "This report has no m::test_it::x[1] on <b>other. Open it on gpu."
    ]
    page.find("#missing a").click()
    assert page.open_case() == "m::test_it::x[1]"
    assert not page.each("#missing")


@pytest.mark.parametrize("way", ["mouse", "touch", "keyboard"])
def test_a_point_of_the_roofline_leads_to_its_case(page, way):
    open_roofline(page, width=400)
    page.each("#roofline", "one.scrollIntoView()")
    point = "#roofline a[href*=gemm] circle"
    if way == "mouse":
        page.find(point).click()
    elif way == "touch":
        (box,) = page.boxes(point)
        page.tap(box["left"] - 12, box["bottom"] + 8)
        page.browser.execute_async_script(
            "location.hash ? arguments[0]() : onhashchange = arguments[0]"
        )
    else:
        page.each("#roofline a[tabindex='0']", "one.focus()")
        page.press(RIGHT)
        assert page.each(".pointed")[0].startswith("m::test_it::gemm: 500 TFLOP/s")
        page.press(ENTER)
    assert page.open_case() == "m::test_it::gemm"


def test_a_point_says_what_binds_it_and_follows_the_filter(page):
    open_roofline(page)
    gemm, copy = sorted(page.each("#roofline circle"), reverse=True)
    assert "bound by compute" in gemm
    assert "HBM" not in gemm
    assert "bound by HBM" in copy
    page.find("#timed input").send_keys("gemm")
    drawn = page.each("#roofline circle", "one.getBoundingClientRect().width && one.textContent")
    assert list(filter(None, drawn)) == [gemm]
    assert page.find("#roofline .filtered").is_displayed()


def test_an_estimated_roofline_is_labelled(page):
    work = WORKS["gemm"]
    estimates = {"estimated_work": work, "estimated_roofline": roofline(work, H100)}
    page.open(run(replace(on_h100(100, work), work=None, roofline=None, **estimates)))
    assert "an estimated 500 TFLOP/s" in page.each("#roofline .estimated")[0]
    assert "estimated roofline" in page.each(".view dt")


@pytest.mark.parametrize("command", RUNS_OF)
def test_the_banner_leads_to_the_worst_cases(page, command):
    def tonight(night):
        slow = night >= RUNS_OF[command] // 2
        records = (record(100 + 10 * i * slow, name=f"n{i}", seed=night) for i in range(6))
        return run(*records, night=night, against=baseline())

    page.open(*map(tonight, range(RUNS_OF[command])), command=command)
    assert page.each("header li code") == [f"m::test_it::n{index}" for index in (5, 4, 3)]
    assert page.each("header li")[3] == "and 2 more"
    page.find("header li a").click()
    assert page.open_case() == "m::test_it::n5"


@pytest.mark.parametrize("strict", [False, True])
def test_the_banner_is_not_green_where_no_baseline_could_gate(page, strict):
    page.open(run(record(), against=baseline(shipped=True), strict=strict))
    assert page.each("header", "one.className") == ["verdict good" if strict else "verdict warn"]
    for said in ("no baseline could gate", "--perf-update=new"):
        assert (said in page.find("header").text) != strict


def test_a_comparison_without_commits_names_its_files(page):
    open_many(page, "compare", ["a"])
    assert (
        f"OLD is {page.folder / '0.json'} (1 run at 2026-01-01 03:00:00 UTC), "
        f"and NEW is {page.folder / '1.json'} (1 run at 2026-01-02 03:00:00 UTC)."
    ) in page.find("header").text


def test_a_case_that_only_old_has_still_has_a_view(page):
    old = run(record(), record(50, test="test_lost", noise=0), record(test="test_gone"))
    new = run(record(), night=1, problems=(TestProblem("m::test_lost", "failed", "oops"),))
    page.open(old, new, command="compare")
    page.find("#only-old a").click()
    assert page.open_case() == "m::test_gone"
    page.browser.back()
    page.find("#failures a").click()
    assert page.open_case() == "m::test_lost"
    assert "Its test failed in NEW: oops\ntime in OLD\n50.0 µs" in page.find(":target").text


def test_a_history_lists_every_run_of_a_case_and_keeps_each_gpus_colour(page):
    def tonight(night):
        fields = {"card": f"<i>{night % 2}", "seed": night, "noise": 0}
        fields["disturbance"] = "hot" if night == 2 else None
        names = "ab" if night else "a"  # so that they meet the GPUs in a different order
        records = (record(120 if night > 6 else 100, name=name, **fields) for name in names)
        return run(*records, night=night, commit=f"c{night}")

    page.open(*map(tonight, range(12)), command="history")
    colour = "getComputedStyle(one.firstChild).backgroundColor"
    legend = page.each("main .legend span", f"[one.textContent, {colour}]")
    dots = page.each("main circle", "[one.textContent.split(', ')[3], getComputedStyle(one).fill]")
    colours = dict(legend)
    assert len(set(colours.values())) == 2
    assert set(map(tuple, legend)) == set(map(tuple, dots)) == set(colours.items())
    page.find(".event a[href*='::a&']").click()
    assert page.open_case() == "m::test_it::a"
    rows = page.each(":target tbody tr", "[...one.cells].map((cell) => cell.textContent)")[::-1]
    assert [row[:4] for row in rows] == [
        [f"2026-01-{n + 1:02} 03:00:00", "120" if n > 6 else "100", f"c{n}", f"<i>{n % 2}"]
        for n in range(12)
    ]
    assert (rows[2][4], rows[7][4]) == ("it was disturbed: hot", "slower from here")
    assert "the run of 2026-01-07 03:00 UTC is shown as one" in page.find(":target").text
    assert max(page.heights(":target .old circle")) < min(page.heights(":target .new circle"))
    drawn = page.heights(":target .dots circle")
    assert max(drawn[:7]) < min(drawn[7:])
    ends = page.boxes(":target polyline")[0]
    assert [-ends["bottom"], -ends["top"]] == pytest.approx([drawn[0], drawn[-1]], abs=2)


def test_a_history_shows_the_hosts_time_and_the_runs_of_compiled_code(page):
    def tonight(night):
        made = record(noise=0)
        rounds = tuple(replace(one, host_us=400 if night > 3 else 70) for one in made.rounds)
        timed = run(replace(made, rounds=rounds), night=night, commit=f"c{night}")
        return replace(timed, cases=(*timed.cases, compiled()))

    page.open(*map(tonight, range(8)), command="history")
    page.find(".cases a[href*=test_it]").click()
    assert page.open_case() == "m::test_it"
    assert page.each(":target .runs td:nth-child(3)") == ["400"] * 4 + ["70"] * 4
    drawn = page.heights(":target .dots circle")[8:]
    assert max(drawn[:4]) < min(drawn[4:])
    page.browser.back()
    page.find(".cases a[href*=test_code]").click()
    assert page.open_case() == "m::test_code"
    assert page.each(":target .runs td:nth-child(2)") == [f"c{night}" for night in range(8)][::-1]


@pytest.mark.parametrize("command", ["report", "history"])
def test_on_a_phone_a_name_stays_beside_its_figures(page, command):
    open_many(page, command, ["long" * 30], width=360)
    page.each("main .scroll", "one.scrollTo(9999, 0)")
    name, *_, last = page.boxes(".cases td")
    assert 0 <= name["left"] < name["right"] < 200 < last["right"] <= 360
    page.find(".cases td a").click()
    assert page.open_case()
    assert page.each("html", "one.scrollWidth") == [360]


def test_every_row_can_be_found_and_is_printed(page):
    open_many(page, "report", [f"n{index}x" for index in range(510)])
    assert page.browser.execute_script("return find('::n499x')")
    assert page.each("#timed details td:first-child")[-1] == "m::test_it::n509x"
    page.browser.execute_cdp_cmd("Emulation.setEmulatedMedia", {"media": "print"})
    page.browser.execute_script("dispatchEvent(new Event('beforeprint'))")
    assert page.each("#timed tbody tr", "one.checkVisibility()") == [True] * 510
    assert page.boxes("#timed tbody tr")[-1]["bottom"] <= page.boxes("#timed")[0]["bottom"]


def test_a_view_folds_a_long_list_of_causes(page):
    def tuned(time_us, value):
        kernel = Kernel("norm", settings={f"setting_{n}": value for n in range(9)})
        return run(record(time_us, facts=Facts(kernels=(kernel,))))

    page.open(tuned(100, "1"), tuned(200, "2"), command="compare")
    page.find("header li a").click()
    assert len(page.each(":target .verdict > ul li", "one.innerText")) == 4
    page.find(":target .verdict summary").click()
    assert page.each(":target .verdict li", "one.innerText")[-1] == "setting_8 1 → 2"
