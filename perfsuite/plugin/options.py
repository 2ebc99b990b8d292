"""The --perf-* options and their ini settings."""

import argparse
import os
import shlex
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, get_args

import pytest

from perfsuite.errors import InputError
from perfsuite.hardware.targets import check_target
from perfsuite.judge.gate import Policy
from perfsuite.model.verdicts import UpdateKind
from perfsuite.units import parse_tolerance

_HELP = {
    "baselines": "the folder of baselines (default: baselines, in the project's root)",
    "no_baselines": "measure only: read no baseline, and pass without one",
    "tolerance": "the slowdown to allow, such as 2%% (default: by timer)",
    "json": "write the run to this file, for `perfsuite report`",
    "html": "write the report to this file, as one page that needs no network",
    "explain": "show the arithmetic of each changed case's verdict",
    "strict": "also fail on new and inconclusive cases, a missing GPU, or nothing judged",
    "adopt": "judge existing benchmarks as they stand: do_bench, do_bench_cudagraph, perf_report, "
    "torch's Timer and the benchmark fixture, in scripts too",
    "script_args": "the command line for each adopted script",
    "target": "answer as this GPU from before collection, such as sm_90, and time nothing; "
    "`perfsuite run` takes several (comma-separated), and none turns the setting off",
}
ONE_TARGET_A_PROCESS = (
    "A process can answer as only one GPU: give the targets to `perfsuite run`, or choose one "
    "with --perf-target."
)


class TargetChoice(NamedTuple):
    names: tuple[str, ...]
    by_option: bool  # and not by the ini setting


@dataclass(frozen=True)
class Settings:
    policy: Policy
    baselines: Path
    baselines_chosen: bool
    run_file: Path | None
    html_file: Path | None
    run_command: bool  # pytest was started by `perfsuite run`
    is_part: bool = False  # of a run for several targets, which reports for all


def add_options(parser: pytest.Parser) -> None:
    group = parser.getgroup("perfsuite", "GPU performance regression tests")
    metavars = {"baselines": "DIR", "tolerance": "PERCENT", "json": "FILE", "html": "FILE"}
    for name, metavar in metavars.items():
        group.addoption(f"--perf-{name}", metavar=metavar, help=_HELP[name])
        parser.addini(f"perf_{name}", _HELP[name].replace("%%", "%"))
    group.addoption("--perf-no-baselines", action="store_true", help=_HELP["no_baselines"])
    group.addoption("--perf-explain", action="store_true", help=_HELP["explain"])
    group.addoption("--perf-strict", action="store_true", help=_HELP["strict"])
    parser.addini("perf_strict", _HELP["strict"], type="bool", default=False)
    group.addoption(
        "--perf-update",
        metavar="KINDS",
        action="append",
        default=[],
        help="record baselines for cases that are new, faster or slower (comma-separated), or all",
    )
    group.addoption("--perf-target", metavar="TARGETS", action="append", help=_HELP["target"])
    parser.addini("perf_target", _HELP["target"])
    group.addoption("--perf-adopt", action="store_true", help=_HELP["adopt"])
    parser.addini("perf_adopt", _HELP["adopt"], type="bool", default=False)
    group.addoption("--perf-script-args", metavar="ARGS", help=_HELP["script_args"])
    # Private. The first marks what is recorded as shipped; the second comes from `perfsuite run`;
    # the third is the run file of one of several targets, named after it.
    group.addoption("--perf-internal-ship", action="store_true", help=argparse.SUPPRESS)
    group.addoption("--perf-internal-run", action="store_true", help=argparse.SUPPRESS)
    group.addoption("--perf-internal-part", type=Path, help=argparse.SUPPRESS)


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
    update = _update_kinds(config.getoption("perf_update"))
    no_baselines = config.getoption("perf_no_baselines")
    if update and no_baselines:
        raise InputError("--perf-update records baselines, so drop it or --perf-no-baselines.")
    folder = baselines or project_root / "baselines"
    if "new" in update and not folder.exists():  # a dangling link's target is then created
        folder = Path(os.path.realpath(folder))
    run_file, html_file = _output(config, "json"), _output(config, "html")
    if run_file and html_file and os.path.realpath(run_file) == os.path.realpath(html_file):
        raise InputError(f"--perf-json and --perf-html would both write {run_file}.")
    if part := config.getoption("perf_internal_part"):
        run_file, html_file = part, None
    return Settings(
        policy=Policy(
            tolerance=None if tolerance is None else parse_tolerance(tolerance),
            strict=strict,
            update=update,
            shipping=config.getoption("perf_internal_ship"),
            no_baselines=no_baselines,
        ),
        baselines=folder,
        baselines_chosen=baselines is not None,
        run_file=run_file,
        html_file=html_file,
        run_command=is_run_command(config),
        is_part=part is not None,
    )


def read_targets(config: pytest.Config, given: argparse.Namespace) -> TargetChoice:
    by_option = given.perf_target is not None
    if given.perf_internal_part:
        return TargetChoice((given.perf_internal_part.stem,), by_option)
    try:
        values = given.perf_target or config.getini("perf_target") or []
    except TypeError:
        raise InputError('The perf_target setting must be text, such as "sm_80,sm_90".') from None
    names: dict[str, None] = {}
    for value in [values] if isinstance(values, str) else values:
        for word in str(value).replace(",", " ").split() or [""]:
            names = {} if word == "none" else names | {check_target(word): None}
    if len(names) > 1 and by_option and not given.perf_internal_run:
        raise InputError(ONE_TARGET_A_PROCESS)
    return TargetChoice(tuple(names), by_option)


def adopts(config: pytest.Config, given: argparse.Namespace) -> bool:
    try:
        wanted = bool(given.perf_adopt or config.getini("perf_adopt"))
    except (TypeError, ValueError, pytest.UsageError):
        raise pytest.UsageError("The perf_adopt setting must be true or false.") from None
    if given.perf_script_args and not wanted:
        raise pytest.UsageError("--perf-script-args needs --perf-adopt.")
    return wanted


def script_arguments(config: pytest.Config) -> list[str]:
    try:
        return shlex.split(config.getoption("perf_script_args") or "")
    except ValueError as error:
        raise pytest.UsageError(f"Cannot read --perf-script-args: {error}.") from None


def is_verbose(config: pytest.Config) -> bool:
    """Tell whether -v was given. pytest also turns verbose by itself, for a project's `log_cli`."""
    return bool(config.known_args_namespace.verbose > 0)


def names_paths(config: pytest.Config) -> bool:
    return config.args_source == pytest.Config.ArgsSource.ARGS


def only_looks(config: pytest.Config) -> bool:
    """Tell whether pytest lists the tests or their fixtures, and runs none."""
    return bool(config.option.collectonly or config.option.setuponly or config.option.setupplan)


def is_run_command(config: pytest.Config) -> bool:
    return bool(config.getoption("perf_internal_run"))


def runs_shipped_suite(config: pytest.Config) -> bool:
    """Tell whether this is `perfsuite run` with no path, and nothing of its own to adopt."""
    return is_run_command(config) and not (names_paths(config) or config.option.perf_adopt)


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
