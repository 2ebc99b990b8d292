"""Takes the place of `ncu` where there is no GPU.

It runs the program, and reports the launches that the program appends to the file in $LAUNCHES.
$SAYS is an error for its log, and $SAYS_LATER one that spares the trial. $LACKS is a metric
that the chip does not have.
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
if (lacked := os.environ.get("LACKS")) in options["metrics"].split(","):
    Path(options["log-file"]).write_text(f"==ERROR== Failed to find metric {lacked}\n")
    sys.exit(1)
if is_trial:
    Path(options["export"]).write_text('{"sm__cycles_active.sum": 1}\n')
else:
    Path(options["export"]).touch()
    subprocess.run(command, env=os.environ | {"LAUNCHES": options["export"]})
    unasked = {"dram__bytes.sum"} - set(options["metrics"].split(","))
    launches = map(json.loads, Path(options["export"]).read_text().splitlines())
    kept = ({name: one[name] for name in one if name not in unasked} for one in launches)
    Path(options["export"]).write_text("".join(json.dumps(one) + "\n" for one in kept))
