"""Writes the corpus's times, with what the gate sees of each variant, to tests/data. Needs no GPU.

    python -m benchmarks.codegen_corpus.record [ARCHIVE]

ARCHIVE is what `measure` wrote. Without it the times stay, and the facts are read again. Each
variant must compile to the very binary that was timed, so use the same release of Triton.
"""

import hashlib
import json
import os
import sys
import tarfile
from unittest.mock import patch

from benchmarks.codegen_corpus import data
from benchmarks.codegen_corpus.variants import FAMILIES, VARIANTS
from perfsuite.codegen import records
from perfsuite.gpu import binary
from perfsuite.model.records import CodeRecord

MAX_ERROR = 0.02  # relative to the norm of the reference


def timed(archive):
    with tarfile.open(archive) as files:
        steps = [json.loads(line) for line in files.extractfile("steps.jsonl")]
    variants = []
    for family, settings in VARIANTS:
        own = [step for step in steps if (step["family"], step["settings"]) == (family, settings)]
        rounds_us = [step["time_us"] for step in own if "time_us" in step]
        if rounds_us and own[0]["error"] <= MAX_ERROR:
            variants.append(data.Variant(family, settings, rounds_us, own[0]["cubins"]))
        else:
            print("Left out:", own[-1] if not rounds_us and own else own[:1] or (family, settings))
    gpu = next(step["gpu"] for step in steps if "gpu" in step)
    return data.Corpus(gpu, steps[0]["triton"], variants)


def compiled(variant):
    family, settings_of = FAMILIES[variant.family], binary.triton_settings

    def with_digest(kernel):
        settings = settings_of(kernel)
        settings.pop("EDIT", None)  # it stands for an edit of the source, which is no setting
        return settings | {"cubin": hashlib.sha256(kernel.asm["cubin"]).hexdigest()[:16]}

    blank = CodeRecord(module="", test="", name=None, device="sm_90", inputs="")
    with patch.object(binary, "triton_settings", with_digest):
        record = records.of_launcher(
            blank, lambda *inputs: family.run(inputs, variant.settings), family.inputs("meta"), {}
        )
    digests = {kernel.launch.settings.pop("cubin") for kernel in record.kernels}
    if digests != set(variant.cubins):
        sys.exit(f"{variant.family} {variant.settings} is not the binary that was timed.")
    return record


if __name__ == "__main__":
    os.environ["TRITON_DISABLE_LINE_INFO"] = "1"
    corpus = timed(sys.argv[1]) if sys.argv[1:] else data.read()
    for variant in corpus.variants:
        variant.code = compiled(variant)
    data.write(corpus)
