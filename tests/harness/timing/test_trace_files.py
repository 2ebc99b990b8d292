"""The file through which torch's profiler hands over a trace."""

import json
import shutil
import stat
from pathlib import Path
from types import SimpleNamespace

import pytest

from perfsuite.timing import profiler
from perfsuite.timing.activity import IncompleteTraceError


def exported(*events):
    def export(path):
        if events:
            Path(path).write_text(json.dumps({"traceEvents": events}))

    return profiler._exported(SimpleNamespace(export_chrome_trace=export))


def test_an_export_that_wrote_nothing_does_not_return_the_last_trace():
    assert exported({"name": "first"}) == [{"name": "first"}]
    with pytest.raises(IncompleteTraceError, match="could not be read"):
        exported()


def test_a_folder_that_was_removed_is_made_again_for_its_owner_alone():
    folder = Path(profiler._folder())
    shutil.rmtree(folder)
    assert exported({"name": "next"}) == [{"name": "next"}]
    assert (stat.S_IMODE(folder.stat().st_mode), list(folder.iterdir())) == (0o700, [])
