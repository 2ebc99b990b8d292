"""The workflows in examples/ci: linted, held to their promises, and their shell steps run."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from made_up import record

from perfsuite.judge.gate import Policy, decide
from perfsuite.model.runs import Run
from perfsuite.store.runs import write_run

ROOT = Path(__file__).parents[3]
FOLDER = ROOT / "examples/ci"
FILES = sorted(FOLDER.glob("workflows/*.yml"))
WORKFLOWS = {path.stem: yaml.safe_load(path.read_text()) for path in FILES}
GITLAB = yaml.safe_load((FOLDER / "gitlab-ci.yml").read_text())
JOBS = {(name, job): body for name, one in WORKFLOWS.items() for job, body in one["jobs"].items()}


def test_actionlint_finds_nothing():
    if not shutil.which("actionlint") and os.environ.get("CI") != "true":
        pytest.skip("actionlint is not installed")
    command = ["actionlint", "-config-file", FOLDER / "actionlint.yaml", *FILES]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (len(FILES), done.stdout + done.stderr, done.returncode) == (4, "", 0)


def triggers(name):
    events = WORKFLOWS[name][True]  # YAML reads the key `on` as true
    return {events} if isinstance(events, str) else set(events)


@pytest.mark.parametrize(("name", "job"), JOBS)
def test_a_gpu_runner_gets_no_fork_and_no_secret(name, job):
    body = JOBS[name, job]
    assert triggers(name) <= {"schedule", "workflow_dispatch", "pull_request"}
    if "self-hosted" not in body["runs-on"]:
        return
    if "pull_request" in triggers(name):
        assert body["if"] == "github.event.pull_request.head.repo.full_name == github.repository"
    assert body.get("permissions", WORKFLOWS[name]["permissions"]) == {"contents": "read"}
    assert body["steps"][0]["with"]["persist-credentials"] is False
    assert not any(word in str(body) for word in ("secrets.", "github.token"))


@pytest.mark.parametrize(("name", "job"), JOBS)
def test_no_expression_is_pasted_into_a_command_and_no_failure_is_waved_through(name, job):
    body = JOBS[name, job]
    assert not any("${{" in step.get("run", "") for step in body["steps"])
    assert "continue-on-error" not in str(body)


class Forge:
    """A repository with its origin, where each job gets a fresh clone and runs its own steps."""

    def __init__(self, root):
        self.root, self.origin, self.jobs = root, root / "origin.git", 0
        tools = root / "tools"
        self.program(tools / "gh", f'printf "%s\\n" "$*" >> "{root}/gh.txt"')
        self.program(tools / "python3", "")  # the environment is there already
        self.program(tools / "date", 'echo "$TONIGHT"')
        self.env = os.environ | {
            "PATH": f"{tools}:{os.environ['PATH']}",
            "PYTHONPATH": str(ROOT),
            "GIT_CONFIG_GLOBAL": str(root / "gitconfig"),
            **{"GITHUB_RUN_ID": "7", "GITHUB_RUN_ATTEMPT": "1", "GITHUB_REF_NAME": "main"},
            **{"CI_SERVER_PROTOCOL": "forge", "CI_SERVER_FQDN": "host", "CI_PROJECT_PATH": "it"},
            **{"PERF_TOKEN": "token", "CI_JOB_ID": "7", "TESTS": "tests", "BUILD": ""},
        }
        self.git(
            "config",
            "--global",
            f"url.{self.origin}.insteadOf",
            "forge://perfsuite:token@host/it.git",
        )
        self.git("init", "-qb", "main", "first")
        (root / "first/pytest.ini").write_text("[pytest]")
        self.git("-C", "first", "add", ".")
        self.git("-C", "first", "-c", "user.name=a", "-c", "user.email=a@b", "commit", "-qm", "a")
        self.git("clone", "-q", "--bare", "first", self.origin)
        self.git("-C", self.origin, "config", "receive.advertisePushOptions", "true")

    @staticmethod
    def program(path, script):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"#!/bin/sh\n{script}\n")
        path.chmod(0o755)

    def git(self, *arguments):
        return subprocess.check_output(["git", *arguments], cwd=self.root, env=self.env, text=True)

    def start(self, *, with_runs=False):
        self.jobs += 1
        self.clone, self.temp = self.root / f"job{self.jobs}", self.root / f"temp{self.jobs}"
        self.temp.mkdir()
        self.git("clone", "-q", "--depth=1", self.origin.as_uri(), self.clone)
        if with_runs:
            self.git("clone", "-qb", "perf-runs", self.origin, self.clone / "perf-runs")
        self.program(self.clone / ".venv/bin/pip", "")
        self.program(self.clone / ".venv/bin/perfsuite", f'"{sys.executable}" -m perfsuite "$@"')

    def shell(self, script, **env):
        env |= {"RUNNER_TEMP": str(self.temp), "GITHUB_STEP_SUMMARY": str(self.temp / "summary")}
        return subprocess.run(
            ["bash", "-ec", script], cwd=self.clone, env=self.env | env
        ).returncode

    def step(self, name, job, title, **env):
        (step,) = (step for step in JOBS[name, job]["steps"] if step.get("name") == title)
        return self.shell(step["run"], **env)

    def gitlab(self, job, **env):
        lines = (*GITLAB[".perf-push"]["before_script"], *GITLAB[job]["script"])
        return self.shell("\n".join(("set -o pipefail", *lines)), **env)

    def files(self, branch):
        return self.git("-C", self.origin, "ls-tree", "-r", "--name-only", branch).split()


@pytest.fixture
def forge(tmp_path):
    return Forge(tmp_path)


def write_night(folder, day):
    for device in ("h100", "a100"):
        case = decide(record(device=device, seed=day), None, Policy())
        write_run(folder / f"tonight/{device}.json", Run((case,), started=f"2026-01-0{day}"))


KEPT = ["1/a100.json", "1/h100.json", "2/a100.json", "2/h100.json"]
PROPOSED = ["baselines/a100/m.json", "baselines/h100/m.json", "pytest.ini"]


def test_github_keeps_nights_reports_them_and_proposes_baselines(forge):
    for day in (1, 2):
        forge.start()
        write_night(forge.temp, day)
        assert forge.step("nightly", "keep", "Keep the runs", TONIGHT=str(day)) == 0
    assert forge.files("perf-runs") == KEPT

    forge.start(with_runs=True)
    assert forge.step("nightly", "report", "Report tonight") == 3  # there is no baseline yet
    assert forge.step("nightly", "report", "Report the history") == 3
    assert "Too few runs to tell" in (forge.temp / "summary").read_text()
    assert sorted(os.listdir(forge.clone / "reports")) == ["history.html", "tonight.html"]

    assert forge.step("baselines", "propose", "Accept", KINDS="new", NIGHT="$(touch x) *") == 2
    assert forge.step("baselines", "propose", "Open a pull request") == 0
    assert not (forge.clone / "x").exists()
    assert not (forge.root / "gh.txt").exists()
    assert forge.step("baselines", "propose", "Accept", KINDS="new,faster", NIGHT="") == 0
    assert forge.step("baselines", "propose", "Open a pull request") == 0
    assert (forge.files("perf-baselines-7-1"), forge.files("main")) == (PROPOSED, ["pytest.ini"])
    assert "pr create --base main --head perf-baselines-7-1" in (forge.root / "gh.txt").read_text()


def test_gitlab_keeps_nights_reports_them_and_proposes_baselines(forge):
    for day in (1, 2):
        forge.start()
        write_night(forge.clone, day)
        assert forge.gitlab("perf-history", TONIGHT=str(day)) == 3
    assert forge.files("perf-runs") == KEPT
    assert sorted(os.listdir(forge.clone / "reports")) == ["history.html", "tonight.html"]
    forge.start()
    assert forge.gitlab("perf-baselines", PERF_KINDS="new") == 0
    assert (forge.files("perf-baselines-7"), forge.files("main")) == (PROPOSED, ["pytest.ini"])


@pytest.mark.parametrize("job", ["timed", "compiled"])
def test_the_pre_merge_step_passes_its_build_as_one_word_and_keeps_status_3(forge, job):
    forge.start()
    forge.program(forge.clone / ".venv/bin/perfsuite", 'printf "%s\\n" "$@" > words; exit 3')
    assert forge.step("pre-merge", job, "Compare", BUILD="make 'a b' $(touch x)") == 3
    words = (forge.clone / "words").read_text().splitlines()
    assert words[:5] == ["ab", "--base", "HEAD^1", "--build", "make 'a b' $(touch x)"]


@pytest.mark.skipif(not shutil.which("jq"), reason="needs jq, which stands in for gh's own")
@pytest.mark.parametrize(
    ("has_ours", "request_made"),
    [(True, "-X PATCH repos/o/r/issues/comments/1"), (False, "repos/o/r/issues/5/comments")],
)
def test_the_comment_replaces_only_its_own(forge, has_ours, request_made):
    (step,) = (step for step in JOBS["pre-merge", "comment"]["steps"] if "run" in step)
    mark, bot = step["env"]["MARK"], "github-actions[bot]"
    thread = [(1, bot, f"{mark}\nold")] * has_ours + [(2, bot, "Coverage"), (3, "someone", mark)]
    comments = [{"id": n, "user": {"login": who}, "body": body} for n, who, body in thread]
    forge.start()
    (forge.clone / "thread").write_text(json.dumps(comments))
    (forge.clone / "report.md").write_text("## Passed\n")
    script = 'if [ "$2" = --paginate ]; then jq "$5" thread; else echo "$*" >> sent; fi'
    forge.program(forge.root / "tools/gh", script)
    assert forge.shell(step["run"], MARK=mark, GH_REPO="o/r", NUMBER="5") == 0
    sent = (forge.clone / "sent").read_text()
    assert sent == f"api --silent {request_made} -F body=@comment.md\n"
    assert (forge.clone / "comment.md").read_text() == f"{mark}\n## Passed\n"
