"""Moves memory between rounds."""
