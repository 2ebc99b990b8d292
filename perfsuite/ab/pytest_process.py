"""One side's pytest, which collects its tests and then waits to be told which of them to run.

The other end of this exchange is `wait_for_turn` in `child_plugin.py`.
"""

import json
import time
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from perfsuite.ab import processes


class PytestProcess:
    def __init__(
        self, command: Sequence[str], folder: Path, environment: Mapping[str, str], notes: Path
    ) -> None:
        import fcntl  # here, since the commands that only read files run on any system

        self.notes, self.log = notes, notes / "log"
        # It blocks on this lock, and so takes no CPU from the process that is measuring.
        self._turn = (notes / "turn").open("wb")
        fcntl.flock(self._turn, fcntl.LOCK_EX)
        self._began = time.monotonic()
        self._waiting_since: float | None = None
        self._process = processes.start_logged(command, folder, environment, self.log)
        self.busy_s = 0.0  # once it has run

    @property
    def ended(self) -> bool:
        return self._process.poll() is not None

    def is_waiting(self) -> bool:
        """Tell whether it has collected the tests, in each of its workers."""
        said = self._collected()
        if said and len(said) >= said[0]["workers"] and self._waiting_since is None:
            self._waiting_since = time.monotonic()
        return self._waiting_since is not None

    def objection(self) -> str | None:
        """Say why another process should not measure while this one waits."""
        return next((one["objection"] for one in self._collected() if one["objection"]), None)

    def run(self, tests: Collection[str] | None, timeout_s: float | None) -> int | None:
        """Run every test or these. Return the exit status, or None if time ran out."""
        (self.notes / "tests.json").write_text(json.dumps(None if tests is None else sorted(tests)))
        waited_s = time.monotonic() - self._waiting_since if self._waiting_since else 0
        self._turn.close()
        status = processes.finish(self._process, timeout_s)
        self.busy_s = time.monotonic() - self._began - waited_s
        return status

    def _collected(self) -> list[dict[str, Any]]:
        path = self.notes / "collected"
        lines = path.read_text("ascii").split("\n")[:-1] if path.exists() else []
        return list(map(json.loads, lines))

    @staticmethod
    def stop(unused: Collection["PytestProcess"]) -> None:
        processes.stop([one._process for one in unused])
        for one in unused:
            one._turn.close()
