"""The Markdown report, as a Markdown parser reads it."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from made_up import baseline, record
from markdown_it import MarkdownIt
from nights import compiled

from perfsuite.compare.merging import merge
from perfsuite.hardware.roofline import Bound
from perfsuite.judge.gate import Policy, decide
from perfsuite.model.baselines import CodeBaseline
from perfsuite.model.records import Facts, Kernel
from perfsuite.model.runs import Run, TestProblem
from perfsuite.report import markdown
from perfsuite.report.formats import render_runs
from perfsuite.report.lines import printable

PARSER = MarkdownIt("commonmark").enable(["table", "strikethrough"])
PIECES = [*"`*_~|\\[]()<>!#@:&$-+=. \n\x1b", "a", "1", "é", "</details>", "&lt;", "www.", "```"]
TEXTS = st.lists(st.sampled_from(PIECES), min_size=1).map("".join).filter(str.strip)


def comment(*cases, **fields):
    return render_runs(merge({"run.json": Run(cases, **fields)}), "markdown")


def regression(name, old="old", new="new", time_us=110):
    before, after = (Facts(kernels=(Kernel(kernel),)) for kernel in (old, new))
    return decide(record(time_us, name=name, facts=after), baseline(facts=before), Policy())


def inline_parts(text):
    return [token.children for token in PARSER.parse(text) if token.type == "inline"]


def shown(parts):
    assert {part.type for part in parts} <= {"text", "code_inline"}
    # GitHub finds these in what the parser leaves as plain text.
    plain = " ".join(part.content for part in parts if part.type == "text")
    assert not re.search(r"[@#$]|:\S*[\w/]|www\.", plain)
    return "".join(part.content for part in parts)


@given(TEXTS)
def test_any_text_stays_text_in_a_list_and_in_a_table(text):
    exact, sentence = printable(text), " ".join(printable(text).split())
    cells = markdown.code(text), markdown.escape(text)
    items = inline_parts("- {}\n- {}".format(*cells))
    assert list(map(shown, items)) == [exact, sentence]
    table = markdown.written(markdown.table("", ("a", "b"), [cells]), 1)
    assert list(map(shown, inline_parts(table))) == ["a", "b", exact, sentence]


@pytest.mark.parametrize("word", ["@octocat", "#12", "GH-12", ":smile:", "https://x.y", "a@b.cd"])
def test_what_github_would_link_is_code(word):
    assert markdown.escape(f"see {word} now") == f"see `{word}` now"


def test_an_ordinary_sentence_is_left_alone():
    sentence = "is 5% slower: 10.5 µs, under its min_share (grid 2×4 → 8); kernel add_one"
    assert markdown.escape(sentence) == sentence


def test_regressions_come_first_with_causes_and_the_rest_is_folded():
    same = decide(record(name="steady"), baseline(), Policy())
    faster = decide(record(50, name="gain"), baseline(), Policy())
    unfolded, _, folded = comment(same, faster, regression("loss")).partition("<details>")
    assert unfolded.startswith("## Failed: 1 regression\n")
    assert re.search(r"- `m::test_it::loss` is 10% slower.*\n  - kernel old → new\n", unfolded)
    for name in ("steady", "gain"):
        assert name in folded
        assert name not in unfolded


def test_no_name_in_a_report_becomes_markup():
    name = "<img src=x>|**b**[l](u)@octocat\n# h"
    text = comment(
        regression(name, new=name),
        regression(name + "2", new=name),
        decide(record(module=name, device=name, notes=(name,)), baseline(), Policy()),
        problems=(TestProblem(name, "failed", name), TestProblem("other", "skipped", name)),
        errors=(name,),
        commit=name,
    )
    assert sum(shown(parts).count("@octocat") for parts in inline_parts(text)) >= 10
    html = "".join(token.content for token in PARSER.parse(text) if token.type == "html_block")
    assert set(re.findall(r"</?(\w+)", html)) == {"details", "summary"}


@pytest.mark.parametrize(
    ("count", "padding", "kinds"), [(2000, "", 1), (600, "", 300), (60, "🐢`" * 3000, 4)]
)
def test_a_comment_fits_whatever_it_holds(count, padding, kinds):
    cases = [
        regression(f"{index}{padding}", old=f"k{index % kinds} x", new=padding or "new")
        for index in range(count)
    ]
    problems = tuple(TestProblem(f"t{index}", "failed", padding) for index in range(count))
    text = comment(*cases, regression("worst", time_us=900), problems=problems, errors=("Bad.",))
    assert 30_000 < len(text.encode()) < 65_000
    assert text.count("<details>") == text.count("</details>") > 0
    assert f"### {count + 1} regressions" in text
    for kept in ("worst", "`t0` failed", "Error: Bad.", " more_"):
        assert kept in text


@pytest.mark.parametrize(
    ("case", "headline"),
    [
        (decide(record(), baseline(), Policy()), "Passed: no regression in 1 case"),
        (decide(record(), None, Policy()), "Undecided: no case was judged"),
        (decide(record(), None, Policy(update=frozenset({"new"}))), "Passed: recorded 1 baseline"),
        (
            decide(record(min_share=0.5, roofline=Bound(80, "compute")), None, Policy()),
            "Passed: but no case was compared",
        ),
        (
            decide(record(200), baseline(shipped=True), Policy()),
            "Passed: 1 regression did not gate",
        ),
        (
            decide(record(), baseline(shipped=True), Policy()),
            "Passed: no regression in 1 case, but no baseline could gate",
        ),
        (decide(record(), None, Policy(strict=True)), "Failed: 1 new case"),
        (decide(record(disturbance="busy"), None, Policy()), "Undecided: 1 inconclusive case"),
    ],
)
def test_the_headline_claims_no_more_than_was_shown(case, headline):
    assert comment(case).startswith(f"## {headline}\n")


def test_an_option_is_shown_without_its_sentences_full_stop():
    assert "record with `--perf-update=new`." in comment(decide(record(), None, Policy()))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("in _norm: see model.py:88; then", "in `_norm`: see `model.py:88`; then"),
        ("inputs (float32[8]) → (a=1, b=2).", "inputs (`float32[8]`) → (`a=1`, `b=2`)."),
        ("calls (f(x)), g(y) and (a|b)*", "calls (`f(x)`), `g(y)` and `(a|b)*`"),
        ("in add<2, float>(int, char*), twice", "in `add<2, float>(int, char*)`, twice"),
        ("in add<2, Func<c10…33e14a (×8, new)", "in `add<2, Func<c10…33e14a` (×8, new)"),
        ("if a<b then stop", "if `a<b` then stop"),
        ("in aten:: (at 03:17:00)", "in aten:: (at 03:17:00)"),
    ],
)
def test_a_sentences_punctuation_stays_outside_code(text, expected):
    assert markdown.escape(text) == expected


def test_a_row_shows_the_narrow_loads_that_failed_it():
    before = compiled(loads={16: 9}, stores={16: 1}).record
    old = CodeBaseline(inputs="", compilers={before.compiler: before.kernels})
    text = comment(compiled(old, loads={16: 1, 2: 64}, stores={16: 1}))
    assert "compiles to worse code: global loads" in text
    assert "| 2-16/16 |" in text


@pytest.mark.parametrize(
    "started", ["2026-03-01T03:17:00Z", "2026-03-01T03:17:00.25", "2026-02-28T22:17:00-05:00"]
)
def test_the_time_of_a_run_reads_the_same_however_it_was_written(started):
    assert "Run at 2026-03-01 03:17:00 UTC." in comment(started=started)
