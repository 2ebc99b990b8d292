"""Reads hardware counters through Nsight Compute."""
