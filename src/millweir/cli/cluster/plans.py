"""Prints a plan of reassignments on stdout and carries it out, with its progress on stderr."""

from __future__ import annotations

import sys
import time
from collections.abc import Sequence

from millweir.cli import units
from millweir.cli.cluster import moves, throttles
from millweir.cli.cluster.survey import read_image
from millweir.cli.options import OutputFormat, print_json
from millweir.cli.tables import cell, counted, print_table
from millweir.client.cluster import Cluster
from millweir.failure import MillweirError
from millweir.server.controller.balance import Load
from millweir.server.controller.elections import PREFERRED
from millweir.server.metadata.image import ClusterImage
from millweir.server.metadata.records import NO_LEADER

REPORT_EVERY_S = 2.0
_HOW_TO_GO_ON = "`millweir cluster moves --wait` follows them, and `--cancel` undoes them"


def say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def require_nothing_moving(image: ClusterImage) -> None:
    for topic in image.topics.values():
        if any(partition.adding or partition.removing for partition in topic.partitions):
            raise MillweirError(f"partitions of {topic.name} are still moving; {_HOW_TO_GO_ON}")


def show(image: ClusterImage, loads: Sequence[Load], output: OutputFormat) -> list[Load]:
    """Print the partitions that the plan changes, and return them."""
    changed = [load for load in loads if tuple(load.target) != load.replicas]
    for load in changed:
        if image.topics[load.topic].partitions[load.index].leader == NO_LEADER:
            raise MillweirError(
                f"{load.topic}-{load.index} has no leader to copy it from; start its nodes "
                f"({cell(load.replicas)}) first"
            )
    copies = {load: load.size * len(set(load.target) - set(load.replicas)) for load in changed}
    if output is OutputFormat.JSON:
        for load, copy in copies.items():
            row = {"topic": load.topic, "partition": load.index}
            print_json(row | {"from": load.replicas, "to": load.target, "bytes": copy})
    elif changed:
        print_table(
            ("PARTITION", "FROM", "TO", "COPIES"),
            (
                (f"{load.topic}-{load.index}", load.replicas, load.target, units.size(copy))
                for load, copy in copies.items()
            ),
        )
    sys.stdout.flush()
    if changed:
        total = units.size(sum(copies.values()))
        say(f"{counted(len(changed), 'partition')} to change, {total} to copy")
    else:
        say("no replica needs to move")
    return changed


def run(
    cluster: Cluster, image: ClusterImage, changed: Sequence[Load], rate: int | None, wait: bool
) -> None:
    if rate is not None:
        for setting in throttles.set_throttle(cluster, image, changed, rate):
            say(f"{setting} will stay after the moves; change it then with kafka-configs")
    moves.reassign(cluster, {(load.topic, load.index): load.target for load in changed})
    if not wait:
        say(f"the moves have started; {_HOW_TO_GO_ON}")
        return
    image = finish(cluster, lift_throttle=rate is not None)
    for load in changed:
        topic = image.topics.get(load.topic)
        partition = topic and image.partition(topic.id, load.index)
        if partition and list(partition.replicas) != load.target:
            raise MillweirError(
                f"{load.topic}-{load.index} is on {cell(partition.replicas)}, not "
                f"{cell(load.target)}: its move was cancelled or replaced"
            )
    say("done")


def finish(cluster: Cluster, *, lift_throttle: bool) -> ClusterImage:
    """Wait for every move, then let the preferred replicas lead."""
    reported_at = time.monotonic() - REPORT_EVERY_S + moves.POLL_S

    def report(moving: list[moves.MoveProgress]) -> None:
        nonlocal reported_at
        if time.monotonic() - reported_at >= REPORT_EVERY_S:
            reported_at = time.monotonic()
            copied = units.size(sum(each.copied_bytes for each in moving))
            total = units.size(sum(each.total_bytes for each in moving))
            say(f"{counted(len(moving), 'partition')} moving: {copied} of {total} copied")

    try:
        image = moves.follow(cluster, read_image(cluster).position, report)
    except KeyboardInterrupt:
        raise MillweirError(f"interrupted, but the moves go on; {_HOW_TO_GO_ON}") from None
    if lift_throttle:
        throttles.lift_throttle(cluster, image)
    moves.elect(cluster, PREFERRED, None)
    return image
