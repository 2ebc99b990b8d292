"""FP8, FP4 and INT4."""
