"""`perfsuite init` on small repositories."""

import json
import os
import subprocess
from importlib import metadata
from pathlib import Path
from types import SimpleNamespace

import pytest
import yaml
from repositories import Repository, perfsuite

from perfsuite.init.requirement import installed_url

ROOT = Path(__file__).parents[3]
SCRIPT = "from triton.testing import do_bench\n\nraise SystemExit(do_bench(print))\n"
WORKFLOW = ".github/workflows/perfsuite.yml"
TABLE = "[tool.pytest.ini_options]\n"


@pytest.fixture
def project(tmp_path, monkeypatch):
    made = Repository(tmp_path / "project")
    made.commit({"benchmarks/ops/bench_add.py": SCRIPT, "tests/test_add.py": "def test_add(): ..."})
    monkeypatch.chdir(made.root)
    return made


def init(*arguments):
    done = perfsuite("init", *arguments)
    assert done.exit_code == 0, done.output
    return done.stdout_bytes.decode()


def contents(project):
    files = (path for path in project.root.rglob("*") if path.is_file())
    names = (path.relative_to(project.root) for path in files)
    return {str(name): name.read_bytes() for name in names if name.parts[0] != ".git"}


def native(*values):
    reason = "pytest reads TOML's own types from version 9"
    return pytest.param(
        *values, marks=pytest.mark.skipif(pytest.version_tuple < (9,), reason=reason)
    )


def inputs(job):
    return yaml.safe_load(Path(WORKFLOW).read_text())["jobs"][job]["steps"][-1]["with"]


def test_it_lists_writes_and_says_what_comes_next(project):
    project.write({"tests/test_speed.py": "def test_speed(benchmark): ...", "setup.py": ""})
    project.write({"tests/test_code.py": "def test_code(\n    size, codegen\n): ..."})
    said = init("--url", "git+https://example.invalid/perfsuite@v1")
    assert "  benchmarks/ops/bench_add.py (script: do_bench)\n" in said
    assert "a plain pytest also judges the timings in tests/test_speed.py" in said
    assert "  perfsuite ab --base HEAD --perf-adopt benchmarks/ops/bench_add.py\n" in said
    paths = "benchmarks\ntests/test_code.py\ntests/test_speed.py\n"
    assert inputs("gpu") == {"paths": paths, "arguments": "--perf-adopt"}
    without_gpu = {"gpu": False, "arguments": "--perf-adopt\n--perf-target=sm_90\n"}
    assert inputs("no-gpu") == {"paths": paths, **without_gpu}
    files = contents(project)
    assert files["requirements-perf.txt"].endswith(b"@ git+https://example.invalid/perfsuite@v1\n")
    assert files[".github/actions/perfsuite/action.yml"] == (ROOT / "action.yml").read_bytes()
    assert project.actionlint() == ""


def test_a_second_run_changes_nothing_even_after_a_rename(project):
    init()
    Path(WORKFLOW).rename(".github/workflows/speed.yml")
    before = project.state()
    assert "There is nothing to change." in init()
    assert project.state() == before


def test_a_dry_run_prints_the_patch_that_a_real_run_applies(project):
    project.commit({".gitignore": "*.so", "tox.ini": "[pytest]\r\n# \f\r\nxfail_strict = 1"})
    before = project.state()
    patch = init("--dry-run").encode()
    assert project.state() == before
    subprocess.run(["git", "apply", "--whitespace=nowarn"], input=patch, check=True)
    patched = contents(project)
    project.git("reset", "--hard")
    project.git("clean", "-fd")
    init()
    assert contents(project) == patched


