"""Which pipelines the GitLab include makes, by the rules that GitLab documents."""

import os
import re
import subprocess
from pathlib import Path

import pytest
import yaml
from repositories import Repository

CONFIG = yaml.safe_load((Path(__file__).parents[3] / "examples/ci/gitlab-ci.yml").read_text())
MERGE_REQUEST = {
    "CI_PIPELINE_SOURCE": "merge_request_event",
    "CI_MERGE_REQUEST_PROJECT_ID": "1",
    "CI_MERGE_REQUEST_SOURCE_PROJECT_ID": "1",
}


def branch(source, name):
    return {"CI_PIPELINE_SOURCE": source, "CI_COMMIT_BRANCH": name}


def job(name):
    parents = CONFIG[name].get("extends", [])
    merged = {}
    for parent in [parents] if isinstance(parents, str) else parents:
        merged |= job(parent)
    return merged | CONFIG[name]


def holds(condition, variables):
    def value(word):
        return variables.get(word[1:]) if word.startswith("$") else word.strip('"')

    def term(text):
        left, operator, right = re.fullmatch(r"(\S+)(?: ([=!]=) (\S+))?", text).groups()
        return (value(left) == value(right)) == (operator == "==") if operator else value(left)

    return all(map(term, condition.split(" && ")))


def pipeline(variables, *, has_own_job):
    """Return our jobs in it, or None if GitLab would not create it."""
    variables = variables | {"CI_DEFAULT_BRANCH": "main"}
    jobs = {name: job(name) for name in CONFIG if name.startswith("perf-")}
    ours = {n for n in jobs if any(holds(rule["if"], variables) for rule in jobs[n]["rules"])}
    stages = {jobs[name].get("stage", "test") for name in ours}
    return ours if has_own_job or stages - {".pre", ".post"} else None


@pytest.mark.parametrize("event", [MERGE_REQUEST, branch("push", "topic")])
def test_the_pre_merge_job_joins_the_projects_pipeline_and_makes_none_of_its_own(event):
    assert pipeline(event, has_own_job=True) == {"perf-pre-merge"}
    assert pipeline(event, has_own_job=False) is None


@pytest.mark.parametrize(
    "event", [MERGE_REQUEST | {"CI_MERGE_REQUEST_SOURCE_PROJECT_ID": "2"}, branch("push", "main")]
)
def test_a_fork_and_the_default_branch_are_not_measured(event):
    assert pipeline(event, has_own_job=True) == set()


def test_the_manual_jobs_need_no_pipeline_variable():
    manual = pipeline(branch("web", "main"), has_own_job=False)
    assert manual == {"perf-upgrade", "perf-baselines"}
    assert {job(name)["when"] for name in manual} == {"manual"}
    # The form sends each variable that has a description as a pipeline variable.
    assert "description" not in str(CONFIG["variables"])
    assert CONFIG["variables"]["PERF_PACKAGES"]["value"]
    assert "all" in job("perf-baselines")["parallel"]["matrix"][0]["PERF_KINDS"]


@pytest.mark.parametrize("given", [{}, {"CI_MERGE_REQUEST_DIFF_BASE_SHA": "stated"}])
def test_a_branch_is_compared_with_its_merge_base(tmp_path, given):
    project = Repository(tmp_path)
    project.git("remote", "add", "origin", ".")
    start = project.commit()
    project.commit(subject="A later change of main")
    project.git("checkout", "--quiet", "--detach", start)
    project.commit({".venv/bin/perfsuite": '#!/bin/sh\necho "$3"'})
    (tmp_path / ".venv/bin/perfsuite").chmod(0o755)
    variables = {"PATH": os.environ["PATH"], "CI_DEFAULT_BRANCH": "main"} | given
    command = ["bash", "-ec", "\n".join(job("perf-pre-merge")["script"])]
    base = subprocess.check_output(command, cwd=tmp_path, env=variables, text=True).strip()
    assert base == ("stated" if given else start)
