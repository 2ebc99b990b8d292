"""Ways to run the specialised kernels that are worth timing. None spills under Triton 3.6."""

from dataclasses import astuple

from perfsuite.kernels.attention.hopper_attention import Plan
from perfsuite.kernels.quantized.hopper_scaled_fp8 import NARROW, WIDE, Tiling

# By head size. `Plan()` is the suite's at 64 and 128.
PLANS = {
    64: [Plan(groups=3), Plan(groups=4, keys=64, stages=4), Plan(stages=4, q_in_registers=True)],
    128: [
        Plan(q_in_registers=True),
        Plan(groups=3, overlap=False),
        Plan(groups=3, keys=64, stages=3),
        Plan(keys=256, stages=1, overlap=False),
    ],
    256: [Plan(keys=64), Plan(stages=1, overlap=False)],
}
FP8_PLANS = [
    Plan(stages=3),
    Plan(groups=3, stages=3, overlap=False),
    Plan(keys=256, overlap=False),
]
WIDE_TILINGS = [
    WIDE,
    WIDE._replace(from_registers=True),
    Tiling(2, 4, 64, stages=4, overlap=True, from_registers=True),
]
NARROW_TILINGS = [NARROW, NARROW._replace(stages=6), Tiling(1, 2, 32, stages=12, overlap=True)]


def name(setting):
    """Spell a setting's fields in order, as in 3-128-2-1-0."""
    fields = setting if isinstance(setting, tuple) else astuple(setting)
    return "-".join(str(int(field)) for field in fields)
