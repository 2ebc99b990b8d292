"""Times a call: warm-up, output check, timers and rounds."""
