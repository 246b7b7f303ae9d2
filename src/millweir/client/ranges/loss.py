"""Data loss: a read stops at records that are gone, or if told to it warns and goes on."""

import logging

from millweir.client.ranges.offsets import TopicIdPartition
from millweir.failure import MillweirError

_log = logging.getLogger("millweir.pipelines")


class DataLoss(MillweirError):
    def __init__(self, what: str) -> None:
        super().__init__(
            f"{what}; to go on with the records that are there, set the option failOnDataLoss to"
            " false (`millweir sql --skip-lost`; for a projection, `App(skip_lost=True)`)"
        )
        self.what = what


class LostToDamage(DataLoss):
    """Unlike after retention, a reader that starts afresh meets the same gap."""


def report_loss(what: str, *, fail: bool) -> None:
    if fail:
        raise DataLoss(what)
    _log.warning("millweir: %s; going on, since failOnDataLoss is false", what)


def report_damage(what: str, *, fail: bool) -> None:
    if fail:
        raise LostToDamage(what)
    _log.warning("millweir: %s; going on after them", what)


def deleted(partition: TopicIdPartition, start: int, end: int) -> str:
    return (
        f"offsets {start} to {end - 1} of {partition} were deleted before they were read,"
        " by retention or on request"
    )


def beyond_the_end(partition: TopicIdPartition, offset: int, end: int) -> str:
    return f"{partition} ends at offset {end}, before offset {offset} that was to be read"


def gone(partition: TopicIdPartition, offset: int, *, recreated: bool) -> str:
    fate = "deleted and created again" if recreated else "deleted"
    return (
        f"the topic {partition.topic!r} was {fate}, so whatever {partition} held from offset"
        f" {offset} on is lost"
    )
