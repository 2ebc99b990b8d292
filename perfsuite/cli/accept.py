"""`perfsuite accept`."""

import dataclasses
import sys
from pathlib import Path

import click

from perfsuite.cli.console import baselines_option, plain_errors, show
from perfsuite.compare.sides import disturbance, is_invalid, key_of
from perfsuite.errors import InputError
from perfsuite.judge.acceptance import judge_for_update
from perfsuite.model.records import Record
from perfsuite.model.runs import Run
from perfsuite.report.updates import acceptance_text
from perfsuite.store.baselines import BaselineFolder
from perfsuite.store.places import why_unfit
from perfsuite.store.runs import read_own_run


@click.command()
@click.argument("run_file", metavar="RUN", type=click.Path(path_type=Path))
@baselines_option
@click.option(
    "--perf-update",
    "kinds",
    metavar="KINDS",
    multiple=True,
    help="Record cases that are new, faster or slower (comma-separated), or all (the default).",
)
@click.option(
    "--perf-tolerance",
    "tolerance",
    metavar="PERCENT",
    help="The slowdown to allow (default: the one that pytest would use here).",
)
def accept(
    run_file: Path, baselines: str | None, kinds: tuple[str, ...], tolerance: str | None
) -> None:
    """Record baselines from a run file, as --perf-update would have.

    RUN comes from --perf-json, such as in CI. Its cases are judged afresh against the baselines of
    the project that holds the working directory.
    """
    with plain_errors():
        run = read_own_run(run_file)
        if flaw := _flaw(run):
            raise InputError(f"Cannot accept {run_file}: {flaw}.")
        from perfsuite.plugin.standalone import read_setup  # here, since it imports pytest

        update = kinds or ("all",)
        settings = read_setup(baselines=baselines, tolerance=tolerance, update=update).settings
        folder = BaselineFolder(settings.baselines)
        acceptance = judge_for_update(
            run,
            lambda record: folder.entries(record.device, record.module).get(record.id),
            dataclasses.replace(settings.policy, strict=False, shipping=False),
            asked=bool(kinds),
        )
        folder.record(acceptance.recorded)
        show(acceptance_text(acceptance, folder.root))
    sys.exit(acceptance.exit_status)


def _flaw(run: Run) -> str | None:
    """Find what no sound run holds. The file may come from anywhere, and its names become paths."""
    if run.errors and run.error_kind != "writing":
        return f"that run had an error ({run.errors[0].removesuffix('.')})"
    seen = set()
    for case in run.cases:
        record = case.record
        if why := why_unfit(record):
            return f"{record.id} cannot be a baseline, since {why}"
        one_round = isinstance(record, Record) and len(record.rounds) == 1
        if one_round and not (is_invalid(case) or disturbance(case)):
            return f"{record.id} has one round, and a baseline needs at least two"
        if key_of(case) in seen:
            return f"it has {record.id} twice"
        seen.add(key_of(case))
    return None
