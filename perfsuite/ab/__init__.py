"""Runs two versions of the code in fresh processes, for `ab` and `bisect`."""
