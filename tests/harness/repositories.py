"""Throw-away git repositories, for `ab` and `bisect`."""

import json
import os
import shutil
import subprocess
import textwrap

import pytest
from click.testing import CliRunner

from perfsuite.cli import main


class Repository:
    def __init__(self, root):
        self.root = root
        root.mkdir(parents=True, exist_ok=True)
        self.git("init", "--quiet", "--initial-branch=main")

    def git(self, *arguments):
        settings = ("user.name=Test", "user.email=test@example.invalid", "commit.gpgsign=false")
        options = [
            word for one in (*settings, "protocol.file.allow=always") for word in ("-c", one)
        ]
        done = subprocess.run(
            ["git", *options, *arguments], cwd=self.root, capture_output=True, text=True, check=True
        )
        return done.stdout.strip()

    def write(self, files):
        for name, text in files.items():
            path = self.root / name
            if text is None:
                path.unlink()
            else:
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_text(textwrap.dedent(text))

    def commit(self, files=(), subject="A change"):
        self.write(dict(files))
        self.git("add", "--all")
        self.git("commit", "--quiet", "--allow-empty", f"--message={subject}")
        return self.git("rev-parse", "HEAD")

    def actionlint(self):
        """Return what it finds in the workflows."""
        if not shutil.which("actionlint") and os.environ.get("CI") != "true":
            pytest.skip("actionlint is not installed")
        done = subprocess.run(["actionlint"], cwd=self.root, capture_output=True, text=True)
        return done.stdout + done.stderr

    def state(self):
        """Every file and folder, git's own included."""
        return {
            path: (path.read_bytes(), path.stat().st_mtime_ns) if path.is_file() else None
            for path in self.root.rglob("*")
        }


def perfsuite(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


def reported(*arguments):
    done = perfsuite(*arguments, "--format=json")
    report = json.loads(done.stdout)
    assert report["exit_status"] == done.exit_code
    return report


def verdicts(report):
    return {case["id"].partition("::")[2]: case["verdict"] for case in report["cases"]}
