"""Starts the `perfsuite` command as a user would, with no GPU in sight."""

import os
import subprocess
import sys


def perfsuite(*arguments, **variables):
    command = [sys.executable, "-m", "perfsuite", *map(str, arguments)]
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": ""} | variables
    return subprocess.run(command, capture_output=True, text=True, env=environment)
