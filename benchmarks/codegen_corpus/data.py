"""The recorded corpus. `record` writes it."""

import lzma
from pathlib import Path

import msgspec

from perfsuite.model.records import CodeRecord

PATH = Path(__file__).parents[2] / "tests/data/codegen_corpus.json.xz"


class Variant(msgspec.Struct):
    family: str
    settings: dict[str, int | str | None]
    rounds_us: list[float]
    cubins: list[str]  # digests of the binaries that were timed
    code: CodeRecord | None = None


class Corpus(msgspec.Struct):
    gpu: str
    triton: str
    variants: list[Variant]


def read() -> Corpus:
    return msgspec.json.decode(lzma.decompress(PATH.read_bytes()), type=Corpus)


def write(corpus: Corpus) -> None:
    PATH.write_bytes(lzma.compress(msgspec.json.encode(corpus)))
