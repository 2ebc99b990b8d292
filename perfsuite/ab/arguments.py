"""The user's pytest arguments, as each side's copy needs them."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from perfsuite.errors import InputError

_NO_BASELINES = "the sides are compared with each other, and not with baselines"
_MANY_RUNS = "there are many runs, so see --help for what can be written"
_REFUSED = {
    **dict.fromkeys(("--perf-update", "--perf-baselines"), _NO_BASELINES),
    **dict.fromkeys(("--perf-json", "--perf-html"), _MANY_RUNS),
    **dict.fromkeys(("--collect-only", "--co"), "the tests must run, so give it to pytest itself"),
}
# The short ones also after flags, as in -vk.
_TAKES_TEXT = re.compile(r"-[lqsvx]*[kmp]|--deselect|--perf-script-args")
_TAKE_A_PATH = ("-c", "--config-file", "--confcutdir", "--ignore", "--rootdir")


def check_arguments(arguments: Sequence[str]) -> None:
    for argument in arguments:
        if why := _REFUSED.get(option := argument.partition("=")[0]):
            raise InputError(f"{option} has no use here: {why}.")


def named_tests(arguments: Sequence[str]) -> dict[int, Path]:
    """Find the folders and files of tests that are here now, by their places in the arguments."""
    found = {}
    for place, (before, argument) in enumerate(zip(("", *arguments), arguments, strict=False)):
        text = argument.partition("::")[0]
        is_tests = os.path.isdir(text) or (text.endswith(".py") and os.path.isfile(text))
        if is_tests and before not in _TAKE_A_PATH and not _TAKES_TEXT.fullmatch(before):
            found[place] = Path(text).resolve()
    return found


def for_copy(arguments: Sequence[str], tree: Path, copy: Path) -> list[str] | None:
    """Point paths at the copy, and drop the tests that it lacks. None if that leaves none."""

    def moved(path: Path) -> Path:
        return copy / path.relative_to(tree) if path.is_relative_to(tree) else path

    tests = {place: moved(path) for place, path in named_tests(arguments).items()}
    if tests and not any(path.exists() for path in tests.values()):
        return None
    found = []
    for place, (before, argument) in enumerate(zip(("", *arguments), arguments, strict=False)):
        option, equals, value = argument.partition("=")
        if place in tests:
            _, separator, test = argument.partition("::")
            found += [f"{tests[place]}{separator}{test}"] if tests[place].exists() else []
        elif before in _TAKE_A_PATH:
            found.append(str(moved(Path(argument).resolve())))
        elif equals and option in _TAKE_A_PATH:
            found.append(f"{option}={moved(Path(value).resolve())}")
        else:
            found.append(argument)
    return found
