"""Which differences in compiled code are material."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from made_up import code

from perfsuite.gpu import sass
from perfsuite.hardware.architectures import architecture
from perfsuite.hardware.occupancy import occupancy
from perfsuite.judge.code_changes import launcher_changes, net_effect
from perfsuite.judge.code_verdicts import judge_code, nearest_compiler
from perfsuite.model.baselines import CodeBaseline, with_compiler
from perfsuite.model.code import Launch
from perfsuite.model.records import CodeRecord
from perfsuite.report.causes import cause_text
from perfsuite.report.reasons import sentence


def compiled(*kernels, **fields):
    names = {"module": "m", "test": "t", "name": None, "device": "sm_89", "inputs": ""}
    return CodeRecord(kernels=kernels, **names | fields)


def launched(blocks=1320, count=1, settings=None, **fields):
    launch = Launch(count, count * blocks, 132, settings or {})
    return code(**{"fp64": 0, "atomics": {}, "launch": launch} | fields)


def effect(old, new, target="sm_90"):
    return net_effect(launcher_changes(old, new, target))


def waiting(products, waits, in_loops):
    return {"families": {"wgmma": products}, "wgmma_waits": waits, "wgmma_loop_waits": in_loops}


COPY = {"loads": {16: 1}, "stores": {16: 1}}
FULLER = {"blocks_per_sm": 16, "occupancy": 1}
AT_72 = {"registers": 72, "blocks_per_sm": 7, "occupancy": 0.4375}
PIPELINE = {"families": {"cp_async": 8}, "copies_in_flight": True}
GEMM = {"families": {"cp_async": 8, "mma_sync": 8}, "copies_in_flight": True}
MIRROR = {"worse": "better", "better": "worse"}


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ({}, {"registers": 60, "instructions": 120, "shared_bytes": 4096}, None),
        ({}, {"instructions": 900}, "unclear"),
        ({}, {"stack_bytes": 32}, None),
        ({}, {"stack_bytes": 128, **FULLER}, "worse"),
        ({}, {"spill_bytes": 4}, "unclear"),
        ({}, {"spill_bytes": 20, **FULLER}, "worse"),
        ({"spill_bytes": 200}, {"spill_bytes": 240}, None),
        ({"spill_bytes": 200}, {"spill_bytes": 300}, "worse"),
        ({"spill_bytes": 23000}, AT_72, "better"),
        ({"spill_bytes": 200, **COPY}, {"loads": {2: 8}}, "unclear"),
        ({}, AT_72, "worse"),
        ({"blocks": 132}, {"blocks": 132, **AT_72}, None),
        ({}, {"blocks": 2640, **AT_72}, "unclear"),
        ({}, {"threads": 256, "blocks_per_sm": 3, "occupancy": 0.375}, "unclear"),
        (
            {"settings": {"num_stages": "2"}},
            {"settings": {"num_stages": "3"}, "shared_bytes": 2**15, **AT_72},
            "unclear",
        ),
        ({}, {"shared_bytes": 2**15, **AT_72}, "worse"),
        (FULLER, {}, "unclear"),
        ({"families": {"tma": 4}}, {"families": {"tma": 2}}, None),
        (GEMM, GEMM | {"families": {"tma": 2, "mma_sync": 8}}, "better"),
        ({"families": {"wgmma": 4}}, {"families": {"mma_sync": 64}}, "worse"),
        (GEMM, GEMM | {"copies_in_flight": False}, "worse"),
        (PIPELINE, {}, "unclear"),
        ({"blocks": 132, **PIPELINE}, {"blocks": 132}, "worse"),
        ({"loads": {16: 2}}, {"loads": {16: 2, 4: 3}}, None),
        ({"loads": {16: 8, 4: 1}}, {"loads": {16: 2, 4: 1}}, "unclear"),
        ({"loads": {16: 4}}, {"loads": {16: 3, 4: 4}}, "worse"),
        ({"stores": {16: 1}}, {"stores": {8: 2}}, "worse"),
        ({"stores": {16: 1}}, {"stores": {8: 1}, "blocks": 2640}, "unclear"),
        (waiting(4, 1, 1), waiting(8, 2, 2), None),
        (waiting(4, 1, 0), waiting(4, 4, 0), "worse"),
        (waiting(4, 2, 0), waiting(4, 1, 1), "worse"),
        (COPY, COPY | {"fp64": 64}, "worse"),
        (COPY, COPY | {"fp64": 8}, "unclear"),
        (COPY, {"loads": {16: 1}, "atomics": {16: 1}}, "worse"),
        (COPY, COPY | {"atomics": {4: 1}}, "unclear"),
        (COPY, COPY | {"blocks": 4}, "worse"),
        (COPY, COPY | {"blocks": 132}, "worse"),
        ({"loads": {16: 32}}, {"loads": {16: 32}, "blocks": 132}, "unclear"),
        ({"loads": {16: 1}, "blocks": 64}, {"loads": {16: 4}, "blocks": 16}, "unclear"),
        (COPY | {"blocks": 24}, COPY | {"blocks": 2}, "unclear"),
        (COPY | {"blocks": 24}, COPY | {"blocks": 12}, None),
        ({}, {"count": 8}, "worse"),
        ({}, {"count": 8, "blocks": 165}, "unclear"),
    ],
)
def test_material_changes(old, new, expected):
    old, new = [launched(**old)], [launched(**new)]
    assert launcher_changes(old, new, "sm_90")
    assert effect(old, new) == expected
    assert effect(new, old) == MIRROR.get(expected, expected)


def test_a_little_fp64_is_slower_where_the_gpu_has_few_units_for_it():
    assert effect([launched(**COPY)], [launched(**COPY, fp64=8)], "sm_120") == "worse"


def test_a_fact_that_the_baseline_lacks_is_not_compared_and_an_update_adds_it():
    baseline = CodeBaseline("", {"": (code(**COPY),)})
    now = launched(2, 8, fp64=64, atomics={16: 9}, copies_in_flight=False, **COPY)
    judgement = judge_code(compiled(now, operators={"aten::mm": 1}), baseline)
    assert (judgement.verdict, judgement.causes, judgement.accepted_by) == ("same", (), "new")
    for blocks, verdict in ((1320, "slower"), (132, "same")):
        assert judge_code(compiled(launched(blocks, **COPY, **AT_72)), baseline).verdict == verdict


def test_work_that_moved_from_torch_into_a_kernel_may_pay_for_its_spills():
    baseline = with_compiler(None, compiled(code(), operators={"aten::sum": 1}), shipped=False)
    for spill_bytes, operators, verdict in (
        (0, {"aten::sum": 2}, "changed"),
        (64, {}, "changed"),
        (64, {"aten::sum": 2}, "slower"),
    ):
        record = compiled(code(spill_bytes=spill_bytes), operators=operators)
        assert judge_code(record, baseline).verdict == verdict


def test_a_renamed_added_or_dropped_kernel_hides_nothing():
    helper, gemm = code(name="helper"), code(name="gemm", families={"wgmma": 4})
    assert effect([helper, gemm], [gemm, helper]) is None
    assert effect([helper], [code(name="renamed")]) is None
    assert effect([gemm], [helper, gemm]) == effect([helper, gemm], [helper]) == "unclear"
    assert effect([gemm], [code(name="renamed")]) == "worse"
    assert effect([gemm], [gemm, code(name="extra", spill_bytes=64)]) == "worse"


def test_a_renamed_kernel_is_paired_with_the_one_that_does_its_job():
    pointer = code(name="pointer", families={"cp_async": 8, "wgmma": 4})
    tma = code(name="tma", families={"tma": 2, "wgmma": 8}, registers=168, threads=256)
    changes = launcher_changes([pointer], [code(name="copy"), tma], "sm_90")
    assert {"kernel pointer → tma", "kernel copy added"} <= set(map(cause_text, changes))
    assert "worse" not in {change.effect for change in changes}


def test_two_kernels_that_become_one_lose_nothing():
    keys, queries, both = (code(name=name, families={"wgmma": 4}) for name in ("k", "q", "both"))
    assert effect([keys, queries], [code(name="prepare"), both]) == "unclear"
    assert effect([keys, queries], [keys, code(name="slow")]) == "worse"


def test_specialisations_of_one_kernel_may_change_places():
    wide, narrow = code(loads={16: 1}), code(loads={2: 8})
    assert launcher_changes([wide, narrow], [narrow, wide], "sm_90") == []
    assert effect([wide], [narrow, wide]) == "unclear"
    assert effect([wide, narrow], [narrow, narrow]) == "worse"


def test_an_autotuner_is_slower_only_if_all_that_it_can_choose_is():
    def tuner(**spills):
        return [code(config=name, spill_bytes=size) for name, size in spills.items()]

    old = tuner(a=0, b=0, bad=400)
    assert effect(old, tuner(bad=400)) == effect(old, tuner(a=64, b=64, bad=400)) == "worse"
    assert effect(old, tuner(a=0, bad=400)) == effect(old, tuner(a=0, b=64, bad=400)) == "unclear"
    assert effect(old, tuner(a=0, b=0, bad=400, worst=900)) == "unclear"
    assert effect(tuner(bad=400), old) == "better"
    assert effect(old, old[::-1]) is None


def test_a_configuration_that_stops_compiling_is_worse():
    small, large = code(config="BLOCK=64"), code(config="BLOCK=256")
    record = compiled(small, ruled_out={large.label: "too many registers"})
    judgement = judge_code(record, CodeBaseline("", {"": (small, large)}))
    assert judgement.verdict == "slower"
    assert "kernel[BLOCK=256] no longer compiles: too many registers" in sentence(judgement)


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


@pytest.mark.parametrize(
    ("before", "in_loop", "expected"),
    [
        ("LDGSTS.E.128 [R1]", ("DEPBAR.LE SB0, 0x2", "LDGSTS.E.128 [R1]"), True),
        ("LDGSTS.E.128 [R1]", ("DEPBAR.LE SB0, 0x0", "LDGSTS.E.128 [R1]"), False),
        ("UTMALDG.2D [UR8]", ("UTMALDG.2D [UR8]",), True),
        ("MOV R0, R1", ("UTMALDG.2D [UR8]",), False),
        ("USETMAXREG.DEALLOC 0x18", ("UTMALDG.2D [UR8]",), True),
        ("MOV R0, R1", ("DEPBAR.LE SB0, 0x0", "LDG.E R0, [R2]"), None),
    ],
)
def test_copies_in_flight_in_the_inner_loop(before, in_loop, expected):
    inner = (".L_x_1:", *in_loop, "@P0 BRA `(.L_x_1)")
    found = listing(".L_x_0:", before, *inner, "DEPBAR.LE SB0, 0x0", "@P1 BRA `(.L_x_0)", "EXIT")
    assert found.copies_in_flight() is expected


def test_too_much_tensor_memory_is_invalid_unless_another_configuration_fits():
    too_large, fits = code(config="a", tensor_columns=1024), code(config="b", tensor_columns=512)
    assert judge_code(compiled(too_large, fits), None).verdict == "new"
    judgement = judge_code(compiled(too_large), None)
    assert (judgement.verdict, judgement.accepted_by) == ("invalid", None)
    assert "needs 1024 columns of tensor memory, past the limit of 512" in sentence(judgement)


def test_what_moved_in_the_slower_kernel_comes_before_what_moved_in_others():
    baseline = with_compiler(None, compiled(code(name="a"), code(name="b")), shipped=False)
    new = compiled(code(name="a", instructions=900), code(name="b", spill_bytes=64, registers=60))
    assert [cause.kernel for cause in judge_code(new, baseline).causes] == ["b", "b", "a"]
