"""Under Nsight Compute: makes a case's call once, with the profiler on for that call alone."""

from contextlib import nullcontext

import torch

from perfsuite.timing.call import Call
from perfsuite.timing.request import Request
from perfsuite.timing.rounds import card_index


def profile_call(request: Request, label: str) -> None:
    """Its kernels fall in an NVTX range named `label`, whichever thread launches them."""
    index = card_index(request)
    with nullcontext() if index is None else torch.cuda.device(index):
        call = Call(request.fn, request.args, request.kwargs, request.setup)
        try:
            call.warm_up(None, None, 0)  # the output was checked when the call was timed
            call.prepare()
            call()  # some calls settle only on their second, as torch.compile's graphs do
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
            call.arguments.put_back()
