"""`perfsuite init`."""

import re
from pathlib import Path

import click

from perfsuite.cli.console import plain_errors, show
from perfsuite.errors import FileError, InputError
from perfsuite.store.writing import replace_files


@click.command()
@click.argument("paths", metavar="[PATH]...", nargs=-1, type=click.Path(path_type=Path))
@click.option("--dry-run", is_flag=True, help="Show the diff, and write nothing.")
@click.option(
    "--url",
    metavar="URL",
    help="Where CI installs perfsuite from, as for pip (default: where this copy came from).",
)
def init(paths: tuple[Path, ...], dry_run: bool, url: str | None) -> None:
    """Add perfsuite to this repository: pytest's setting, an ignore line and GitHub's workflows.

    It lists the benchmarks that it can adopt, under each PATH or else everywhere. It runs none of
    them, and overwrites nothing.
    """
    # Here, since finding benchmarks may import pytest, and the other commands start quickly.
    from perfsuite.init.plan import Plan
    from perfsuite.init.requirement import installed_url
    from perfsuite.init.summary import summary

    with plain_errors():
        if url is not None and not re.fullmatch(r"[a-z+]+:\S+", url):
            raise InputError(f"--url takes a URL such as git+https://HOST/PATH@TAG, not {url!r}.")
        try:
            plan = Plan(paths, url or installed_url())
        except OSError as error:
            where = error.filename or "the working directory"
            raise FileError(f"Cannot read {where}: {str(error.strerror).lower()}.") from None
        if dry_run:
            show("".join(line for edit in plan.edits for line in edit.diff()))
        else:
            replace_files({plan.root / edit.name: edit.after for edit in plan.edits})
        show(summary(plan, written=not dry_run))
