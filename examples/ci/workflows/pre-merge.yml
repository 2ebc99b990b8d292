# Measures a pull request against the branch that it would join. It needs no baselines.
name: Pre-merge performance

# Never pull_request_target, which would run a fork's code with this repository's secrets.
on: pull_request

permissions:
  contents: read

concurrency:
  group: perf-pre-merge-${{ github.event.pull_request.number }}
  cancel-in-progress: true

env:
  TESTS: tests
  BUILD: "" # builds native code for each side, such as: python setup.py build_ext --inplace

jobs:
  timed:
    if: github.event.pull_request.head.repo.full_name == github.repository
    runs-on: [self-hosted, gpu]
    timeout-minutes: 120
    steps:
      - uses: actions/checkout@v6
        with:
          fetch-depth: 2 # the merge, whose first parent is the base
          persist-credentials: false
      - name: Install
        run: |
          python3 -m venv .venv
          .venv/bin/pip install -q -r requirements-perf.txt -e .
      - name: Require a GPU
        run: .venv/bin/python -c 'import torch; torch.zeros(1, device="cuda")'
      - name: Compare
        run: >-
          .venv/bin/perfsuite ab --base HEAD^1 ${BUILD:+--build "$BUILD"}
          --format markdown -o "$RUNNER_TEMP/report.md" "$TESTS"
      - name: Show the report
        if: ${{ !cancelled() }}
        run: |
          cd "$RUNNER_TEMP"
          test -s report.md || echo "## Nothing was compared: see the job's log" > report.md
          tee -a "$GITHUB_STEP_SUMMARY" < report.md
      - uses: actions/upload-artifact@v6
        if: ${{ !cancelled() }}
        with:
          name: report
          path: ${{ runner.temp }}/report.md
          overwrite: true

  # Apart from the measuring, so that the pull request's code never has a token that can write.
  comment:
    needs: timed
    if: ${{ !cancelled() && needs.timed.result != 'skipped' }}
    runs-on: ubuntu-latest
    permissions:
      pull-requests: write
    steps:
      - uses: actions/download-artifact@v7
        with:
          name: report
      - name: Comment
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
          NUMBER: ${{ github.event.pull_request.number }}
          MARK: <!-- perfsuite -->
        # Every workflow comments as the same user, so its last comment may be another's.
        run: |
          { echo "$MARK"; cat report.md; } > comment.md
          ours='.[] | select(.user.login == "github-actions[bot]" and (.body | startswith(env.MARK))) | .id'
          ids=$(gh api --paginate "repos/$GH_REPO/issues/$NUMBER/comments" --jq "$ours")
          if [ -n "$ids" ]; then
            gh api --silent -X PATCH "repos/$GH_REPO/issues/comments/${ids##*$'\n'}" -F body=@comment.md
          else
            gh api --silent "repos/$GH_REPO/issues/$NUMBER/comments" -F body=@comment.md
          fi

  # A fork gets GitHub's own runner, with no GPU and no secrets.
  compiled:
    if: github.event.pull_request.head.repo.full_name != github.repository
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v6
        with:
          fetch-depth: 2
          persist-credentials: false
      - name: Install
        run: |
          python3 -m venv .venv
          .venv/bin/pip install -q -r requirements-perf.txt -e .
      - name: Compare
        run: |
          echo "::warning::Nothing of a fork is timed on a GPU. To time it, review it and push it to a branch here."
          .venv/bin/perfsuite ab --base HEAD^1 ${BUILD:+--build "$BUILD"} \
            --format markdown "$TESTS" >> "$GITHUB_STEP_SUMMARY"
