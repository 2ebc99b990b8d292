"""Whatever befalls an update, no baseline is damaged and no entry dropped."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import filelock
import pytest
from made_up import record

from perfsuite.errors import FileError
from perfsuite.judge.gate import Policy, decide
from perfsuite.model.runs import Run
from perfsuite.store.baselines import BaselineFolder
from perfsuite.store.runs import write_run

MODULES = ("a", "b")

# Runs `perfsuite`, which signals itself just before its nth call of a function of `os` or `Path`.
STRUCK = """
import os, pathlib, signal, sys
from perfsuite.cli import main

name, nth, number, *arguments = sys.argv[1:]
signal.signal(signal.SIGINT, signal.default_int_handler)
owner = os if name == "fsync" else pathlib.Path
real, calls = getattr(owner, name), []

def struck(*args):
    calls.append(args)
    if len(calls) == int(nth):
        signal.raise_signal(int(number))
    return real(*args)

setattr(owner, name, struck)
main(arguments)
"""

# Says that it is ready, waits for its input to close, and then updates one entry at a time.
RIVAL = """
import pathlib, sys
from made_up import record
from perfsuite.judge.gate import Policy, decide
from perfsuite.store.baselines import BaselineFolder, Place

folder, name = BaselineFolder(pathlib.Path(sys.argv[1])), sys.argv[2]
cases = [decide(record(module="a", test=f"{name}{n}"), None, Policy()) for n in range(30)]
print(flush=True)
sys.stdin.read()
for case in cases:
    folder.record([case])
for case in cases[::2]:
    folder.remove([Place("gpu", "a", case.record.id)])
"""


def cases(test):
    return tuple(decide(record(module=module, test=test), None, Policy()) for module in MODULES)


def ids(root):
    return {place.id for place in BaselineFolder(root).places()}


def contents(root):
    return {path.name: path.read_bytes() for path in (root / "gpu").iterdir()}


@pytest.fixture
def root(scratch):
    BaselineFolder(scratch.root / "baselines").record(cases("old"))
    return scratch.root / "baselines"


@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, 3), (signal.SIGKILL, -9)])
@pytest.mark.parametrize(("step", "added"), [("fsync", set()), ("replace", {"a::new"})])
def test_a_signal_in_mid_update(scratch, root, number, status, step, added):
    write_run(scratch.run_file, Run(cases("new")))
    command = [sys.executable, "-c", STRUCK, step, "2", str(int(number))]
    assert subprocess.run([*command, "accept", scratch.run_file]).returncode == status
    assert ids(root) == {"a::old", "b::old"} | added
    BaselineFolder(root).record(cases("new"))  # the lock is free, and the drafts are cleared
    assert (len(ids(root)), set(contents(root))) == (4, {"a.json", "b.json"})


def test_a_disk_that_fills_at_the_second_file_changes_neither(root, monkeypatch):
    room = [None]

    def fsync(descriptor):
        if not room:
            raise OSError(28, "No space left on device")
        room.pop()

    before = contents(root)
    monkeypatch.setattr(os, "fsync", fsync)
    with pytest.raises(FileError, match=r"b\.json: no space left"):
        BaselineFolder(root).record(cases("new"))
    assert contents(root) == before


def test_two_processes_at_once_drop_nothing(root, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[1]), prepend=":")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with (
        subprocess.Popen([sys.executable, "-c", RIVAL, root, "x"], **pipes) as first,
        subprocess.Popen([sys.executable, "-c", RIVAL, root, "y"], **pipes) as second,
    ):
        for rival in (first, second):
            rival.stdout.readline()
        for rival in (first, second):
            rival.stdin.close()
    assert (first.returncode, second.returncode) == (0, 0)
    added = {f"a::{name}{n}" for name in "xy" for n in range(1, 30, 2)}
    assert ids(root) == {"a::old", "b::old"} | added


def test_a_lock_that_stays_held_is_an_error(root, monkeypatch):
    monkeypatch.setattr("perfsuite.store.baselines._LOCK_WAIT_S", 0)
    folder = BaselineFolder(root)
    with filelock.FileLock(root / ".perfsuite.lock"), pytest.raises(FileError, match="its lock"):
        folder.remove(folder.places())
    assert len(ids(root)) == 2
