"""The workflows in examples/ci: linted, held to their promises, and their shell steps run."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from made_up import record
from repositories import Repository

from perfsuite.judge.gate import Policy, decide
from perfsuite.model.runs import Run
from perfsuite.store.runs import write_run

ROOT = Path(__file__).parents[3]
FOLDER = ROOT / "examples/ci"
FILES = sorted(FOLDER.glob("workflows/*.yml"))
WORKFLOWS = {path.stem: yaml.safe_load(path.read_text()) for path in FILES}
ACTION = yaml.safe_load((ROOT / "action.yml").read_text())
GITLAB = yaml.safe_load((FOLDER / "gitlab-ci.yml").read_text())
JOBS = {(name, job): body for name, one in WORKFLOWS.items() for job, body in one["jobs"].items()}


def test_actionlint_finds_nothing(tmp_path):
    repository = Repository(tmp_path)
    shutil.copytree(FOLDER, tmp_path / ".github")
    repository.write({".github/actions/perfsuite/action.yml": (ROOT / "action.yml").read_text()})
    # It checks how an action is called, but the scripts of workflows alone.
    inputs = {name: {"type": "string"} for name in ACTION["inputs"]}
    job = {"runs-on": "ubuntu-latest", "steps": ACTION["runs"]["steps"]}
    inlined = {"on": {"workflow_call": {"inputs": inputs}}, "jobs": {"action": job}}
    repository.write({".github/workflows/action.yml": yaml.safe_dump(inlined)})
    assert (len(FILES), repository.actionlint()) == (5, "")


def triggers(name):
    events = WORKFLOWS[name][True]  # YAML reads the key `on` as true
    return {events} if isinstance(events, str) else set(events)


@pytest.mark.parametrize(("name", "job"), JOBS)
def test_a_gpu_runner_gets_no_fork_and_no_secret(name, job):
    body = JOBS[name, job]
    assert triggers(name) <= {"schedule", "workflow_dispatch", "pull_request", "workflow_run"}
    if "self-hosted" not in body["runs-on"]:
        return
    assert "workflow_run" not in triggers(name)
    if "pull_request" in triggers(name):
        assert body["if"] == "github.event.pull_request.head.repo.full_name == github.repository"
    assert body.get("permissions", WORKFLOWS[name]["permissions"]) == {"contents": "read"}
    assert body["steps"][0]["with"]["persist-credentials"] is False
    assert not any(word in str(body) for word in ("secrets.", "github.token"))


@pytest.mark.parametrize(
    "body", [*JOBS.values(), ACTION["runs"]], ids=[*map("-".join, JOBS), "action"]
)
def test_no_expression_is_pasted_into_a_command_and_no_failure_is_waved_through(body):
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

    def shell(self, script, *options, **env):
        env |= {"RUNNER_TEMP": str(self.temp), "GITHUB_STEP_SUMMARY": str(self.temp / "summary")}
        return subprocess.run(
            ["bash", *options, "-ec", script], cwd=self.clone, env=self.env | env
        ).returncode

    def step(self, name, job, title, **env):
        (step,) = (step for step in JOBS[name, job]["steps"] if step.get("name") == title)
        return self.run(step, **env)

    def run(self, step, **env):
        options = ("-o", "pipefail") if step.get("shell") == "bash" else ()
        return self.shell(step["run"], *options, **env)

    def action(self, title, **given):
        """Run one step of the action, with its variables as GitHub would fill them in."""
        (step,) = (step for step in ACTION["runs"]["steps"] if step.get("name") == title)
        inputs = {name: one["default"] for name, one in ACTION["inputs"].items()} | given
        inputs["name"] = inputs["name"] or "job"
        env = {
            key: inputs[re.search(r"inputs\.(\w+)", text)[1]] for key, text in step["env"].items()
        }
        search = f"{self.clone}/.venv/bin:{self.env['PATH']}"
        return self.run(step, PATH=search, GITHUB_PATH=str(self.temp / "path"), **env)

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


RECORD_WORDS = 'printf "%s\\n" "$@" > words'


def test_the_action_keeps_its_inputs_as_text_and_fails_as_ab_did(forge):
    forge.start()
    forge.program(forge.clone / ".venv/bin/perfsuite", f"{RECORD_WORDS}; exit 3")
    build, paths = "make 'a b' $(touch x)", ["a b/*", "$(touch x)"]
    given = {"build": build, "paths": "\n".join(paths) + "\n", "arguments": "--perf-adopt"}
    assert forge.action("Measure", **given) == 3
    words = (forge.clone / "words").read_text().splitlines()
    assert words[:3] + words[7:] == [
        *("ab", "--base", "HEAD^1", "--build", build, "--perf-adopt", *paths)
    ]
    assert (forge.temp / "summary").read_text().startswith("## Nothing was compared")


def test_the_action_passes_with_no_gpu_and_no_case_and_says_so(forge):
    forge.start()
    assert forge.action("Measure", gpu="false", base="HEAD") == 0
    report = (forge.temp / "perfsuite-job.out/job.md").read_text()
    assert report.startswith("**This job has no GPU, so it times no kernel.**\n\n## Passed")
    assert "this says nothing of speed" in report


def test_the_action_leaves_a_run_file_for_the_nightly_job(forge):
    forge.start()
    (forge.clone / "test_it.py").write_text("def test_it(perf): 1 / 0")
    given = {"command": "run", "paths": "test_it.py", "arguments": "-n0", "name": "h100"}
    assert forge.action("Measure", **given) == 1
    assert sorted(os.listdir(forge.temp / "perfsuite-h100.out")) == ["h100.json", "h100.md"]
    assert "ZeroDivisionError" in (forge.temp / "summary").read_text()


def test_the_action_installs_outside_the_checkout(forge):
    forge.start()
    forge.program(forge.temp / "perfsuite-venv/bin/pip", RECORD_WORDS)
    assert forge.action("Install", install="-e .[dev]\n*\n") == 0
    assert (forge.clone / "words").read_text().split() == ["install", "-q", "-e", ".[dev]", "*"]
    assert (forge.temp / "path").read_text() == f"{forge.temp}/perfsuite-venv/bin\n"


@pytest.mark.parametrize(
    ("given", "status"),
    [({}, 0), ({"command": "rn"}, 2), ({"gpu": "yes"}, 2), ({"name": "../up"}, 2)],
)
def test_the_action_refuses_a_bad_input(forge, given, status):
    forge.start()
    assert forge.action("Check the inputs", **given) == status


MARK, BOT = "<!-- perfsuite -->", "github-actions[bot]"
GH = """case "$2 $3" in
  "-X GET") jq "$8" pulls ;;
  --paginate*) jq "$5" thread ;;
  *) echo "$*" >> sent ;;
