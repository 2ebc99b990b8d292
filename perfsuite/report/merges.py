"""What `resolve` and `prune` did about a git merge of baselines."""

from collections.abc import Sequence
from pathlib import Path

from perfsuite.report.lines import Line, joined
from perfsuite.store.conflicts import Resolved
from perfsuite.store.three_way import Choice
from perfsuite.units import counted

_CHOICES: dict[Choice, str] = {
    "faster": "each branch recorded another time, and the faster was kept",
    "better code": "each branch recorded other code, and the better was kept",
    "other key": "the branches recorded other inputs or methods, and one was kept",
}


def resolution_text(resolved: Sequence[Resolved], folder: Path) -> list[Line]:
    if not resolved:
        return [Line(f"No file in {folder} has a merge conflict.")]
    files = []
    for one in resolved:
        verb = "Resolved and staged" if one.staged else "Resolved"
        files.append(Line(f"{verb} {one.path.relative_to(folder)}"))
        files += (Line(f"  {case}: {_CHOICES[why]}", "yellow") for case, why in one.choices.items())
    ending = [Line(f"Resolved {counted(len(resolved), 'file')} in {folder}")]
    if disputed := sum(len(one.choices) for one in resolved):
        advice = (
            f"Neither branch measured the merged code of {counted(disputed, 'case')}: "
            "run the tests, and record the result with --perf-update=all."
        )
        ending.append(Line(advice, "yellow"))
    return joined(files, ending)


def superseded_text(count: int, *, dry_run: bool) -> list[Line]:
    verb = "Would remove" if dry_run else "Removed"
    what = f"{counted(count, 'observation')} from before an accepted change"
    return [Line(f"{verb} {what}, which no longer counted")] if count else []
