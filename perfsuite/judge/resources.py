"""The resource model: the change to expect from the machine, by the call's shares and controls."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from statistics import fmean

from perfsuite.hardware.devices import first_model
from perfsuite.judge.thresholds import CLOCK_RANGE
from perfsuite.model import statistics
from perfsuite.model.arithmetic import Expectation, Part
from perfsuite.model.records import GPU_CONTROLS, Record

_CONTROL_OF_TERM = {"compute": "compute", "shared": "compute", "hbm": "memory"}
_MAX_IN_SERIES = 1.02  # shares are rounded, so those in series can add up to just over 1
# The memory control reads in order. Where it tells two GPUs apart, calls that read in other
# patterns differ by several times as much.
MEMORY_GAIN = 9
# Arithmetic that lasts this long meets the power limit, and each chip holds another clock there.
POWER_LIMIT_US = 5000
MAX_GPU_DEVIATION = 0.015
# H200s differ by more than that, from this share of the roofline on, and in far shorter calls. No
# control sees it. So may any model's GPUs, until enough of them have been seen to agree.
DENSE_DEVIATION, DENSE_SHARE = 0.028, 0.7
READING_DEVIATION = 0.011  # the same for calls that memory binds
MODELS_THAT_AGREE = {"h100-80gb-hbm3"}
# A call may take one of several times, by where its tensors lie, and each GPU favours its own.
MAX_PLACEMENT_DEVIATION = 0.02


def control_ratios(old: Sequence[Record], new: Sequence[Record]) -> dict[str, float]:
    """Return new ÷ old of each control that both sides read, on one model of device."""
    if old[-1].device != new[-1].device:
        return {}
    return _ratios(_averaged(old), _averaged(new))


def clocks_mhz(old: Sequence[Record], new: Sequence[Record]) -> tuple[float, float] | None:
    before, after = ([mhz for one in side if (mhz := one.clock_mhz)] for side in (old, new))
    alike = old[-1].device == new[-1].device
    return (fmean(before), fmean(after)) if before and after and alike else None


def after_upgrade(ratios: dict[str, float], clocks: tuple[float, float] | None) -> dict[str, float]:
    """New software that slows a control is a finding, so only a step of the clock still counts."""
    step = min(max(clocks[0] / clocks[1], 1), math.exp(CLOCK_RANGE)) if clocks else 1
    return {name: min(ratio, step if name == "compute" else 1) for name, ratio in ratios.items()}


def expectation(record: Record, ratios: dict[str, float]) -> Expectation:
    """The shares are of the new time, so a part took share ÷ ratio of it on the old machine."""
    parts = _parts(record, ratios)
    total = sum(part.share for part in parts)
    most_saved = least_saved = longest = 0.0
    for part in parts:
        followed = _followed(part)
        # Where parts overlap, only the time that no other covers is sure to count.
        exposed = max(1 - (total - part.share), 0) if total > _MAX_IN_SERIES else part.share
        saved = [share * (1 - 1 / ratio) for share in (exposed, part.share) for ratio in followed]
        most_saved += max(saved)
        least_saved += min(saved)
        longest = max(longest, part.share / max(followed))
    # A call slows at least as much as the part that slowed least, and it cannot end
    # before its longest part.
    least_saved = max(least_saved, 1 - 1 / min(min(_followed(part)) for part in parts))
    low, high = (-math.log(max(1 - saved, longest)) for saved in (least_saved, most_saved))
    return Expectation(low, high, tuple(part for part in parts if part.controls))


def expected_by_gpu(side: Sequence[Record], shares_of: Record) -> dict[str, Expectation]:
    """Return the change from its side's mean to expect on each GPU, by its controls."""
    of_side = _averaged(side)
    return {
        gpu: expectation(shares_of, _ratios(of_side, _averaged(own)))
        for gpu, own in _by_gpu(side).items()
    }


def variance_across_gpus(old: Sequence[Record], new: Sequence[Record]) -> float:
    """Return what GPUs of one model differ by, beyond the prior, in this kind of call."""
    record = new[-1]

    def share_in(term: str) -> float:
        if record.roofline is None:
            return 1
        return min(record.roofline_share or 0, 1) if record.roofline.term == term else 0

    # Where the old side has a GPU with like memory, its times already show what that does.
    each = _by_gpu(old).values()
    nearest = min(abs(math.log(control_ratios(gpu, new).get("memory", 1))) for gpu in each)
    memory = MEMORY_GAIN * nearest * share_in("hbm")
    power = _power_deviation(record, share_in("compute"))
    strain = min(math.hypot(memory, power), max(MAX_GPU_DEVIATION, power))
    if first_model(record.device) not in MODELS_THAT_AGREE:
        strain = max(strain, READING_DEVIATION * _nearness(share_in("hbm")))
    spread = max(fmean(statistics.stdev(one.times_us) for one in side) for side in (old, new))
    return strain**2 + min(spread / 2, MAX_PLACEMENT_DEVIATION) ** 2


def _power_deviation(record: Record, share: float) -> float:
    length = min((record.time_us or 0) / POWER_LIMIT_US, 1)
    if first_model(record.device) in MODELS_THAT_AGREE:
        return MAX_GPU_DEVIATION * length * share
    return DENSE_DEVIATION * math.pow(length, 0.25) * _nearness(share)


def _nearness(share: float) -> float:
    return min(share / DENSE_SHARE, 1) ** 2


def _followed(part: Part) -> list[float]:
    return [*part.controls.values(), *([] if part.known else [1])]


def _parts(record: Record, ratios: dict[str, float]) -> list[Part]:
    def part(share: float, *controls: str, known: bool = False) -> Part:
        read = {name: ratios[name] for name in controls if name in ratios}
        return Part(share, read, known and bool(read))

    parts = [
        part(share, *GPU_CONTROLS) if name == "kernels" else part(share, name, known=True)
        for name, share in record.link_shares.items()
    ]
    # The roofline is the least time that the call spends on the resource that binds it.
    if not parts and record.roofline and (control := _CONTROL_OF_TERM.get(record.roofline.term)):
        parts.append(part(min(record.roofline_share or 0, 1), control, known=True))
    if (rest := 1 - sum(one.share for one in parts)) > 1e-9:
        on_host = ("CPU",) if record.method.timer == "host" else ()
        parts.append(part(rest, *GPU_CONTROLS, *on_host))
    return parts


def _by_gpu(records: Iterable[Record]) -> dict[str, list[Record]]:
    found = defaultdict(list)
    for one in records:
        found[one.card].append(one)
    return found


def _ratios(before: dict[str, float], after: dict[str, float]) -> dict[str, float]:
    return {name: after[name] / before[name] for name in sorted(before.keys() & after.keys())}


def _averaged(records: Iterable[Record]) -> dict[str, float]:
    """Weigh the GPUs equally, as their times are."""
    logs: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for one in records:
        for name, time_us in one.controls_us.items():
            logs[name][one.card].append(math.log(time_us))
    return {name: math.exp(fmean(map(fmean, gpus.values()))) for name, gpus in logs.items()}