@pytest.mark.parametrize(
    ("files", "chosen"),
    [
        ({}, "pytest.ini"),
        ({"pyproject.toml": "[project]\nname = 'a'"}, "pyproject.toml"),
        ({"pyproject.toml": TABLE + "xfail_strict = true"}, "pyproject.toml"),
        native({"pyproject.toml": "[tool.pytest]\nxfail_strict = true"}, "pyproject.toml"),
        ({"pyproject.toml": "[tool.pytest]\nini_options.xfail_strict = true"}, "pyproject.toml"),
        ({"pyproject.toml": "tool.pytest.ini_options.xfail_strict = true"}, "pyproject.toml"),
        ({"pyproject.toml": f"a = '''\n{TABLE}'''\n[tool . 'pytest']\n"}, "pyproject.toml"),
        ({"pyproject.toml": "[project]", "tox.ini": "[tox]\n[pytest]"}, "tox.ini"),
        ({"tox.ini": "[tox]", "setup.cfg": "[tool:pytest] # ours\nxfail_strict: 1"}, "setup.cfg"),
        ({"pytest.ini": "", "pyproject.toml": TABLE}, "pytest.ini"),
        ({".pytest.ini": "[pytest]", "tox.ini": "[pytest]"}, ".pytest.ini"),
        native({"pytest.toml": "[pytest]", "pytest.ini": "[pytest]"}, "pytest.toml"),
        ({"benchmarks/pytest.ini": "[pytest]", "pytest.ini": ""}, "benchmarks/pytest.ini"),
    ],
)
def test_the_setting_goes_where_pytest_reads_it(pytester, project, files, chosen):
    project.write(files)
    init()
    config = pytester.parseconfig("-p", "perfsuite", project.root / "benchmarks")
    assert (config.inipath, config.getini("perf_adopt")) == (project.root / chosen, True)
    assert all(Path(name).read_text() == text for name, text in files.items() if name != chosen)


@pytest.mark.parametrize(
    ("name", "before", "after"),
    [
        (
            "pytest.ini",
            "\ufeff[pytest]\r\n; é\r\n",
            "\ufeff[pytest]\r\nperf_adopt = true\r\n; é\r\n",
        ),
        ("pyproject.toml", "a = 1 # é", f"a = 1 # é\n\n{TABLE}perf_adopt = true\n"),
        ("pytest.ini", "[pytest]\nperf_adopt = false", "[pytest]\nperf_adopt = false"),
        (".gitignore", "a\r\nb", "a\r\nb\r\n.perfsuite.lock\r\n"),
        (".gitignore", "baselines/.perfsuite.lock", "baselines/.perfsuite.lock"),
    ],
)
def test_an_edit_keeps_every_byte(project, name, before, after):
    Path(name).write_bytes(before.encode())
    init()
    assert Path(name).read_bytes() == after.encode()


@pytest.mark.parametrize(
    ("files", "is_set"),
    [
        ({"pytest.ini": "[pytest]\naddopts = -ra --strict-config"}, False),
        ({"pyproject.toml": TABLE + 'addopts = ["-W", "error"]'}, False),
        ({"pyproject.toml": TABLE + 'filterwarnings = ["error"]'}, False),
        ({"pyproject.toml": "[tool.pytest]\nstrict = true"}, False),
        ({"Makefile": "test:\n\tpython -Werror -m pytest"}, False),
        ({".github/workflows/ci.yml": "run: pytest --strict-config"}, False),
        ({"pytest.ini": "[pytest]\naddopts = --strict-markers"}, True),
        ({"pytest.ini": "[pytest]\nfilterwarnings = error::DeprecationWarning"}, True),
        ({"Makefile": "CFLAGS = -Werror\ntest:\n\tpytest"}, True),
    ],
)
def test_no_setting_is_written_that_would_fail_pytest_without_perfsuite(project, files, is_set):
    project.write(files)
    said = init()
    written = any(b"perf_adopt = true" in text for text in contents(project).values())
    assert (written, "perf_adopt is not set" in said) == (is_set, not is_set)


@pytest.mark.parametrize(
    ("name", "content", "said"),
    [
        ("pyproject.toml", b"[tool]\npytest = {ini_options = {a = 1}}", "Add perf_adopt = true"),
        (".gitignore", b"# caf\xe9\n", "Add the line .perfsuite.lock"),
        ("requirements-perf.txt", b"torch", "requirements-perf.txt exists"),
        (WORKFLOW, b"on: push", "perfsuite.yml exists"),
        (".gitignore", b"*.json\n.perfsuite.lock", "git ignores baselines/"),
    ],
)
def test_what_it_cannot_do_is_left_to_the_user(project, name, content, said):
    project.write({name: ""})
    Path(name).write_bytes(content)
    assert said in init()
    assert Path(name).read_bytes() == content


def test_nothing_outside_the_repository_is_changed_or_hidden(project, tmp_path):
    (tmp_path / "tox.ini").write_text("[pytest]")
    (tmp_path / "shared").mkdir()
    Path(".github").symlink_to(tmp_path / "shared")
    assert init().count("is outside the repository") == 2
    assert ((tmp_path / "tox.ini").read_text(), os.listdir(".github")) == ("[pytest]", [])
    assert not Path("pytest.ini").exists()


