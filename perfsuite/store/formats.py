"""The formats that perfsuite stores, with the migrations that open their older versions.

A new optional field needs no migration. To rename, reshape or drop a field, add a function to the
list of the last version that had the old one.

1. The first release.
2. Records and observations state their timing procedure. A baseline marks the observations that
   were accepted, and a GPU that joins it later has a file of its own. A judgement has reason codes
   and structured causes in place of sentences and flags. An observation has host times, and a table
   of its kernels with one row for each name. A run states the kind of its errors, and what made
   each test fail. A search has figures in place of sentences.
"""

from perfsuite.store.documents import Format
from perfsuite.store.migrations import classify_failures, structure_judgements

RUN = Format("perfsuite-run", 2, migrations={1: [classify_failures, structure_judgements]})
TIMINGS = Format("perfsuite-baselines", 2, migrations={1: []})
CODE = Format("perfsuite-code-baselines", 2, migrations={1: []})
ADDED_GPU = Format("perfsuite-gpu-baselines", 2, migrations={})
