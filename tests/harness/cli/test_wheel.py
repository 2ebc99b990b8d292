"""The wheel carries the suite, its baselines and its CUDA sources, and runs far from the clone."""

import os
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

ROOT = Path(__file__).parents[3]


def test_the_wheel_is_whole(tmp_path):
    source, site, project = tmp_path / "source", tmp_path / "site", tmp_path / "project"
    for folder in ("perfsuite", "tests/suite", "baselines"):
        shutil.copytree(
            ROOT / folder, source / folder, ignore=shutil.ignore_patterns("__pycache__")
        )
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, source)
    expected = {
        Path(carried, path.relative_to(source / folder))
        for folder, carried in (
            ("perfsuite", "perfsuite"),
            ("tests/suite", "perfsuite/_suite"),
            ("baselines", "perfsuite/_baselines"),
        )
        for path in (source / folder).rglob("[!.]*")
        if path.is_file()
    }
    # By way of the source distribution, so that it is checked too.
    build = [sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path, source]
    subprocess.run(build, check=True)
    (wheel,) = tmp_path.glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(site)
        assert expected - set(map(Path, archive.namelist())) == set()

    project.mkdir()
    search_path = os.pathsep.join(filter(None, [str(site), os.environ.get("PYTHONPATH")]))
    done = subprocess.run(
        [sys.executable, "-m", "perfsuite", "run", "-rs"],
        cwd=project,
        env=os.environ | {"PYTHONPATH": search_path, "CUDA_VISIBLE_DEVICES": ""},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert "_suite/test_gemm.py" in done.stdout
    compared = re.search(r"\d+ cases: (\d+) same", done.stdout)
    assert int(compared[1]) >= 100
    assert "No baseline" not in done.stdout
    assert "Nothing was timed: no GPU was found." in done.stdout
