"""The `perfsuite` command."""

import importlib
import pkgutil

import click

import perfsuite

# A command lives in the module of its name.
_COMMANDS = [
    command
    for _, name, _ in pkgutil.iter_modules(__path__)
    if isinstance(
        command := getattr(importlib.import_module(f"{__name__}.{name}"), name, None), click.Command
    )
]


@click.group(commands=_COMMANDS, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(perfsuite.__version__, prog_name="perfsuite")
def main() -> None:
    """Performance regression tests for GPU kernels.

    \b
    Exit status:
      0  nothing regressed
      1  a regression, or a failed test
      2  bad usage or a bad file
      3  interrupted, inconclusive, or nothing was measured, compiled or compared
    """
