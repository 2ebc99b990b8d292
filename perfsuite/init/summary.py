"""What `perfsuite init` prints."""

import os
import shlex
from collections.abc import Iterator
from pathlib import Path

from perfsuite.init.plan import Plan
from perfsuite.init.selection import Selection
from perfsuite.init.workflows import as_argument
from perfsuite.report.lines import Line, joined
from perfsuite.units import counted


def summary(plan: Plan, *, written: bool) -> list[Line]:
    return joined(
        list(_found(plan.selection)),
        list(_changes(plan, written=written)),
        [Line(note, "yellow") for note in plan.notes],
        list(_next_commands(plan.selection)),
    )


def _found(selection: Selection) -> Iterator[Line]:
    if selection.benchmarks:
        yield Line(f"Found {counted(len(selection.benchmarks), 'benchmark')} to adopt:")
    else:
        yield Line(
            "Found no benchmark to adopt: nothing here uses do_bench, perf_report, "
            "torch.utils.benchmark or the benchmark fixture."
        )
    for one in selection.benchmarks:
        kind = "script" if one.is_script else "tests"
        yield Line(f"  {_shown(one.path)} ({kind}: {', '.join(one.timers)})")
    if selection.tests:
        yield Line(f"Found perfsuite's own fixtures in {counted(len(selection.tests), 'file')}.")


def _changes(plan: Plan, *, written: bool) -> Iterator[Line]:
    create, extend = ("Created", "Added to") if written else ("Would create", "Would add to")
    for edit in plan.edits:
        verb = create if edit.before is None else extend
        yield Line(f"{verb} {_shown(plan.root / edit.name)}")
    if not plan.edits:
        yield Line("There is nothing to change.")


def _next_commands(selection: Selection) -> Iterator[Line]:
    scripts = [one.path for one in selection.benchmarks if one.is_script]
    files = scripts or [one.path for one in selection.benchmarks] or selection.tests
    if not files:
        yield Line("Next, write a test that calls perf.measure, and run: perfsuite ab --base HEAD")
        return
    # One file, since a whole folder's sweeps can take hours.
    first = shlex.quote(_shown(min(files, key=lambda file: file.stat().st_size)))
    arguments = f"--perf-adopt {first}" if selection.benchmarks else first
    yield Line("Next, for a first verdict, compare your working tree with its last commit:")
    yield Line(f"  perfsuite ab --base HEAD {arguments}")
    yield Line("Or record baselines, against which later runs are judged:")
    yield Line(f"  perfsuite run {arguments} --perf-update=new")


def _shown(path: Path) -> str:
    return as_argument(Path(os.path.relpath(path)))
