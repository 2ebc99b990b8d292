"""Fits the suite's sizes and bounds to the GPU that runs it, and lists the compile targets."""

import json
from pathlib import Path
from typing import NamedTuple

import pytest

from perfsuite import current_device
from perfsuite.gpu import triton_release

# For each GPU that the project has measured: the least roofline share of each case.
LEAST_SHARES = json.loads(Path(__file__).with_name("least_shares.json").read_text("utf-8"))
REFERENCE_CARD = "NVIDIA H100 80GB HBM3"
# The only architecture on which the project has run these kernels.
RUN_CAPABILITIES = {(9, 0)}
# Another GPU must reach this much of the reference GPU's bound, or the least share of all.
CAUTION, LEAST_OF_ALL = 0.25, 0.005


class Card:
    """The current GPU, as one test sees it."""

    def __init__(self, test_id):
        self._test_id = test_id
        self._device = current_device()
        # Under an older Triton, the project has measured no GPU.
        self._name = None if triton_release.too_old_for_tuned_kernels() else self._device.name
        self.measured = self._name in (REFERENCE_CARD, *LEAST_SHARES)

    def share(self, name=None):
        """The least roofline share of this test's measurement of that name."""
        case = f"{self._test_id}::{name}" if name else self._test_id
        own = LEAST_SHARES.get(self._name, {})
        reference = LEAST_SHARES.get(REFERENCE_CARD, {})
        return own.get(case, max(CAUTION * reference.get(case, 0), LEAST_OF_ALL))

    def bound(self, measured, *, h200=None, elsewhere):
        """A tight bound where the project has measured the effect, and else the cautious one.

        `measured` holds on the H100 and, unless `h200` is given, on the H200. Its faster memory
        helps the twins that wait for memory, so there several effects are smaller.
        """
        tight = {REFERENCE_CARD: measured, "NVIDIA H200": measured if h200 is None else h200}
        own = tight.get(self._name)
        return elsewhere if own is None else own

    def fit(self, count, bytes_each):
        """Halve `count` until that many items take at most half of the GPU's memory."""
        while count > 1 and count * bytes_each > self._device.memory_bytes / 2:
            count //= 2
        return count

    def past_l2(self, count, bytes_each):
        """Double `count` until that many items are at least twice the size of L2."""
        while count * bytes_each < 2 * self._device.l2_bytes:
            count *= 2
        return count


@pytest.fixture
def card(request):
    import torch

    torch.manual_seed(0)
    major, minor = torch.cuda.get_device_capability()
    if (major, minor) not in RUN_CAPABILITIES:
        request.applymarker(pytest.mark.perf_note(f"path only ever compiled for sm_{major}{minor}"))
    yield Card(f"{request.path.stem}::{request.node.name}")
    torch.cuda.empty_cache()


@pytest.fixture
def recent_triton():
    if reason := triton_release.too_old_for_tuned_kernels():
        pytest.skip(reason)


class Target(NamedTuple):
    """What a tuned kernel must use on a target."""

    name: str
    mma: str
    copy: str
    fp8: bool = True
    fp4: bool = False


TARGETS = (
    Target("sm_80", "mma_sync", "cp_async", fp8=False),
    Target("sm_89", "mma_sync", "cp_async"),
    Target("sm_90", "wgmma", "tma"),
    Target("sm_100", "tcgen05", "tma", fp4=True),
    Target("sm_120", "mma_sync", "tma", fp4=True),
)
TARGET_FIXTURES = {
    "target": TARGETS,
    "tma_target": [target for target in TARGETS if target.copy == "tma"],
    "fp8_target": [target for target in TARGETS if target.fp8],
    "fp4_target": [target for target in TARGETS if target.fp4],
}


def pytest_generate_tests(metafunc):
    """Run a test that takes `target`, or `fp8_target` and the like, once for each such target."""
    for name, targets in TARGET_FIXTURES.items():
        if name in metafunc.fixturenames:
            metafunc.parametrize(name, targets, ids=[target.name for target in targets])
