"""A program that makes each of perfsuite's calls of the driver, as a torch without clocks would."""

import sys
from importlib import metadata
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import torch

from perfsuite.counters import trial
from perfsuite.gpu import cards, cuda_driver, cuda_source, query
from perfsuite.gpu.compilation import Cubin
from perfsuite.gpu.cuda_source import CudaKernel
from perfsuite.timing import instruments
from perfsuite.timing.placement import local_memory

PROPERTIES = SimpleNamespace(
    name="NVIDIA H100 80GB HBM3",
    uuid="0",
    major=9,
    minor=0,
    multi_processor_count=132,
    max_threads_per_multi_processor=2048,
    L2_cache_size=2**20,
    total_memory=2**36,
    shared_memory_per_block_optin=232448,
)
TORCH_ANSWERS = {
    "is_available": True,
    "current_device": 0,
    "synchronize": None,
    "empty_cache": None,
    "mem_get_info": (2**36, 2**36),
    "get_device_capability": (9, 0),
    "get_device_properties": PROPERTIES,
    "current_stream": SimpleNamespace(cuda_stream=0x7F0000000004),
}


def main(bindings):
    def version(package):
        if bindings == "none":
            raise metadata.PackageNotFoundError(package)
        return bindings

    with patch.object(metadata, "version", version):
        print("through", type(cuda_driver.api()).__name__)
    for name, answer in TORCH_ANSWERS.items():
        setattr(torch.cuda, name, lambda *args, answer=answer: answer)
    # NVRTC would look for its cache in the driver.
    cuda_source._compile_file = lambda *_: Cubin(b"\x7fELF", "nvrtc", "12.9")
    print(*cards.visible_gpus())
    print("capabilities", *cards.capabilities())
    device = query.current_device()
    print(f"{device.clock_hz:g} Hz, {device.memory_bandwidth:g} B/s")
    trial.main()
    instruments.mark()
    instruments.release_kept_lines()
    with patch.object(torch, "empty"):
        local_memory.displace()
    text = torch.tensor(list(b"tensor\0"), dtype=torch.uint8)
    CudaKernel(Path("k.cu"), "k", 65536).launch((2, 3), (4, 5, 6), text, -(2**40), 0.5)
    try:
        CudaKernel(Path("k.cu"), "missing").launch((1,), (1,))
    except RuntimeError as error:
        print(error)


if __name__ == "__main__":
    main(*sys.argv[1:])
