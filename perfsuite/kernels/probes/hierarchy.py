"""Work that one level of memory binds: L2, HBM or the host link."""

from pathlib import Path

import torch
from torch import Tensor

from perfsuite.gpu.cuda_source import CudaKernel
from perfsuite.gpu.query import current_device
from perfsuite.hardware.work import Work
from perfsuite.kernels.probes.probes import require

_SUM_WORDS = CudaKernel(Path(__file__).with_suffix(".cu"), "sum_words")
_THREADS, _BLOCKS_AN_SM = 256, 4
_VALUES_A_WORD = 4


def _threads() -> int:
    return _THREADS * _BLOCKS_AN_SM * current_device().sm_count


def sum_words(x: Tensor, passes: int = 1) -> Tensor:
    """Read all of `x` that many times, and return each thread's sum, which wraps round."""
    whole_words = x.dim() == 1 and len(x) % _VALUES_A_WORD == x.storage_offset() % 4 == 0
    require(x, torch.int32, whole_words, "[a multiple of 4]")
    out = x.new_empty(_threads())
    words = len(x) // _VALUES_A_WORD
    _SUM_WORDS.launch((len(out) // _THREADS,), (_THREADS,), x, out, words, passes)
    return out


def sum_words_ref(x: Tensor, passes: int = 1) -> Tensor:
    padded = torch.nn.functional.pad(x, (0, -len(x) % (_threads() * _VALUES_A_WORD)))
    return padded.view(-1, _threads(), _VALUES_A_WORD).sum((0, 2), dtype=torch.int32) * passes


def sum_words_work(x: Tensor, passes: int = 1) -> Work:
    return Work(bytes=x.nbytes + 4 * _threads(), l2_bytes=x.nbytes * passes)


def copy(source: Tensor, *, target: Tensor) -> Tensor:
    """Copy with the driver. It returns at once unless one side is pageable."""
    return target.copy_(source, non_blocking=True)


def copy_work(source: Tensor, target: Tensor) -> Work:
    on_gpu = sum(side.nbytes for side in (source, target) if side.is_cuda)
    return Work(bytes=on_gpu, host_bytes=source.nbytes + target.nbytes - on_gpu)


def sums_read_each(rows: Tensor) -> list[float]:
    """Fetch each row's sum as it is made, as a loop that logs its loss does."""
    return [row.sum().item() for row in rows]


def sums_read_once(rows: Tensor) -> list[float]:
    """Launch the same sums, and fetch them together."""
    return torch.stack([row.sum() for row in rows]).tolist()


def sums_work(rows: Tensor) -> Work:
    return Work(bytes=rows.nbytes, host_bytes=len(rows) * rows.element_size())
