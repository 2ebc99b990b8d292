"""Baseline files, run files and pytest-benchmark's files."""
