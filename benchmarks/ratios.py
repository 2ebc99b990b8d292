"""Prints how many times as fast as its peer each of our kernels is in a run, as Markdown.

    python -m benchmarks.ratios RUN

A peer is the case of the same test that is named for another library. The run may be the suite's,
or that of benchmarks/tuning.py or benchmarks/best_peers.py.
"""

import statistics
import sys
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from perfsuite.compare.sides import is_invalid
from perfsuite.model.records import Record
from perfsuite.report.reasons import sentence
from perfsuite.store.runs import read_run

PEERS = ("cublas", "cudnn", "flash", "compiled", "fa3", "deepgemm")
_DTYPES = ("bf16", "fp16", "fp32", "e4m3", "e5m2")


def family_and_shape(test: str) -> tuple[str, str]:
    function, _, parameters = test.removesuffix("]").partition("[")
    if ":" in parameters:  # the tuning's tests name their family
        family, _, shape = parameters.partition(":")
        return family, shape
    parts = parameters.split("-")
    dtypes = [part for part in parts if part in _DTYPES]
    return " ".join((function, *dtypes)), "-".join(part for part in parts if part not in dtypes)


def ratios(records: Iterable[Record]) -> dict[tuple[str, str, str], dict[str, float]]:
    """By family, kernel and peer, and then by shape."""
    tests = defaultdict(dict)
    for record in records:
        tests[record.module, record.test][record.name] = record.time_us
    found = defaultdict(dict)
    for (_, test), times in tests.items():
        family, shape = family_and_shape(test)
        ours = times.keys() - PEERS if ":" in test else times.keys() & {"tuned", "fused"}
        for name in ours:
            for peer in times.keys() & PEERS:
                found[family, name, peer][shape] = times[peer] / times[name]
    return dict(sorted(found.items()))


def main(run_file: str) -> None:
    cases = [case for case in read_run(Path(run_file)).cases if isinstance(case.record, Record)]
    print("| Family | Kernel | Beside | Geometric mean | Least | By shape |")
    print("|---|---|---|---|---|---|")
    for key, by_shape in ratios(case.record for case in cases if not is_invalid(case)).items():
        mean, least = statistics.geometric_mean(by_shape.values()), min(by_shape.values())
        each = ", ".join(f"{shape}: {ratio:.2f}" for shape, ratio in by_shape.items())
        print(f"| {' | '.join(key)} | {mean:.3f}× | {least:.2f}× | {each} |")
    for case in filter(is_invalid, cases):
        print(f"Left out: {case.record.id} {sentence(case.judgement)}", file=sys.stderr)


if __name__ == "__main__":
    main(*sys.argv[1:])
