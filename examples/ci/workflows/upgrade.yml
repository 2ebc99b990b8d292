# Measures the project under its own requirements, and under some upgraded packages.
name: Performance of an upgrade

on:
  workflow_dispatch:
    inputs:
      packages:
        description: What to upgrade, such as torch==2.13.0, with spaces between
        required: true
        default: torch

permissions:
  contents: read

env:
  TESTS: tests
  ADOPT: "" # any text, to also measure the existing benchmarks under TESTS
  BUILD: "" # builds native code for each side, such as: python setup.py build_ext --inplace

jobs:
  compare:
    runs-on: [self-hosted, gpu]
    timeout-minutes: 180
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - name: Install
        run: |
          for side in old new; do
            python3 -m venv "$RUNNER_TEMP/$side"
            "$RUNNER_TEMP/$side/bin/pip" install -q -r requirements-perf.txt -e .
          done
      - name: Upgrade
        env:
          PACKAGES: ${{ inputs.packages }}
        run: |
          read -ra packages <<< "$PACKAGES"
          "$RUNNER_TEMP/new/bin/pip" install -q --upgrade -- "${packages[@]}"
          cd "$RUNNER_TEMP"
          if diff <(old/bin/pip freeze) <(new/bin/pip freeze); then
            echo "::error::Those packages change nothing, so there is nothing to compare."
            exit 2
          fi
      - name: Require a GPU
        run: |
          "$RUNNER_TEMP/old/bin/python" -c 'import torch; torch.zeros(1, device="cuda")'
      - name: Compare
        run: >-
          "$RUNNER_TEMP/old/bin/perfsuite" ab ${BUILD:+--build "$BUILD"} ${ADOPT:+--perf-adopt}
          --base-python "$RUNNER_TEMP/old/bin/python" --python "$RUNNER_TEMP/new/bin/python"
          --keep "$RUNNER_TEMP/runs" --format markdown "$TESTS" >> "$GITHUB_STEP_SUMMARY"
      - uses: actions/upload-artifact@v6
        if: ${{ !cancelled() }}
        with:
          name: runs
          path: ${{ runner.temp }}/runs
          overwrite: true
