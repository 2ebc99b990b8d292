"""Records, baselines, runs and verdicts as data: no torch and no I/O."""
