"""`perf.find_cliffs` inside a test."""
