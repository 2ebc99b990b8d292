"""A history follows each kernel of a step, and its host time."""

import pytest
from llama import GEMM, NORM, on_host, renamed, scaled, steps
from nights import changes, history, timed

from perfsuite.judge import gate
from perfsuite.report.history import render_history


def of_step(change, count=16):
    def tonight(night):
        return gate.decide(change(steps()[night % 5], night), None, gate.Policy())

    return history(count, tonight)


def slower_kernel(step, slower):
    return scaled(step, NORM, 1.25) if slower else step


def slower_host(step, slower):
    return on_host(step, 2.5) if slower else step


@pytest.mark.parametrize("plant", [slower_kernel, slower_host])
@pytest.mark.parametrize(
    ("nights", "found"),
    [
        (range(8, 16), [("step", "slower", 8, "open")]),
        (range(6, 11), [("step", "slower", 6, "recovered")]),
        (range(15, 16), [("latest", "slower", 15, "open")]),
        (range(8, 9), []),
    ],
    ids=["lasting", "recovered", "newest", "outlier"],
)
def test_a_slower_part_is_dated(plant, nights, found):
    made = of_step(lambda step, night: plant(step, night in nights))
    assert changes(made) == found
    assert all(one.judgement.code == plant.__name__ for one in made.trends[0].changes)


def test_a_host_time_that_creeps_is_found():
    made = of_step(lambda step, night: on_host(step, 1.06**night), 24)
    assert [one[:2] for one in changes(made)] == [("creep", "slower")]


def test_a_rename_a_slower_cpu_and_a_slower_step_add_no_change_of_a_part():
    assert not changes(of_step(lambda step, night: renamed(step, GEMM, f"gemm{night // 8}")))
    assert not changes(of_step(lambda step, night: on_host(step, *[1 + night // 8 * 2] * 2)))
    made = of_step(lambda step, night: scaled(step, GEMM, 1 + night // 8))
    assert changes(made) == [("step", "slower", 8, "open")]
    assert made.trends[0].changes[0].judgement.causes[0].kernel == GEMM


def test_markdown_keeps_a_cases_id_apart_from_its_device():
    def tonight(night):
        return [timed(night, 100 if night < 8 else 120, device=name) for name in ("a100", "h100")]

    assert "`m::test_it` on `h100` is " in render_history(history(16, tonight), "markdown")