def test_paths_stay_text_in_the_workflow(project):
    kept = [" a.py", "#b: $(c) 'd'.py", "-k.py", "@e.py"]
    project.write(dict.fromkeys((*kept, "${{ github.token }}.py", "a\n  run: b.py"), SCRIPT))
    assert "The workflow cannot name ${{ github.token }}.py, a\\n  run: b.py" in init()
    assert inputs("gpu")["paths"].splitlines() == [*(f"./{name}" for name in kept), "benchmarks"]
    assert project.actionlint() == ""


def test_given_paths_count_from_the_working_directory(project, monkeypatch):
    project.write({"benchmarks/ops/bench_other.py": SCRIPT})
    monkeypatch.chdir("benchmarks")
    said = init("ops/bench_other.py")
    assert ("bench_add" in said, "--perf-adopt ops/bench_other.py\n" in said) == (False, True)
    monkeypatch.chdir("..")
    assert inputs("gpu")["paths"] == "benchmarks/ops/bench_other.py\n"


def test_a_folder_with_other_tests_is_not_run_whole(project):
    project.write({"benchmarks/ranks/test_ranks.py": "", "benchmarks/bench_top.py": SCRIPT})
    init()
    assert inputs("gpu")["paths"] == "benchmarks/bench_top.py\nbenchmarks/ops\n"


def test_a_project_with_only_tests_of_its_own_adopts_nothing(project):
    project.write({"benchmarks/ops/bench_add.py": None, "test_it.py": "def test_it(perf): ..."})
    assert "  perfsuite ab --base HEAD test_it.py\n" in init()
    assert not any(
        b"adopt" in text for name, text in contents(project).items() if "actions" not in name
    )
    assert project.actionlint() == ""


def test_a_repository_with_no_benchmark_gets_a_valid_workflow(project):
    project.write({"benchmarks/ops/bench_add.py": None})
    assert "Found no benchmark to adopt" in init()
    assert inputs("gpu") == {"install": "-r requirements-perf.txt", "arguments": "--perf-adopt"}
    assert project.actionlint() == ""


@pytest.mark.parametrize(
    ("files", "arguments", "said"),
    [
        ({"pyproject.toml": "[tool"}, [], "pyproject.toml: Expected ']'"),
        ({"pyproject.toml": "tool = 1"}, [], "tool is not a table"),
        ({"pytest.ini": "a = 1"}, [], "no section header"),
        ({".github": ""}, [], "Cannot write"),
        ({}, ["typo"], "There is no file or folder typo."),
        ({}, [".."], "is outside the repository"),
        ({}, ["--url", "perfsuite"], "--url takes a URL"),
    ],
)
def test_bad_input_gets_one_sentence_and_changes_nothing(project, files, arguments, said):
    project.write(files)
    before = contents(project)
    done = perfsuite("init", *arguments)
    assert (done.exit_code, done.stderr.count("\n"), contents(project)) == (2, 1, before)
    assert said in done.stderr


@pytest.fixture
def installed_from(monkeypatch):
    def pretend(origin):
        found = SimpleNamespace(read_text=lambda name: origin and json.dumps(origin))
        monkeypatch.setattr(metadata, "distribution", lambda name: found)
        return installed_url()

    return pretend


@pytest.mark.parametrize(
    ("origin", "url"),
    [
        (None, None),
        ({"url": "file:///a.whl", "archive_info": {}}, None),
        ({"url": "https://host/a.whl?token=1", "archive_info": {}}, None),
        ({"url": "https://host/a.whl", "archive_info": {}}, "https://host/a.whl"),
        (
            {"url": "https://me:secret@host/a", "vcs_info": {"vcs": "git", "commit_id": "1f"}},
            "git+https://host/a@1f",
        ),
    ],
)
def test_ci_installs_from_where_this_copy_came(project, installed_from, origin, url):
    assert installed_from(origin) == url
    assert ("Fill in perfsuite's URL" in init()) == (url is None)


def test_a_clone_gives_its_origin_and_the_last_commit_that_is_there(project, installed_from):
    pushed = project.git("rev-parse", "HEAD")
    project.git("remote", "add", "origin", "https://secret@host/a")
    project.git("update-ref", "refs/remotes/origin/HEAD", pushed)
    project.commit()
    origin = {"url": project.root.as_uri(), "dir_info": {}}
    assert installed_from(origin) == f"git+https://host/a@{pushed}"
