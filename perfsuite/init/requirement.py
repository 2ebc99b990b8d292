"""Works out how CI can install the perfsuite that is running."""

import json
from importlib import metadata
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

from perfsuite.ab.git import GitError, git


def installed_url() -> str | None:
    """Return a URL for pip. The bare name would install whatever an index has under it."""
    try:
        origin = json.loads(metadata.distribution("perfsuite").read_text("direct_url.json") or "{}")
    except metadata.PackageNotFoundError:
        return None
    url = origin.get("url", "")
    if "dir_info" in origin:
        return _clone_url(Path(url2pathname(urlsplit(url).path)))
    if (public := _without_secrets(url)) and (vcs := origin.get("vcs_info")):
        return f"{vcs['vcs']}+{public}@{vcs['commit_id']}"
    return public


def _clone_url(folder: Path) -> str | None:
    if not (folder / ".git").exists():
        return None
    try:
        public = _without_secrets(git(folder, "remote", "get-url", "origin"))
        # Local commits cannot be fetched from there.
        return public and f"git+{public}@{git(folder, 'merge-base', 'HEAD', 'origin/HEAD')}"
    except GitError:
        return None


def _without_secrets(url: str) -> str | None:
    """Return None for what a runner could not fetch: a local path, SSH or a signed link."""
    parts = urlsplit(url)
    if parts.scheme != "https" or parts.query:
        return None
    return parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl()
