"""The --perf-* options and their ini settings."""

import argparse
import os
from dataclasses import dataclass
from pathlib import Path
from typing import get_args

import pytest

from perfsuite.core.errors import InputError
from perfsuite.core.gate import Policy
from perfsuite.core.units import parse_tolerance
from perfsuite.core.verdicts import UpdateKind

_HELP = {
    "baselines": "the folder of baselines (default: baselines, in the project's root)",
    "tolerance": "the slowdown to allow, such as 2%% (default: by timer)",
    "json": "write the run to this file, for `perfsuite report`",
    "html": "write the report to this file, as one page that needs no network",
    "strict": "also fail on new and inconclusive cases, a missing GPU, or nothing judged",
}


@dataclass(frozen=True)
class Settings:
    policy: Policy
    baselines: Path
    baselines_chosen: bool
    run_file: Path | None
    html_file: Path | None
    run_command: bool  # pytest was started by `perfsuite run`


def add_options(parser: pytest.Parser) -> None:
    group = parser.getgroup("perfsuite", "GPU performance regression tests")
    metavars = {"baselines": "DIR", "tolerance": "PERCENT", "json": "FILE", "html": "FILE"}
    for name, metavar in metavars.items():
        group.addoption(f"--perf-{name}", metavar=metavar, help=_HELP[name])
        parser.addini(f"perf_{name}", _HELP[name].replace("%%", "%"))
    group.addoption("--perf-strict", action="store_true", help=_HELP["strict"])
    parser.addini("perf_strict", _HELP["strict"], type="bool", default=False)
    group.addoption(
        "--perf-update",
        metavar="KINDS",
        action="append",
        default=[],
        help="record baselines for cases that are new, faster or slower (comma-separated), or all",
    )
    # Private. The first marks what is recorded as shipped; the second comes from `perfsuite run`.
    group.addoption("--perf-internal-ship", action="store_true", help=argparse.SUPPRESS)
    group.addoption("--perf-internal-run", action="store_true", help=argparse.SUPPRESS)


def read_settings(config: pytest.Config, project_root: Path) -> Settings:
    tolerance = config.getoption("perf_tolerance")
    if tolerance is None:
        tolerance = config.getini("perf_tolerance") or None
    try:
        strict = config.getoption("perf_strict") or config.getini("perf_strict")
    except ValueError:
        raise InputError("The perf_strict setting must be true or false.") from None
    baselines = _path(config, "perf_baselines")
    if baselines and baselines.exists() and not baselines.is_dir():
        raise InputError(f"--perf-baselines must be a folder, and {baselines} is a file.")
    run_file, html_file = _output(config, "json"), _output(config, "html")
    if run_file and html_file and os.path.realpath(run_file) == os.path.realpath(html_file):
        raise InputError(f"--perf-json and --perf-html would both write {run_file}.")
    return Settings(
        policy=Policy(
            tolerance=None if tolerance is None else parse_tolerance(tolerance),
            strict=strict,
            update=_update_kinds(config.getoption("perf_update")),
            shipping=config.getoption("perf_internal_ship"),
        ),
        baselines=baselines or project_root / "baselines",
        baselines_chosen=baselines is not None,
        run_file=run_file,
        html_file=html_file,
        run_command=is_run_command(config),
    )


def is_run_command(config: pytest.Config) -> bool:
    return bool(config.getoption("perf_internal_run"))


def runs_shipped_suite(config: pytest.Config) -> bool:
    """Tell whether this is `perfsuite run` with no path."""
    given = config.args_source == pytest.Config.ArgsSource.ARGS
    return is_run_command(config) and not given


def _path(config: pytest.Config, name: str) -> Path | None:
    """An option is relative to where pytest was started, and an ini setting to its file."""
    base = config.invocation_params.dir
    text = config.getoption(name)
    if text == "":  # an unset shell variable, most likely
        raise InputError(f"--{name.replace('_', '-')} needs a path.")
    if text is None:
        text = config.getini(name)
        base = config.inipath.parent if config.inipath else base
    return Path(os.path.normpath(base / os.path.expanduser(text))) if text else None


def _output(config: pytest.Config, form: str) -> Path | None:
    """Refuse now what would otherwise fail after the whole run, or overwrite a test."""
    path = _path(config, f"perf_{form}")
    if path is None:
        return None
    if path.is_dir() or path.suffix == ".py":
        raise InputError(f"--perf-{form} needs the name of a file to write, not {path}.")
    folder = next(parent for parent in path.parents if parent.exists())
    if not folder.is_dir() or not os.access(path if path.exists() else folder, os.W_OK):
        raise InputError(f"--perf-{form} cannot write {path}: {folder} is not a writable folder.")
    return path


def _update_kinds(values: list[str]) -> frozenset[UpdateKind]:
    kinds = get_args(UpdateKind)
    words = [word.strip() for value in values for word in value.split(",")]
    for word in words:
        if word not in (*kinds, "all"):
            raise InputError(f"--perf-update takes {', '.join(kinds)} or all, not {word!r}.")
    return frozenset(kind for kind in kinds if kind in words or "all" in words)
