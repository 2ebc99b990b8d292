# Gates each runner against the baselines, keeps the runs on the branch perf-runs, and reads their history.
name: Nightly performance

on:
  schedule:
    - cron: "17 3 * * *"
  workflow_dispatch:

permissions:
  contents: read

concurrency: perf-nightly

jobs:
  measure:
    # Runs of another branch would show in the history as changes.
    if: github.event_name == 'schedule' || github.ref_name == github.event.repository.default_branch
    strategy:
      fail-fast: false
      matrix:
        runner: [gpu] # a label for each model, such as [h100, a100]
    runs-on: [self-hosted, "${{ matrix.runner }}"]
    timeout-minutes: 120
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: ./.github/actions/perfsuite
        with:
          command: run
          paths: tests
          arguments: "" # --perf-adopt, to gate existing benchmarks
          name: ${{ matrix.runner }}

  # The only job that can push. It installs nothing, and runs none of the project's code.
  keep:
    needs: measure
    if: ${{ !cancelled() && needs.measure.result != 'skipped' }}
    runs-on: ubuntu-latest
    permissions:
      contents: write
    steps:
      - uses: actions/checkout@v6
      - uses: actions/download-artifact@v7
        with:
          pattern: perfsuite-*
          merge-multiple: true
          path: ${{ runner.temp }}/tonight
      - name: Keep the runs
        run: |
          if git ls-remote --exit-code origin refs/heads/perf-runs; then
            git fetch -q --depth=1 origin refs/heads/perf-runs
            git switch -q --detach FETCH_HEAD
          else
            git switch -q --orphan perf-runs
          fi
          night=$(date -u +%Y-%m-%dT%H%M%S)
          mkdir "$night"
          cp "$RUNNER_TEMP"/tonight/*.json "$night"
          git add "$night"
          git -c user.name=perfsuite -c user.email=perfsuite@example.invalid commit -q -m "Keep $night"
          git push -q origin HEAD:refs/heads/perf-runs

  report:
    needs: keep
    if: ${{ !cancelled() && needs.keep.result == 'success' }}
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: actions/checkout@v6
        with:
          ref: perf-runs
          path: perf-runs
          persist-credentials: false
      - name: Install
        run: |
          python3 -m venv .venv
          .venv/bin/pip install -q -r requirements-perf.txt
      - name: Report tonight
        run: |
          nights=(perf-runs/*/)
          # Each format exits the same, and the last one's status is the step's.
          .venv/bin/perfsuite report "${nights[-1]}" --format html -o reports/tonight.html || true
          .venv/bin/perfsuite report "${nights[-1]}" --format markdown >> "$GITHUB_STEP_SUMMARY"
      - name: Report the history
        if: ${{ !cancelled() }}
        run: |
          .venv/bin/perfsuite history perf-runs --format html -o reports/history.html || true
          .venv/bin/perfsuite history perf-runs --format markdown >> "$GITHUB_STEP_SUMMARY"
      - uses: actions/upload-artifact@v6
        if: ${{ !cancelled() }}
        with:
          name: reports
          path: reports
          overwrite: true
