"""Measures and judges a project's existing benchmarks as they stand."""
