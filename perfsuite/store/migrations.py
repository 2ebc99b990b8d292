"""Turns the sentences and flags of a run file of format 1 into reasons and causes.

The wording is kept, so that the run reports as it did. This is the only code that reads it.
"""

import re
from itertools import takewhile
from typing import Any

_Json = dict[str, Any]

_WORD = re.compile(r"[A-Za-z_]\w*:?")
_KINDS = {
    "nothing else that is recorded changed": "nothing",
    "only the driver differs": "only_driver",
    "only the versions differ": "only_versions",
}
_FLAGS = {
    "slow_cpu": {"code": "slow_machine", "subject": "CPU"},
    "slow_link": {"code": "slow_machine", "subject": "link"},
    "slow_machine": {"code": "machine_may_explain"},
}
_ERROR_KINDS = {"pytest stopped ": "pytest", "Cannot write ": "writing"}


def classify_failures(run: _Json) -> None:
    errors = run.get("errors", ())
    for opening, kind in _ERROR_KINDS.items():
        if errors and all(error.startswith(opening) for error in errors):
            run["error_kind"] = kind
    found = tuple(f"{one['test']} {one['reason']}" for one in run.get("searches", ()))
    for problem in run.get("mishaps", ()):
        if problem["outcome"] == "failed":
            problem["by_search"] = problem["reason"].startswith(found)
            problem["by_error"] = any(error in problem["reason"] for error in errors)


def structure_judgements(run: _Json) -> None:
    for case in run.get("cases", ()):
        for judgement in filter(None, (case.get("judgement"), case.get("claim"))):
            _structure(judgement)
    for search in run.get("searches", ()):
        search["text"], search["notes_text"] = search.pop("reason"), search.pop("notes", ())
        for cliff in search.get("cliffs", ()):
            cliff["causes"] = list(map(_cause, cliff.get("causes", ())))


def _structure(judgement: _Json) -> None:
    text = judgement.pop("reason", "")
    reason = {"code": "no_baseline" if text == "has no baseline" else "unknown", "text": text}
    for flag, fields in _FLAGS.items():
        if judgement.pop(flag, False):
            reason |= fields
    judgement["reasons"] = [reason] if text else []
    judgement["causes"] = list(map(_cause, judgement.get("causes", ())))


def _cause(text: str) -> _Json:
    if text in _KINDS:
        return {"kind": _KINDS[text], "text": text}
    # Causes are grouped by name: the words before the values, such as "shared memory".
    before, arrow, _ = text.partition(" → ")
    first, *rest = before.split(" ")
    name = " ".join((first, *takewhile(_WORD.fullmatch, rest[:-1] if arrow else rest)))
    return {"kind": "unknown", "name": name, "text": text}
