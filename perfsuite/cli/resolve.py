"""`perfsuite resolve`."""

import click

from perfsuite.cli.console import baselines_option, plain_errors, show
from perfsuite.errors import InputError
from perfsuite.report.merges import resolution_text
from perfsuite.store.baselines import BaselineFolder
from perfsuite.store.conflicts import resolve_conflicts


@click.command()
@baselines_option
def resolve(baselines: str | None) -> None:
    """Resolve git's merge conflicts in the baselines, and stage the files.

    It keeps both branches' cases and GPUs, but no observation from before an accepted change.
    Where each branch accepted another change of one case, it keeps the faster and names the case.
    """
    with plain_errors():
        from perfsuite.plugin.standalone import read_setup  # here, since it imports pytest

        settings = read_setup(baselines=baselines).settings
        folder = BaselineFolder(settings.baselines)
        if not folder.root.is_dir():
            raise InputError(f"There is no folder of baselines at {folder.root}.")
        show(resolution_text(resolve_conflicts(folder, settings.policy), folder.root))
