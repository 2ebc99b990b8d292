"""A GPU's peak rates: from its datasheet, else from its attributes, else unknown."""

from typing import NamedTuple

from perfsuite.hardware.architectures import architecture
from perfsuite.hardware.devices import Device


class _Datasheet(NamedTuple):
    gigabytes: float
    # Dense TFLOP/s with fp32 accumulation.
    half: float = 0
    fp8: float = 0
    fp4: float = 0
    fp64: float = 0  # only where the product is limited below its architecture's rate


# Whole names only: "H20" is a prefix of "H200", and "H200 NVL" is slower than "H200".
_DATASHEETS = {
    name: sheet
    for names, sheet in {
        ("Tesla T4",): _Datasheet(320, 65),
        ("A100-SXM4-40GB", "A100-PCIE-40GB"): _Datasheet(1555, 312),
        ("A100-SXM4-80GB", "A800-SXM4-80GB"): _Datasheet(2039, 312),
        ("A100 80GB PCIe", "A800 80GB PCIe"): _Datasheet(1935, 312),
        ("A10",): _Datasheet(600, 125),
        ("A10G",): _Datasheet(600, 70),
        ("Orin NX", "Jetson Orin NX"): _Datasheet(102),
        ("GeForce RTX 3090",): _Datasheet(936, 71),
        ("L4",): _Datasheet(300, 121, 242),
        ("L20",): _Datasheet(864, 119.5, 239),
        ("L40",): _Datasheet(864, 181, 362),
        ("L40S",): _Datasheet(864, 362, 733),
        ("GeForce RTX 4090",): _Datasheet(1008, 165, 330),
        ("H100 80GB HBM3",): _Datasheet(3352, 989, 1979),
        ("H800",): _Datasheet(3352, 989, 1979, fp64=1),
        ("H100 PCIe",): _Datasheet(2039, 756, 1513),
        ("H100 NVL",): _Datasheet(3900, 835, 1670),
        ("H20",): _Datasheet(4000, 148, 296, fp64=1),
        ("H200",): _Datasheet(4800, 989, 1979),
        ("GH200 480GB", "GH200 120GB"): _Datasheet(4000, 990, 1979),
        ("B200",): _Datasheet(7672, 2250, 4500, 9000),
        ("B300 SXM6 AC",): _Datasheet(7672, 2250, 4500, 13500),
        ("GB10",): _Datasheet(273),
        ("GeForce RTX 5090",): _Datasheet(1792, 209.5, 419, 1676),
        ("RTX PRO 6000 Blackwell Workstation Edition",): _Datasheet(1792, 504, 1008, 2015),
        ("RTX PRO 6000 Blackwell Server Edition",): _Datasheet(1597, 468, 936, 1871),
    }.items()
    for name in names
}

# Bytes that one SM can take each clock. No cache can deliver more, though L2 may deliver less.
_L2_PORT_BYTES = 64
_SHARED_PORT_BYTES = 128


def _datasheet(device: Device) -> _Datasheet | None:
    name = device.name.removeprefix("NVIDIA ")
    # The driver calls every Jetson module of that generation "Orin".
    if (name, device.sm_count, round(device.clock_hz / 1e6)) == ("Orin", 8, 918):
        name = "Orin NX"
    return _DATASHEETS.get(name)


def is_confirmed(device: Device, term: str) -> bool:
    """Tell whether a datasheet backs a roofline term's peak. Attributes alone can be far out.

    One that gives the compute rates also confirms the SMs, clock and link that the rest come from.
    """
    sheet = _datasheet(device)
    return sheet is not None and (term == "hbm" or sheet.half > 0)


def unit_rates(device: Device) -> dict[str, float]:
    """Operations a second that each unit could do at the boost clock, with no product limit."""
    cycles = device.sm_count * device.clock_hz
    return {unit: rate * cycles for unit, rate in architecture(device.capability).rates.items()}


def compute_peak(device: Device, unit: str) -> float:
    """Return operations a second as the vendor states them, or 0 where unknown."""
    rate = unit_rates(device).get(unit, 0)
    if not rate:
        return 0
    geforce = "GeForce" in device.name
    if sheet := _datasheet(device):
        stated = {
            "fp16": sheet.half,
            "bf16": sheet.half,
            "tf32": sheet.half / 2,
            "int8": sheet.half * (4 if geforce else 2),
            "fp8": sheet.fp8,
            "fp4": sheet.fp4,
            "fp64": sheet.fp64,
        }
        return stated.get(unit, 0) * 1e12 or rate
    if geforce and unit in ("fp16", "bf16", "tf32", "fp8"):
        return rate / 2  # GeForce halves these when they accumulate in fp32
    if device.name.startswith("NVIDIA H20-") and unit != "fp32":
        return rate / 4
    return rate


def bandwidths(device: Device) -> dict[str, float]:
    """Return bytes a second for each level of memory, or 0 where unknown."""
    sheet = _datasheet(device)
    cycles = device.sm_count * device.clock_hz
    return {
        "hbm": sheet.gigabytes * 1e9 if sheet else device.memory_bandwidth,
        "l2": _L2_PORT_BYTES * cycles,
        "shared": _SHARED_PORT_BYTES * cycles,
        "host": device.link_bandwidth,
    }
