# Measures a pull request against the branch that it would join. It needs no baselines.
name: Pre-merge performance # comment.yml waits for this name

# Never pull_request_target, which would run a fork's code with this repository's secrets.
on: pull_request

permissions:
  contents: read

concurrency:
  group: perf-pre-merge-${{ github.event.pull_request.number }}
  cancel-in-progress: true

jobs:
  # Compiled code and host-timed cases, for forks too.
  no-gpu:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v6
        with: { fetch-depth: 2, persist-credentials: false }
      - uses: ./.github/actions/perfsuite
        with:
          paths: tests
          gpu: false

  gpu:
    if: github.event.pull_request.head.repo.full_name == github.repository
    runs-on: [self-hosted, gpu]
    timeout-minutes: 120
    steps:
      - uses: actions/checkout@v6
        with: { fetch-depth: 2, persist-credentials: false }
      - uses: ./.github/actions/perfsuite
        with:
          paths: tests
