"""Takes the place of `ncu` where there is no GPU.

It runs the program, and reports the launches that the program appends to the file in $LAUNCHES.
$SAYS is an error for its log, and $SAYS_LATER one that spares the trial.
"""

import csv
import json
import os
import subprocess
import sys
from itertools import takewhile
from pathlib import Path

given = list(takewhile(lambda argument: argument.startswith("--"), sys.argv[1:]))
options = dict(option.removeprefix("--").partition("=")[::2] for option in given)
command = sys.argv[1 + len(given) :]

if "import" in options:
    launches = list(map(json.loads, Path(options["import"]).read_text().splitlines()))
    headings = ["ID", *dict.fromkeys(name for launch in launches for name in launch)]
    table = csv.DictWriter(sys.stdout, headings, quoting=csv.QUOTE_ALL)
    table.writeheader()
    table.writerows({"ID": number, **launch} for number, launch in enumerate(launches))
    sys.exit()

assert options["clock-control"] == "none"
is_trial = command[-1].endswith(".trial")
if error := os.environ.get("SAYS") or (not is_trial and os.environ.get("SAYS_LATER")):
    Path(options["log-file"]).write_text(f"==ERROR== {error}\n")
    sys.exit(1)
if is_trial:
    Path(options["export"]).write_text('{"dram__bytes.sum": 0}\n')
else:
    subprocess.run(command, env=os.environ | {"LAUNCHES": options["export"]})
