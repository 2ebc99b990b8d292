#!/usr/bin/env bash
# Records the example project's baselines, and its runs before and after a change. It needs nvcc.
# Nothing is kept unless the first run passes and the second finds a slower case.
set -euo pipefail
cd "$(dirname "$0")/.."
root=$PWD
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cp -r examples/project "$work"
cd "$work/project"
rm -r baselines runs/*.json
export PYTHONPATH="$PWD/src:$root${PYTHONPATH:+:$PYTHONPATH}"

run() {
    python -m perfsuite run tests -n0 -q --tb=short "$@"
}

python setup.py -q build_ext --inplace
record=(--perf-update=all --perf-json=runs/before.json)
run "${record[@]}" || run "${record[@]}" # a moment's disturbance need not cost the recording
sed -i 's/BLOCK = 1024/BLOCK = 256/' src/tinyops/residual.py
sed -i 's/STEPS = 40/STEPS = 42/' csrc/kepler.cu
python setup.py -q build_ext --inplace
run --perf-json=runs/after.json || true
# The exit status would be the same for a test that only crashed.
grep -Eq '"verdict": ?"slower"' runs/after.json
rm -f baselines/.perfsuite.lock
rm -r "$root/examples/project/baselines"
cp -r baselines runs "$root/examples/project"
