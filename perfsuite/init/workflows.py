"""The files for GitHub Actions."""

import re
from collections.abc import Sequence
from pathlib import Path

import jinja2

ACTION = Path(".github/actions/perfsuite/action.yml")
PRE_MERGE = Path(".github/workflows/perfsuite.yml")
COMMENT = Path(".github/workflows/perfsuite-comment.yml")
REQUIREMENTS = Path("requirements-perf.txt")

_TEMPLATES = Path(__file__).with_name("templates")


def as_argument(name: Path) -> str:
    """Keep a path from being read as an option, a file of arguments or YAML's indentation."""
    return str(name) if re.match(r"[\w.]", str(name)) else f"./{name}"


def is_plain_text(name: Path) -> bool:
    """GitHub would evaluate `${{`, and pytest takes `::` and `[` for parts of a test's id."""
    return str(name).isprintable() and not re.search(r"\$\{\{|::|\[", str(name))


def pre_merge(paths: Sequence[Path], *, adopts: bool, installable: bool) -> str:
    # GitHub's expressions have Jinja's usual delimiters.
    environment = jinja2.Environment(
        "<%", "%>", "<<", ">>", trim_blocks=True, keep_trailing_newline=True
    )
    template = environment.from_string(shipped("pre-merge.yml.jinja"))
    return template.render(
        paths=list(map(as_argument, paths)), adopts=adopts, installable=installable
    )


def requirements(url: str | None) -> str:
    return (
        "# What the performance jobs install beside the project. Pin torch here, and add whatever\n"
        "# else the benchmarks import.\n"
        + (f"perfsuite @ {url}\n" if url else "# Fill in: perfsuite @ git+<its URL>@<a tag>\n")
    )


def shipped(name: str) -> str:
    return (_TEMPLATES / name).read_text("utf-8")
