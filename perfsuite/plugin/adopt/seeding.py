"""Seeds the random generators, since random inputs decide some shapes and some kernels' times."""

import random
import sys

# Each module's function that seeds it.
SEEDERS = {"numpy.random": "seed", "torch": "manual_seed"}


def seed_generators(seed: int = 0) -> None:
    random.seed(seed)
    for module, function in SEEDERS.items():
        if module in sys.modules:
            getattr(sys.modules[module], function)(seed)