esac"""


@pytest.fixture
def comment(forge):
    """Runs the comment's step for the commit `abc` of a fork, and returns what it sent."""
    if not shutil.which("jq"):
        pytest.skip("needs jq, which stands in for gh's own")
    forge.start()
    forge.program(forge.root / "tools/gh", GH)
    (forge.temp / "reports").mkdir()
    (forge.clone / "sent").touch()

    def run(thread=(), pulls=((4, "abc", "other/r"), (5, "abc", "fork/r"))):
        comments = [{"id": n, "user": {"login": who}, "body": body} for n, who, body in thread]
        heads = [
            {"number": n, "head": {"sha": sha, "repo": {"full_name": repo}}}
            for n, sha, repo in pulls
        ]
        (forge.clone / "thread").write_text(json.dumps(comments))
        (forge.clone / "pulls").write_text(json.dumps(heads))
        event = {"HEAD_REPO": "fork/r", "HEAD_BRANCH": "$(false)", "HEAD_SHA": "abc"}
        event |= {"CONCLUSION": "failure", "RUN_URL": "run", "GH_REPO": "o/r", "MARK": MARK}
        assert forge.step("comment", "comment", "Comment", **event) == 0
        return (forge.clone / "sent").read_text()

    return run


@pytest.mark.parametrize(
    ("has_ours", "request_made"),
    [(True, "-X PATCH repos/o/r/issues/comments/1"), (False, "repos/o/r/issues/5/comments")],
)
def test_the_comment_replaces_only_its_own(comment, has_ours, request_made):
    thread = [(1, BOT, f"{MARK}\nold")] * has_ours + [(2, BOT, "Coverage"), (3, "someone", MARK)]
    assert comment(thread) == f"api --silent {request_made} -F body=@comment.md\n"


@pytest.mark.parametrize(
    "pulls", [[(5, "newer", "fork/r")], [(5, "abc", "fork/r"), (6, "abc", "fork/r")]]
)
def test_a_run_that_is_not_of_one_pull_requests_head_gets_no_comment(comment, pulls):
    assert comment(pulls=pulls) == ""


def test_the_comment_only_quotes_the_reports(forge, comment):
    reports = forge.temp / "reports"
    (reports / "gpu.md").write_text("## Passed\r/approve\n/approve\n" + "é" * 70_000)
    (reports / "no-gpu.md").write_text("## Failed\n")
    (reports / "link.md").symlink_to(forge.clone / "pytest.ini")
    comment()
    body = (forge.clone / "comment.md").read_bytes().decode()
    mark, opening, *rest = filter(None, body.splitlines())
    assert (mark, "ended in **failure**" in opening, len(body) < 65_536) == (MARK, True, True)
    assert [line[:24] for line in rest] == [
        *("> ## Passed/approve", "> /approve", "> " + "é" * 22),
        *("The rest is in the summa", "> ## Failed"),
    ]


def test_the_job_that_comments_runs_none_of_the_pull_requests_code():
    (job,) = WORKFLOWS["comment"]["jobs"].values()
    used = [step["uses"].partition("@")[0] for step in job["steps"] if "uses" in step]
    assert used == ["actions/download-artifact"]
    assert WORKFLOWS["comment"][True]["workflow_run"]["workflows"] == [
        WORKFLOWS["pre-merge"]["name"]
    ]
