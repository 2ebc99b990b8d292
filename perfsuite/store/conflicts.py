"""Resolves git's conflicts in a folder of baselines."""

import os
import re
import subprocess
from collections import defaultdict
from pathlib import Path
from typing import Any, NamedTuple

from perfsuite.errors import FileError
from perfsuite.judge.gate import Policy
from perfsuite.store.baseline_files import (
    Entry,
    decode_cases,
    encode_cases,
    is_gpu_file,
    module_file,
    read_cases,
)
from perfsuite.store.baselines import BaselineFolder, format_of
from perfsuite.store.documents import Format
from perfsuite.store.entries import AddedGpu, counts
from perfsuite.store.formats import ADDED_GPU, TIMINGS
from perfsuite.store.parsing import parse_json, read_bytes, unreadable
from perfsuite.store.three_way import Choice, merge_entry, three_way

_STAGES = ("1", "2", "3")  # of git's index: the common ancestor, ours and theirs
_MARKER = re.compile(rb"^(<{7}|>{7})", re.MULTILINE)
_CONFLICT = re.compile(
    rb"^<{7}[^\n]*\n(?P<ours>.*?)(?:^\|{7}.*?)?^={7}\r?\n(?P<theirs>.*?)^>{7}[^\n]*\n?",
    re.MULTILINE | re.DOTALL,
)

_Cases = dict[str, Any]


class Resolved(NamedTuple):
    path: Path
    staged: bool  # git had it as unmerged
    choices: dict[str, Choice]  # by case id


class _Versions(NamedTuple):
    base: _Cases
    ours: _Cases
    theirs: _Cases


def resolve_conflicts(folder: BaselineFolder, policy: Policy) -> list[Resolved]:
    """Merge each file that git has as unmerged or that has markers. A bad file changes nothing."""
    unmerged = _unmerged(folder.root)
    files = (path for device in folder.devices() for path in folder.files(device))
    marked = (path for path in files if _MARKER.search(read_bytes(path)))
    # A GPU's file comes after its module's, which says which of its entries count.
    paths = sorted({*unmerged, *marked}, key=lambda path: (is_gpu_file(path), path))
    if not paths:
        return []
    merged: dict[Path, _Cases] = {}
    resolved = []
    with folder.changing() as texts:
        for path in paths:
            device = path.relative_to(folder.root).parts[0]
            form = ADDED_GPU if is_gpu_file(path) else format_of(device)
            versions = _versions(folder.root, path, form, unmerged.get(path, []))
            choices: dict[str, Choice] = {}
            if is_gpu_file(path):
                module = module_file(path)
                stored = merged[module] if module in merged else read_cases(module, TIMINGS)
                merged[path] = _merge_gpu(versions, stored)
            else:
                merged[path], choices = _merge_module(versions, policy)
            texts[path] = encode_cases(merged[path], form)
            resolved.append(Resolved(path, path in unmerged, choices))
    if unmerged:
        _git(
            folder.root, "update-index", "--add", "--remove", "--", *_names(folder.root, *unmerged)
        )
    return resolved


def _merge_module(versions: _Versions, policy: Policy) -> tuple[_Cases, dict[str, Choice]]:
    base, ours, theirs = versions
    choices = {}

    def both_changed(case_id: str) -> Entry:
        entry, choice = merge_entry(base.get(case_id), ours[case_id], theirs[case_id], policy)
        if choice:
            choices[case_id] = choice
        return entry

    return three_way(base, ours, theirs, both_changed), choices


def _merge_gpu(versions: _Versions, stored: _Cases) -> _Cases:
    def both_changed(case_id: str) -> AddedGpu:
        ours: AddedGpu = versions.ours[case_id]
        return ours if counts(ours, stored.get(case_id)) else versions.theirs[case_id]

    merged = three_way(*versions, both_changed)
    return {case_id: one for case_id, one in merged.items() if counts(one, stored.get(case_id))}


def _versions(root: Path, path: Path, form: Format, stages: list[str]) -> _Versions:
    def decode(data: bytes) -> _Cases:
        return decode_cases(parse_json(data, path), form, path)

    present = read_bytes(path) if path.exists() else None
    if present and not stages:  # the markers were committed or staged, and are all that is left
        sides = [_CONFLICT.sub(side, present) for side in (rb"\g<ours>", rb"\g<theirs>")]
        if any(map(_MARKER.search, sides)):
            raise unreadable(path, "its conflict markers are incomplete, so restore it from git")
        return _Versions({}, *map(decode, sides))
    (name,) = _names(root, path)
    staged = {n: decode(_git(root, "cat-file", "--filters", f":{n}:./{name}")) for n in stages}
    if (
        present
        and not _MARKER.search(present)
        and (cases := decode(present)) not in staged.values()
    ):
        return _Versions({}, cases, cases)  # the user has resolved it
    return _Versions(*(staged.get(stage, {}) for stage in _STAGES))


def _unmerged(root: Path) -> dict[Path, list[str]]:
    """Return the stages that git's index has of each unmerged file."""
    if not any((folder / ".git").exists() for folder in (root.resolve(), *root.resolve().parents)):
        return {}
    stages = defaultdict(list)
    for line in os.fsdecode(_git(root, "ls-files", "--unmerged", "-z")).split("\0"):
        details, _, name = line.partition("\t")
        if "/" in name and name.endswith(".json"):
            stages[root / name].append(details.split()[-1])
    return dict(stages)


def _names(root: Path, *paths: Path) -> list[str]:
    return [path.relative_to(root).as_posix() for path in paths]


def _git(root: Path, *arguments: str) -> bytes:
    try:
        return subprocess.run(["git", *arguments], cwd=root, capture_output=True, check=True).stdout
    except OSError as error:
        raise FileError(f"Cannot run git: {str(error.strerror).lower()}.") from None
    except subprocess.CalledProcessError as error:
        said = os.fsdecode(error.stderr).strip().partition("\n")[0].removeprefix("fatal: ")
        raise FileError(f"git failed in {root}: {said.removesuffix('.')}.") from None
