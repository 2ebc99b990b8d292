"""A pytest plugin that takes every round of every case, so that any early stop can be replayed.

perfsuite run -p benchmarks.every_round -m requires_gpu --perf-json=RUN
"""

from perfsuite.core import gate

gate.needs_more_rounds = lambda record, baseline, policy: True
