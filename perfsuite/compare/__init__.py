"""Pairs the cases of two sets of runs, for the judge."""
