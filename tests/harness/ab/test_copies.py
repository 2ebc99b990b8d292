"""Each side's copy holds the right files, and its Python imports those."""

import json
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from repositories import Repository

from perfsuite.ab import checkouts, redirect
from perfsuite.ab.arguments import for_copy
from perfsuite.ab.caches import cache_variables, prepare_caches
from perfsuite.errors import InputError


@pytest.fixture
def repository(tmp_path):
    return Repository(tmp_path / "user's tree")


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and ".git" not in path.parts)
    return {path.relative_to(folder).as_posix(): path.read_text() for path in files}


def test_the_working_tree_is_taken_as_it_is_now(repository, tmp_path):
    repository.commit({".gitignore": "*.so", "edited": "1", "staged": "1", "deleted": "1"})
    repository.write({"staged": "2"})
    repository.git("add", "staged")
    repository.write({"staged": "3", "edited": "2", "deleted": None, "new/é\n": "1", "a.so": "1"})
    repository.write({"env/pyvenv.cfg": "", "env/lib/big.py": ""})
    (repository.root / "link").symlink_to(repository.root / "edited")
    before, copy = repository.state(), tmp_path / "copy"
    checkouts.copy_working_tree(repository.root, copy)
    expected = {".gitignore": "*.so", "edited": "2", "staged": "3", "new/é\n": "1", "link": "2"}
    assert contents(copy) == expected
    assert (copy / "link").resolve() == copy / "edited"
    assert checkouts.lend_ignored_files(repository.root, copy) == {Path("a.so")}
    assert contents(copy) == expected | {"a.so": "1"}
    (copy / "a.so").write_text("rebuilt")
    assert repository.state() == before


def test_a_commit_comes_with_its_own_submodules(repository, tmp_path, monkeypatch):
    library = Repository(tmp_path / "library")
    library.commit({"header": "old"})
    repository.git("submodule", "add", "--quiet", str(library.root), "deps/lib")
    old = repository.commit({"main": "old", ".gitattributes": "main export-ignore"})
    repository.git("tag", "v1")
    Repository(repository.root / "deps/lib").commit({"header": "new"})
    repository.commit({"main": "new"})
    repository.write({"deps/lib/untracked": "new"})
    # As inside a git hook.
    monkeypatch.setenv("GIT_INDEX_FILE", str(repository.root / ".git/index"))
    before = repository.state()
    checkouts.export_commit(repository.root, old, tmp_path / "old")
    checkouts.copy_working_tree(repository.root, tmp_path / "new")
    assert repository.state() == before
    monkeypatch.delenv("GIT_INDEX_FILE")
    assert contents(tmp_path / "old").items() >= {"main": "old", "deps/lib/header": "old"}.items()
    assert contents(tmp_path / "new/deps/lib") == {"header": "new", "untracked": "new"}
    assert Repository(tmp_path / "old").git("describe", "--tags", "--dirty") == "v1"

    repository.git("rm", "--quiet", "--force", "deps/lib")
    checkouts.export_commit(repository.root, old, tmp_path / "removed")
    assert contents(tmp_path / "removed/deps/lib") == {"header": "old"}
    repository.git("checkout", "--quiet", "HEAD", ".gitmodules")
    repository.git("update-index", "--add", "--cacheinfo", f"160000,{'1' * 40},deps/lib")
    repository.git("commit", "--quiet", "--message=Pin a commit that was never fetched")
    with pytest.raises(InputError, match="submodule deps/lib lacks its commit"):
        checkouts.export_commit(repository.root, repository.git("rev-parse", "@"), tmp_path / "x")


def test_a_shallow_sparse_worktree_is_exported_as_sparse(repository, tmp_path):
    repository.commit({"a/file": "1", "b/file": "1"})
    head = repository.commit({"a/file": "2"})
    repository.git("clone", "--quiet", "--depth=1", repository.root.as_uri(), str(tmp_path / "c"))
    Repository(tmp_path / "c").git("worktree", "add", "--quiet", str(tmp_path / "w"))
    subprocess.run(["git", "sparse-checkout", "set", "a"], cwd=tmp_path / "w", check=True)
    checkouts.export_commit(tmp_path / "w", head, tmp_path / "copy")
    assert contents(tmp_path / "copy") == {"a/file": "2"}


