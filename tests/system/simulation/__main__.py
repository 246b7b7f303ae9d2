"""Runs seeds: `python -m tests.system.simulation --seed 17 --trace`, or `--seed 0 --count 5000`."""

import argparse
import sys
import traceback

from tests.system.simulation.bucket.faults import BUCKET_KINDS
from tests.system.simulation.bucket.world import BucketWorld
from tests.system.simulation.faults import KINDS
from tests.system.simulation.world import World


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.system.simulation", description=__doc__)
    parser.add_argument("--seed", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=1, help="how many seeds to run")
    parser.add_argument("--trace", action="store_true", help="print all that happens")
    parser.add_argument("--workload", action="append", help="run this one, not those drawn")
    kinds = sorted({*KINDS, *BUCKET_KINDS})
    parser.add_argument("--fault", action="append", choices=kinds, help="likewise")
    parser.add_argument("--bucket", action="store_true", help="add tiering, backups and restores")
    parser.add_argument("--layout", help="a letter for each node's host, such as aab")
    options = parser.parse_args()
    echo = print if options.trace else None
    kind = BucketWorld if options.bucket else World
    failures = 0
    for seed in range(options.seed, options.seed + options.count):
        world = kind(seed, layout=options.layout, workloads=options.workload, echo=echo)
        try:
            world.run(faults=options.fault)
        except Exception as error:
            failures += 1
            if options.count == 1:
                error.__notes__ = [] if options.trace else error.__notes__
                traceback.print_exception(error, file=sys.stdout)
            print(f"seed {seed} ({world.layout}) fails: {error}", flush=True)
        else:
            if options.count == 1:
                print(f"seed {seed} passes; its trace has the digest {world.trace.digest()}")
    print(f"{failures} of {options.count} seeds failed")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
