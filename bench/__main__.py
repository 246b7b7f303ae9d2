"""`python -m bench [ROW]...` prints the table and writes build/bench.json."""

import argparse
import os
import signal
import sys
from pathlib import Path

from bench import report
from bench.runner import measure
from bench.scenario import all_scenarios
from millweir.native import COMPILED
from tools.peer.jars import BUILD, PeerUnavailable, libs

LEGEND = """
Each figure is the median of the runs, with the lowest and the highest. Ratio is millweir / Kafka.
Broker CPU is millweir's / Kafka's, for one run. Neither side waits for the disk, but in the last
column, which is millweir with flush.on.ack=auto. Some rows have another peer in Kafka's place:
docs/performance.md names it, under "Beside other tools" and "Beside itself"."""


def main() -> None:
    parser = argparse.ArgumentParser(description="Compare millweir with Apache Kafka.")
    parser.add_argument("only", nargs="*", metavar="ROW", help="a row, or a module of bench/rows")
    parser.add_argument("--scale", type=float, default=1.0, help="the share of the work to do")
    parser.add_argument("--runs", type=int, help="how often to run each side")
    parser.add_argument("--json", type=Path, default=BUILD / "bench.json", metavar="FILE")
    options = parser.parse_args()

    scenarios = all_scenarios()
    wanted = {name for word in options.only for name in word.split(",")}
    known = {name for each in scenarios for name in each.names}
    if unknown := wanted - known:
        sys.exit(f"there is no row {min(unknown)!r}; choose from {', '.join(sorted(known))}")
    chosen = [each for each in scenarios if (each.names & wanted if wanted else each.by_default)]
    try:
        libs()
    except PeerUnavailable as error:
        sys.exit(str(error))
    if not COMPILED:
        sys.exit("the native core is not compiled; install a C compiler, then: make clean bench")
    if (load := os.getloadavg()[0]) > 1:
        print(f"The machine is busy (load {load:.1f}), so expect noise.", file=sys.stderr)

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    results = []
    try:
        for result in measure(chosen, options.scale, options.runs):
            results.append(result)
    finally:  # a scenario that fails does not take the finished rows with it
        if results:
            print(report.table(results), LEGEND, sep="\n")
            report.write_json(results, options.json)


main()
