"""`perfsuite doctor`."""

import sys

import click

from perfsuite.model.runs import ExitStatus

_COLOURS = {"ok": "green", "bad": "red", "unsure": "yellow"}


@click.command()
def doctor() -> None:
    """Tell whether timings on this machine can be trusted, in about a minute.

    It checks the first visible GPU: choose another with CUDA_VISIBLE_DEVICES.
    """
    from perfsuite.timing.checkup import Finding, check_machine  # imports torch

    statuses = set()

    def show(finding: Finding) -> None:
        statuses.add(finding.status)
        status = click.style(f"{finding.status:7}", fg=_COLOURS[finding.status])
        click.echo(f"{status}{finding.topic:13}{finding.text}")

    try:
        for finding in check_machine():
            show(finding)
    except KeyboardInterrupt:
        sys.exit(ExitStatus.UNDECIDED)
    except RuntimeError as error:  # how torch and the driver refuse
        show(Finding("error", str(error).partition("\n")[0], "bad"))
    if "bad" in statuses:
        click.echo("Do not gate on this machine's timings until the lines marked bad are fixed.")
        sys.exit(ExitStatus.FAILED)
    if "unsure" in statuses:
        click.echo(
            "This machine is not shown fit to time GPU kernels: see the lines marked unsure."
        )
        sys.exit(ExitStatus.UNDECIDED)
    click.echo("This machine's timings can be trusted.")
