"""Loads the plugin, so that a clone works whether or not it is installed."""

pytest_plugins = ["perfsuite", "pytester"]
