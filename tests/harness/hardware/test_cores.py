import os

import pytest

from perfsuite.hardware import cores


@pytest.mark.parametrize(
    ("shown", "quota", "usable"),
    [
        (8, None, 8),
        (8, "max 100000\n", 8),
        (64, "250000 100000\n", 3),
        (2, "400000 100000\n", 2),
        (64, None, 16),
    ],
)
def test_a_container_has_only_its_quota(monkeypatch, tmp_path, shown, quota, usable):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(shown)))
    monkeypatch.setattr(cores, "_QUOTA", tmp_path / "cpu.max")
    if quota:
        (tmp_path / "cpu.max").write_text(quota)
    assert cores.usable_cores() == usable
