"""The gate on compiled code, against the times that an H100 measured."""

import pytest

from benchmarks.codegen_corpus import CHOSEN_ON, HELD_OUT, data
from benchmarks.codegen_corpus.changes import (
    MUCH_SLOWER,
    NO_SLOWER,
    autotuner_changes,
    share,
    single_changes,
)
from benchmarks.codegen_corpus.variants import FAMILIES, VARIANTS

CORPUS = data.read()


@pytest.mark.parametrize("families", [CHOSEN_ON, HELD_OUT], ids=["chosen on", "held out"])
def test_the_verdicts_agree_with_the_times(families):
    changes = list(single_changes(CORPUS, families))
    assert len(changes) > 600
    assert share(changes, NO_SLOWER, "slower") <= 0.03
    assert share(changes, MUCH_SLOWER, "faster") <= 0.02
    assert share(changes, MUCH_SLOWER, "slower") >= 0.5
    assert share(changes, MUCH_SLOWER, "same") <= 0.02


def test_an_autotuner_that_loses_configurations_is_never_faster_or_the_same():
    verdicts = {one.judgement.verdict for one in autotuner_changes(CORPUS, (*CHOSEN_ON, *HELD_OUT))}
    assert verdicts == {"slower", "changed"}


def test_the_recording_is_of_these_variants():
    assert sorted(FAMILIES) == sorted((*CHOSEN_ON, *HELD_OUT))
    assert all((one.family, one.settings) in VARIANTS for one in CORPUS.variants)
    assert len(CORPUS.variants) > 0.99 * len(VARIANTS)
