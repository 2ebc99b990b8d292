# The nightly, pre-merge and upgrade jobs, and updating baselines, for GitLab. Include it from
# .gitlab-ci.yml. PERF_TOKEN is a protected, masked project token with write_repository, scoped to
# the environment perf-push so that no other job has it.
variables:
  PERF_TESTS: tests
  PERF_ADOPT: "" # any text, to also measure the existing benchmarks under PERF_TESTS
  PERF_BUILD: "" # builds native code for each side, such as: python setup.py build_ext --inplace
  PERF_PACKAGES: # what perf-upgrade tries, such as torch==2.13.0, with spaces between
    value: torch
    expand: false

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

# Choose "New pipeline", and then start the job from the pipeline's page. It takes no pipeline
# variable, since new projects forbid those.
.perf-manual:
  needs: []
  when: manual
  allow_failure: true # or a pipeline in which nobody starts it would never finish

perf-measure:
  extends: [.perf-gpu, .perf-nightly]
  parallel:
    matrix:
      - PERF_RUNNER: [gpu] # a tag for each model, such as [h100, a100]
  tags: [$PERF_RUNNER]
  script:
    - .venv/bin/perfsuite run ${PERF_ADOPT:+--perf-adopt} "$PERF_TESTS" --perf-json="tonight/$PERF_RUNNER.json"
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
  # GitLab creates no pipeline of .post jobs alone. So this joins the project's own branch or
  # merge-request pipelines, and never makes one that would gate a merge without the other jobs.
  # A project with no other job must set another stage.
  stage: .post
  needs: []
  rules:
    # Not for a fork's merge request, even in a pipeline that a member starts for it here.
    - if: $CI_PIPELINE_SOURCE == "merge_request_event" && $CI_MERGE_REQUEST_SOURCE_PROJECT_ID == $CI_MERGE_REQUEST_PROJECT_ID
    # Also before a merge request is open, since opening one starts no new branch pipeline.
    - if: $CI_COMMIT_BRANCH && $CI_COMMIT_BRANCH != $CI_DEFAULT_BRANCH && $CI_PIPELINE_SOURCE != "schedule"
  interruptible: true
  variables:
    GIT_DEPTH: "0"
  script:
    # The first is set only when the pipeline runs on the merged result.
    - base=${CI_MERGE_REQUEST_TARGET_BRANCH_SHA:-$CI_MERGE_REQUEST_DIFF_BASE_SHA}
    - |
      if [ -z "$base" ]; then
        git fetch -q origin "refs/heads/$CI_DEFAULT_BRANCH"
        base=$(git merge-base FETCH_HEAD HEAD)
      fi
    - .venv/bin/perfsuite ab --base "$base" ${PERF_BUILD:+--build "$PERF_BUILD"} --format html -o reports/pre-merge.html ${PERF_ADOPT:+--perf-adopt} "$PERF_TESTS"

perf-upgrade:
  extends: [.perf-gpu, .perf-manual]
  rules:
    - if: $CI_PIPELINE_SOURCE == "web"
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
    - .venv/bin/perfsuite ab --base-python .venv/bin/python --python .venv/new/bin/python ${PERF_BUILD:+--build "$PERF_BUILD"} --format html -o reports/upgrade.html ${PERF_ADOPT:+--perf-adopt} "$PERF_TESTS"

perf-baselines:
  extends: [.perf-push, .perf-manual]
  parallel:
    matrix:
      - PERF_KINDS: ["new,faster", new, faster, slower, all] # start the one that you want
  rules:
    - if: $CI_PIPELINE_SOURCE == "web" && $CI_COMMIT_BRANCH == $CI_DEFAULT_BRANCH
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
