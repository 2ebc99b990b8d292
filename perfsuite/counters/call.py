"""Under Nsight Compute: makes a case's call once, with the profiler on for that call alone."""

from contextlib import nullcontext

import torch

from perfsuite.timing.call import Call
from perfsuite.timing.measuring import gpu_index
from perfsuite.timing.request import Request


def profile_call(request: Request, label: str) -> None:
    """Its kernels fall in an NVTX range named `label`, whichever thread launches them."""
    index = gpu_index(request)
    with nullcontext() if index is None else torch.cuda.device(index):
        call = Call(request.fn, request.args, request.kwargs, request.setup)
        try:
            call.first()  # the output was checked when the call was timed
            call.second()
            call.prepare()
            torch.cuda.synchronize()
            opened = torch.cuda.nvtx.range_start(label)
            torch.cuda.profiler.start()
            try:
                call()
                torch.cuda.synchronize()
            finally:
                torch.cuda.profiler.stop()
                torch.cuda.nvtx.range_end(opened)
        finally:
            call.state.put_back()
