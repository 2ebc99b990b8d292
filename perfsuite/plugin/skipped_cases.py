"""Finds the cases that the user has baselines for, and that a skip left unjudged."""

import re

import pytest

from perfsuite.hardware.devices import model_key
from perfsuite.model.baselines import Baseline
from perfsuite.model.runs import SkippedCase
from perfsuite.plugin import pytest_private, targets
from perfsuite.plugin.baseline_lookup import BaselineLookup
from perfsuite.plugin.markers import REQUIRES_GPU
from perfsuite.plugin.project import Project
from perfsuite.plugin.results import Results
from perfsuite.store.baselines import Entry
from perfsuite.store.places import Place, is_target


def skipped_cases(
    config: pytest.Config, lookup: BaselineLookup, results: Results
) -> list[SkippedCase]:
    measured = {case.record.id for case in results.cases()}
    candidates = [
        (skip, place, entry)
        for skip in dict.fromkeys(results.skips.values())
        if skip.by != "author"
        for place, entry in lookup.entries_within(skip.scope)
        if place.id not in measured
        and (skip.collected or _may_be_selected(config, lookup.project, place, entry))
    ]
    if not candidates:
        return []
    if (session := targets.session_of(config)).target:
        # The option asks for compiled code alone. The ini setting may be forgotten.
        missed = {
            place.id
            for skip, place, _ in candidates
            if skip.by != "hook"
            and (
                place.device == session.target
                if is_target(place.device)
                else not session.choice.by_option
            )
        }
        return list(map(SkippedCase, sorted(missed)))
    from perfsuite.gpu.query import current_device  # imports torch
    from perfsuite.timing.environment import cpu_model

    gpus = list(filter(None, results.devices or [current_device()]))
    models = {model_key(name) for name in (cpu_model(), *(gpu.name for gpu in gpus))}
    # This holds for a job's unmarked GPU tests too, which the option cannot deselect.
    wants_gpu = not re.search(rf"\bnot[\s(]+{REQUIRES_GPU}\b", config.getoption("markexpr"))
    found = set()
    for skip, place, entry in candidates:
        for_this_machine = is_target(place.device) or set(place.device.split("+")) <= models
        if not gpus and _is_of_a_gpu(place, entry):
            if wants_gpu:
                found.add((place.id, True))
        # A marker from a conftest is how a project leaves tests out, as for lack of --runslow.
        elif for_this_machine and skip.by == "condition":
            found.add((place.id, False))
    return [SkippedCase(*one) for one in sorted(found)]


def _is_of_a_gpu(place: Place, entry: Entry) -> bool:
    return isinstance(entry, Baseline) and (entry.method.timer != "host" or "+" in place.device)


def _may_be_selected(config: pytest.Config, project: Project, place: Place, entry: Entry) -> bool:
    """Apply -k and -m to a case whose module skipped itself, so that its markers are unknown."""
    source = "".join(path.read_text("utf-8", "replace") for path in project.sources(place.module))
    names = place.id.replace("::", ".py::", 1).lower()
    known = {REQUIRES_GPU} if _is_of_a_gpu(place, entry) else set()
    possible = known | set(re.findall(r"\bmark\.(\w+)", source)) - {REQUIRES_GPU}

    def selected(marks: set[str]) -> bool:
        by_keyword = pytest_private.matches(
            config.getoption("keyword"), lambda word: word.lower() in names or word in marks
        )
        return by_keyword and pytest_private.matches(
            config.getoption("markexpr"), marks.__contains__
        )

    return selected(known) or selected(possible)
