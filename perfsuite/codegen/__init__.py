"""Compiles what a launcher would launch, for any target, with no GPU."""
