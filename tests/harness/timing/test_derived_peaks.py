from types import SimpleNamespace

import pytest
from cards import H100
from made_up import METHOD, record
from msgspec.structs import replace

from perfsuite import Work
from perfsuite.judge.gate import Policy, decide
from perfsuite.model.records import Facts
from perfsuite.timing import measuring


@pytest.mark.parametrize(("name", "verdict"), [(H100.name, "slower"), ("NVIDIA Unlisted", "new")])
def test_min_share_binds_only_under_a_datasheet_peak(monkeypatch, name, verdict):
    monkeypatch.setattr("perfsuite.gpu.query.current_gpu_id", lambda: "card")
    subject = {"module": "m", "test": "test_it", "name": None, "method": METHOD, "expect": None}
    request = SimpleNamespace(**subject, work=Work(bytes=1e6), min_share=0.5, tolerance=None)
    survey = SimpleNamespace(facts=Facts(), link_shares=lambda timer: {})
    blank = measuring._blank_record(request, "", survey, replace(H100, name=name))
    timed = replace(blank, rounds=record().rounds)
    assert timed.roofline_share < 0.01
    assert decide(timed, None, Policy()).judgement.verdict == verdict
