"""What a node tells the controller about its replicas of partitions that have no leader."""

from __future__ import annotations

from collections.abc import Callable

from millweir.server.controller.commands import LogReport
from millweir.server.log.log import Log
from millweir.server.metadata.image import ClusterImage

MAX_EPOCHS = 16


def report_logs(
    image: ClusterImage, node_id: int, log_of: Callable[[bytes, int], Log | None]
) -> list[LogReport]:
    reports = []
    for topic_id, index in image.leaderless:
        partition = image.topics_by_id[topic_id].partitions[index]
        log = log_of(topic_id, index) if node_id in partition.replicas else None
        if log is not None:
            epochs = _last_epochs(log)
            reports.append(
                LogReport(topic_id, index, partition.leader_epoch, log.end_offset, epochs)
            )
    return reports


def _last_epochs(log: Log) -> tuple[tuple[int, int], ...]:
    epochs: list[tuple[int, int]] = []
    end = log.end_offset
    while end > log.partition_start and len(epochs) < MAX_EPOCHS:
        epoch = log.epoch_at(end - 1)
        if epoch < 0:
            break
        end = max(log.end_of_epoch(epoch - 1)[1], log.partition_start)
        epochs.append((epoch, end))
    return tuple(reversed(epochs))
