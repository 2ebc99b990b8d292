"""Probes of one hardware effect each."""
