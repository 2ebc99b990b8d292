"""`perfsuite prune`."""

from pathlib import Path

import click

from perfsuite.cli.console import baselines_option, plain_errors, show
from perfsuite.errors import InputError
from perfsuite.report.merges import superseded_text
from perfsuite.report.updates import pruning_text
from perfsuite.store.baselines import BaselineFolder
from perfsuite.store.runs import read_own_run


@click.command()
@click.option("--dry-run", is_flag=True, help="List the entries, and remove none.")
@click.option(
    "--run",
    "run_file",
    metavar="RUN",
    type=click.Path(path_type=Path),
    help="Also remove entries whose test finished in this run without measuring them.",
)
@baselines_option
def prune(dry_run: bool, run_file: Path | None, baselines: str | None) -> None:
    """Remove the baselines whose tests are gone.

    It collects the test modules that the baselines name. It runs no test and needs no GPU.
    """
    with plain_errors():
        run = read_own_run(run_file) if run_file else None
        # Here, since they import pytest.
        from perfsuite.plugin.orphans import find_orphans
        from perfsuite.plugin.standalone import read_setup

        setup = read_setup(baselines=baselines)
        folder = BaselineFolder(setup.settings.baselines)
        if not folder.root.is_dir() and setup.settings.baselines_chosen:
            raise InputError(f"There is no folder of baselines at {folder.root}.")
        places = folder.places()
        orphans = find_orphans(setup, places, run)
        superseded = folder.remove_superseded(dry_run=dry_run)
        if not dry_run:
            folder.remove(orphans)
        show(superseded_text(superseded, dry_run=dry_run))
        show(pruning_text(orphans, len(places), folder.root, dry_run=dry_run))
