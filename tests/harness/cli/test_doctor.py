import time

import pytest
from click.testing import CliRunner
from made_up import record

from perfsuite.cli.doctor import doctor
from perfsuite.timing import checkup
from perfsuite.timing.checkup import Dial, Finding


@pytest.mark.parametrize(
    ("fields", "status"),
    [
        ({"time_us": 101}, "ok"),
        ({"time_us": 95}, "bad"),
        ({"time_us": 110}, "bad"),
        ({"time_us": 101, "fallback": "the profiler recorded nothing"}, "bad"),
        ({"time_us": 110, "disturbance": "another process is using the GPU"}, "unsure"),
    ],
)
def test_the_timer_is_held_to_the_spins_length(fields, status):
    assert checkup.judge_spin(record(**fields)).status == status


@pytest.mark.usefixtures("simulated")
def test_a_steady_machine_catches_the_smallest_slowdown_and_a_blind_one_is_bad():
    noise, catches = checkup.try_gate([Dial(lambda scale: time.sleep(0.01 * scale))], "host")
    assert (noise.status, catches.status) == ("ok", "ok")
    assert "50% is caught in 5 of 5" in catches.text
    _, catches = checkup.try_gate([Dial(lambda scale: time.sleep(0.01))], "host")
    assert (catches.status, "100% is caught in 0 of 5" in catches.text) == ("bad", True)


@pytest.mark.usefixtures("simulated")
def test_a_machine_that_drifts_raises_false_alarms():
    calls = iter(range(10**6))
    noise, _ = checkup.try_gate(
        [Dial(lambda _: time.sleep(0.01 * (1 + next(calls) // 100)))], "host"
    )
    assert noise.status == "bad"


@pytest.mark.parametrize(
    ("statuses", "status"), [(["ok"], 0), (["ok", "unsure"], 3), (["bad", "unsure"], 1)]
)
def test_exit_statuses(monkeypatch, statuses, status):
    findings = [Finding("topic", "text", one) for one in statuses]
    monkeypatch.setattr(checkup, "check_machine", lambda: findings)
    result = CliRunner().invoke(doctor)
    assert result.exit_code == status
    assert ("can be trusted" in result.output) == (status == 0)


@pytest.mark.usefixtures("simulated")
def test_no_gpu_is_never_a_clean_bill():
    assert next(checkup.check_machine()).status == "unsure"
