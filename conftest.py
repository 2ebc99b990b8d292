"""Loads the plugin, so that a clone works whether or not it is installed."""


def pytest_addoption(pluginmanager):
    # Not by `pytest_plugins`, which pytest refuses when the suite is run from another project.
    pluginmanager.import_plugin("perfsuite")
