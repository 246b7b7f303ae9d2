"""Which seeds a long run takes: `MILLWEIR_SOAK_SEED` is the first."""

import os


def soak_seeds(count):
    first = int(os.environ.get("MILLWEIR_SOAK_SEED", "1"))
    return range(first, first + count)
