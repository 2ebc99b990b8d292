"""A pytest plugin that runs the tests last to first.

A time that depends on what ran earlier in the process then differs from its baseline.
"""

import pytest


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    items.reverse()
