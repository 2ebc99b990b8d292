import os

import pytest
from pages import Page

from benchmarks.browser import start


@pytest.fixture(scope="module")
def browser():
    started = start()
    if started is None:
        give_up = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        give_up("needs selenium, chromium and chromium-driver")
    with started:
        yield started


@pytest.fixture
def page(browser, tmp_path):
    return Page(browser, tmp_path)
