"""Change points and drift over many runs."""
