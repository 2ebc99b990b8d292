"""What `ab` and `bisect` share: their options, and leaving the other arguments to pytest."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

import click

from perfsuite.cli.console import plain_errors
from perfsuite.errors import InputError
from perfsuite.report.lines import printable

build_option = click.option(
    "--build",
    metavar="CMD",
    help="A shell command that builds native code. It runs in each side's copy of this folder.",
)
pytest_arguments = click.argument(
    "arguments", metavar="[PYTEST ARGUMENTS]", nargs=-1, type=click.UNPROCESSED
)


class PassingCommand(click.Command):
    """Takes its options only as whole words. click alone would find -o inside `-ksoftmax`."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        options = (one for one in self.get_params(ctx) if isinstance(one, click.Option))
        takes_value = {name: not option.is_flag for option in options for name in option.opts}
        ours, theirs, words = [], [], iter(args)
        for word in words:
            if word == "--":
                theirs += list(words)
            elif re.fullmatch("-vv+", word) and "-v" in takes_value:
                ours.append("-v")
            elif word.partition("=")[0] not in takes_value:
                theirs.append(word)
            elif not takes_value.get(word):
                ours.append(word)
            elif (value := next(words, None)) is None:
                raise click.UsageError(f"{word} needs a value.", ctx)
            elif word == "-o" and re.match(r"\w+=", value):
                theirs += [word, value]  # pytest's --override-ini
            else:
                ours += [word, value]
        return super().parse_args(ctx, [*ours, "--", *theirs])

    def invoke(self, ctx: click.Context) -> object:
        with plain_errors():
            try:
                Path.cwd()
            except OSError:  # as after switching to a branch that lacks it
                raise InputError("The working directory no longer exists.") from None
            return super().invoke(ctx)


def with_tolerance(arguments: Sequence[str], tolerance: str | None) -> Sequence[str]:
    """A process takes rounds until it is precise enough, so it must know a fine tolerance."""
    return arguments if tolerance is None else (f"--perf-tolerance={tolerance}", *arguments)


def say(text: str) -> None:
    click.echo(printable(text), err=True)


def check_writable(path: Path | None, *, as_folder: bool = False) -> None:
    """Refuse now what would otherwise fail after all the measuring."""
    if path is None:
        return
    nearest = next(one for one in (path, *path.absolute().parents) if os.path.exists(one))
    if nearest.is_dir() != (as_folder or nearest != path):
        kind = "a folder" if nearest.is_dir() else "a file"
        raise InputError(f"Cannot write {path}: {nearest} is {kind}.")
    if not os.access(nearest, os.W_OK):
        raise InputError(f"Cannot write {path}: permission denied.")
