#!/usr/bin/env bash
# Records the example project's baselines, and its runs before and after a change. It needs nvcc.
# Nothing is kept unless the first run passes and the second fails.
set -euo pipefail
cd "$(dirname "$0")/.."
root=$PWD
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cp -r examples/project "$work"
cd "$work/project"
export PYTHONPATH="$PWD/src:$root${PYTHONPATH:+:$PYTHONPATH}"

run() {
    python setup.py -q build_ext --inplace
    python -m perfsuite run tests -n0 -q --tb=short "$@"
}

run --perf-update=all --perf-json=runs/before.json
sed -i 's/BLOCK = 1024/BLOCK = 256/' src/tinyops/residual.py
sed -i 's/STEPS = 40/STEPS = 42/' csrc/kepler.cu
run --perf-json=runs/after.json && exit 1 || [ $? = 1 ]
rm -f baselines/.perfsuite.lock
cp -r baselines runs "$root/examples/project"
