"""Plain data and the pure functions that judge it: no torch and no I/O."""
