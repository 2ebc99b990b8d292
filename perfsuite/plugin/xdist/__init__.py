"""Running tests in pytest-xdist's workers."""
