#!/usr/bin/env bash
# Records this card's shipped baselines and least shares, then checks them in a fresh process.
# Usage: benchmarks/record.sh NAME, which writes examples/runs/NAME.json
set -euo pipefail
cd "$(dirname "$0")/.."
run_file="examples/runs/${1:?name the run, such as h100}.json"
first_run=$(mktemp)
trap 'rm -f "$first_run"' EXIT

python -m perfsuite run --perf-update=all --perf-internal-ship --perf-json="$first_run"
python -m benchmarks.recorded_rounds "$first_run"
python -m benchmarks.least_shares
python -m perfsuite run --perf-strict --perf-json="$run_file"
