# The nightly, pre-merge and upgrade jobs, and updating baselines, for GitLab. Include it from
# .gitlab-ci.yml. PERF_TOKEN is a protected, masked project token with write_repository, scoped to
# the environment perf-push so that no other job has it.
variables:
  PERF_TESTS: tests
  PERF_BUILD: "" # builds native code for each side, such as: python setup.py build_ext --inplace
  PERF_PACKAGES:
    value: ""
    description: To try an upgrade, such as torch==2.13.0, with spaces between
    expand: false
  PERF_KINDS:
    value: ""
    description: To update the baselines from the newest night
    options: ["", "new,faster", new, faster, slower, all]

.perf-gpu:
  tags: [gpu]
  before_script:
    - python3 -m venv .venv
    - .venv/bin/pip install -q -r requirements-perf.txt -e .
    - .venv/bin/python -c 'import torch; torch.zeros(1, device="cuda")'
  artifacts:
    when: always
    paths: [reports]

.perf-push:
  image: python:3.12
  environment:
    name: perf-push
    action: access
  before_script:
    - git config user.name perfsuite
    - git config user.email perfsuite@example.invalid
    - remote=$CI_SERVER_PROTOCOL://perfsuite:$PERF_TOKEN@$CI_SERVER_FQDN/$CI_PROJECT_PATH.git
    - git worktree prune

.perf-nightly:
  rules:
    - if: $CI_PIPELINE_SOURCE == "schedule" && $CI_COMMIT_BRANCH == $CI_DEFAULT_BRANCH

perf-measure:
  extends: [.perf-gpu, .perf-nightly]
  parallel:
    matrix:
      - PERF_RUNNER: [gpu] # a tag for each model, such as [h100, a100]
  tags: [$PERF_RUNNER]
  script:
    - .venv/bin/perfsuite run "$PERF_TESTS" --perf-json="tonight/$PERF_RUNNER.json"
  artifacts:
    paths: [tonight]

perf-history:
  extends: [.perf-push, .perf-nightly]
  needs: [perf-measure]
  when: always
  resource_group: perf-runs
  script:
    - |
      if git ls-remote --exit-code origin refs/heads/perf-runs; then
        git fetch -q --depth=1 origin refs/heads/perf-runs
        start=FETCH_HEAD
      else
        start=$(git commit-tree -m "Start keeping runs" "$(git mktree < /dev/null)")
      fi
      git worktree add -q --detach perf-runs "$start"
      night=$(date -u +%Y-%m-%dT%H%M%S)
      mkdir "perf-runs/$night"
      cp tonight/*.json "perf-runs/$night"
      git -C perf-runs add "$night"
      git -C perf-runs commit -q -m "Keep $night"
      git -C perf-runs push -q "$remote" HEAD:refs/heads/perf-runs
    - unset PERF_TOKEN
    - python3 -m venv .venv
    - .venv/bin/pip install -q -r requirements-perf.txt
    # Each format exits the same, and perf-measure has failed already if tonight did.
    - .venv/bin/perfsuite report tonight --format html -o reports/tonight.html || true
    - .venv/bin/perfsuite history perf-runs --format html -o reports/history.html || true
    - .venv/bin/perfsuite history perf-runs
  artifacts:
    when: always
    paths: [reports]

perf-pre-merge:
  extends: .perf-gpu
  rules:
    # Never for a fork: neither in its own pipeline, nor in one that a member starts for it here.
    - if: $CI_PIPELINE_SOURCE == "merge_request_event" && $CI_MERGE_REQUEST_SOURCE_PROJECT_ID == $CI_MERGE_REQUEST_PROJECT_ID
  interruptible: true
  variables:
    GIT_DEPTH: "0"
  script:
    # The first is set only when the pipeline runs on the merged result.
    - base=${CI_MERGE_REQUEST_TARGET_BRANCH_SHA:-$CI_MERGE_REQUEST_DIFF_BASE_SHA}
    - .venv/bin/perfsuite ab --base "$base" ${PERF_BUILD:+--build "$PERF_BUILD"} --format html -o reports/pre-merge.html "$PERF_TESTS"

perf-upgrade:
  extends: .perf-gpu
  rules:
    - if: $CI_PIPELINE_SOURCE == "web" && $PERF_PACKAGES != ""
  script:
    - python3 -m venv .venv/new
    - .venv/new/bin/pip install -q -r requirements-perf.txt -e .
    - read -ra packages <<< "$PERF_PACKAGES"
    - .venv/new/bin/pip install -q --upgrade -- "${packages[@]}"
    - |
      if diff <(.venv/bin/pip freeze) <(.venv/new/bin/pip freeze); then
        echo "Those packages change nothing, so there is nothing to compare."
        exit 2
      fi
    - .venv/bin/perfsuite ab --base-python .venv/bin/python --python .venv/new/bin/python ${PERF_BUILD:+--build "$PERF_BUILD"} --format html -o reports/upgrade.html "$PERF_TESTS"

perf-baselines:
  extends: .perf-push
  rules:
    - if: $CI_PIPELINE_SOURCE == "web" && $PERF_KINDS != "" && $CI_COMMIT_BRANCH == $CI_DEFAULT_BRANCH
  script:
    - unset PERF_TOKEN
    - python3 -m venv .venv
    - .venv/bin/pip install -q -r requirements-perf.txt
    - git fetch -q --depth=1 origin refs/heads/perf-runs
    - git worktree add -q --detach perf-runs FETCH_HEAD
    - |
      nights=(perf-runs/*/)
      status=0
      for run in "${nights[-1]}"*.json; do
        .venv/bin/perfsuite accept "$run" --perf-update="$PERF_KINDS" || status=$?
      done
      # A case that was refused fails the job, but the others are still offered.
      if [ -n "$(git status --porcelain baselines)" ]; then
        git add 'baselines/*.json'
        git commit -q -m "Update the baselines"
        git push -q -o merge_request.create "$remote" "HEAD:refs/heads/perf-baselines-$CI_JOB_ID"
      fi
      exit "$status"
