"""The terminal's report of a run with too many cases to list."""

import json
import re

import pytest
from click.testing import CliRunner
from made_up import baseline, record

from perfsuite.cli import main
from perfsuite.judge.gate import Policy, decide
from perfsuite.model.runs import Run, TestProblem
from perfsuite.store.runs import write_run

TEST = "benchmark/scripts/benchmark_rms_norm::main"
NAME = "run_speed_benchmark[backward, liger, x={}, hidden_size=4096, bf16, eps=1e-06 #3fa2c1]"
AMBIGUOUS = "cannot be told apart from 2 other calls"


def cases(count, time_us=100, *, old_us=100, module="m", policy=None, name="x={}", **fields):
    old = baseline(old_us) if old_us else None
    records = (record(time_us, module=module, name=name.format(n), **fields) for n in range(count))
    return [decide(one, old, policy or Policy()) for one in records]


@pytest.fixture
def said(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def say(new, *options, old=None, **fields):
        write_run(tmp_path / "new.json", Run(tuple(new), **fields))
        command = ["report", "new.json"]
        if old:
            write_run(tmp_path / "old.json", Run(tuple(old)))
            command = ["compare", "old.json", "new.json"]
        return CliRunner().invoke(main, [*command, *options], catch_exceptions=False).output

    return say


def rows(text):
    return re.findall(r"^(\S+::x=\d+) {2,}", text, re.MULTILINE)


@pytest.mark.parametrize("old", [None, cases(41, seed=3)], ids=["report", "compare"])
def test_past_40_cases_only_v_and_files_have_every_row(said, tmp_path, old):
    assert len(rows(said(cases(40), old=old))) == 40
    short = said(cases(41), old=old)
    assert not rows(short)
    assert re.search(r"^m +41 .* 41 same$", short, re.MULTILINE)
    assert len(rows(said(cases(41), "-v", old=old))) == 41
    said(cases(41), "-o", "out.txt", old=old)
    assert len(rows((tmp_path / "out.txt").read_text())) == 41
    assert len(json.loads(said(cases(41), "--format=json", old=old))["cases"]) == 41


@pytest.mark.parametrize("compare", [False, True])
def test_hundreds_of_one_kind_hide_no_other_kind_or_module(said, compare):
    new = [
        *cases(300, 150),
        *cases(1, 110, module="slightly"),
        *cases(1, module="wrong", fault="its output is wrong"),
        *cases(1, 50, module="gain"),
    ]
    old = [c for name in ("slightly", "wrong", "gain") for c in cases(1, module=name, seed=3)]
    text = said(new, old=[*cases(300, seed=3), *old] if compare else None)
    assert {"slightly", "wrong", "gain"} < {row.partition("::")[0] for row in rows(text)}
    assert "its output is wrong" in text
    assert re.search(r"And 281 more slower \(\+\d\d\.\d%\), in m\.", text)
    assert text.count("\n") < 70


def test_a_first_recording_is_counted_and_a_recorded_slowdown_is_listed(said):
    update = Policy(update=frozenset({"new", "slower"}))
    text = said(
        [*cases(300, old_us=None, policy=update), *cases(1, 150, module="s", policy=update)]
    )
    assert rows(text) == ["s::test_it::x=0"]
    assert "300 new (300 recorded)" in text


@pytest.mark.parametrize("compare", [False, True])
def test_each_note_is_said_once_and_many_like_it_hide_no_other(said, compare):
    numbered = [
        case for n in range(50) for case in cases(1, module=f"n{n}", notes=(f"took {n} tries",))
    ]
    new = [*numbered, *cases(30, notes=(AMBIGUOUS,))]
    text = said(new, old=cases(30, seed=3) if compare else None)
    assert text.count(AMBIGUOUS) == 1
    assert f"Note on m::test_it::x=0 and 29 more: {AMBIGUOUS}" in text
    assert "and 47 similar notes, on 47 cases" in text


def test_many_failures_and_skips_are_counted_by_their_reasons(said):
    problems = [
        TestProblem(f"m::{outcome}{n}", outcome, f"size {n} is odd")
        for outcome in ("failed", "skipped")
        for n in range(100)
    ]
    problems.append(TestProblem("m::last", "failed", "ZeroDivisionError"))
    text = said(cases(1), problems=tuple(problems))
    assert text.count("and 97 more tests, for similar reasons") == 2
    assert "m::last failed: ZeroDivisionError" in text
    assert said(cases(1), "-v", problems=tuple(problems)).count(" is odd") == 200


def test_long_names_stay_whole_under_their_test_and_unchecked_is_said_once(said):
    module, test = TEST.split("::")
    adopted = cases(20, module=module, test=test, name=NAME)
    new = [*adopted, *cases(1, module=module, checked=True), *cases(2, module="ours", checked=True)]
    text = said(new)
    assert text.count(TEST) == 1
    assert all(f"\n  {NAME.format(n)} " in text for n in range(20))
    assert max(map(len, text.splitlines())) <= 120
    for report in (text, said(new, "--format=markdown")):
        assert report.count("unchecked") == 1
        assert len(re.findall(r"\(checked", report)) == 1


def test_control_characters_stay_text(said):
    text = said(cases(41, 150, module="m\x1b[2J", name=NAME + "\n", notes=("\x07",)))
    assert text.replace("\n", "").isprintable()
    assert r"m\x1b[2J" in text
