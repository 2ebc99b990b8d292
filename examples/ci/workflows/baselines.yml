# Records baselines from a night that nightly.yml kept, and offers them as a pull request.
name: Update the performance baselines

on:
  workflow_dispatch:
    inputs:
      kinds:
        description: Which cases to record
        type: choice
        options: ["new,faster", new, faster, slower, all]
      night:
        description: A folder of the branch perf-runs (default, the newest)

permissions:
  contents: write
  pull-requests: write

jobs:
  propose:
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
      - name: Accept
        env:
          KINDS: ${{ inputs.kinds }}
          NIGHT: ${{ inputs.night }}
        run: |
          nights=(perf-runs/*/)
          folder=${NIGHT:+perf-runs/$NIGHT/}
          status=0
          for run in "${folder:-${nights[-1]}}"*.json; do
            echo "$run"
            .venv/bin/perfsuite accept "$run" --perf-update="$KINDS" || status=$?
          done > "$RUNNER_TEMP/accepted.txt"
          cat "$RUNNER_TEMP/accepted.txt"
          exit "$status"
      # A case that was refused fails the job, but the others are still offered.
      - name: Open a pull request
        if: ${{ !cancelled() }}
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          if [ -z "$(git status --porcelain baselines)" ]; then
            echo "No baseline changed." | tee -a "$GITHUB_STEP_SUMMARY"
            exit
          fi
          branch=perf-baselines-$GITHUB_RUN_ID-$GITHUB_RUN_ATTEMPT
          git add 'baselines/*.json'
          git -c user.name=perfsuite -c user.email=perfsuite@example.invalid commit -q -m "Update the baselines"
          gh auth setup-git
          git push -q origin "HEAD:refs/heads/$branch"
          # Indented, so that names in it stay text.
          head -c 50000 "$RUNNER_TEMP/accepted.txt" | sed 's/^/    /' > "$RUNNER_TEMP/body.md"
          gh pr create --base "$GITHUB_REF_NAME" --head "$branch" \
            --title "Update the baselines" --body-file "$RUNNER_TEMP/body.md"