@pytest.mark.parametrize(
    ("folder", "layout", "mode", "sign"),
    [
        ("src", 'package-dir = {"" = "src"}', "lenient", ".pth"),
        ("lib", 'package-dir = {"pkg" = "lib/pkg"}', "lenient", "_finder.py"),
        ("src", 'package-dir = {"" = "src"}', "strict", ".pth"),
    ],
    ids=["path file", "finder", "link tree"],
)
def test_an_editable_install_leads_to_the_copy(repository, tmp_path, folder, layout, mode, sign):
    """The project is in a subfolder, and setuptools itself makes the install."""
    settings = f'[project]\nname="pkg"\nversion="1"\n[tool.setuptools]\npackages=["pkg"]\n{layout}'
    package = f"python/{folder}/pkg"
    old = repository.commit(
        {".gitignore": "build\n*.egg-info", "python/pyproject.toml": settings}
        | {f"{package}/{name}.py": "side = 'old'" for name in ("__init__", "part")}
    )
    repository.write({f"{package}/{n}.py": "side = 'new'" for n in ("__init__", "part", "added")})
    build = (
        "from setuptools.build_meta import build_editable as build; "
        f"build({str(tmp_path)!r}, {{'editable_mode': {mode!r}}})"
    )
    subprocess.run([sys.executable, "-c", build], cwd=repository.root / "python", check=True)
    site, injected, copy = tmp_path / "site", tmp_path / "injected", tmp_path / "copy"
    with zipfile.ZipFile(*tmp_path.glob("*.whl")) as wheel:
        wheel.extractall(site)
        assert any(name.endswith(sign) for name in wheel.namelist())
    # This one stands for the environment's own start-up, which ours must not hide.
    (site / "sitecustomize.py").write_text(f"import site; site.addsitedir({str(site)!r})")
    injected.mkdir()
    shutil.copy(redirect.__file__, injected / "sitecustomize.py")
    checkouts.export_commit(repository.root, old, copy)
    checkouts.lend_ignored_files(repository.root, copy)
    (tmp_path / "plan").write_text(json.dumps({"tree": str(repository.root), "copy": str(copy)}))

    def imported(**variables):
        probe = (
            "import importlib.util, pkg.part; "
            "print(pkg.side, pkg.part.side, bool(importlib.util.find_spec('pkg.added')))"
        )
        environment = os.environ | {"PYTHONPATH": f"{injected}:{site}"} | variables
        return subprocess.check_output([sys.executable, "-c", probe], env=environment, text=True)

    assert imported() == "new new True\n"
    assert imported(**{redirect.PLAN: str(tmp_path / "plan")}) == "old old False\n"


def test_an_environment_inside_the_tree_stays_where_it_is(tmp_path):
    mirror = redirect.Mirror(str(tmp_path / "tree"), str(tmp_path / "copy"))
    assert mirror.of(f"{tmp_path}/tree/src") == f"{tmp_path}/copy/src"
    assert mirror.of(f"{tmp_path}/tree/.venv/lib/python3.12/site-packages/torch") is None
    assert mirror.of(f"{tmp_path}/tree-2/src") is None


def test_paths_among_the_arguments_follow_the_copy(tmp_path, monkeypatch):
    tree, copy = tmp_path / "tree", tmp_path / "copy"
    for path in (tree / "gemm/test_a.py", tree / "gemm/test_new.py", copy / "gemm/test_a.py"):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    monkeypatch.chdir(tree)
    given = ["-k", "gemm", f"{tree}/gemm/test_a.py::t[a=1]", "gemm/test_new.py", "--ignore=gemm/x"]
    expected = ["-k", "gemm", f"{copy}/gemm/test_a.py::t[a=1]", f"--ignore={copy}/gemm/x"]
    assert for_copy(given, tree, copy) == expected
    assert for_copy(["-vk", "gemm"], tree, copy) == ["-vk", "gemm"]
    assert for_copy([str(Path("gemm/test_new.py")), "-v"], tree, copy) is None


def write_all(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def test_only_host_stubs_pass_between_caches_and_no_tuning_is_kept(tmp_path):
    stub = {"triton/a/cuda_utils.abi3.so": "1"}
    kept = stub | {"triton/b/kernel.cubin": "2", "inductor/fxgraph/ab/graph": "3"}
    tuned = ["triton/c/k.autotune.json", "inductor/ab/k.best_config", "inductor/ab/k.picked_kernel"]
    write_all(tmp_path / "old", kept | dict.fromkeys(tuned, "4"))
    for side in ("new", "old"):
        prepare_caches(tmp_path / side)
    assert (contents(tmp_path / "new"), contents(tmp_path / "old")) == (stub, kept)


COMPILING = """
import torch
from torch._dynamo.utils import counters
from torch._inductor import codecache

torch.compile(lambda x: x @ x.T)(torch.ones(2, 3))
print(counters["inductor"]["fxgraph_cache_hit"])
if {timed}:  # as its choice between padded and plain products does
    codecache.LocalCache().set_value("mm", value=1.0)
"""


def test_inductor_keeps_its_graphs_unless_it_chose_by_timings(tmp_path):
    hits = []
    for timed in (False, True, False):
        prepare_caches(tmp_path / "side")
        variables = os.environ | cache_variables(tmp_path / "side")
        command = [sys.executable, "-c", COMPILING.format(timed=timed)]
        hits.append(int(subprocess.check_output(command, env=variables)))
    assert hits == [0, 1, 0]
