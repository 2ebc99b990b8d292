"""Which differences in compiled code are material."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from made_up import code

from perfsuite.core.architectures import architecture
from perfsuite.core.baselines import CodeBaseline
from perfsuite.core.code_changes import kernel_changes, launcher_changes
from perfsuite.core.code_verdicts import judge_code, nearest_compiler
from perfsuite.core.occupancy import occupancy
from perfsuite.core.records import CodeRecord
from perfsuite.gpu import sass


def compiled(*kernels, **fields):
    names = {"module": "m", "test": "t", "name": None, "device": "sm_89", "inputs": ""}
    return CodeRecord(kernels=kernels, **names | fields)


def effects(changes):
    return {change.effect for change in changes} - {"lesser"}


@pytest.mark.parametrize(
    ("old", "new", "effect"),
    [
        ({}, {"registers": 72, "instructions": 900, "shared_bytes": 4096}, None),
        ({}, {"stack_bytes": 32}, None),
        ({}, {"stack_bytes": 32, "occupancy": 1}, None),
        ({}, {"stack_bytes": 128, "occupancy": 1}, "worse"),
        ({}, {"spill_bytes": 4}, "worse"),
        ({"spill_bytes": 200}, {"spill_bytes": 240}, None),
        ({"spill_bytes": 200}, {"spill_bytes": 300}, "worse"),
        ({"spill_bytes": 200}, {}, "better"),
        ({}, {"occupancy": 0.4375}, "worse"),
        ({"families": {"tma": 4}}, {"families": {"tma": 2}}, None),
        ({"families": {"cp_async": 9}}, {"families": {"tma": 2}}, "better"),
        ({"families": {"wgmma": 4}}, {"families": {"mma_sync": 64}}, "worse"),
        ({"loads": {16: 1}}, {"loads": {16: 1, 4: 3}}, None),
        ({"loads": {16: 8, 4: 1}}, {"loads": {16: 2, 4: 1}}, None),
        ({"loads": {16: 4}}, {"loads": {16: 3, 4: 4}}, "worse"),
        ({"stores": {16: 1}}, {"stores": {8: 1}}, "worse"),
        (
            {"families": {"wgmma": 4}, "wgmma_waits": 1, "wgmma_loop_waits": 1},
            {"families": {"wgmma": 8}, "wgmma_waits": 2, "wgmma_loop_waits": 2},
            None,
        ),
        (
            {"families": {"wgmma": 4}, "wgmma_waits": 1},
            {"families": {"wgmma": 4}, "wgmma_waits": 4},
            "worse",
        ),
    ],
)
def test_material_changes(old, new, effect):
    changes = kernel_changes(code(**old), code(**new))
    assert changes
    assert effects(changes) == {effect} - {None}


def test_a_renamed_added_or_dropped_kernel_hides_nothing():
    helper, gemm = code(name="helper"), code(name="gemm", families={"wgmma": 4})
    assert effects(launcher_changes([helper, gemm], [gemm, helper])) == set()
    assert effects(launcher_changes([gemm], [helper, gemm])) == set()
    assert effects(launcher_changes([gemm], [code(name="renamed")])) == {"worse"}
    assert effects(launcher_changes([gemm], [gemm, code(name="extra", spill_bytes=8)])) == {"worse"}
    assert effects(launcher_changes([helper, gemm], [helper])) == {"worse"}


def test_a_renamed_kernel_is_paired_with_the_one_that_does_its_job():
    pointer = code(name="pointer", families={"cp_async": 8, "wgmma": 4})
    tma = code(name="tma", families={"tma": 2, "wgmma": 8}, registers=168, threads=256)
    changes = launcher_changes([pointer], [code(name="copy"), tma])
    assert {"kernel pointer → tma", "kernel copy added"} <= {change.text for change in changes}
    assert "worse" not in effects(changes)


def test_two_kernels_that_become_one_lose_nothing():
    keys, queries, both = (code(name=name, families={"wgmma": 4}) for name in ("k", "q", "both"))
    assert effects(launcher_changes([keys, queries], [code(name="prepare"), both])) == set()
    assert effects(launcher_changes([keys, queries], [keys, code(name="slow")])) == {"worse"}


def test_specialisations_of_one_kernel_may_change_places():
    wide, narrow = code(loads={16: 1}), code(loads={2: 8})
    assert launcher_changes([wide, narrow], [narrow, wide]) == []
    assert effects(launcher_changes([wide], [narrow, wide])) == set()
    assert effects(launcher_changes([wide, narrow], [narrow, narrow])) == {"worse"}


def test_a_configuration_that_stops_compiling_is_worse():
    small, large = code(config="BLOCK=64"), code(config="BLOCK=256")
    record = compiled(small, ruled_out={large.label: "too many registers"})
    judgement = judge_code(record, CodeBaseline("", {"": (small, large)}))
    assert judgement.verdict == "slower"
    assert "kernel[BLOCK=256] no longer compiles: too many registers" in judgement.reason


def test_one_configuration_that_fits_is_enough_to_launch():
    fits = code(config="BLOCK=64")
    too_large = code(config="BLOCK=256", shared_bytes=2**18, blocks_per_sm=0, occupancy=0)
    for kernels, verdict in (((fits, too_large), "new"), ((too_large,), "slower")):
        assert judge_code(compiled(*kernels), None).verdict == verdict


@pytest.mark.parametrize(("wanted", "nearest"), [("3.7", "3.7"), ("3.8", "3.7"), ("3.10", "3.9")])
def test_the_nearest_compiler(wanted, nearest):
    known = ["nvrtc 3.10", "triton 3.6", "triton 3.9", "triton 3.7"]
    assert nearest_compiler(f"triton {wanted}", known) == f"triton {nearest}"


@pytest.mark.parametrize(
    ("capability", "threads", "registers", "shared_bytes", "expected"),
    [
        (90, 512, 64, 0, (2, 0.5, "registers")),
        (90, 512, 72, 0, (1, 0.25, "registers")),
        (90, 32, 16, 0, (32, 0.5, "blocks")),
        (89, 1024, 32, 0, (1, 2 / 3, "warps")),
        (89, 128, 32, 49 * 1024, (2, 1 / 6, "shared memory")),
        (89, 128, 32, 49 * 1024 + 1, (1, 1 / 12, "shared memory")),
    ],
)
def test_occupancy(capability, threads, registers, shared_bytes, expected):
    assert occupancy(architecture(capability).limits, threads, registers, shared_bytes) == expected


@given(
    st.sampled_from([80, 89, 90, 100, 120]),
    st.integers(1, 1024),
    st.integers(1, 255),
    st.integers(0, 2**18),
)
def test_resident_blocks_fit_in_the_sm(capability, threads, registers, shared_bytes):
    limits = architecture(capability).limits
    blocks, fraction, _ = occupancy(limits, threads, registers, shared_bytes)
    assert blocks * threads * registers <= 65536
    assert blocks * (shared_bytes + 1024) <= limits.shared_bytes
    assert 0 <= fraction <= 1


def listing(*lines):
    text = "\n".join(line if line.endswith(":") else f"  /*0010*/ {line} ;" for line in lines)
    return sass.parse(f'\t.section\t.text.k,"ax",@progbits\n{text}')["k"]


def test_opcodes_that_only_look_like_a_familys_are_not_counted():
    found = listing("HFMA2.MMA R0, -RZ, RZ, 0, 0", "UTMACCTL.PF [UR4]", "LDTM R4", "@P0 UTCHMMA a")
    assert found.families() == {"tcgen05": 1}


def test_a_barriers_retry_does_not_make_a_loop_of_what_follows_it():
    wait = "WARPGROUP.DEPBAR.LE gsb0, 0x0"
    retried = ("@!P0 BRA `(.L_x_1)", ".L_x_0:", wait, "EXIT", ".L_x_1:", "BRA `(.L_x_0)")
    assert listing(*retried).wgmma_waits() == (1, 0)
    assert listing(".L_x_0:", wait, "@P0 BRA `(.L_x_0)", wait, "EXIT").wgmma_waits() == (2, 1)
