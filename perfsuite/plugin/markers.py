"""The `requires_gpu` and `cliffs` markers, and those that select by feature and architecture."""

import re

import pytest

from perfsuite.errors import InputError
from perfsuite.gpu import cards, usability
from perfsuite.hardware.architectures import FEATURES, check_feature

REQUIRES_GPU = "requires_gpu"
NOTE = "perf_note"
CLIFFS = "cliffs"
NEEDS_GPU = "needs a GPU"
_ADOPTED = pytest.StashKey[bool]()


def register(config: pytest.Config) -> None:
    for line in (
        f"{REQUIRES_GPU}(*features, count=1): skip without that many GPUs that have these: "
        + ", ".join(FEATURES),
        f"{NOTE}(text): show this text beside the test's cases in perfsuite's reports",
        f"{CLIFFS}: a search for slow shapes, which runs only if -m names this marker",
        "premerge: a case or two of perfsuite's suite for each effect, quick enough for each merge",
        *(f"{feature}: added by {REQUIRES_GPU}({feature!r})" for feature in FEATURES),
        *(
            f"{family}: a path of perfsuite's suite that is written for {family.title()} cards"
            for family in ("ampere", "hopper", "blackwell")
        ),
    ):
        config.addinivalue_line("markers", line)


def add_feature_markers(item: pytest.Item) -> None:
    for mark in list(item.iter_markers(REQUIRES_GPU)):
        for feature in mark.args:
            if feature in FEATURES:  # an unknown one fails its test, in setup
                item.add_marker(feature)


def leave_out_searches(config: pytest.Config, items: list[pytest.Item]) -> None:
    if CLIFFS in re.split(r"[\s()]+", config.getoption("markexpr")):
        return
    searches = list(filter(_is_search, items))
    if len(searches) == len(items):  # with nothing left to run, the user needs to hear why
        for item in searches:
            item.add_marker(pytest.mark.skip(f"a search runs only with -m {CLIFFS}"))
    elif searches:
        config.hook.pytest_deselected(items=searches)
        items[:] = [item for item in items if not _is_search(item)]


def _is_search(item: pytest.Item) -> bool:
    # Another project may have a marker of this name.
    return bool(item.get_closest_marker(CLIFFS)) and "perf" in getattr(item, "fixturenames", ())


def skip_unless_supported(item: pytest.Item) -> bool:
    """Mark the test as skipped if the GPU cannot run it. Return True if there is no GPU at all."""
    marks = list(item.iter_markers(REQUIRES_GPU))
    if not marks:
        return False
    count = max(map(_count, marks))
    wanted = {check_feature(feature) for mark in marks for feature in mark.args}
    from perfsuite.gpu.query import current_device

    usability.check()
    device = current_device()
    missing = " and ".join(sorted(feature for feature in wanted if not device.has(feature)))
    if not device:
        item.add_marker(pytest.mark.skip(NEEDS_GPU + (f" with {missing}" if missing else "")))
    elif missing:
        item.add_marker(pytest.mark.skip(f"needs {missing}, which the {device.name} lacks"))
    elif count > 1 and len(cards.visible_gpus()) < count:
        item.add_marker(pytest.mark.skip(f"needs {count} GPUs"))
    return not device


def count_as_timed(item: pytest.Item) -> None:
    item.stash[_ADOPTED] = True


def is_timed(item: pytest.Item) -> bool:
    return "perf" in getattr(item, "fixturenames", ()) or _ADOPTED in item.stash


def only_compiles(item: pytest.Item) -> bool:
    return "codegen" in getattr(item, "fixturenames", ()) and not (
        is_timed(item) or needs_gpu(item)
    )


def needs_gpu(item: pytest.Item) -> bool:
    return item.get_closest_marker(REQUIRES_GPU) is not None


def needs_several_cards(item: pytest.Item) -> bool:
    return any(mark.kwargs.get("count", 1) != 1 for mark in item.iter_markers(REQUIRES_GPU))


def _count(mark: pytest.Mark) -> int:
    count = mark.kwargs.get("count", 1)
    if set(mark.kwargs) - {"count"} or type(count) is not int or count < 1:
        raise InputError(
            f"{REQUIRES_GPU} takes feature names and a count of GPUs, as in "
            f'{REQUIRES_GPU}("fp8", count=2).'
        )
    return count


def notes(item: pytest.Item) -> tuple[str, ...]:
    return tuple(str(text) for mark in item.iter_markers(NOTE) for text in mark.args)
