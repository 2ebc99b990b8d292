"""`perfsuite history`."""

import sys
from datetime import date
from pathlib import Path

import click

from perfsuite.cli.console import (
    check_output,
    format_option,
    output_option,
    plain_errors,
    show,
    tolerance_option,
    without_garbage_collection,
)
from perfsuite.errors import InputError
from perfsuite.store.folders import json_files
from perfsuite.store.history import read_log
from perfsuite.units import parse_tolerance


@click.command()
@click.argument("folder", metavar="DIR", type=click.Path(path_type=Path))
@format_option
@output_option
@tolerance_option
@click.option(
    "--since", metavar="DATE", help="Leave out the runs before a day, such as 2026-03-01."
)
def history(
    folder: Path, form: str, output: Path | None, tolerance: str | None, since: str | None
) -> None:
    """Find what changed over many runs, and when.

    DIR holds run files or pytest-benchmark files, at any depth. It exits 1 if a slowdown has been
    neither undone nor accepted, and 3 if one is not yet clear or a case is going unjudged or
    keeps failing the gate.
    """
    # Here, so that the other commands start without numpy.
    from perfsuite.history.changes import history_of
    from perfsuite.report.history import render_history

    with plain_errors(), without_garbage_collection():
        allowed = None if tolerance is None else parse_tolerance(tolerance)
        check_output(output, json_files(folder))
        _check_outside(output, folder)
        found = history_of(read_log(folder, None if since is None else _day(since)), allowed)
        show(render_history(found, form), output)
    sys.exit(found.exit_status)


def _check_outside(output: Path | None, folder: Path) -> None:
    if output and output.suffix == ".json" and folder.resolve() in output.resolve().parents:
        raise InputError(f"The next history would take {output} for a run: write it elsewhere.")


def _day(text: str) -> date:
    try:
        return date.fromisoformat(text)
    except ValueError:
        raise InputError(f"--since takes a day such as 2026-03-01, not {text!r}.") from None
